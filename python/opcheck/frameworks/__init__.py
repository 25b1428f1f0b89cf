"""The frameworks. Each is imported only when a case needs it."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from opcheck.frameworks.base import Framework
from opcheck.holdings import names_in
from opcheck.versions import require_supported

NAMES = ("torch", "jax", "paddle", "mindspore", "numpy")
_PACKAGES = {name: name for name in NAMES} | {"triton": "torch", "jaxlib": "jax", "flax": "jax"}


def load(name: str) -> type[Framework]:
    require_supported(name)
    backend: type[Framework] = importlib.import_module(f"{__name__}.{name}_backend").Backend
    return backend


def own_op(name: str, op: str) -> Callable[..., Any] | None:
    return getattr(importlib.import_module(f"{__name__}.{name}_ops"), op, None)


def _parts_of(thing: Any) -> list[Any]:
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
    parts = [known[name] for name in names_in(thing.__code__) if name in known]
    return [*parts, *inspect.getclosurevars(thing).nonlocals.values()]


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
        yield from (name for name in names_in(thing.__code__) if name in NAMES)
    for part in _parts_of(thing) if depth > 0 else ():
        yield from _packages_behind(part, depth - 1)


def recognise(function: Callable[..., Any], inputs: dict[str, Any]) -> str:
    """NumPy counts only if nothing else shows. A function that shows none runs on the first
    framework that is imported."""
    behind = _packages_behind([*inputs.values()], 2), _packages_behind(function, 3)
    found = [{_PACKAGES.get(name.split(".")[0]) for name in names} for names in behind]
    ranked = [name for clues in found for name in NAMES[:-1] if name in clues]
    ranked += ["numpy"] * any("numpy" in clues for clues in found)
    return (ranked + [name for name in NAMES if name in sys.modules] + ["numpy"])[0]
