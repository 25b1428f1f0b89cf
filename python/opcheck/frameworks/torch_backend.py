"""PyTorch. Its inputs are the arena's own memory, or on a GPU lie in a copy of all of it."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.autograd import forward_ad

from opcheck.calling import Unsupported
from opcheck.frameworks import torch_device, torch_gradients
from opcheck.frameworks.base import LONG_NAMES, PACKED, Place, Places, TapeFramework
from opcheck.frameworks.torch_allocations import GuardedAllocations, tensor_on
from opcheck.triton_patches.interpreter import patched_interpreter

_ALIGNMENT = 256  # bytes, of a tensor without an offset


def _span(place: Place, lead: int = 0) -> Any:
    """The memory from `lead` bytes before a tensor's first element to its last."""
    dtype = getattr(torch, LONG_NAMES[place.dtype])
    if 0 in place.shape:
        return torch.empty(0, dtype=dtype)
    count = 1 + sum((n - 1) * step for n, step in zip(place.shape, place.strides, strict=True))
    return torch.frombuffer(
        place.memory, dtype=dtype, count=count + lead // dtype.itemsize, offset=place.offset - lead
    )


def _as_bytes(place: Place | None) -> Place | None:
    """PyTorch has no tensors of 4 or 6 bits, so their codes come as uint8."""
    if place is None or not place.dtype.startswith(("f6e", *PACKED)):
        return place
    if place.dtype not in PACKED:
        return replace(place, dtype="u8")
    if not place.shape or place.shape[-1] % 2:
        raise Unsupported(f"in PyTorch, the last axis of a tensor of {place.dtype} must be even")
    shape = [*place.shape[:-1], place.shape[-1] // 2]
    return replace(
        place, dtype="u8", shape=shape, strides=[*(n // 2 for n in place.strides[:-1]), 1]
    )


class _Alias(torch.autograd.Function):  # type: ignore[misc]
    """The same memory, as a result of the tape that is no view."""

    @staticmethod
    def forward(_: Any, x: Any) -> Any:
        return x.detach()

    @staticmethod
    def backward(_: Any, gradient: Any) -> Any:
        return gradient


def _has_own_jvp(results: list[Any]) -> bool:
    kinds = (getattr(x, "_forward_cls", _Alias) for x in torch_gradients.nodes_behind(results))
    return any(kind.jvp is not _Alias.jvp for kind in kinds)


class Backend(TapeFramework):
    sees_strides = True
    has_guards = True
    has_no_grad_mode = True
    can_be_emulated = True

    @staticmethod
    def dtype_named(name: str) -> Any:
        return getattr(torch, name)

    def prepare(self) -> None:
        self.device = torch_device.open_gpu(self.place) if self.on_gpu else "cpu"
        self.mirror: tuple[Any, Any] | None = None  # the arena, and its copy on the GPU
        self.guards_results = not self.is_own and not self.compiled
        self.unguarded = (
            "results have guard bands only if they come from torch.empty, zeros, ones or full"
            if self.guards_results
            else "results have no guard bands"
        )
        if self.compiled:
            from opcheck.frameworks.torch_compiling import Compiled

            self.kernel.call = Compiled(self.kernel.call)
        if "torch._dynamo" in sys.modules:
            from opcheck.frameworks.torch_compiling import reset_exhausted_functions

            reset_exhausted_functions()

    def call(self, order: int, inputs: Places, outputs: Places, forward: Places) -> None:
        with contextlib.ExitStack() as stack:
            if order > 0 or self.trained is not None or self.is_no_grad:
                stack.enter_context(torch.inference_mode(False))
                stack.enter_context(torch.set_grad_enabled(not self.is_no_grad))
            elif torch.is_grad_enabled():
                self.trained = self.kernel.trained
            if "torch._dynamo" in sys.modules:
                from opcheck.frameworks.torch_compiling import without_limits

                stack.enter_context(without_limits())
            self.notes = (
                []
                if self.is_emulated
                else stack.enter_context(patched_interpreter(choices=self.choices))
            )
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            if self.on_gpu:
                stack.enter_context(torch_device.running_on(self.device, self.tf32))
            stack.callback(setattr, self, "mirror", None)
            self.between = [*map(_as_bytes, self.between)]
            super().call(order, *([*map(_as_bytes, each)] for each in (inputs, outputs, forward)))

    def lasting_error(self) -> str:
        return torch_device.lasting_error(self.device) if self.on_gpu else ""

    def note(self) -> str:
        graphs = getattr(self.kernel.call, "graphs", 1)
        breaks = [f"compiled as {graphs} graphs, with eager code between them"] * (graphs > 1)
        return "; ".join(breaks + self.notes)

    def evaluate(self, order: int, inputs: list[Any], varied: list[int]) -> list[Any]:
        if not self.guards_results:
            return super().evaluate(order, inputs, varied)
        with GuardedAllocations() as allocations:
            results = super().evaluate(order, inputs, varied)
        allocations.require_whole_guards()
        return results

    def as_stored(self, result: Any) -> Any:
        return result.view(torch.uint8) if str(result.dtype).endswith("_x2") else result

    def finish(self) -> None:
        if self.mirror is not None:
            self.mirror[0].copy_(self.mirror[1])

    def forward_pass(self, inputs: list[Any], varied: list[int]) -> list[Any]:
        results = super().forward_pass(inputs, varied)
        self.has_own_jvp = self.has_own_jvp or _has_own_jvp(results)
        if self.kernel.is_differentiated and not self.unchecked and not self.between:
            known = {id(each) for each in inputs}
            others = [x for x in torch_gradients.leaves_behind(results) if id(x) not in known]
            self.unchecked = self.kernel.unchecked_among(others)
        return results

    def alias(self, tensor: Any) -> Any:
        return _Alias.apply(tensor)

    def jvp(
        self, function: Callable[..., tuple[Any, ...]], at: list[Any], along: list[Any], depth: int
    ) -> Sequence[Any]:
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
        lead = place.offset % _ALIGNMENT if 0 not in place.shape else 0
        host = _span(place, lead)
        if not self.on_gpu or host.numel() == 0:
            memory = host.to(self.device)
        else:
            if self.mirror is None:
                arena = torch.frombuffer(place.memory, dtype=torch.uint8, count=self.used)
                self.mirror = arena, arena.to(self.device, copy=True)
            start = place.offset - lead
            memory = tensor_on(self.mirror[1], start, host.nbytes, host.dtype, host.shape, [1])
        return memory.as_strided(place.shape, place.strides, lead // host.itemsize).detach()

    def write(self, value: Any, place: Place) -> None:
        target = _span(place).as_strided(place.shape, place.strides)
        # A result may be a view of an input that the output shares. Such memory cannot be resized.
        value = torch.zeros(()) if value is None else value.detach()
        is_apart = (
            type(value) is torch.Tensor
            and value.layout == torch.strided
            and value.untyped_storage().resizable()
        )
        target.copy_(value if is_apart else value.to("cpu", copy=True))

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
        found = torch_gradients.gradients(outputs, cotangents, inputs, not self.compiled, again)
        return [x if x is None or x.layout == torch.strided else x.to_dense() for x in found]
