"""Sees the comparisons that tests make: PyTorch's, NumPy's and a project's own."""

import contextlib
import functools
import inspect
import numbers
import pkgutil
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType, ModuleType
from typing import Any

import torch

from opcheck.audit.tape import is_users_file
from opcheck.triton_patches.interpreter import replace

_USUAL_NAMES = re.compile(
    r"(?!_*test).*(all_?close|(assert|check)\w*(close|near|almost_?equal))", re.I
)
_EXPECTED = re.compile(r"ref|expect|desir|gold|want|truth|baseline|target", re.I)
_LIBRARIES = (
    "torch.allclose", "torch.isclose", "torch.Tensor.allclose", "torch.Tensor.isclose",
    "torch.testing.assert_close", "numpy.allclose", "numpy.testing.assert_allclose",
)  # fmt: skip


@dataclass
class Comparison:
    actual: Any
    expected: Any
    is_ordered: bool  # else nothing tells which side is the expected one
    tolerance: dict[str, float]
    frame: FrameType  # that asked for it
    held: bool = True
    is_ours: bool = False  # opcheck.assert_close makes it, and raises by itself


def is_tensor_like(thing: Any) -> bool:
    return torch.is_tensor(thing) or type(thing).__name__ == "ndarray"


def pairs_in(actual: Any, expected: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        for key in (key for key in actual if key in expected):
            yield from pairs_in(actual[key], expected[key])
    elif isinstance(actual, list | tuple) and isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=False):
            yield from pairs_in(*pair)
    elif is_tensor_like(actual) or is_tensor_like(expected):
        yield actual, expected


def strict_pairs(actual: Any, expected: Any) -> list[tuple[Any, Any]]:
    """Raises AssertionError unless both have the same structure and shapes."""
    __tracebackhide__ = True
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        if actual.keys() != expected.keys():
            raise AssertionError(f"the keys differ: {list(actual)} and {list(expected)}")
        return strict_pairs(list(actual.values()), [expected[key] for key in actual])
    if isinstance(actual, list | tuple) and isinstance(expected, list | tuple):
        if len(actual) != len(expected):
            raise AssertionError(f"the lengths differ: {len(actual)} and {len(expected)}")
        return [x for pair in zip(actual, expected, strict=True) for x in strict_pairs(*pair)]
    if actual is None and expected is None:
        return []
    if not is_tensor_like(actual) or not is_tensor_like(expected):
        kinds = " and ".join(type(each).__name__ for each in (actual, expected))
        raise AssertionError(f"two tensors are needed, but these are {kinds}")
    if tuple(actual.shape) != tuple(expected.shape):
        raise AssertionError(f"the shapes differ: {list(actual.shape)} and {list(expected.shape)}")
    return [(actual, expected)] if 0 not in actual.shape else []


def _like_allclose(
    input: Any, other: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = 0
) -> None:
    """The signature of the built-in comparisons, which have none."""


def _arguments_of(function: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    signature = inspect.signature(
        _like_allclose
        if inspect.isroutine(function) and not inspect.isfunction(function)
        else function
    )
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    named: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        kind = signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_POSITIONAL:
            named |= {f"{i}": each for i, each in enumerate(value)}
        else:
            named |= value if kind is inspect.Parameter.VAR_KEYWORD else {name: value}
    return named


def _tolerance_in(named: dict[str, Any], a: Any, b: Any) -> dict[str, float]:
    given = {key: named.get(key) for key in ("atol", "rtol", "ratio")}
    found = {key: float(x) for key, x in given.items() if isinstance(x, numbers.Real) and x < 1e308}
    if "check_stride" in named and not found and torch.is_tensor(a) and torch.is_tensor(b):
        found["rtol"], found["atol"] = torch.testing._comparison.default_tolerances(a, b)
    if "atol" in found or "rtol" in found:
        return {"atol": found.get("atol", 0), "rtol": found.get("rtol", 0)}
    return found


def _comparisons_in(function: Any, args: Any, kwargs: Any, frame: FrameType) -> list[Comparison]:
    """Its sides are the first two arguments that hold tensors."""
    try:
        named = _arguments_of(function, args, kwargs)
    except (TypeError, ValueError):
        return []
    data = [
        key
        for key, x in named.items()
        if is_tensor_like(x) or isinstance(x, list | tuple | Mapping)
    ]
    if len(data) == 1:  # The other may be a number.
        keys = [key for key, x in named.items() if key in data or isinstance(x, numbers.Number)]
        data = keys[:2] if data[0] in keys[:2] else []
    if len(data) < 2:
        return []
    actual, expected = sorted(data[:2], key=lambda key: bool(_EXPECTED.search(key)))
    is_ordered = bool(_EXPECTED.search(expected)) and not _EXPECTED.search(actual)
    return [
        Comparison(a, b, is_ordered, _tolerance_in(named, a, b), frame)
        for a, b in pairs_in(named[actual], named[expected])
    ]


def _has_held(result: Any) -> bool:
    if is_tensor_like(result):
        return bool(result.all())
    return result is not False and not (type(result).__name__ == "bool_" and not result)


class Comparators:
    """Wraps comparison functions. Where one calls another, only the inner one counts, since that
    has the real tolerance; its place is that of the outer one's call."""

    def __init__(
        self,
        is_watching: Callable[[], bool],
        see: Callable[[Callable[[], list[Comparison]]], None],
        names: Sequence[str] = (),
    ) -> None:
        """`see` gets a function that lists the comparisons of a call. `names` are those of further
        comparison functions, each alone or with its module."""
        self._is_watching, self._see, self._names = is_watching, see, names
        self._stack = contextlib.ExitStack()
        self._wrappers: dict[int, Any] = {}  # by the identity of the function, and of the wrapper
        self._scanned: set[Any] = set()
        self._open: list[FrameType] = []
        self._calls = 0

    def close(self) -> None:
        self._stack.close()

    def wrap_named(self) -> None:
        """Raises ImportError or AttributeError for a name that does not exist."""
        for path in [*_LIBRARIES, *(each for each in self._names if "." in each)]:
            owner, _, name = path.rpartition(".")
            if not path.startswith("numpy") or "numpy" in sys.modules:
                self._wrap(pkgutil.resolve_name(owner), name)

    def wrap_those_of(self, owners: Iterable[Any]) -> None:
        """In these modules and classes, and in the modules that they import by name."""
        for owner in owners:
            imported = [x for x in list(vars(owner).values()) if isinstance(x, ModuleType)]
            for each in [owner, *imported]:
                if each not in self._scanned:
                    self._scanned.add(each)
                    self._scan(each)

    def _scan(self, owner: Any) -> None:
        for name, thing in list(vars(owner).items()):
            function = thing.__func__ if isinstance(thing, staticmethod | classmethod) else thing
            is_named = name in self._names or _USUAL_NAMES.match(name)
            is_project = inspect.isfunction(function) and not function.__module__.startswith(
                ("opcheck", "unittest")
            )
            if id(function) in self._wrappers or (is_named and is_project):
                self._wrap(owner, name)

    def _wrap(self, owner: Any, name: str) -> None:
        thing = inspect.getattr_static(owner, name)
        is_wrapped = isinstance(thing, staticmethod | classmethod)
        function = thing.__func__ if is_wrapped else thing
        if id(function) not in self._wrappers:
            wrapper = self._watched(function)
            self._wrappers[id(function)] = self._wrappers[id(wrapper)] = wrapper
        wrapper = self._wrappers[id(function)]
        if wrapper is not function:
            replace(self._stack, owner, name, type(thing)(wrapper) if is_wrapped else wrapper)

    def _watched(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def compare(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if torch.compiler.is_compiling():
                return function(*args, **kwargs)
            caller = sys._getframe(1)
            if not is_users_file(caller.f_code.co_filename) or not self._is_watching():
                return function(*args, **kwargs)
            self._open.append(caller)
            place, calls, result = self._open[0], self._calls, False
            try:
                result = function(*args, **kwargs)
                return result
            finally:
                self._open.pop()
                if self._calls == calls and not isinstance(sys.exc_info()[1], KeyboardInterrupt):
                    self._see(lambda: self._listed(function, args, kwargs, place, result))

        return compare

    def _listed(
        self, function: Any, args: Any, kwargs: Any, place: FrameType, result: Any
    ) -> list[Comparison]:
        found = _comparisons_in(function, args, kwargs, place)
        self._calls += len(found)
        for each in found:
            each.held = _has_held(result)
        return found
