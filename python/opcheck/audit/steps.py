"""What the tape holds: a graph of steps, whose values never change.

A step keeps its inputs alive and nothing keeps the step, so the graph is freed with the tensors. It
holds no values but copies of those that could not be computed again.
"""

import enum
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

_numbers = itertools.count()


def now() -> int:
    """Later steps have higher numbers."""
    return next(_numbers)


class Unchecked(Exception):
    """Says why a comparison cannot be checked."""


class Kind(enum.Enum):
    OP = enum.auto()  # one of PyTorch's own, which can be replayed
    BLANK = enum.auto()  # new memory, which nothing has written yet
    SOURCE = enum.auto()  # random numbers, a literal, or a tensor that was made off the tape
    LEAF = enum.auto()  # autograd takes its one input as a variable
    GRADIENT = enum.auto()  # a backward pass through PyTorch's own ops
    KERNEL = enum.auto()  # a launch, a custom op, compiled code, or any other unseen write


class Form(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: Any
    device: Any


def form_of(tensor: Any) -> Form:
    shape = tuple(tensor.shape)
    return Form(shape, tensor.stride(), tensor.storage_offset(), tensor.dtype, tensor.device)


class Site(NamedTuple):
    """The innermost of the user's frames."""

    code: CodeType | None = None
    line: int = 0
    in_fixture: bool = False


@dataclass(eq=False, slots=True)
class Value:
    step: "Step"
    index: int  # among the step's results
    form: Form
    copy: Any = None  # of a value that is no op's, once something has read it
    end: float = math.inf  # when its memory was freed or overwritten


@dataclass(frozen=True, slots=True)
class Use:
    value: Value
    flows: bool = False  # a gradient would pass through it


@dataclass(eq=False, slots=True)
class Step:
    kind: Kind
    uses: tuple[Use, ...] = ()
    # Of an op: computes its results from the tensors of `uses`, with a function that calls an op.
    run: Callable[[list[Any], Callable[..., Any]], list[Any]] | None = None
    site: Site = field(default_factory=Site)
    copy_of: Value | None = None  # it has the same elements, perhaps in another dtype
    is_view: bool = False  # of its first input
    is_random: bool = False
    is_uniform: bool = False  # it fills a new tensor with one number
    behind: tuple[Value, ...] = ()  # further values that it may have come from
    number: int = field(default_factory=now)

    def inputs(self) -> Iterator[Value]:
        return itertools.chain((each.value for each in self.uses), self.behind)


@dataclass(eq=False, slots=True)
class GradientStep(Step):
    """It uses the variable, the outputs, their cotangents, and any gradient that it adds to."""

    output_count: int = 0


def reachable(roots: Iterable[Value], inputs: Callable[[Value], Iterable[Value]]) -> list[Value]:
    """In the order of their making."""
    found = dict.fromkeys(roots)
    waiting = list(found)
    while waiting:
        for each in inputs(waiting.pop()):
            if each not in found:
                found[each] = None
                waiting.append(each)
    return sorted(found, key=lambda each: each.step.number)


def copies_behind(value: Value, through_views: bool = False) -> Iterator[Value]:
    """The value, the one that it is a copy of, and so on."""
    while True:
        yield value
        step = value.step
        if step.copy_of is not None:
            value = step.copy_of
        elif through_views and step.is_view:
            value = step.uses[0].value
        else:
            return
