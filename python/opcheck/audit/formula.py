"""Cuts a reference out of the tape, and traces it from the inputs that the kernel had."""

import math
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

import torch

from opcheck.audit.replay import call_op, replayed, require_room, run_steps
from opcheck.audit.sides import Side
from opcheck.audit.steps import (
    GradientStep,
    Kind,
    Step,
    Unchecked,
    Use,
    Value,
    copies_behind,
    reachable,
)
from opcheck.audit.whole_ops import WHOLE_OPS
from opcheck.importing.importer import Seen
from opcheck.importing.script import literal
from opcheck.importing.torch_tracer import Tracer

MOST_STEPS = 20_000


@dataclass
class Reading:
    """What the program needs to check a kernel against one reference."""

    statements: list[str]
    inputs: dict[str, Any]
    own: Any
    got: Any
    computed: list[Any]  # dtypes
    order: int
    source: str


def _bits(dtype: Any) -> float:
    return -math.log2(torch.finfo(dtype).eps) if dtype.is_floating_point else math.inf


def _float_copies(value: Value, through_views: bool = False) -> list[Value]:
    """As long as they are floats."""
    found: list[Value] = []
    for each in copies_behind(value, through_views):
        if found and not (each.form.dtype.is_floating_point and value.form.dtype.is_floating_point):
            break
        found.append(each)
    return found


def _call_whole(op: Any, *args: Any, **kwargs: Any) -> Any:
    spelling = WHOLE_OPS.get(op.__name__.partition(".")[0])
    return spelling(*args, **kwargs) if spelling else call_op(op, *args, **kwargs)


class Formula:
    def __init__(self, reference: Side, kernel: Side, callers: Collection[CodeType]) -> None:
        """`callers` are the functions that are making the comparison."""
        self._reference, self._kernel, self._callers = reference, kernel, callers
        self._variables: set[Value] = set()
        self._varying: set[Value] = set()
        self._find_variables()
        self._values = reachable([reference.value], self._computed_inputs)
        self._inputs = list(
            dict.fromkeys(
                use.value for x in self._values for use in x.step.uses if self._is_input(use)
            )
        )
        self._result_dtype = self._own_dtype_of_result()

    def _find_variables(self) -> None:
        """What depends on one is computed even if it is shared, or it would have no slope."""
        for value in self._reference.own_history(self._kernel):
            if isinstance(value.step, GradientStep):
                self._variables.add(value.step.uses[0].value)
        self._varying |= self._variables
        for value in self._reference.history:
            step = value.step
            has_formula = step.run or step.kind is Kind.GRADIENT
            if has_formula and any(use.flows and use.value in self._varying for use in step.uses):
                self._varying.add(value)

    def _is_input(self, use: Use) -> bool:
        value, step = use.value, use.value.step
        if value in self._variables or step.kind in (Kind.SOURCE, Kind.KERNEL):
            return True
        if self._reference.is_variable(value):
            return True
        return step in self._kernel.steps and not (use.flows and value in self._varying)

    def _computed_inputs(self, value: Value) -> list[Value]:
        return [use.value for use in value.step.uses if not self._is_input(use)]

    def _is_tests(self, step: Step) -> bool:
        """Whether the test itself made it, and not the code under test."""
        return step.site.in_fixture or step.site.code in self._callers

    def _own_dtype_of_result(self) -> Any:
        """Before the test converted it for the comparison."""
        dtypes = []
        for each in _float_copies(self._kernel.value, through_views=True):
            dtypes.append(each.form.dtype)
            source = each.step.copy_of
            if source and source.form.dtype != each.form.dtype and not self._is_tests(each.step):
                break
        return min(dtypes, key=_bits)

    def _roundings(self) -> dict[Value, Any]:
        """The dtypes that inputs were converted to before the kernel got them, by their origins."""
        history = self._kernel.history
        leaves = {
            x for leaf in history if leaf.step.kind is Kind.LEAF for x in _float_copies(leaf, True)
        }
        found: dict[Value, Any] = {}
        for value in history:
            dtype, source = value.form.dtype, value.step.copy_of
            if source is None or not _bits(dtype) < _bits(source.form.dtype) < math.inf:
                continue
            is_harmless = dtype.itemsize > 1 and _bits(dtype) >= _bits(self._result_dtype)
            if value.step not in self._reference.steps and (
                is_harmless or value in leaves or self._is_tests(value.step)
            ):
                origin = _float_copies(source, True)[-1]
                found[origin] = min(found.get(origin, dtype), dtype, key=_bits)
        return found

    def _given(self, limit: float) -> tuple[list[Any], list[list[Any]]]:
        """Each input as the kernel had it, and the dtypes that the reference gave it in turn."""
        shared, conversions = [], []
        for value in self._inputs:
            copies = _float_copies(value)
            at = next((i for i, x in enumerate(copies) if x.step in self._kernel.steps), 0)
            shared.append(copies[at])
            conversions.append([x.form.dtype for x in reversed(copies[:at])])
        roundings, tensors = self._roundings(), []
        for value, tensor, dtypes in zip(shared, replayed(shared, limit), conversions, strict=True):
            dtype = roundings.get(_float_copies(value, True)[-1], tensor.dtype)
            dtypes.insert(0, tensor.dtype)
            tensors.append(tensor.to(min(tensor.dtype, dtype, key=_bits), copy=True))
        return tensors, conversions

    def _traced(self, tensors: list[Any], conversions: list[list[Any]], shape: Any) -> Any:
        names = [f"input{i + 1}" for i in range(len(tensors))]
        tracer = Tracer([*names, "out"])

        def function(slots: Sequence[Any]) -> Seen:
            raw = dict(zip(self._inputs, slots, strict=True))
            inputs = {}
            for value, dtypes in zip(self._inputs, conversions, strict=True):
                inputs[value] = raw[value]
                for dtype in dtypes:
                    inputs[value] = inputs[value].to(value.form.device, dtype)

            def run(step: Step, given: list[Any]) -> list[Any]:
                given = [
                    x.detach() if use.value in self._varying and not use.flows else x
                    for use, x in zip(step.uses, given, strict=True)
                ]
                if isinstance(step, GradientStep):
                    return [_gradient(tracer, step, raw[step.uses[0].value], given)]
                assert step.run is not None
                return step.run(given, _call_whole)

            def given(use: Use) -> Any:
                return inputs[use.value] if self._is_input(use) and use.value in inputs else None

            (result,) = run_steps(self._values, [self._reference.value], given, run)
            return Seen({"out": result.expand(shape) if result.shape != shape else result})

        with torch.enable_grad():
            return tracer.run(function, names, tensors), dict(zip(names, tensors, strict=True))

    def _source(self) -> str:
        """The range of lines in the function that has most of the steps."""
        lines: dict[CodeType, list[int]] = {}
        for value in self._values:
            if (site := value.step.site).code is not None:
                lines.setdefault(site.code, []).append(site.line)
        if not lines:
            return ""
        code, own = max(lines.items(), key=lambda each: len(each[1]))
        first, last = min(own), max(own)
        return f"{os.path.basename(code.co_filename)}:{first}" + f"-{last}" * (last > first)

    def _order(self) -> int:
        orders: dict[Value, int] = {}
        for value in self._values:
            step = value.step
            own = [orders.get(use.value, 0) for use in step.uses]
            orders[value] = max(own, default=0)
            if isinstance(step, GradientStep):
                orders[value] = 1 + max(own[1 : 1 + step.output_count])
        return orders[self._reference.value]

    def reading(self, limit: float) -> Reading:
        """`limit` is in bytes."""
        if len(self._values) > MOST_STEPS:
            raise Unchecked(f"the reference is past the limit of {MOST_STEPS:,} steps")
        if any(
            use.flows and use.value in self._varying for x in self._variables for use in x.step.uses
        ):
            raise Unchecked("it combines the gradients of a tensor and of one that is made from it")
        require_room(self._values, limit)
        own, got = torch.broadcast_tensors(self._reference.tensor, self._kernel.tensor)
        trace, inputs = self._traced(*self._given(limit), own.shape)
        computed = {
            x.form.dtype
            for x in self._kernel.own_history(self._reference)
            if x.step.copy_of is None and not x.step.is_view and x.step.kind is not Kind.SOURCE
        }
        got = got.to(self._result_dtype)
        return Reading(
            trace.statements, inputs, own, got, list(computed), self._order(), self._source()
        )


def _gradient(tracer: Tracer, step: GradientStep, x: Any, given: list[Any]) -> Any:
    """`given` are the tensors of the step's uses, and `x` is the input behind the first."""
    count, script = step.output_count, tracer.script
    values = [script.strong(tracer.value_of(each)) for each in given[1 : 1 + 2 * count]]
    variable, own = tracer.value_of(x), tracer.value_of(given[0])
    formula = f"vjp({literal(values[:count])}, {literal(values[count:])}, {variable})"
    value = script.step(formula, variable.shape, variable.dtype, [variable])
    gradient = tracer.new_tensor(given[0], script.cast(value, own.dtype))
    return gradient + given[-1] if len(given) > 1 + 2 * count else gradient
