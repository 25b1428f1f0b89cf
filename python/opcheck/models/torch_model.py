"""Calls a PyTorch model, once as it is and once with hooks."""

import collections
import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from opcheck.frameworks import torch_gradients
from opcheck.importing.importer import Seen
from opcheck.importing.nests import is_changed_name
from opcheck.models.boundaries import Boundary, paths_of
from opcheck.models.recorder import Recorded, Recorder
from opcheck.models.store import Store, storable
from opcheck.spec import is_inexact
from opcheck.triton_patches.interpreter import patched_interpreter

# While it lasts, gives what makes the call, and the tensors that should get a gradient.
Calling = Callable[[], contextlib.AbstractContextManager[tuple[Callable[[], Seen], list[Any]]]]


@dataclass
class Run:
    """What one call gave, by numbers in the store."""

    # By the reference's name for a result. Its gradient is the cotangent that it was given.
    results: dict[str, Recorded] = field(default_factory=dict)
    others: dict[str, int] = field(default_factory=dict)  # results that the reference lacks
    gradients: list[int] = field(default_factory=list)
    boundaries: dict[Boundary, Recorded] = field(default_factory=dict)
    untrained: list[Any] = field(default_factory=list)  # other tensors that need a gradient
    is_compiled: bool = False


def paired_results(shapes: dict[str, Any], results: dict[str, Any]) -> dict[str, str]:
    """The name in `results` of each of the reference's: by name, and else by order and shape."""
    pairs = {name: name for name, x in results.items() if shapes.get(name) == x.shape}
    for name, shape in shapes.items():
        free = [key for key, x in results.items() if x.shape == shape and key not in shapes]
        free = [key for key in free if key not in pairs.values()]
        if name not in pairs and free and not is_changed_name(name):
            pairs[name] = free[0]
    return pairs


def usual_dtype(tensors: Sequence[Any]) -> Any:
    """That of most of the floats, or None."""
    counts = collections.Counter(x.dtype for x in tensors if x.is_floating_point())
    return counts.most_common(1)[0][0] if counts else None


class TorchModel:
    def __init__(
        self, calling: Calling, modules: Sequence[Any], shapes: dict[str, Any], store: Store
    ) -> None:
        """`shapes` are those of the reference's results."""
        self._calling = calling
        self._paths = paths_of(modules)
        self._shapes = shapes
        self._store = store

    @contextlib.contextmanager
    def _scope(self, order: int) -> Iterator[None]:
        gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.random.fork_rng(list(gpus)))
            if order > 0:
                stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.set_grad_enabled(order > 0))
            stack.enter_context(patched_interpreter())
            for module in self._paths:
                # Each rank checks its own gradients, not their mean.
                if isinstance(module, torch.nn.parallel.DistributedDataParallel):
                    stack.enter_context(module.no_sync())
            yield

    def run(self, order: int, has_hooks: bool) -> Run:
        run, store = Run(), self._store
        recorder = Recorder(self._paths if has_hooks else {}, store, order)
        recording = recorder.recording() if has_hooks else contextlib.nullcontext()
        with self._scope(order), recording, self._calling() as (call, trained):
            with recorder.forward_pass():
                seen = call()
            values = seen.by_output().items()
            own = storable({k: x for k, x in values if k in seen.results or k in self._shapes})
            pairs = paired_results(self._shapes, own)
            run.results = {name: Recorded(store.add_copy(own[key])) for name, key in pairs.items()}
            run.others = {k: store.add_copy(x) for k, x in own.items() if k not in pairs.values()}
            if order > 0:
                self._backward(run, {name: own[key] for name, key in pairs.items()}, trained)
            run.boundaries, run.is_compiled = recorder.finish(), recorder.saw_compiled_code
        return run

    def _backward(self, run: Run, results: dict[str, Any], trained: list[Any]) -> None:
        generator = torch.Generator().manual_seed(0)
        outputs, cotangents = [], []
        for name, result in results.items():
            if not is_inexact(result.dtype) or is_changed_name(name):
                continue
            dtype = torch.complex64 if result.is_complex() else torch.float32
            noise = torch.randn(result.shape, generator=generator, dtype=dtype, device="cpu")
            cotangent = noise.to(result)
            run.results[name].gradient = self._store.add_copy(cotangent)
            if result.requires_grad:
                outputs.append(result)
                cotangents.append(cotangent)
        known = set(map(id, trained))
        run.untrained = [x for x in torch_gradients.leaves_behind(outputs) if id(x) not in known]
        found = torch_gradients.gradients(outputs, cotangents, trained, keeps=False, again=False)
        run.gradients = [
            self._store.add_copy(torch.zeros_like(x) if gradient is None else gradient.to_dense())
            for x, gradient in zip(trained, found, strict=False)
        ]
