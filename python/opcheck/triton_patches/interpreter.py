"""Makes Triton's interpreter compute as a GPU does, for the length of a call.

Only the two ways into a kernel are replaced here: its launch and its autotuner. The other patches
are imported by the first launch and last as long as a launch, so other checks never meet them.
"""

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from opcheck.versions import require_supported

_INTERPRETER = "triton.runtime.interpreter"
_NOTE = "ran in Triton's interpreter, with its bf16 arithmetic, conversions and libdevice patched"
_TF32_NOTE = "tl.dot ran in f32, where an NVIDIA GPU would use TF32"


@dataclass
class Choices:
    """What a check asks of the kernels in one call, and learns of their autotuners."""

    configuration: int = 0
    reads_past: int = 0  # bytes after a tensor
    configurations: int = 0  # that the autotuner with the most of them has
    chosen: list[str] = field(default_factory=list)


def replace(stack: contextlib.ExitStack, owner: Any, name: str, value: Any) -> None:
    """Sets an attribute until the stack closes."""
    if name in vars(owner):
        stack.callback(setattr, owner, name, vars(owner)[name])
    else:
        stack.callback(delattr, owner, name)
    setattr(owner, name, value)


def _interpreted_function_class() -> Any:
    """None unless the interpreter is in use, or will be once a kernel imports Triton."""
    is_asked = os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")
    if is_asked and _INTERPRETER not in sys.modules:
        with contextlib.suppress(ImportError):
            importlib.import_module(_INTERPRETER)
    return getattr(sys.modules.get(_INTERPRETER), "InterpretedFunction", None)


def _mend_launches(
    stack: contextlib.ExitStack,
    interpreted: Any,
    notes: set[str],
    wrap: Callable[[Any], Any],
    reads_past: int | None,
) -> None:
    @wrap
    def run(kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
        if warmup:
            return
        require_supported("triton")
        try:
            from opcheck.triton_patches.launch import launch
        except (ImportError, AttributeError) as error:
            raise NotImplementedError(f"cannot mend this Triton's interpreter: {error}") from error
        notes.add(_NOTE)
        if launch(kernel, grid, args, kwargs, reads_past).asked_for_tf32:
            notes.add(_TF32_NOTE)

    def launcher(kernel: Any, grid: Any) -> Any:
        return functools.partial(run, kernel, grid=grid, warmup=False)

    replace(stack, interpreted, "run", run)
    if "__getitem__" in vars(interpreted):  # Then it would bypass `run`, and the refusal in it.
        replace(stack, interpreted, "__getitem__", launcher)


def _mend_autotuning(stack: contextlib.ExitStack, interpreted: Any, choices: Choices) -> None:
    """Timing needs a GPU, so the chosen one of the configurations that pruning leaves is taken."""
    autotuner = getattr(sys.modules.get("triton.runtime.autotuner"), "Autotuner", None)
    prune = getattr(autotuner, "prune_configs", None)
    if prune is None:
        return

    def chosen(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        configurations = prune(tuner, *args, **kwargs)
        kernel = tuner
        while not isinstance(kernel, interpreted) and hasattr(kernel, "fn"):
            kernel = kernel.fn
        if not isinstance(kernel, interpreted):
            return configurations
        # A subclass may time even one configuration, and keep its choice on disk.
        replace(stack, tuner, "cache", dict(tuner.cache) if type(tuner.cache) is dict else {})
        replace(stack, tuner, "_bench", lambda *_, **__: [0.0, 0.0, 0.0])
        # The numbers of warps and stages mean nothing to the interpreter.
        distinct = list({(str(x.kwargs), x.pre_hook): x for x in configurations}.values())
        choices.configurations = max(choices.configurations, len(distinct))
        if len(distinct) < 2:
            return distinct
        taken = distinct[choices.configuration % len(distinct)]
        choices.chosen.append(f"{kernel.fn.__name__} with {taken.kwargs}")
        return [taken]

    replace(stack, autotuner, "prune_configs", chosen)


@contextlib.contextmanager
def patched_interpreter(
    wrap: Callable[[Any], Any] = lambda run: run, choices: Choices | None = None
) -> Iterator[list[str]]:
    """Gives a list, which afterwards holds notes if a kernel ran in the interpreter. `wrap` is
    applied to the function that launches a kernel. With `choices`, a load or a store outside the
    kernel's tensors raises OutOfBounds."""
    notes: set[str] = set()
    ordered: list[str] = []
    with contextlib.ExitStack() as stack:
        if (interpreted := _interpreted_function_class()) is not None:
            _mend_launches(stack, interpreted, notes, wrap, choices.reads_past if choices else None)
            _mend_autotuning(stack, interpreted, choices or Choices())
        yield ordered
    ordered += [each for each in (_NOTE, _TF32_NOTE) if each in notes]
