"""PyTorch. On the CPU its inputs are the arena's own memory, with the case's strides."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch

from opcheck.calling import Unsupported
from opcheck.frameworks.base import LONG_NAMES, Place, TapeFramework


def _span(place: Place) -> Any:
    """The memory from a tensor's first element to its last."""
    dtype = getattr(torch, LONG_NAMES[place.dtype])
    if 0 in place.shape:
        return torch.empty(0, dtype=dtype)
    count = 1 + sum((n - 1) * step for n, step in zip(place.shape, place.strides, strict=True))
    return torch.frombuffer(place.memory, dtype=dtype, count=count, offset=place.offset)


def _poisoned(allocate: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        tensor = allocate(*arguments, **keywords)
        if type(tensor) is torch.Tensor and tensor.is_floating_point():
            tensor.detach().fill_(math.nan)
        return tensor

    return wrapper


@contextlib.contextmanager
def _poisoned_allocations() -> Iterator[None]:
    """An element that a kernel never writes must not inherit a right value from a freed tensor."""
    with contextlib.ExitStack() as stack:
        for owner, name in ((torch, "empty"), (torch, "empty_like"), (torch.Tensor, "new_empty")):
            stack.enter_context(mock.patch.object(owner, name, _poisoned(getattr(owner, name))))
        yield


class Backend(TapeFramework):
    def prepare(self) -> None:
        if self.on_gpu and not torch.cuda.is_available():
            raise Unsupported("PyTorch sees no CUDA device")
        self.device = f"cuda:{self.place % torch.cuda.device_count()}" if self.on_gpu else "cpu"
        self.copies: list[tuple[Any, Any]] = []
        if self.compiled:
            torch.compiler.reset()
            self.op = torch.compile(self.op, dynamic=False)

    def call(self, order: int, inputs: list[Place | None], outputs: list[Place | None]) -> None:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            if self.on_gpu:
                stack.enter_context(torch.cuda.device(self.device))
            if not self.is_own and not self.compiled:
                stack.enter_context(_poisoned_allocations())
            super().call(order, inputs, outputs)

    def evaluate(self, order: int, inputs: list[Any], varied: list[int]) -> list[Any]:
        copies, self.copies = self.copies, []
        results = super().evaluate(order, inputs, varied)
        # So that a change to an input shows on a GPU too.
        for host, device in copies:
            host.copy_(device.detach())
        return results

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
