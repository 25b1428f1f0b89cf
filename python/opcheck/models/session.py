"""Answers the program's questions about one model. checker/models/recording.h gives them."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from opcheck.frameworks.base import LONG_NAMES
from opcheck.importing.binding import ReferenceBinding
from opcheck.importing.reference import Reference
from opcheck.loading import path_of
from opcheck.models.boundaries import Boundary, Watch, paths_of
from opcheck.models.recorder import with_calls_joined
from opcheck.models.store import Store, storable
from opcheck.models.torch_model import Run
from opcheck.models.tracing import traced_model
from opcheck.models.weights import Weight


@dataclass
class Input:
    """One of the reference's, as the trace gets it."""

    tensor: Any
    is_exact: bool = True  # the model had these very values, and no other rounding of them
    gradient: int | None = None
    plain_gradient: int | None = None
    weight: Weight | None = None


class Session(ABC):
    """Runs the reference twice, whatever the results: once as it is, and once to trace it."""

    def __init__(
        self,
        reference: Reference,
        names: Sequence[Any],
        tensors: Sequence[Any],
        binding: ReferenceBinding,
    ) -> None:
        """`names` and `tensors` are by slot, and None for an input that is absent."""
        self.reference = reference
        self.names = list(names)
        self.tensors: list[Any] = [x if x is None else x.detach() for x in tensors]
        self.store = Store()
        self.own_results: dict[str, int] = {}
        self.shapes: dict[Boundary, Any] = {}  # of the reference's tensors
        self._binding = binding

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        if request["ask"] == "model_tensor":
            self.store.write(request["tensor"], path_of(request["data"]))
            return {}
        if request["ask"] == "model_record":
            self._run_reference()
            answer = self.record(request["order"]) | {"own_results": self.own_results}
        else:
            answer = self._trace(getattr(torch, LONG_NAMES[request["dtype"]]))
        return answer | {"tensors": self.store.forms()}

    @abstractmethod
    def record(self, order: int) -> dict[str, Any]: ...

    @abstractmethod
    def inputs_in(self, dtype: Any, converts_buffers: bool) -> dict[str, Input]: ...

    def is_constant(self, name: str) -> bool:
        held = self.reference.held.get(name)
        return held is not None and held.is_parameter and not held.is_written

    def disposable(self, tensors: Sequence[Any]) -> list[Any]:
        """Those that a call may write to are copied."""
        return [
            x if x is None else x.detach() if self.is_constant(name) else x.detach().clone()
            for name, x in zip(self.names, tensors, strict=True)
        ]

    def result_shapes(self) -> dict[str, Any]:
        return {name: self.store[number].shape for name, number in self.own_results.items()}

    def _run_reference(self) -> None:
        reference = self.reference
        watch = Watch(paths_of(reference.state.modules), lambda x: (x, x.shape))
        tensors = self.disposable(self.tensors)
        before = dict(zip(self.names, self.tensors, strict=True))
        with contextlib.ExitStack() as stack:
            for context in reference.importer.scope(False), torch.no_grad(), watch.hooked():
                stack.enter_context(context)
            seen = self._binding.observe(stack.enter_context(self._binding.lending(tensors)))

            def has_changed(name: str, x: Any) -> bool:
                is_compared = before.get(name) is not None and not self.is_constant(name)
                return name in seen.rebound or (
                    is_compared and not reference.importer.equal(before[name], x)
                )

            seen.state = {name: x for name, x in seen.state.items() if has_changed(name, x)}
            results = storable(seen.results | seen.by_output())
            self.own_results = {name: self.store.add_copy(x) for name, x in results.items()}
        self.shapes = watch.notes()

    def _trace(self, dtype: Any) -> dict[str, Any]:
        reference = self.reference

        def traced(converts_buffers: bool) -> dict[str, Any]:
            inputs = self.inputs_in(dtype, converts_buffers)
            tensors = self.disposable([name and inputs[name].tensor for name in self.names])
            with reference.importer.scope(False):
                trace = traced_model(
                    self._binding, reference.state.modules, self.names, tensors, reference.names()
                )
            return trace | {"inputs": [self._entry(name, x) for name, x in inputs.items()]}

        try:
            return traced(False)
        except RuntimeError:
            # A buffer stays as precise as it is, unless the reference cannot run like that.
            return traced(True)

    def _entry(self, name: str, given: Input) -> dict[str, Any]:
        held = self.reference.held.get(name)
        return {
            "name": name,
            "label": held.name if held else name,
            "tensor": self.store.add(given.tensor),
            "is_parameter": self.is_constant(name),
            "is_argument": held is None or held.in_argument,
            "is_exact": given.is_exact,
            "gradient": given.gradient,
            "plain_gradient": given.plain_gradient,
            "difference": given.weight.difference if given.weight else "",
            "is_damaged": bool(given.weight and given.weight.is_damaged),
        }

    def entries_of(self, run: Run) -> dict[str, Any]:
        boundaries = with_calls_joined(run.boundaries, self.shapes, self.store)
        recorded = [
            {"name": at.name, "tensor": x.value, "gradient": x.gradient}
            for at, x in boundaries.items()
        ]
        recorded += [
            {"name": name, "tensor": x.value, "gradient": x.gradient, "is_result": True}
            for name, x in run.results.items()
        ]
        recorded += [{"name": name, "tensor": number} for name, number in run.others.items()]
        return {"recorded": recorded, "is_exact": not run.is_compiled}
