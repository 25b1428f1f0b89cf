"""PyTorch on a GPU."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from opcheck.calling import Unavailable, Unsupported
from opcheck.refusals import EMULATION_HINT


def open_gpu(place: int) -> str:
    # The count comes from the driver's management library, and opens nothing.
    count = torch.cuda.device_count()
    if count == 0:
        raise Unsupported(f"PyTorch sees no CUDA device. {EMULATION_HINT}")
    device = f"cuda:{place % count}"
    try:
        torch.zeros(1, device=device).item()
    except RuntimeError as error:
        raise Unavailable(f"the GPU fails to open: {str(error).splitlines()[0]}") from None
    return device


def _allow_tf32(flags: Any, value: bool) -> None:
    # Importing PyTorch's test utilities locks these switches.
    with torch.backends.__allow_nonbracketed_mutation():
        flags.allow_tf32 = value


@contextlib.contextmanager
def _set(flags: Any, value: bool) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # The switch cannot be read once the user has chosen by the newer ones. That choice stands.
        with contextlib.suppress(RuntimeError):
            if flags.allow_tf32 != value:
                stack.callback(_allow_tf32, flags, not value)
                _allow_tf32(flags, value)
        yield


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    with _set(torch.backends.cudnn, False), _set(torch.backends.cuda.matmul, False):
        yield


@contextlib.contextmanager
def running_on(device: str, tf32: bool) -> Iterator[None]:
    """TF32 is off by default for products and on for convolutions. Here the case decides."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.cuda.device(device))
        stack.enter_context(_set(torch.backends.cudnn, tf32))
        if tf32:
            stack.enter_context(_set(torch.backends.cuda.matmul, True))
        yield


def lasting_error(device: str) -> str:
    try:
        torch.cuda.synchronize(device)
    except RuntimeError as error:
        return str(error)
    return ""
