"""Runs one kernel in Triton's interpreter, with every mend in place until it returns."""

import contextlib
import dataclasses
import inspect
import types
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.errors import InterpreterError
from triton.runtime.jit import JITFunction, _normalize_ty

from opcheck.triton_patches import reductions as triton_reductions
from opcheck.triton_patches.arithmetic import Builder, Usage
from opcheck.triton_patches.bounds import bounds_of
from opcheck.triton_patches.formats import decode
from opcheck.triton_patches.interpreter import replace
from opcheck.triton_patches.syntax import as_compiled

_SCALAR_TYPES = {
    _normalize_ty(tl.dtype(name)): tl.dtype(name)
    for name in tl.dtype.SINT_TYPES + tl.dtype.UINT_TYPES + tl.dtype.STANDARD_FP_TYPES
}
_convert_argument = interpreter._implicit_cvt
_patch_language = interpreter._patch_lang
_unpack_scaled: Any = getattr(interpreter, "_mxfp_value_handle_to_float32", None)


def _argument(value: Any) -> Any:
    if isinstance(value, float):
        return interpreter.interpreter_semantic.scalar_constant(value, tl.float32)
    return _convert_argument(value)


def _as_annotated(value: Any, annotation: Any) -> Any:
    """A number whose parameter names a type, as in `eps: tl.float64`, gets that type."""
    dtype = _SCALAR_TYPES.get(_normalize_ty(annotation)) if type(value) in (int, float) else None
    if dtype is None:
        return value
    return interpreter.interpreter_semantic.scalar_constant(value, dtype)


def _as_pointer(value: Any) -> Any:
    """A kernel takes anything that has a `data_ptr`, but the interpreter copies only tensors."""
    is_on_host = hasattr(value, "data_ptr") and str(getattr(value, "device", "")) == "cpu"
    return _convert_argument(value) if is_on_host and not hasattr(value, "new_empty") else value


def _patch_whole_language(_: Any) -> Any:
    """Triton patches the modules that a function's globals hold, anew at each call of a helper."""
    scope = _patch_language(types.SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    # Triton 3.6 calls int on an array, which NumPy 2.4 refuses.
    scope.set_attr(tl.tensor, "__index__", lambda x: int(x.handle.data.item()))
    return scope


def _call_helper(helper: Any, /, *args: Any, **kwargs: Any) -> Any:
    return as_compiled(helper.fn)(*args, **kwargs)


def _bind_helper(helper: Any, instance: Any, owner: Any = None) -> Any:
    return helper if instance is None else types.MethodType(helper, instance)


def _scaled_operand(handle: Any) -> Any:
    return (
        decode(handle).astype(np.float32) if handle.dtype.is_floating() else _unpack_scaled(handle)
    )


def _mend(stack: contextlib.ExitStack, usage: Usage) -> None:
    builder = interpreter.interpreter_builder
    stack.callback(setattr, builder, "__class__", type(builder))
    builder.__class__ = Builder
    # Outside debug mode, the overflow checks are computed and then dropped.
    options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)
    for owner, name, value in (
        (builder, "options", options),
        (builder, "usage", usage),
        (interpreter, "_implicit_cvt", _argument),
        (interpreter, "_patch_lang", _patch_whole_language),
        (interpreter, "_mxfp_value_handle_to_float32", _scaled_operand),
        (interpreter, "ReduceOps", triton_reductions.Reduction),
        (interpreter, "ScanOps", triton_reductions.Scan),
        (interpreter.InterpretedFunction, "__call__", _call_helper),
        # tl.sum and its kin are of this class if Triton was imported before the variable was set.
        (JITFunction, "__call__", _call_helper),
        (JITFunction, "__get__", _bind_helper),
        (tl.tensor, "reduce", lambda *args, **kwargs: tl.reduce(*args, **kwargs)),
        (tl.tensor, "associative_scan", lambda *args, **kw: tl.associative_scan(*args, **kw)),
    ):
        replace(stack, owner, name, value)
    stack.enter_context(np.errstate(all="ignore"))


def launch(
    kernel: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any], reads_past: int | None
) -> Usage:
    """An exception from the kernel arrives as itself, without the interpreter's wrapper.
    Addresses are checked unless `reads_past` is None."""
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    signature = inspect.signature(kernel.fn)
    # The other keywords are the compiler's options, such as num_warps.
    bound = signature.bind(*args, **{k: v for k, v in kwargs.items() if k in signature.parameters})
    bound.apply_defaults()
    grid = tuple(grid(dict(bound.arguments)) if callable(grid) else grid)
    usage = Usage()
    if reads_past is not None:
        usage.bounds = bounds_of(kernel.fn.__name__, bound.arguments, reads_past)
    with contextlib.ExitStack() as stack:
        _mend(stack, usage)
        executor = interpreter.GridExecutor(as_compiled(kernel.fn), kernel.arg_names, grid)
        for name, value in bound.arguments.items():
            annotation = kernel.fn.__annotations__.get(name, "")
            bound.arguments[name] = _as_annotated(_as_pointer(value), annotation)
        try:
            executor(*bound.args, **bound.kwargs)
        except InterpreterError as error:
            cause = error.__cause__ or error
        else:
            return usage
    raise cause
