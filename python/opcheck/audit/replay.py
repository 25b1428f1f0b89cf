"""Computes values of the tape again."""

import collections
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from opcheck.audit.steps import Step, Unchecked, Use, Value, reachable

Run = Callable[[Step, list[Any]], list[Any]]


def call_op(op: Any, *args: Any, **kwargs: Any) -> Any:
    """A replayed tensor may have other strides, of which no view can be taken."""
    if op in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default):
        op = torch.ops.aten.reshape.default
    return op(*args, **kwargs)


def run_steps(
    values: Sequence[Value],
    targets: Sequence[Value],
    given: Callable[[Use], Any],
    run: Run,
) -> list[Any]:
    """Computes `values`, which are in order, and holds each until its last use. `given` gives the
    tensor for a use of any other value, and None for these."""
    steps: dict[Step, list[Value]] = collections.defaultdict(list)
    for each in values:
        steps[each.step].append(each)
    uses = collections.Counter(use.value for step in steps for use in step.uses)
    uses.update(targets)
    held: dict[Value, Any] = {}

    def take(use: Use) -> Any:
        uses[use.value] -= 1
        tensor = given(use)
        if tensor is not None:
            return tensor
        return held[use.value] if uses[use.value] else held.pop(use.value)

    for step, results in steps.items():
        tensors = run(step, [take(use) for use in step.uses])
        held.update({each: tensors[each.index] for each in results})
    return [take(Use(each, True)) for each in targets]


def require_room(values: Iterable[Value], limit: float) -> None:
    """`limit` is in bytes. The check of a tensor takes many times its own size."""
    most = int(limit / 64)
    for each in values:
        if (size := math.prod(each.form.shape)) > most and not each.step.is_view:
            raise Unchecked(f"a tensor of {size:,} elements is past the limit of {most:,}")


def replayed(targets: Sequence[Value], limit: float) -> list[Any]:
    """From the tape's copies. Nothing may write to the results."""

    def inputs(value: Value) -> list[Value]:
        return [use.value for use in value.step.uses] if value.step.run else []

    def given(use: Use) -> Any:
        value = use.value
        if value.step.run is None and value.copy is None:
            raise Unchecked("an input is no dense tensor, or the inputs are past the memory limit")
        return None if value.step.run else value.copy.to(value.form.device)

    def run(step: Step, tensors: list[Any]) -> list[Any]:
        assert step.run is not None
        return step.run(tensors, call_op)

    values = reachable(targets, inputs)
    require_room(values, limit)
    with torch.no_grad():
        return run_steps([x for x in values if x.step.run], targets, given, run)


def has_same_bits(a: Any, b: Any) -> bool:
    def bits(x: Any) -> Any:
        return x.detach().flatten().contiguous().view(torch.uint8)

    return bool(a.shape == b.shape and a.dtype == b.dtype and torch.equal(bits(a), bits(b)))
