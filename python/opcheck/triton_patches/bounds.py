"""Finds a load or a store outside the tensors of a launch, before it is made."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from opcheck.calling import OutOfBounds


@dataclass
class Bounds:
    kernel: str
    storages: list[tuple[str, int, int]]  # each argument's name, first byte and end
    reads_past: int

    def check(self, pointers: Any, mask: Any, is_load: bool) -> None:
        size = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
        addresses, is_used = np.broadcast_arrays(pointers.data, mask.data)
        outside = addresses[is_used.astype(bool)].astype(np.int64)
        reach = self.reads_past * is_load - size
        for _, start, end in self.storages:
            outside = outside[(outside < start) | (outside > end + reach)]
            if not outside.size:
                return
        address = int(outside[0])
        name, start, end = min(self.storages, key=lambda x: max(x[1] - address, address - x[2]))
        count = 1 + (start - 1 - address if address < start else max(address - end, 0)) // size
        side = "before the start" if address < start else "past the end"
        raise OutOfBounds(
            f"{'read' if is_load else 'wrote'} {count:,} element{'s' * (count > 1)} {side} of "
            f"{name}, in {self.kernel}. Check its mask, and the strides that it assumes"
        )


def bounds_of(kernel: str, arguments: dict[str, Any], reads_past: int) -> Bounds | None:
    """None if the extent of some argument is not known."""
    storages = []
    waiting = list(arguments.items())
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, tuple | list):
            waiting += [(name, each) for each in value]
        elif hasattr(value, "untyped_storage"):
            storage = value.untyped_storage()
            if storage.device.type != "cpu":
                return None
            storages.append((name, storage.data_ptr(), storage.data_ptr() + storage.nbytes()))
        elif hasattr(value, "base"):  # a descriptor, or a tensor that is taken as another type
            waiting.append((name, value.base))
        elif hasattr(value, "data_ptr"):
            return None
    return Bounds(kernel, storages, reads_past) if storages else None
