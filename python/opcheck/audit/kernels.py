"""Shows the tape what passes no dispatcher: Triton's launches, compiled code, and memory that is
handed to NumPy or to C."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from opcheck.audit.calls import tensors_in
from opcheck.audit.memory import has_memory
from opcheck.audit.steps import Kind, Step
from opcheck.audit.tape import Tape
from opcheck.triton_patches.interpreter import patched_interpreter, replace

# Compiled code outlives the test that compiled it, and so has to look for the tape.
_tapes: list[tuple[Tape, float]] = []


def _bytes_of(tensor: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _handed(arguments: Any) -> list[Any]:
    """Triton's descriptors and `reinterpret` hold their tensor as `base`."""
    held = [getattr(each, "base", None) for each in arguments if not torch.is_tensor(each)]
    return [x for x in tensors_in([arguments, held]) if has_memory(x)]


@contextlib.contextmanager
def _kernel(tape: Tape, handed: list[Any], limit: float) -> Iterator[list[Any]]:
    """Takes the tensors that the kernel returns. What else it wrote shows in the bytes; a tensor
    that is too large to copy counts as written."""
    returned: list[Any] = []
    before: dict[int, Any] = {}
    step = None
    with tape.noting():
        uses = tuple(tape.memory.use(x, reads=False) for x in handed)
        step = Step(Kind.KERNEL, uses, site=tape.site())
        for x in handed:
            storage = x.untyped_storage()
            if storage._cdata not in before and storage.nbytes() <= limit:
                before[storage._cdata] = _bytes_of(x).clone()
                limit -= storage.nbytes()
    with tape.paused():
        yield returned
    with tape.noting():
        assert step is not None
        for x, use in zip(handed, uses, strict=True):
            old = before.get(x.untyped_storage()._cdata)
            # A kernel that fails to write leaves its output as it was made.
            is_output = use.value.step.kind is Kind.BLANK or use.value.step.is_uniform
            if is_output or old is None or not torch.equal(old, _bytes_of(x)):
                tape.memory.write_unseen(x, step)
        for x in returned:
            if has_memory(x) and all(
                x.untyped_storage() is not y.untyped_storage() for y in handed
            ):
                tape.memory.add_result(x, step)


def _as_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        tape, limit = _tapes[-1] if _tapes else (None, 0)
        if tape is None or not tape.is_running():
            return function(*args, **kwargs)
        with _kernel(tape, _handed([*args, *kwargs.values()]), limit) as returned:
            result = function(*args, **kwargs)
            returned += tensors_in(result)
        return result

    return torch._disable_dynamo(run)  # type: ignore[no-any-return]


def _watch_triton(stack: contextlib.ExitStack) -> None:
    stack.enter_context(patched_interpreter(_as_kernel))
    compiled = getattr(sys.modules.get("triton.runtime.jit"), "JITFunction", None)
    if compiled is not None:
        replace(stack, compiled, "run", _as_kernel(compiled.run))


def _is_in_another_mode(**_: Any) -> bool:
    modes = _get_current_dispatch_mode_stack()
    return any(not isinstance(each, Tape) and not each.is_infra_mode() for each in modes)


def _watch_compiler(stack: contextlib.ExitStack) -> None:
    from torch._dynamo import convert_frame
    from torch._dynamo.output_graph import OutputGraph

    compile_graph = OutputGraph.call_user_compiler

    def call_user_compiler(*args: Any, **kwargs: Any) -> Any:
        return _as_kernel(compile_graph(*args, **kwargs))

    replace(stack, OutputGraph, "call_user_compiler", call_user_compiler)
    # PyTorch 2.7 compiles nothing under any mode, and a mode cannot ask it to.
    if not hasattr(TorchDispatchMode, "ignore_compile_internals"):
        replace(stack, convert_frame, "is_in_torch_dispatch_mode", _is_in_another_mode)


def _watch_exports(stack: contextlib.ExitStack, tape: Tape) -> None:
    def watched(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def export(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            if tape.is_running():
                tape.note_export(tensor)
                tape.in_numpy.extend([tensor] * (method.__name__ == "numpy"))
            return method(tensor, *args, **kwargs)

        return export

    for name in "numpy", "data_ptr", "__dlpack__":
        replace(
            stack, torch.Tensor, name, torch._disable_dynamo(watched(getattr(torch.Tensor, name)))
        )


@contextlib.contextmanager
def watching_kernels(tape: Tape, limit: float) -> Iterator[None]:
    """`limit` is the most bytes that are copied to see what one kernel writes."""
    with contextlib.ExitStack() as stack:
        _tapes.append((tape, limit))
        stack.callback(_tapes.pop)
        _watch_triton(stack)
        _watch_compiler(stack)
        _watch_exports(stack, tape)
        yield
