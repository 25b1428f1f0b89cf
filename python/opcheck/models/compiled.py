"""What it takes to record inside code that torch.compile has compiled."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from opcheck.frameworks.torch_compiling import reset_exhausted_functions, without_limits

# By the number of its tap. A compiled backward pass can reach nothing but a registered op.
gradients: dict[int, Any] = {}


@contextlib.contextmanager
def compiling_anew() -> Iterator[None]:
    """Compiled code does not notice new hooks. It is kept apart for each value of this flag, which
    changes no result, so the user's own compiled code stays as it is."""
    is_on = torch.are_deterministic_algorithms_enabled()
    only_warns = torch.is_deterministic_algorithms_warn_only_enabled()
    reset_exhausted_functions()
    torch._C._set_deterministic_algorithms(is_on, warn_only=not only_warns)
    try:
        with without_limits():
            yield
    finally:
        torch._C._set_deterministic_algorithms(is_on, warn_only=only_warns)
        gradients.clear()


def _keep(gradient: torch.Tensor, number: int) -> torch.Tensor:
    gradients[number] = gradient.clone()
    return gradient.clone()


_keep_op = torch.library.custom_op("opcheck::keep_gradient", _keep, mutates_args=())
_keep_op.register_fake(lambda gradient, _: torch.empty_like(gradient))


class Tap(torch.autograd.Function):  # type: ignore[misc]
    """A copy whose gradient is kept. Hooks on tensors do not work in compiled code."""

    @staticmethod
    def forward(context: Any, x: Any, number: int) -> Any:
        context.number = number
        return x.clone()

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return _keep_op(gradient, context.number), None
