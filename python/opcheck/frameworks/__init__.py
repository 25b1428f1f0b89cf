"""The frameworks. Each is imported only when a case needs it."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from opcheck.frameworks.base import Framework

NAMES = ("torch", "jax", "paddle", "mindspore", "numpy")
_PACKAGES = {name: name for name in NAMES} | {"triton": "torch", "jaxlib": "jax", "flax": "jax"}


def load(name: str) -> type[Framework]:
    backend: type[Framework] = importlib.import_module(f"{__name__}.{name}_backend").Backend
    return backend


def own_op(name: str, op: str) -> Callable[..., Any] | None:
    return getattr(importlib.import_module(f"{__name__}.{name}_ops"), op, None)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def parts_of(thing: Any) -> list[Any]:
    """What a function refers to."""
    if isinstance(thing, list | tuple):
        return list(thing[:8])
    if isinstance(thing, functools.partial):
        return [thing.func, *thing.args, *thing.keywords.values()]
    if inspect.ismethod(thing):
        return [thing.__self__, thing.__func__]
    if not inspect.isfunction(thing):
        return []
    known = thing.__globals__
    parts = [known[name] for name in _names_in(thing.__code__) if name in known]
    return [*parts, *inspect.getclosurevars(thing).nonlocals.values()]


def things_behind(thing: Any, is_wanted: Callable[[Any], bool], depth: int = 3) -> list[Any]:
    """The thing itself, or the wanted ones among what it refers to."""
    if is_wanted(thing):
        return [thing]
    parts = parts_of(thing) if depth > 0 else []
    return [found for part in parts for found in things_behind(part, is_wanted, depth - 1)]


def _packages_behind(thing: Any, depth: int) -> Iterator[str]:
    """The packages that an object comes from, or that its code refers to."""
    if inspect.ismodule(thing):
        yield thing.__name__
        return
    yield from (
        kind.__module__ for kind in (thing if inspect.isclass(thing) else type(thing)).__mro__
    )
    yield str(getattr(thing, "__module__", ""))
    if inspect.isfunction(thing):  # an import inside it
        yield from (name for name in _names_in(thing.__code__) if name in NAMES)
    for part in parts_of(thing) if depth > 0 else ():
        yield from _packages_behind(part, depth - 1)


def recognise(function: Callable[..., Any], inputs: dict[str, Any]) -> str:
    """NumPy counts only if nothing else shows. A function that shows none runs on the first
    framework that is imported."""
    behind = _packages_behind([*inputs.values()], 2), _packages_behind(function, 3)
    found = [{_PACKAGES.get(name.split(".")[0]) for name in names} for names in behind]
    ranked = [name for clues in found for name in NAMES[:-1] if name in clues]
    ranked += ["numpy"] * any("numpy" in clues for clues in found)
    return (ranked + [name for name in NAMES if name in sys.modules] + ["numpy"])[0]
