"""Turns emulation on and off for the whole process."""

import contextlib
import importlib.util
from collections.abc import Iterable
from typing import Any

from opcheck.emulation.launching import current_session
from opcheck.triton_patches.interpreter import replace
from opcheck.versions import require_supported

_is_on = [False]


def is_emulating() -> bool:
    return _is_on[0]


def device_of(tensors: Iterable[Any]) -> str:
    """The device that a report names for results that came from these PyTorch tensors."""
    if is_emulating():
        return "emulated"
    return "cuda" if any(each.is_cuda for each in tensors) else "cpu"


def emulate_cuda() -> contextlib.ExitStack:
    """From now on PyTorch seems to have a GPU, and Triton's kernels run on the emulator.

    Call it before code that looks for a GPU is imported. In a `with` statement it lasts until the
    block ends. Meanwhile `check` and `hunt` take `device="emulated"` for their default.
    """
    with contextlib.ExitStack() as stack:
        if not is_emulating():
            _turn_on(stack)
        return stack.pop_all()


def _turn_on(stack: contextlib.ExitStack) -> None:
    from opcheck.emulation.torch_cuda import pretend_gpu

    if importlib.util.find_spec("triton") is not None:
        import triton.runtime.interpreter as interpreter

        require_supported("triton")
        from opcheck.emulation.autotuning import choose_configurations
        from opcheck.emulation.triton_driver import install_driver

        install_driver(stack)
        choose_configurations(stack)
        for name in {"run", "__getitem__"} & vars(interpreter.InterpretedFunction).keys():
            replace(stack, interpreter.InterpretedFunction, name, _refuse_interpreter)
    pretend_gpu(stack)
    stack.callback(_is_on.__setitem__, 0, False)
    _is_on[0] = True


def _refuse_interpreter(*_: Any, **__: Any) -> None:
    reason = (
        "this kernel was defined for Triton's interpreter. Unset TRITON_INTERPRET to emulate it"
    )
    raise current_session().stop("unsupported", reason)
