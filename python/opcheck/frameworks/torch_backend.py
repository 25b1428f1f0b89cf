"""PyTorch. On the CPU its inputs are the arena's own memory, with the case's strides."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

from opcheck.calling import Unsupported
from opcheck.frameworks import triton_interpreter
from opcheck.frameworks.base import LONG_NAMES, Place, TapeFramework


def _span(place: Place) -> Any:
    """The memory from a tensor's first element to its last."""
    dtype = getattr(torch, LONG_NAMES[place.dtype])
    if 0 in place.shape:
        return torch.empty(0, dtype=dtype)
    count = 1 + sum((n - 1) * step for n, step in zip(place.shape, place.strides, strict=True))
    return torch.frombuffer(place.memory, dtype=dtype, count=count, offset=place.offset)


_ALLOCATIONS = ("empty", "empty_like", "empty_strided", "empty_permuted")


class _PoisonedAllocations(TorchDispatchMode):  # type: ignore[misc]
    """An element that a kernel never writes must not inherit a right value from a freed tensor."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Else a function that the user compiled would run eagerly."""
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.name().removeprefix("aten::").removeprefix("new_").split(".")[0]
        if name in _ALLOCATIONS and type(result) is torch.Tensor and result.layout == torch.strided:
            # These bytes are a NaN in every float type, and true or a large number in the others.
            byte = 0xFF if result.is_floating_point() else 1 if result.dtype == torch.bool else 0x5A
            if not result.is_meta:
                result.untyped_storage().fill_(byte)
        return result


class _Alias(torch.autograd.Function):  # type: ignore[misc]
    """The same memory, as a result of the tape that is no view."""

    @staticmethod
    def forward(_: Any, x: Any) -> Any:
        return x.detach()

    @staticmethod
    def backward(_: Any, gradient: Any) -> Any:
        return gradient


def _has_own_jvp(results: list[Any]) -> bool:
    seen: set[Any] = set()
    waiting = [each.grad_fn for each in results]
    while waiting:
        node = waiting.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if getattr(node, "_forward_cls", _Alias).jvp is not _Alias.jvp:
            return True
        waiting += [each for each, _ in node.next_functions]
    return False


class Backend(TapeFramework):
    sees_strides = True

    def prepare(self) -> None:
        if self.on_gpu and not torch.cuda.is_available():
            raise Unsupported("PyTorch sees no CUDA device")
        self.device = f"cuda:{self.place % torch.cuda.device_count()}" if self.on_gpu else "cpu"
        self.copies: list[tuple[Any, Any]] = []
        if self.compiled:
            from opcheck.frameworks.torch_compiling import Compiled

            self.op = Compiled(self.op)

    def call(self, order: int, inputs: list[Place | None], outputs: list[Place | None]) -> None:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            self.notes = stack.enter_context(triton_interpreter.mended())
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            if self.on_gpu:
                stack.enter_context(torch.cuda.device(self.device))
            super().call(order, inputs, outputs)

    def note(self) -> str:
        graphs = getattr(self.op, "graphs", 1)
        breaks = [f"compiled as {graphs} graphs, with eager code between them"] * (graphs > 1)
        return "; ".join(breaks + self.notes)

    def evaluate(self, order: int, inputs: list[Any], varied: list[int]) -> list[Any]:
        copies, self.copies = self.copies, []
        with contextlib.nullcontext() if self.is_own or self.compiled else _PoisonedAllocations():
            results = super().evaluate(order, inputs, varied)
        # So that a change to an input shows on a GPU too.
        for host, device in copies:
            host.copy_(device.detach())
        return results

    def forward_pass(self, inputs: list[Any], varied: list[int]) -> list[Any]:
        results = super().forward_pass(inputs, varied)
        self.has_own_jvp = self.has_own_jvp or _has_own_jvp(results)
        return results

    def alias(self, tensor: Any) -> Any:
        return _Alias.apply(tensor)

    def jvp(
        self, function: Callable[..., tuple[Any, ...]], at: list[Any], along: list[Any], depth: int
    ) -> Sequence[Any]:
        self.copies.clear()
        if depth > 1:
            return list(torch.func.jvp(function, tuple(at), tuple(along))[1])
        # Dual tensors do not nest, but they also serve a Function without setup_context.
        with forward_ad.dual_level():
            results = function(*map(forward_ad.make_dual, at, along))
            products = [forward_ad.unpack_dual(each).tangent for each in results]
        if all(each is None for each in products):
            raise Unsupported("the result is not connected to the inputs by autodiff")
        return products

    def read(self, place: Place) -> Any:
        host = _span(place)
        memory = host.to(self.device)
        if self.on_gpu:
            self.copies.append((host, memory))
        return memory.as_strided(place.shape, place.strides).detach()

    def write(self, value: Any, place: Place) -> None:
        target = _span(place).as_strided(place.shape, place.strides)
        # A result may be a view of an input that the output shares.
        target.copy_(torch.zeros(()) if value is None else value.detach().to("cpu", copy=True))

    def track(self, tensor: Any) -> None:
        tensor.requires_grad_()

    def is_tracked(self, tensor: Any) -> bool:
        return bool(tensor.requires_grad)

    def grad(
        self, outputs: list[Any], cotangents: list[Any], inputs: list[Any], again: bool
    ) -> Sequence[Any]:
        # A compiled backward pass frees its buffers, and has no derivative.
        if self.compiled and again:
            raise Unsupported("torch.compile has no double backward")
        return list(
            torch.autograd.grad(
                outputs, inputs, cotangents, not self.compiled, again, allow_unused=True
            )
        )
