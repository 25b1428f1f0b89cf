"""Undoes what a kernel call does to its process, which may be the user's own."""

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass

_LIBM = ctypes.CDLL("libm.so.6")
_FENV_BYTES = 512  # more than a fenv_t has anywhere
_caller: list[int] = []  # the process that made the latest call
_forks: list[None] = []
os.register_at_fork(before=lambda: _forks.append(None))


class _Turns:
    """A call changes PyTorch's settings and the user's modules for its length, so checks on several
    threads take turns."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self.lock = threading.RLock()


turns = _Turns()


@dataclass
class Effects:
    contaminated: bool = False  # other threads or processes may still bear them


def _float_mode() -> tuple[int, bool]:
    """The rounding direction, and whether subnormals are flushed."""
    return _LIBM.fegetround(), sys.float_info.min / 2 * 2 == 0


def end_returned_child() -> None:
    """A child of the kernel's that returns too would write over the results of a later call."""
    if _caller and _caller[0] != os.getpid():
        os._exit(0)


@contextlib.contextmanager
def isolated() -> Iterator[Effects]:
    effects, mode = Effects(), _float_mode()
    environment = ctypes.create_string_buffer(_FENV_BYTES)
    _LIBM.fegetenv(environment)
    _caller[:] = [os.getpid()]
    _forks.clear()
    try:
        yield effects
    finally:
        end_returned_child()
        effects.contaminated = bool(_forks) or _float_mode() != mode
        _LIBM.fesetenv(environment)
