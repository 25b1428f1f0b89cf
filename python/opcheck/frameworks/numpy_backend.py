"""Plain NumPy, and the arrays through which the other frameworks reach the arena."""

import math
from typing import Any

import numpy as np

from opcheck.calling import Unsupported
from opcheck.frameworks.base import LONG_NAMES, PACKED, Framework, Place


def _dtype(place: Place) -> Any:
    if not place.dtype.startswith(("bf", "f8e", "f6e", *PACKED)):
        return np.dtype(LONG_NAMES[place.dtype])
    try:
        import ml_dtypes
    except ImportError:
        raise Unsupported(f"NumPy needs the ml_dtypes package for {place.dtype}") from None
    return np.dtype(getattr(ml_dtypes, LONG_NAMES[place.dtype]))


def _packed_bytes(place: Place) -> Any:
    return np.ndarray((math.prod(place.shape) + 1) // 2, np.uint8, place.memory, place.offset)


def view(place: Place, dtype: Any = None) -> Any:
    """The arena's own memory, as `dtype` if one is given. Elements of 4 bits are copied out."""
    if place.dtype in PACKED:
        codes = np.stack([_packed_bytes(place) & 15, _packed_bytes(place) >> 4], -1).ravel()
        return codes[: math.prod(place.shape)].view(_dtype(place)).reshape(place.shape)
    dtype = np.dtype(dtype or _dtype(place))
    strides = [stride * dtype.itemsize for stride in place.strides]
    return np.ndarray(place.shape, dtype, place.memory, place.offset, strides)


def store(value: Any, place: Place) -> None:
    if place.dtype not in PACKED:
        view(place)[...] = value
        return
    codes = np.zeros(2 * _packed_bytes(place).size, np.uint8)
    codes[: math.prod(place.shape)] = np.asarray(value, _dtype(place)).ravel().view(np.uint8) & 15
    _packed_bytes(place)[...] = codes[::2] | codes[1::2] << 4


def read_wide(place: Place) -> Any:
    """A dense copy, with bf16 as f32."""
    if place.dtype != "bf16":
        return view(place).copy()
    return np.array(view(place, np.uint16).astype(np.uint32) << 16, np.uint32).view(np.float32)


def write_wide(value: Any, place: Place) -> None:
    if place.dtype == "bf16":
        view(place, np.uint16)[...] = np.array(value, np.float32).view(np.uint32) >> 16
    else:
        store(value, place)


class Backend(Framework):
    highest_order = 0
    has_guards = True
    unguarded = "results have no guard bands"

    def prepare(self) -> None:
        if self.on_gpu:
            raise Unsupported("NumPy runs on the CPU only")

    def read(self, place: Place) -> Any:
        return view(place)

    def write(self, value: Any, place: Place) -> None:
        store(value, place)

    def evaluate(self, order: int, inputs: list[Any], varied: list[int]) -> list[Any]:
        with np.errstate(all="ignore"):
            return self.op(inputs)
