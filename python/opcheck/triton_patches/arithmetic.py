"""The interpreter's operations, on values in place of bit patterns, each rounded once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import triton.language as tl
from triton._C.libtriton import interpreter as _interpreter
from triton._C.libtriton import ir
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from opcheck.triton_patches import libdevice as triton_libdevice
from opcheck.triton_patches.bounds import Bounds
from opcheck.triton_patches.formats import decode, encode, is_coded

# A tensor core adds this many products before it rounds to an f16 accumulator.
_TENSOR_CORE_DEPTH = 16


@dataclass
class Usage:
    """What a launch did that a reader of its verdict should know."""

    asked_for_tf32: bool = False
    bounds: Bounds | None = None  # None if its addresses are not checked


class Builder(InterpreterBuilder):  # type: ignore[misc]
    usage: Usage

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("create_", "new_")):
            raise NotImplementedError(f"Triton's interpreter has no {name}")
        raise AttributeError(name)

    def create_masked_load(self, pointers: Any, mask: Any, *rest: Any) -> Any:
        if self.usage.bounds is not None:
            self.usage.bounds.check(pointers, mask, is_load=True)
        return super().create_masked_load(pointers, mask, *rest)

    def create_masked_store(self, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        if self.usage.bounds is not None:
            self.usage.bounds.check(pointers, mask, is_load=False)
        return super().create_masked_store(pointers, value, mask, *rest)

    def create_int_to_ptr(self, value: Any, dtype: Any) -> Any:
        self.usage.bounds = None  # Such a kernel reaches tensors that are not its arguments.
        return super().create_int_to_ptr(value, dtype)

    def get_bf16(self, number: float) -> Any:
        return encode(np.array([number], np.float32), tl.bfloat16)

    def cast_impl(self, source: Any, dtype: Any) -> Any:
        return encode(decode(source), dtype)

    def create_fp_to_fp(self, source: Any, dtype: Any, rounding: Any) -> Any:
        return encode(decode(source), dtype, toward_zero=rounding == ir.ROUNDING_MODE.RTZ)

    def unary_op(self, x: Any, op: Any) -> Any:
        return encode(op(decode(x)), x.dtype) if is_coded(x.dtype) else super().unary_op(x, op)

    def binary_op(self, x: Any, y: Any, op: Any) -> Any:
        if is_coded(x.dtype):
            values = op(decode(x), decode(y))
            return encode(values, tl.int1 if values.dtype == bool else x.dtype)
        result = super().binary_op(x, y, op)
        # Triton labels a comparison with its operands' type, which misleads a later conversion.
        if result.data.dtype == bool:
            result.dtype = tl.int1
        return result

    def create_clampf(self, x: Any, low: Any, high: Any, nans: Any) -> Any:
        drops_nan = nans == ir.PROPAGATE_NAN.NONE
        larger, smaller = (np.fmax, np.fmin) if drops_nan else (np.maximum, np.minimum)
        return self.binary_op(self.binary_op(x, low, larger), high, smaller)

    def create_fma(self, x: Any, y: Any, z: Any) -> Any:
        if not is_coded(z.dtype):
            return super().create_fma(x, y, z)
        return encode(decode(x).astype(np.float64) * decode(y) + decode(z), z.dtype)

    def create_dot(self, a: Any, b: Any, total: Any, precision: Any, imprecise_sums: int) -> Any:
        if a.dtype.scalar.is_fp32() and precision == ir.INPUT_PRECISION.TF32:
            self.usage.asked_for_tf32 = True
        is_narrow = total.data.dtype == np.float16
        wide = np.float32 if is_narrow else total.data.dtype
        left, right = decode(a).astype(wide), decode(b).astype(wide)
        depth = left.shape[-1]
        step = _TENSOR_CORE_DEPTH if is_narrow else depth
        for k in range(0, depth, step):
            products = left[..., k : k + step] @ right[..., k : k + step, :]
            total = encode(products + total.data, total.dtype)
        return total

    def create_atomic_rmw(self, op: Any, pointers: Any, value: Any, mask: Any, *order: Any) -> Any:
        if op != ir.ATOMIC_OP.FADD or value.data.itemsize > 2:
            return super().create_atomic_rmw(op, pointers, value, mask, *order)
        before = np.zeros(value.data.shape, value.data.dtype)
        waiting = np.flatnonzero(mask.data)
        # Each round serves one of the lanes that wait for an address.
        while waiting.size:
            addresses, served = np.unique(pointers.data.flat[waiting], return_index=True)
            lanes = waiting[served]
            everywhere = np.ones(addresses.shape, bool)
            old = _interpreter.load(addresses, everywhere, before.flat[lanes], before.dtype)
            addend = TensorHandle(value.data.flat[lanes], value.dtype)
            total = self.create_fadd(TensorHandle(old, value.dtype), addend)
            _interpreter.store(addresses, total.data, everywhere)
            before.flat[lanes] = old
            waiting = np.delete(waiting, served)
        return TensorHandle(before, value.dtype.scalar)

    def create_descriptor_load(self, descriptor: Any, indices: Any, *policy: Any) -> Any:
        block = super().create_descriptor_load(descriptor, indices, *policy)
        if is_coded(block.dtype) and descriptor.padding == ir.PADDING_OPTION.PAD_NAN:
            _, inside = descriptor.materialize_pointers(indices)
            return encode(np.where(inside.data, decode(block), np.nan), block.dtype)
        return block

    def create_descriptor_reduce(
        self, kind: Any, descriptor: Any, block: Any, indices: Any
    ) -> None:
        if kind != ir.DESCRIPTOR_REDUCE_KIND.ADD:
            raise NotImplementedError(f"Triton's interpreter has no {kind.name} on a descriptor")
        pointers, inside = descriptor.materialize_pointers(indices)
        op = ir.ATOMIC_OP.FADD if block.dtype.is_floating() else ir.ATOMIC_OP.ADD
        self.create_atomic_rmw(op, pointers, block, inside, ir.MEM_SEMANTIC.RELAXED, None)

    def create_extern_elementwise(
        self, library: str, path: str, symbol: str, operands: list[Any], dtype: Any, is_pure: bool
    ) -> Any:
        return triton_libdevice.evaluate(symbol, operands, dtype)

    def create_grid_dependency_wait(self) -> None:
        """Launches never overlap here."""

    create_grid_dependency_launch_dependents = create_grid_dependency_wait
