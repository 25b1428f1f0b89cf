"""Answers the program's questions about one model. checker/models/recording.h gives them."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from opcheck.frameworks.base import LONG_NAMES, SHORT_NAMES
from opcheck.importing.binding import Binding, ReferenceBinding
from opcheck.importing.counterparts import Counterpart
from opcheck.importing.held import State
from opcheck.importing.kernel import KernelOfReference
from opcheck.importing.reference import Reference
from opcheck.importing.script import CannotImport
from opcheck.loading import path_of, users_traceback
from opcheck.models import engines
from opcheck.models.boundaries import Boundary, Watch, paths_of
from opcheck.models.recorder import with_calls_joined
from opcheck.models.store import Store, can_be_stored, storable
from opcheck.models.torch_model import Run, TorchModel, paired_results, usual_dtype
from opcheck.models.tracing import traced_model
from opcheck.models.weights import Weight, paired_weights
from opcheck.spec import dtype_name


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
        self.tensors = [x if x is None else x.detach() for x in tensors]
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
        store, plain = self.store, {}
        if isinstance(self._engine, Path):
            arguments = {x: self.reference.examples[x].tensor for x in self.reference.paths}
            plain, tensors = engines.run_onnx(self._engine, arguments)
        else:
            tensors = engines.tensors_of(self._engine or {})
        pairs = paired_results(self.result_shapes(), {k: x for k, x in plain.items() if x is not None})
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
        floats = [x for x in reference.paths if reference.examples[x].tensor.is_floating_point()]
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
            "on_gpu": any(x.tensor.is_cuda for x in self._state.tensors),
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


class KernelSession(Session):
    """For the kernel of a case, on the inputs of one of its calls."""

    def __init__(
        self, kernel: KernelOfReference, tensors: Sequence[Any], request: dict[str, Any]
    ) -> None:
        reference = kernel.reference
        names = [each and each["name"] for each in request["slots"]]
        binding = ReferenceBinding(reference, request["counts"], request["attrs"])
        super().__init__(reference, names, tensors, binding)
        self._kernel = kernel
        self._wanted = [
            i for i, each in enumerate(request["wanted"]) if each and i not in kernel.frozen
        ]
        self._run = Run()

    @contextlib.contextmanager
    def _calling(self) -> Iterator[tuple[Callable[[], Any], list[Any]]]:
        kernel = self._kernel
        with kernel.lending([x if x is None else x.clone() for x in self.tensors]) as slots:
            trained = [slots[i].requires_grad_() for i in self._wanted if torch.is_grad_enabled()]
            yield lambda: kernel.observe_once(slots), trained

    def record(self, order: int) -> dict[str, Any]:
        model = TorchModel(self._calling, self._kernel.modules, self.result_shapes(), self.store)
        try:
            self._run = model.run(order, has_hooks=True)
        except Exception as error:
            raise CannotImport(f"with hooks, the kernel raised {users_traceback(error)}") from None
        return self.entries_of(self._run)

    def inputs_in(self, dtype: Any, converts_buffers: bool) -> dict[str, Input]:
        gradients = dict(zip(self._wanted, self._run.gradients, strict=False))
        return {
            name: Input(tensor, self._kernel.is_given(name), gradients.get(i))
            for i, (name, tensor) in enumerate(zip(self.names, self.tensors, strict=True))
            if name is not None
        }
