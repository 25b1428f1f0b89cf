"""The `define` text of one trace."""

import math
import os
import re
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

FLOATS = ("f64", "f32", "f16", "bf16", "f8e4m3fn", "f8e5m2", "f8e8m0", "f6e2m3", "f6e3m2", "f4e2m1")
COMPLEX = ("c64", "c128")
INEXACT = (*FLOATS, *COMPLEX)
_LARGEST_CONSTANT = 500_000
_OURS = str(Path(__file__).parents[1])
_PYTHONS = sysconfig.get_path("stdlib")


class CannotImport(Exception):
    """The reference does something that has no text."""

    libraries: Sequence[str] = ()  # the folders whose lines are not the user's


def advice_for(op: str) -> str:
    """What to do about an op that has no text."""
    if "eig" in op:
        return "For a real symmetric matrix, use eigh"
    if "sparse" in op:
        return "Use dense tensors in the reference"
    return "Write it in terms of other ops, or compute it outside and pass its result in"


def is_users(file: str, libraries: Sequence[str]) -> bool:
    """Whether it lies outside opcheck, Python's own files and these folders."""
    return not file.startswith((_OURS, "<frozen", *libraries)) and os.path.dirname(file) != _PYTHONS


def users_line(frames: Iterable[traceback.FrameSummary], libraries: Sequence[str]) -> str:
    """The innermost of the user's frames."""
    for frame in reversed(list(frames)):
        if is_users(frame.filename, libraries):
            return f"\n  at {frame.filename}:{frame.lineno}: {frame.line}"
    return ""


@dataclass(frozen=True)
class SourcePlace:
    """Where a step comes from in the user's code."""

    module: str = ""  # its path in the model, such as "layers.0.mlp"
    file: str = ""  # without its folder, so that a spec is the same on every machine
    line: int = 0


@dataclass(frozen=True)
class Value:
    """A tensor in the text."""

    text: str
    shape: tuple[int, ...]
    dtype: str  # opcheck's name
    varies: bool = False  # it depends on an input
    differentiable: bool = False  # on a float input, and by no way that stops its gradient
    # It is made of plain numbers, so that in the text it takes the dtype of what it meets.
    weak: bool = False

    def __str__(self) -> str:
        return self.text


def literal(value: Any) -> str:
    """A number, None, a word, a tensor or a list of them."""
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(literal, value)) + "]"
    if isinstance(value, complex):
        return f"complex({value.real}, {value.imag})"
    if isinstance(value, int) and abs(value) >= 2**53:
        return repr(float(value))
    return repr(value) if isinstance(value, str) else str(value)


def operand(value: Any) -> str:
    """The same, fit to stand beside an operator."""
    text = literal(value)
    return f"({text})" if text.startswith("-") else text


@dataclass
class Trace:
    statements: list[str]
    outputs: list[str]
    aux: list[str] = field(default_factory=list)
    in_place: dict[str, str] = field(default_factory=dict)
    deciding: list[str] = field(default_factory=list)  # the inputs that its assumptions read
    has_own_backward: bool = False  # the author wrote a backward rule or a hook
    constant_parameters: list[str] = field(default_factory=list)  # trained, but no inputs
    places: list[dict[str, Any]] = field(default_factory=list)  # each with its "steps"


class Script:
    def __init__(
        self,
        taken: Iterable[str],
        locate: Callable[[], SourcePlace],
        saturating: Iterable[str] = (),
    ) -> None:
        """`taken` are the names of inputs and attributes. `locate` gives the place of the step that
        is being traced. Conversions to the `saturating` dtypes give their largest number in place
        of an overflow."""
        self._locate = locate
        self._places: dict[str, SourcePlace] = {}  # by name
        self._saturating = set(saturating)
        self._prefix = "t"
        self._taken = set(taken)
        while any(re.fullmatch(rf"{self._prefix}\d+", name) for name in self._taken):
            self._prefix += "t"
        self._names: dict[str, str] = {}  # by formula, in the order of their making
        self._assumed: list[str] = []
        self._rules: list[str] = []
        self._marks = 0
        self.is_in_backward = False
        self.values: dict[str, Value] = {}  # by name, those that have their dtype in the text too

    def place_of(self, name: str) -> SourcePlace:
        return self._places.get(name, SourcePlace())

    def _noted(self, value: Value) -> Value:
        if not value.weak:
            self.values.setdefault(value.text, value)
        return value

    def name(self, formula: str) -> str:
        if re.fullmatch(r"\w+", formula):
            return formula
        if formula not in self._names:
            self._names[formula] = f"{self._prefix}{len(self._names)}"
            self._places[self._names[formula]] = self._locate()
        return self._names[formula]

    def step(
        self, formula: str, shape: Sequence[int], dtype: str, sources: Iterable[Value]
    ) -> Value:
        """A value that `formula` computes from `sources`, and that has `dtype` in the text too."""
        known = list(sources)
        differentiable = dtype in INEXACT and any(each.differentiable for each in known)
        weak = bool(known) and all(each.weak for each in known) and dtype not in COMPLEX
        if dtype in INEXACT and not weak and all(x.weak or x.dtype not in INEXACT for x in known):
            formula = formula if formula.startswith("cast(") else f"cast({formula}, {dtype})"
        varies = any(each.varies for each in known)
        name = self.name(formula)
        return self._noted(Value(name, tuple(shape), dtype, varies, differentiable, weak))

    def full(self, shape: Sequence[int], number: Any, dtype: str) -> Value:
        if dtype in COMPLEX:
            formula = f"cast(full({literal(list(shape))}, {literal(complex(number))}), {dtype})"
            return Value(self.name(formula), tuple(shape), dtype)
        number = float(number) if dtype in FLOATS else bool(number) if dtype == "bool" else number
        formula = f"full({literal(list(shape))}, {literal(number)})" if shape else operand(number)
        return Value(self.name(formula), tuple(shape), dtype, weak=True)

    def constant(self, elements: list[Any], shape: Sequence[int], dtype: str) -> Value:
        """`elements` are in row-major order."""
        if len(set(elements)) <= 1:
            return self.full(shape, elements[0] if elements else 0, dtype)
        if len(elements) > _LARGEST_CONSTANT:
            raise CannotImport(
                f"a constant of {len(elements):,} elements is past the limit of "
                f"{_LARGEST_CONSTANT:,}. Pass it as an input"
            )
        if dtype in COMPLEX:
            pairs = [part for z in elements for part in (z.real, z.imag)]
            parts = self.constant(pairs, (*shape, 2), "f32" if dtype == "c64" else "f64")
            return Value(self.name(f"view_as_complex({parts})"), tuple(shape), dtype)
        formula = f"array({literal(elements)}, {dtype})"
        if len(shape) != 1:
            formula = f"reshape({formula}, {literal(list(shape))})"
        return Value(self.name(formula), tuple(shape), dtype)

    def cast(self, x: Value, dtype: str) -> Value:
        """A conversion to fewer than 16 bits is performed. Other roundings are only admitted."""
        if x.dtype == dtype:
            return x
        if x.weak and dtype in FLOATS[:4]:
            return Value(x.text, x.shape, dtype, weak=True)
        overflow = ", overflow='saturate'" * (dtype in self._saturating)
        formula = f"round_to({x}, {dtype}{overflow})" if dtype in FLOATS[4:] else str(x)
        differentiable = x.differentiable and dtype in INEXACT
        name = self.name(f"cast({formula}, {dtype})")
        return self._noted(Value(name, x.shape, dtype, x.varies, differentiable))

    def strong(self, x: Value) -> Value:
        """`x`, with its dtype in the text too."""
        return Value(self.name(f"cast({x}, {x.dtype})"), x.shape, x.dtype) if x.weak else x

    def detached(self, x: Value) -> Value:
        if not x.differentiable:
            return x
        return Value(self.name(f"stop_gradient({x})"), x.shape, x.dtype, x.varies)

    def assume(self, x: Value, elements: list[Any]) -> None:
        """What follows was written for these values of `x`."""
        if x.varies and self.is_in_backward:
            raise CannotImport("a backward rule that reads values in Python cannot be imported")
        if x.varies and math.prod(x.shape) > 0:
            value = "None" if x.dtype in INEXACT else self.constant(elements, x.shape, x.dtype)
            self._assumed.append(self.name(f"assume({x}, {value})"))

    def with_custom_gradient(self, y: Value, targets: Sequence[Value]) -> Value:
        """`y`, for which `set_backward` may later give a rule in place of its derivative."""
        self._marks += 1
        formula = f"custom_gradient({self.strong(y)}, {literal(list(targets))}, {self._marks})"
        return Value(self.name(formula), y.shape, y.dtype, True, True)

    def cotangent(self, y: Value) -> Value:
        return Value(self.name(f"cotangent({y})"), y.shape, y.dtype, True, True)

    def set_backward(self, y: Value, gradients: Sequence[Value]) -> None:
        self._rules.append(self.name(f"backward({y}, {literal(list(gradients))})"))

    def _statements_for(self, needed: set[str]) -> list[str]:
        kept = []
        for formula, name in reversed(self._names.items()):
            if name in needed:
                needed.update(re.findall(rf"\b{self._prefix}\d+\b", formula))
                kept.append(f"{name} = {formula}")
        return kept[::-1]

    def finish(self, results: dict[str, Value]) -> Trace:
        """Keeps the statements that the results need."""
        last = [
            f"{name} = {x}"
            if x.dtype in INEXACT and not x.weak
            else f"{name} = cast({x}, {x.dtype})"
            for name, x in results.items()
        ]
        self.values |= results
        needed = {*re.findall(r"\w+", " ".join(last)), *self._assumed, *self._rules}
        kept = self._statements_for(needed)
        read = set(re.findall(r"\w+", " ".join(self._statements_for(set(self._assumed)))))
        aux = [name for name, x in results.items() if not x.differentiable]
        steps: dict[SourcePlace, list[str]] = {}
        for name, place in self._places.items():
            if name in needed and place != SourcePlace():
                steps.setdefault(place, []).append(name)
        places = [asdict(place) | {"steps": names} for place, names in steps.items()]
        deciding = sorted(read & self._taken)
        return Trace([*kept, *last], list(results), aux, deciding=deciding, places=places)
