"""Tells which side of a comparison is the reference, and which the kernel.

The reference is the side that PyTorch's own ops explain. The kernel's has a step behind it that the
tape cannot see into, or values that a replay does not reproduce. What both sides share is an input.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opcheck.audit.replay import has_same_bits, replayed
from opcheck.audit.steps import Kind, Step, Value, copies_behind, reachable


class NoReference(Exception):
    """Says why neither side of a comparison can serve as one."""


@dataclass
class Side:
    tensor: Any
    value: Value
    handed: Sequence[Value] = ()  # what an unseen kernel may have been given

    @functools.cached_property
    def history(self) -> list[Value]:
        return reachable([self.value, *self.handed], lambda x: x.step.inputs())

    @functools.cached_property
    def steps(self) -> set[Step]:
        return {each.step for each in self.history}

    @property
    def origin(self) -> Value:
        """Behind the copies, conversions and views that the test made of it."""
        return [*copies_behind(self.value, through_views=True)][-1]

    def is_variable(self, value: Value) -> bool:
        """That is an input, unless it is the side itself, as after a step of an optimiser."""
        return value.step.kind is Kind.LEAF and value not in copies_behind(self.value, True)

    def own_history(self, other: "Side") -> list[Value]:
        """As far back as the inputs."""

        def is_own(value: Value) -> bool:
            return value.step not in other.steps and not self.is_variable(value)

        values = reachable([self.value], lambda x: x.step.inputs() if is_own(x) else ())
        return [each for each in values if is_own(each)]

    def has_kernel(self, other: "Side") -> bool:
        # Two results of one launch share it, yet neither is an input.
        is_result = self.origin.step.kind is Kind.KERNEL and self.origin not in other.history
        return is_result or any(x.step.kind is Kind.KERNEL for x in self.own_history(other))

    def is_computed(self, other: "Side") -> bool:
        """Whether it is more than a literal, or an input under another name."""
        own = set(self.own_history(other))
        origin = [*copies_behind(self.value)][-1]
        if origin not in own:
            return False
        if self.origin.step in other.steps:
            return True  # A view of an input is the formula of a kernel that moves data.
        step = self.origin.step
        if not step.uses:
            return step.kind is Kind.BLANK
        return any(
            x not in own or not (x.step.uses or x.step.is_uniform or x.step.kind is Kind.BLANK)
            for x in self.history
        )

    def is_reproduced(self, limit: float) -> bool:
        return has_same_bits(replayed([self.value], limit)[0], self.tensor)


def _oldest_alive(kernel: Side, reference: Side) -> list[Value]:
    """An extension does not show which tensors it reads. But it cannot have read what was gone by
    then, so whatever was computed from that alone is an input."""
    steps = [x.step for x in kernel.own_history(reference)]
    times = [x.number for x in steps if x.kind in (Kind.BLANK, Kind.KERNEL) and not x.uses]
    if not times:
        return []
    time, found = min(times), []
    seen: set[Value] = set()  # those that were alive, or follow from one that was
    for value in reference.history:
        if any(use.value in seen for use in value.step.uses):
            seen.add(value)
        elif value.step.number < time < value.end and not value.step.is_view:
            seen.add(value)
            found.append(value)
    return [each for each in found if each is not reference.origin]


def _with_exports(side: Side, other: Side, exports: Sequence[tuple[int, Value]]) -> Side:
    """Memory that left PyTorch may have gone to a kernel, unless it is the reference's result."""
    results = {*copies_behind(other.value, through_views=True)}
    handed = [x for _, x in exports if results.isdisjoint(copies_behind(x, through_views=True))]
    return Side(side.tensor, side.value, [*handed, *_oldest_alive(side, other)])


def _comes_from_outside(side: Side, other: Side, exports: Sequence[tuple[int, Value]]) -> bool:
    """Whether it is a result of code such as NumPy's: it was made after an input had left."""
    step = side.origin.step
    if step.kind is not Kind.SOURCE or step.is_random or step in other.steps:
        return False
    return any(
        time < step.number and x is not other.origin and x.step in other.steps
        for time, export in exports
        if other.origin not in copies_behind(export, through_views=True)
        for x in copies_behind(export, through_views=True)
    )


def references(
    actual: Side,
    expected: Side,
    is_ordered: bool,
    exports: Sequence[tuple[int, Value]],
    limit: float,
) -> list[tuple[Side, Side]]:
    """Each side that may be the reference, with the other as its kernel. Without `is_ordered`, the
    comparison does not say which side is the expected one."""
    if actual.value is expected.value:
        raise NoReference("it compares a tensor with itself")
    pairs = [(expected, actual), (actual, expected)]
    plain = [(a, b) for a, b in pairs if not a.has_kernel(b)]
    explained = [(a, b) for a, b in plain if a.is_reproduced(limit)]
    if not explained:
        raise NoReference("both sides come from kernels, so there is no reference")
    if len(explained) == 1:
        reference, kernel = explained[0]
        if not reference.is_computed(kernel):
            raise NoReference("the kernel is compared with a literal or an input, not a formula")
        return [(reference, _with_exports(kernel, reference, exports))]
    formulas = [(a, b) for a, b in pairs if a.is_computed(b)]
    if len(formulas) == 2:
        return formulas[:1] if is_ordered else formulas
    for reference, kernel in formulas:
        may_be_kernel = not (is_ordered and kernel is expected)
        if may_be_kernel and _comes_from_outside(kernel, reference, exports):
            return [(reference, _with_exports(kernel, reference, exports))]
    raise NoReference("one side is a literal, an input or a loaded file, not a kernel's result")
