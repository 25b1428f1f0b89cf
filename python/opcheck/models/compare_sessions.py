"""The sessions of `compare`: on a PyTorch model, or on what another engine recorded."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from opcheck.emulation.switch import device_of
from opcheck.frameworks.base import SHORT_NAMES
from opcheck.importing.binding import Binding, ReferenceBinding
from opcheck.importing.counterparts import Counterpart
from opcheck.importing.held import State
from opcheck.importing.reference import Reference
from opcheck.loading import users_traceback
from opcheck.models import engines
from opcheck.models.session import Input, Session
from opcheck.models.store import can_be_stored
from opcheck.models.torch_model import Run, TorchModel, paired_results, usual_dtype
from opcheck.models.weights import paired_weights
from opcheck.spec import dtype_name, is_inexact


class _OnExamples(Session):
    """For a reference that has its arguments."""

    def __init__(self, reference: Reference) -> None:
        names = reference.inputs
        binding = ReferenceBinding(reference, [1] * len(names), {})
        super().__init__(reference, names, [reference.examples[x].tensor for x in names], binding)
        weights = [x.tensor for x in reference.held.values() if x.is_parameter]
        self.dtype = usual_dtype(weights) or usual_dtype(self.tensors) or torch.float32

    def is_buffer(self, name: str) -> bool:
        held = self.reference.held.get(name)
        return held is not None and not held.is_parameter and not held.in_argument

    def inputs_in(self, dtype: Any, converts_buffers: bool) -> dict[str, Input]:
        inputs = {}
        for name, tensor in zip(self.names, self.tensors, strict=True):
            converts = tensor.dtype == self.dtype and (converts_buffers or not self.is_buffer(name))
            is_exact = name not in self.reference.held and (not converts or dtype == self.dtype)
            inputs[name] = Input(tensor.detach().to(dtype if converts else tensor.dtype), is_exact)
        return inputs


class EngineSession(_OnExamples):
    """For an ONNX file or a dict of tensors. With neither, the program reads the dump itself."""

    def __init__(self, reference: Reference, engine: Path | Mapping[Any, Any] | None) -> None:
        super().__init__(reference)
        self._engine = engine

    def record(self, order: int) -> dict[str, Any]:
        store = self.store
        plain: dict[str, Any] = {}
        if isinstance(self._engine, Path):
            arguments = {x: self.reference.examples[x].tensor for x in self.reference.paths}
            plain, tensors = engines.run_onnx(self._engine, arguments)
        else:
            tensors = engines.tensors_of(self._engine or {})
        pairs = paired_results(
            self.result_shapes(), {k: x for k, x in plain.items() if x is not None}
        )
        results = {key: name for name, key in pairs.items()}
        recorded = [
            {"name": results.get(name, name), "tensor": store.add(x), "is_result": name in results}
            for name, x in tensors.items()
            if can_be_stored(x)
        ]
        return {
            "recorded": recorded,
            "unreadable": [name for name, x in tensors.items() if not can_be_stored(x)],
            "plain_results": {name: store.add(plain[key]) for name, key in pairs.items()},
            "reference_dtype": SHORT_NAMES[dtype_name(self.dtype)],
        }


class ModelSession(_OnExamples):
    """For a PyTorch model, which keeps all of its own tensors."""

    def __init__(self, reference: Reference, model: Callable[..., Any]) -> None:
        super().__init__(reference)
        arguments, importer = reference.arguments(), reference.importer
        self._state = state = State(model, arguments, reference.paths.values(), importer)
        own = [x for x in state.tensors if state.can_be_input(x) and not x.in_argument]
        held = {name: x for name, x in reference.held.items() if not x.in_argument}
        self._weights = paired_weights(held, own)
        # The objects among the arguments, such as a cache, get fresh values for each call.
        pairs = {name: Counterpart(x) for name, x in reference.held.items() if x.in_argument}
        self._model = Binding(reference, state, pairs, [1] * len(self.names), {})
        self._own_dtype = usual_dtype([x.tensor for x in own if x.is_parameter]) or self.dtype
        self._trained = list({x.held: None for x in self._weights.values() if x.held.is_trained})
        floats = [x for x in reference.paths if is_inexact(reference.examples[x].tensor.dtype)]
        examples = [(x, reference.examples[x]) for x in floats]
        self._trained_arguments = [
            name for name, x in examples if x.is_trained or (x.differentiable and not self._trained)
        ]
        self._plain = self._run = Run()

    def _arguments(self) -> dict[str, Any]:
        """In the dtype of the model's parameters, if they had that of the reference's."""
        return {
            name: x.detach().to(self._own_dtype if x.dtype == self.dtype else x.dtype, copy=True)
            for name, x in zip(self.names, self.tensors, strict=True)
            if name not in self.reference.held or self.reference.held[name].in_argument
        }

    @contextlib.contextmanager
    def _calling(self) -> Iterator[tuple[Callable[[], Any], list[Any]]]:
        arguments = self._arguments()
        trained = [arguments[x] for x in self._trained_arguments if torch.is_grad_enabled()]
        for name in self._trained_arguments[: len(trained)]:
            arguments[name] = arguments[name].requires_grad_().clone()  # It may be written to.
        tensors = [arguments.get(name) for name in self.names]
        with self._state.restored_afterwards(), self._model.lending(tensors) as slots:
            yield lambda: self._model.observe(slots), trained + [x.tensor for x in self._trained]

    def record(self, order: int) -> dict[str, Any]:
        model = TorchModel(self._calling, self._state.modules, self.result_shapes(), self.store)
        try:
            self._plain = model.run(order, has_hooks=False)
            self._run = run = model.run(order, has_hooks=True)
        except Exception as error:
            return {"raised": users_traceback(error)}
        values = [x.value for x in [*run.boundaries.values(), *run.results.values()]]
        dtype = usual_dtype([self.store[x] for x in set(values)]) or self._own_dtype
        dtype = min(self._own_dtype, dtype, key=lambda each: each.itemsize)
        names = {id(held.tensor): held.name for held in self._state.tensors}
        return self.entries_of(run) | {
            "dtype": SHORT_NAMES[dtype_name(dtype)],
            "device": device_of(x.tensor for x in self._state.tensors),
            "plain_results": {name: x.value for name, x in self._plain.results.items()},
            "unpaired": [names[id(x)] for x in run.untrained if id(x) in names],
        }

    def _gradient(self, run: Run, name: str) -> int | None:
        weight = self._weights.get(name)
        places = [*self._trained_arguments, *self._trained]
        key = weight.held if weight and not weight.difference else name
        if key not in places or not run.gradients:
            return None
        number = run.gradients[places.index(key)]
        part = weight.part(self.store[number]) if weight else self.store[number]
        return number if part is self.store[number] else self.store.add_copy(part)

    def inputs_in(self, dtype: Any, converts_buffers: bool) -> dict[str, Input]:
        inputs, arguments = {}, self._arguments()
        for name, tensor in zip(self.names, self.tensors, strict=True):
            weight = self._weights.get(name)
            is_equal = weight is not None and not weight.difference
            own = weight.part(weight.held.tensor) if weight and is_equal else arguments.get(name)
            wanted = tensor.dtype
            if self.is_buffer(name) and not converts_buffers:
                wanted = own.dtype if own is not None and own.is_floating_point() else wanted
            elif tensor.dtype == self.dtype:
                wanted = dtype
            inputs[name] = Input(
                (tensor if own is None else own).detach().to(tensor.device, wanted),
                own is not None and own.dtype == wanted,
                self._gradient(self._run, name),
                self._gradient(self._plain, name),
                weight,
            )
        return inputs
