"""PyTorch's tensors and modules."""

import contextlib
import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from opcheck.frameworks import torch_device, torch_gradients
from opcheck.importing import importer, torch_lending
from opcheck.importing.draws import Draws
from opcheck.importing.importer import Flat, Probe
from opcheck.importing.script import CannotImport, Trace
from opcheck.importing.torch_tracer import Tracer


class _Watcher(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, most_steps: int) -> None:
        super().__init__()
        self.seen = Probe()
        self._most_steps = most_steps

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in ("__getitem__", "__setitem__"):
            self.seen.overruns += _overruns(args[0].shape, args[1])
        if isinstance(result, torch.Tensor):
            self.seen.steps += 1
            self.seen.largest = max(self.seen.largest, result.numel())
        if self.seen.steps > self._most_steps:
            raise CannotImport("the reference takes too many steps")
        return result


def _overruns(shape: Sequence[int], index: Any) -> int:
    parts = [each for each in (index if type(index) is tuple else (index,)) if each is not None]
    gap = next((i for i, each in enumerate(parts) if each is ...), len(parts))
    pairs = [
        *zip(parts[:gap], shape, strict=False),
        *zip(parts[:gap:-1], shape[::-1], strict=False),
    ]
    return sum(isinstance(x, slice) and x.stop is not None and int(x.stop) > n for x, n in pairs)


class Importer(importer.Importer):
    def trace(
        self,
        function: Flat,
        names: Sequence[str],
        tensors: Sequence[Any],
        taken: Sequence[str],
        draws: Draws,
    ) -> Trace:
        return Tracer(taken, draws=draws).run(function, names, tensors)

    def probe(
        self,
        function: Flat,
        names: Sequence[str],
        tensors: Sequence[Any],
        taken: Sequence[str],
        most_steps: int,
    ) -> Probe:
        watcher = _Watcher(most_steps)
        with torch.no_grad(), watcher:
            function(tensors)
        return watcher.seen

    def to_bytes(self, tensor: Any) -> bytes:
        tensor = torch.as_tensor(tensor)
        if tensor.layout != torch.strided or tensor.is_meta:
            raise CannotImport("only dense tensors that hold values can be inputs or results")
        # A copy, since some tensors have no memory of their own, such as a gradient of zeros.
        dense = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())
        return bytes((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr()))

    def from_bytes(self, data: bytes, dtype: str, shape: Sequence[int]) -> Any:
        tensor = torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")
        ctypes.memmove(tensor.data_ptr(), data, len(data))
        return tensor

    def from_number(self, number: float, dtype: str) -> Any:
        return torch.tensor(float(number), dtype=torch.float64).to(getattr(torch, dtype))

    def gradients(
        self,
        function: Callable[[Sequence[Any]], list[Any]],
        tensors: Sequence[Any],
        wanted: Sequence[int],
        cotangents: Sequence[Any],
    ) -> list[Any]:
        inputs = [tensors[i].requires_grad_() for i in wanted]
        pairs = [(y, v.to(y)) for y, v in zip(function(tensors), cotangents, strict=True)]
        pairs = [(y, v) for y, v in pairs if y.requires_grad]
        outputs, seeds = [y for y, _ in pairs], [v for _, v in pairs]
        found = torch_gradients.gradients(outputs, seeds, inputs, keeps=False, again=False)
        return [
            torch.zeros_like(x) if g is None else g.to_dense()
            for x, g in zip(inputs, found, strict=True)
        ]

    @contextlib.contextmanager
    def scope(self, is_wide: bool) -> Iterator[None]:
        gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            stack.enter_context(torch.random.fork_rng(list(gpus)))
            if gpus:
                stack.enter_context(torch_device.without_tf32())
            if "torch._dynamo" in sys.modules:
                # A compiled reference stands for its Python code.
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            yield

    def without_gradients(self) -> contextlib.AbstractContextManager[Any]:
        context: contextlib.AbstractContextManager[Any] = torch.no_grad()
        return context

    def is_tensor(self, thing: Any) -> bool:
        return isinstance(thing, torch.Tensor)

    def converted(self, tensor: Any, dtype: str) -> Any:
        return torch.as_tensor(tensor).to(getattr(torch, dtype))

    def permuted(self, tensor: Any, order: Sequence[int]) -> Any:
        return tensor.permute(*order).contiguous()

    def sorted(self, tensor: Any) -> Any:
        return tensor.detach().flatten().sort().values

    def is_trained(self, tensor: Any) -> bool:
        return bool(tensor.requires_grad and tensor.is_leaf)

    def holds_state(self, function: Any) -> bool:
        return True

    def has_values(self, tensor: Any) -> bool:
        return torch_lending.has_values(tensor)

    def copy(self, tensor: Any) -> Any:
        return torch.as_tensor(tensor).clone()

    def placed_like(self, tensor: Any, example: Any) -> Any:
        return tensor.to(example.device) if isinstance(example, torch.Tensor) else tensor

    def has_gpu(self) -> bool:
        return bool(torch.cuda.is_available())

    def on_gpu(self, tensor: Any) -> Any:
        return tensor.cuda()

    def lent(
        self, own: Any, values: Any, keeps_views: bool
    ) -> contextlib.AbstractContextManager[Any]:
        return torch_lending.lent(own, values, keeps_views)

    def saved(self, tensor: Any) -> Callable[[], None]:
        return torch_lending.saved(tensor)

    def view_of(self, view: Any, base: Any) -> Callable[[Any], Any] | None:
        return torch_lending.view_of(view, base)

    def tensors_used(self, call: Callable[[], Any]) -> tuple[list[Any], list[Any]]:
        return torch_lending.tensors_used(call)

    def can_train(self, call: Callable[[], Any], tensors: Sequence[Any]) -> bool:
        for each in tensors:
            each.copy_(each.detach().requires_grad_())  # No leaf, so it may be written to.
        try:
            # Nothing is saved, since no backward pass follows.
            with torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda _: None):
                call()
        except Exception as error:
            return "not differentiable with respect to" not in str(error)
        return True

    def has_backward_hooks(self, module: Any) -> bool:
        everywhere = torch.nn.modules.module
        return bool(
            module._backward_hooks
            or module._backward_pre_hooks
            or everywhere._global_backward_hooks
            or everywhere._global_backward_pre_hooks
        )
