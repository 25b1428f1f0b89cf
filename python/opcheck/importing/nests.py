"""Tensors in nests of lists, tuples, dicts and dataclasses."""

import copy
import dataclasses
import keyword
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from opcheck.holdings import Path, contents_of, is_number
from opcheck.spec import is_tensor

# What `define` text gives a meaning of its own.
_RESERVED = r"inf|nan|pi|np|true|false|newaxis|bool|b?f(loat)?\d+|f[468]e\w+|[iu]\d+|c64|c128"


def identifier(path: Path, taken: Collection[str]) -> str:
    name = re.sub(r"\W", "_", "_".join(map(str, path)), flags=re.ASCII)
    name = name if re.match(r"[A-Za-z_]", name) else f"_{name}"
    while name in taken or keyword.iskeyword(name) or re.fullmatch(_RESERVED, name):
        name += "_"
    return name


def _children(thing: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(thing, Mapping):
        return list(thing.items())
    if isinstance(thing, list | tuple):
        return list(zip(getattr(thing, "_fields", range(len(thing))), thing, strict=True))
    if dataclasses.is_dataclass(thing) and not isinstance(thing, type):
        return [(each.name, getattr(thing, each.name)) for each in dataclasses.fields(thing)]
    return None


def leaves(
    thing: Any, is_leaf: Callable[[Any], bool] = is_tensor, path: Path = ()
) -> Iterator[tuple[Path, Any]]:
    if is_leaf(thing):
        yield path, thing
        return
    for key, child in _children(thing) or ():
        yield from leaves(child, is_leaf, (*path, key))


def replaced(thing: Any, values: Mapping[Path, Any], path: Path = ()) -> Any:
    """A copy with `values` at their paths. Whatever holds none of them is passed on as it is."""
    if path in values:
        return values[path]
    before = _children(thing) or []
    after = {key: replaced(child, values, (*path, key)) for key, child in before}
    if all(after[key] is child for key, child in before):
        return thing
    kind: Any = type(thing)
    if isinstance(thing, list | tuple):
        return kind(*after.values()) if hasattr(thing, "_fields") else kind(after.values())
    if isinstance(thing, dict):
        changed = copy.copy(thing)
        for key, child in after.items():
            changed[key] = child
        return changed
    return kind(after) if isinstance(thing, Mapping) else dataclasses.replace(thing, **after)


def changed_name(name: str) -> str:
    """Of the output that holds what an argument or a module's attribute was changed to."""
    return f"{name}_after"


def later_name(name: str, call: int) -> str:
    """Of a result of the second or third call in a row."""
    return f"{name}_call{call}"


def is_changed_name(output: str) -> bool:
    return output.endswith("_after")


def call_of(output: str) -> int:
    match = re.search(r"_call(\d)$", output)
    return int(match[1]) if match else 1


def _observable(result: Any, is_own_tensor: Callable[[Any], bool]) -> Iterator[tuple[Path, Any]]:
    """Tensors and numbers, also those in an object such as a cache."""
    for path, leaf in leaves(result, lambda each: is_tensor(each) or _children(each) is None):
        if is_tensor(leaf) or is_number(leaf):
            yield path, leaf
        else:
            yield from (((*path, *x.path), x.value) for x in contents_of(leaf, is_own_tensor))


def named_results(
    result: Any, taken: Collection[str], is_own_tensor: Callable[[Any], bool]
) -> dict[str, Any]:
    """out; or out0, out1, ...; or the keys of a dict."""
    found = list(_observable(result, is_own_tensor))
    tensors = [path for path, each in found if is_tensor(each)] or [path for path, _ in found]
    results: dict[str, Any] = {}
    for path, value in found:
        if tensors == [path] and all(isinstance(key, int) for key in path):
            path = ("out",)
        elif isinstance(path[0], int):
            path = (f"out{path[0]}", *path[1:])
        name = identifier(path, [*taken, *results])
        results[name + "_" * (is_changed_name(name) or call_of(name) > 1)] = value
    return results
