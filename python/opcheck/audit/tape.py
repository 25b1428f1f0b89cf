"""Writes down each op that reaches PyTorch's dispatcher, and lets it run as it would have."""

import collections
import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    _get_current_dispatch_mode,
    _get_current_dispatch_mode_stack,
    _pop_mode,
    _push_mode,
)

from opcheck.audit.calls import Call
from opcheck.audit.memory import Memory
from opcheck.audit.steps import Site, Value, now
from opcheck.importing.script import is_users

MOST_STEPS = 1_000_000  # of one test
_TORCH = [os.path.dirname(torch.__file__) + os.sep]


@functools.cache
def is_users_file(file: str) -> bool:
    return is_users(file, _TORCH)


class Tape(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, limit: float) -> None:
        """`limit` is the most bytes that its copies of tensors may take."""
        super().__init__()
        self.memory = Memory(limit)
        self.in_fixture = False
        # The latest values whose memory left PyTorch, as for NumPy or ctypes, each with its time.
        self.exports: collections.deque[tuple[int, Value]] = collections.deque(maxlen=64)
        self.in_numpy: collections.deque[Any] = collections.deque(maxlen=4)  # the latest tensors
        self.has_hooks = False  # on gradients
        self.failure = ""  # why it has stopped, for the rest of the test
        self._steps = 0
        self._process = os.getpid()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise torch.compile would run its function eagerly."""
        return True

    def _start(self) -> None:
        """Below all other modes, since a fixture's may begin or end while it runs."""
        with _disable_current_modes():
            self.__enter__()

    def _stop(self) -> None:
        above = []
        while _get_current_dispatch_mode() is not self:
            above.append(_pop_mode())
        self.__exit__(None, None, None)
        for each in reversed(above):
            _push_mode(each)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._start()
        try:
            yield
        finally:
            self._stop()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """The test's own modes go on."""
        self._stop()
        try:
            yield
        finally:
            self._start()

    def forget(self) -> None:
        self.memory.forget()
        self.exports.clear()
        self.in_numpy.clear()
        self.has_hooks, self.failure, self._steps = False, "", 0

    def is_running(self) -> bool:
        """In this thread, and outside any op or kernel."""
        return self in _get_current_dispatch_mode_stack() and os.getpid() == self._process

    @contextlib.contextmanager
    def noting(self) -> Iterator[None]:
        """For our own work: no mode sees it, and no error in it reaches the test."""
        try:
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                yield
        except Exception as error:
            self.failure = self.failure or f"the test could not be recorded: {error!r}"

    def site(self) -> Site:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and not is_users_file(frame.f_code.co_filename):
            frame = frame.f_back
        return Site(frame.f_code, frame.f_lineno, self.in_fixture) if frame else Site()

    def note_export(self, tensor: Any) -> None:
        with self.noting():
            self.exports.append((now(), self.memory.use(tensor, reads=False).value))

    @torch._disable_dynamo  # type: ignore[untyped-decorator]
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(each.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for each in types):
            return NotImplemented  # The subclass goes first, and comes back with plain tensors.
        self._steps += 1
        if self._steps > MOST_STEPS:
            self.failure = f"the test is past the limit of {MOST_STEPS:,} ops"
        call = None
        if not self.failure:
            with self.noting():
                call = Call(self.memory, op, args, kwargs)
        result = op(*args, **kwargs)
        if call is not None:
            with self.noting():
                call.note(result, self.site())
        return result
