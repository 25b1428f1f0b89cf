"""Conversions between the float types of Triton's interpreter.

It holds bf16 and fp8 as unsigned integers. Without its sign, such a code counts the type's values
upwards from zero: 2^m for each power of two below the value, with m bits of mantissa, and then the
steps within its own power. To round a value is to round that count.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle, _get_np_dtype


@dataclass(frozen=True)
class _Codes:
    largest: int
    infinity: int | None
    nan: int


_CODES = {
    "fp32": _Codes(0x7F7FFFFF, 0x7F800000, 0x7FFFFFFF),
    "fp16": _Codes(0x7BFF, 0x7C00, 0x7FFF),
    "bf16": _Codes(0x7F7F, 0x7F80, 0x7FFF),
    "fp8e5": _Codes(0x7B, 0x7C, 0x7F),
    "fp8e4nv": _Codes(0x7E, None, 0x7F),
    # AMD's types have their NaN in the place of -0.
    "fp8e4b8": _Codes(0x7F, None, 0x80),
    "fp8e5b16": _Codes(0x7F, None, 0x80),
}


def _codes(dtype: Any) -> _Codes:
    if dtype.name not in _CODES:
        raise NotImplementedError(f"Triton's interpreter does not convert {dtype.name} rightly")
    return _CODES[dtype.name]


def is_coded(dtype: Any) -> bool:
    """Whether it is a float type that NumPy lacks."""
    return bool(dtype.scalar.name.startswith(("bf16", "fp8")))


@functools.cache
def _fp8_values(dtype: Any) -> Any:
    codes, mantissa = _codes(dtype), dtype.fp_mantissa_width
    count = np.arange(128)
    powers = np.maximum(count >> mantissa, 1) - 1
    sizes = np.ldexp(count - (powers << mantissa), powers + 1 - dtype.exponent_bias - mantissa)
    sizes[codes.largest + 1 :] = np.nan
    if codes.infinity is not None:
        sizes[codes.infinity] = np.inf
    values = np.concatenate([sizes, -sizes]).astype(np.float32)
    values[codes.nan] = np.nan
    return values


def decode(handle: Any) -> Any:
    """The exact values, in a type that NumPy computes in."""
    dtype = handle.dtype.scalar
    if not is_coded(dtype):
        return handle.data
    if dtype.is_bf16():
        return (handle.data.astype(np.uint32) << 16).view(np.float32)
    return _fp8_values(dtype)[handle.data]


def _round(values: Any, dtype: Any, toward_zero: bool) -> Any:
    codes, mantissa = _codes(dtype), dtype.fp_mantissa_width
    lowest = 1 - dtype.exponent_bias
    sizes = np.abs(values)
    exponent = np.frexp(np.fmax(sizes, 2.0**lowest))[1] - 1
    steps = (np.trunc if toward_zero else np.rint)(np.ldexp(sizes, mantissa - exponent))
    count = (exponent - lowest) * 2.0**mantissa + steps
    if dtype.is_fp8():
        # A GPU's conversions to fp8 saturate, even from infinity.
        count = np.minimum(count, codes.largest)
    else:
        overflows = np.isinf(sizes) if toward_zero else count > codes.largest
        count = np.where(overflows, codes.infinity, np.minimum(count, codes.largest))
    sign = 1 << (dtype.primitive_bitwidth - 1)
    is_negative = np.signbit(values) & ((count != 0) | (codes.nan != sign))
    count = np.where(np.isnan(values), codes.nan, count + is_negative * float(sign))
    return count.astype(f"uint{dtype.primitive_bitwidth}").view(_get_np_dtype(dtype))


def encode(values: Any, dtype: Any, toward_zero: bool = False) -> Any:
    """A handle of `dtype`. A float is rounded once, by default to nearest even."""
    dtype = dtype.scalar
    if dtype == tl.bfloat16 and values.dtype == np.float32 and not toward_zero:
        # The most common case needs only integers: bf16 is the upper half of f32.
        bits = values.view(np.uint32)
        upper = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
        data = np.where(np.isnan(values), _codes(dtype).nan, upper).astype(np.uint16)
    elif toward_zero or is_coded(dtype):
        data = _round(values.astype(np.float64), dtype, toward_zero)
    else:
        data = values.astype(_get_np_dtype(dtype))
    return TensorHandle(data, dtype)
