"""State that is neither a tensor nor a number: strings, sets, NumPy arrays and very long lists.

Nothing in it is rounded, so a checksum can stand for it when it is compared.
"""

import collections
import copy
import sys
import zlib
from collections.abc import Callable, Mapping
from typing import Any

LONGEST_CONTAINER = 10_000  # a longer one is data, such as a vocabulary or a list of free blocks


def _is_array(thing: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(thing, numpy.ndarray) and not thing.dtype.hasobject


def is_long(thing: Any) -> bool:
    if _is_array(thing):
        return bool(thing.size > LONGEST_CONTAINER)
    kinds = (dict, list, tuple, set, collections.deque)
    return isinstance(thing, kinds) and len(thing) > LONGEST_CONTAINER


def is_plain_data(thing: Any) -> bool:
    return isinstance(thing, str | set) or _is_array(thing) or is_long(thing)


def checksum(thing: Any) -> int:
    """It fits an int32. Of the objects in a container, only their number counts."""
    if _is_array(thing):
        return zlib.crc32(thing.tobytes()) >> 1
    items = [thing] if isinstance(thing, str) else thing
    items = [x for pair in items.items() for x in pair] if isinstance(items, Mapping) else items
    texts = [ascii(x) if isinstance(x, int | float | str) else "" for x in items]
    return zlib.crc32(" ".join(sorted(texts) if isinstance(thing, set) else texts).encode()) >> 1


def saved(thing: Any) -> Callable[[], None]:
    """Gives a function that puts its present contents back."""
    before, known = copy.copy(thing), checksum(thing)

    def put_back() -> None:
        if checksum(thing) == known:
            return
        if _is_array(thing):
            thing[...] = before
            return
        thing.clear()
        (thing.update if isinstance(thing, dict | set) else thing.extend)(before)

    return put_back
