"""Plain NumPy, and the arrays through which the other frameworks reach the arena."""

from typing import Any

import numpy as np

from opcheck.calling import Unsupported
from opcheck.frameworks.base import LONG_NAMES, Framework, Place


def view(place: Place, dtype: Any = None) -> Any:
    """The arena's own memory, as `dtype` if one is given."""
    if dtype is None and place.dtype.startswith(("bf", "f8")):
        try:
            import ml_dtypes
        except ImportError:
            raise Unsupported(f"NumPy needs the ml_dtypes package for {place.dtype}") from None
        dtype = getattr(ml_dtypes, LONG_NAMES[place.dtype])
    dtype = np.dtype(dtype or LONG_NAMES[place.dtype])
    strides = [stride * dtype.itemsize for stride in place.strides]
    return np.ndarray(place.shape, dtype, place.memory, place.offset, strides)


def read_wide(place: Place) -> Any:
    """A dense copy, with bf16 as f32."""
    if place.dtype != "bf16":
        return view(place).copy()
    return np.array(view(place, np.uint16).astype(np.uint32) << 16, np.uint32).view(np.float32)


def write_wide(value: Any, place: Place) -> None:
    if place.dtype == "bf16":
        view(place, np.uint16)[...] = np.array(value, np.float32).view(np.uint32) >> 16
    else:
        view(place)[...] = value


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
        view(place)[...] = value

    def evaluate(self, order: int, inputs: list[Any], varied: list[int]) -> list[Any]:
        with np.errstate(all="ignore"):
            return self.op(inputs)
