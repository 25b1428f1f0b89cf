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


def _packages_behind(thing: Any, depth: int) -> Iterator[str]:
    """The packages that an object comes from, or that its code refers to."""
    if inspect.ismodule(thing):
        yield thing.__name__
        return
    yield from (
        kind.__module__ for kind in (thing if inspect.isclass(thing) else type(thing)).__mro__
    )
    yield str(getattr(thing, "__module__", ""))
    parts: list[Any] = []
    if isinstance(thing, list | tuple):
        parts = list(thing[:8])
    elif isinstance(thing, functools.partial):
        parts = [thing.func, *thing.args, *thing.keywords.values()]
    elif inspect.ismethod(thing):
        parts = [thing.__self__, thing.__func__]
    elif inspect.isfunction(thing):
        names = list(_names_in(thing.__code__))
        yield from (name for name in names if name in NAMES)  # an import inside the function
        parts = [thing.__globals__[name] for name in names if name in thing.__globals__]
        parts += inspect.getclosurevars(thing).nonlocals.values()
    for part in parts if depth > 0 else ():
        yield from _packages_behind(part, depth - 1)


def recognise(function: Callable[..., Any], inputs: dict[str, Any]) -> str:
    """NumPy counts only if nothing else shows. A function that shows none runs on the first
    framework that is imported."""
    behind = _packages_behind([*inputs.values()], 2), _packages_behind(function, 3)
    found = [{_PACKAGES.get(name.split(".")[0]) for name in names} for names in behind]
    ranked = [name for clues in found for name in NAMES[:-1] if name in clues]
    ranked += ["numpy"] * any("numpy" in clues for clues in found)
    return (ranked + [name for name in NAMES if name in sys.modules] + ["numpy"])[0]
