"""Finds the tensor that a NumPy array came from."""

from collections.abc import Sequence
from typing import Any

import torch

from opcheck.models.engines import as_torch


def _view_behind(array: Any) -> Any:
    """None unless the array lies in a tensor's memory."""
    base = array
    while base is not None and not torch.is_tensor(base):
        base = getattr(base, "base", None)
    size = array.itemsize
    if base is None or base.element_size() != size or min(array.strides, default=0) < 0:
        return None
    offset = (array.ctypes.data - base.untyped_storage().data_ptr()) // size
    strides = tuple(each // size for each in array.strides)
    if array.shape == base.shape and offset == base.storage_offset() and strides == base.stride():
        return base
    return base.as_strided(array.shape, strides, offset)


def as_tensors(things: Sequence[Any], exported: Sequence[Any]) -> list[Any]:
    """An array that is a copy is known by its values, if its tensor is among the `exported`. Any
    other becomes a new tensor."""
    tensors = [_view_behind(x) if type(x).__name__ == "ndarray" else x for x in things]
    for i in reversed(range(len(things))):
        if tensors[i] is not None or (new := as_torch(things[i])) is None:
            continue
        taken = [x.untyped_storage() for x in tensors if torch.is_tensor(x)]
        free = [x for x in reversed(exported) if all(x.untyped_storage() is not y for y in taken)]
        with torch._C._DisableTorchDispatch():
            equal = [
                x for x in free if x.shape == new.shape and torch.equal(x.double(), new.double())
            ]
        tensors[i] = equal[0] if equal else new
    return tensors
