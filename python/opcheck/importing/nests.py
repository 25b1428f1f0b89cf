"""Tensors in nests of lists, tuples, dicts and dataclasses."""

import copy
import dataclasses
import keyword
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from opcheck.spec import is_tensor

Path = tuple[Any, ...]
# What `define` text gives a meaning of its own.
_RESERVED = r"inf|nan|pi|np|true|false|newaxis|bool|b?f(loat)?\d+|f[468]e\w+|[iu]\d+"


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


def named_results(result: Any, taken: Collection[str]) -> dict[str, Any]:
    """out; or out0, out1, ...; or the keys of a dict."""
    found = list(leaves(result))
    results: dict[str, Any] = {}
    for path, tensor in found:
        if len(found) == 1 and all(isinstance(key, int) for key in path):
            path = ("out",)
        elif isinstance(path[0], int):
            path = (f"out{path[0]}", *path[1:])
        results[identifier(path, [*taken, *results])] = tensor
    return results
