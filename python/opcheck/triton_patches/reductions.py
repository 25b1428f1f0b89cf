"""Reductions and scans as trees, as on a GPU, with every partial result in the tensor's own type.

The combining function gets a whole level of the tree at once, unless it branches on its operands.
"""

import contextlib
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from opcheck.triton_patches.interpreter import replace


class _BranchesOnBlock(Exception):
    pass


def _truth(tensor: Any) -> bool:
    if tensor.handle.data.size > 1:
        raise _BranchesOnBlock
    return bool(tensor.handle.data.item())


def _tensor(data: Any, dtype: Any) -> Any:
    """The interpreter holds a scalar as an array of one element."""
    kind = tl.block_type(dtype, list(data.shape)) if data.shape else dtype
    return tl.tensor(interpreter.TensorHandle(np.array(data, order="C", ndmin=1), dtype), kind)


def _call(function: Any, operands: list[Any], dtypes: list[Any]) -> list[Any]:
    results = function(*map(_tensor, operands, dtypes * 2))
    semantic, shape = interpreter.interpreter_semantic, operands[0].shape
    results = results if isinstance(results, tuple | tl.tuple) else [results]
    return [
        np.resize(semantic.cast(semantic.to_tensor(result), dtype).handle.data, shape)
        for result, dtype in zip(results, dtypes, strict=True)
    ]


def _combine(function: Any, left: list[Any], right: list[Any], dtypes: list[Any]) -> list[Any]:
    shape, count = left[0].shape, left[0].size
    # A block's size must be a power of two, so the lanes are repeated to fill one.
    lanes = [np.resize(each, 1 << (count - 1).bit_length()) for each in left + right]
    try:
        with contextlib.ExitStack() as stack:
            replace(stack, tl.tensor, "__bool__", _truth)
            results = _call(function, lanes, dtypes)
    except _BranchesOnBlock:
        each_lane = [_call(function, [each[i] for each in lanes], dtypes) for i in range(count)]
        results = [np.array(each) for each in zip(*each_lane, strict=True)]
    return [each[:count].reshape(shape) for each in results]


def _is_wide_sum(function: Any, dtype: Any) -> bool:
    return function is tl.standard._sum_combine and dtype.primitive_bitwidth >= 32


class Reduction(interpreter.ReduceOps):  # type: ignore[misc]
    def apply_impl(self, tensors: Any) -> list[Any]:
        dtypes = [each.dtype for each in tensors]
        axis = tl.core._unwrap_if_constexpr(self.axis)
        arrays = [each.handle.data for each in tensors]
        axes = tuple(range(arrays[0].ndim)) if axis is None else axis
        level = [each.ravel() if axis is None else np.moveaxis(each, axis, 0) for each in arrays]
        if _is_wide_sum(self.combine_fn, dtypes[0]):
            level = [level[0].sum(0, level[0].dtype, keepdims=True)]
        elif self.combine_fn is tl.standard._elementwise_max and dtypes[0].is_fp32():
            level = [np.fmax.reduce(level[0], keepdims=True)]
        while len(level[0]) > 1:
            left, right = [each[::2] for each in level], [each[1::2] for each in level]
            level = _combine(self.combine_fn, left, right, dtypes)
        results = [np.expand_dims(each[0], axes) if self.keep_dims else each[0] for each in level]
        return list(map(_tensor, results, dtypes))


class Scan(interpreter.ScanOps):  # type: ignore[misc]
    def apply_impl(self, tensors: Any) -> list[Any]:
        dtypes = [each.dtype for each in tensors]
        if _is_wide_sum(self.combine_fn, dtypes[0]):
            return list(super().apply_impl(tensors))
        axis = tl.core._unwrap_if_constexpr(self.axis)
        arrays = [each.handle.data.copy() for each in tensors]
        views = [np.moveaxis(each, axis, 0)[:: -1 if self.reverse else 1] for each in arrays]
        # Each pass doubles the number of elements that an entry covers.
        for power in range((len(views[0]) - 1).bit_length()):
            reach = 1 << power
            left, right = [each[:-reach] for each in views], [each[reach:] for each in views]
            for view, result in zip(
                right, _combine(self.combine_fn, left, right, dtypes), strict=True
            ):
                view[...] = result
        return list(map(_tensor, arrays, dtypes))
