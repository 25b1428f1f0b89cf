"""Makes the caller's kernel calls in a child process, which a wild kernel may take down."""

import multiprocessing
import os
import pickle
import signal
import sys
import warnings
from multiprocessing.connection import Connection
from typing import Any

from opcheck.isolation import turns
from opcheck.worker import Given, Server, is_about_layers

_LOADING_SECONDS = 120


def _serve(pipe: Connection, arena: str, given: Given) -> None:
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)  # The parent's threads are not there.
    server = Server(os.open(arena, os.O_RDWR), given)
    while True:
        pipe.send(server.answer(pipe.recv()))


def _can_fork(framework: str) -> bool:
    """The other frameworks' runtimes, and CUDA, do not survive it."""
    uses_cuda = "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized()
    return framework in ("torch", "numpy") and not uses_cuda


class Child:
    """Answers as a Server does. The reference stays in this process."""

    def __init__(self, arena: int, given: Given, timeout: float) -> None:
        self._here = Server(arena, given)
        self._arguments = f"/proc/{os.getpid()}/fd/{arena}", given
        self._context: Any = multiprocessing.get_context(
            "fork" if _can_fork(given.framework) else "spawn"
        )
        self._timeout = timeout
        self._running: tuple[Any, Connection] | None = None  # the process, and the way to it

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        if "ask" in request and not is_about_layers(request):
            return self._here.answer(request)
        try:
            process, pipe = self._running = self._running or self._start()
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            return {
                "error": "with isolate=True and JAX or a GPU, the kernel and the reference must be "
                f"things that pickle can send, such as functions of a module: {error}"
            }
        seconds = self._timeout if "call" in request else _LOADING_SECONDS
        status = "timed_out"
        message = f"the kernel did not return within {seconds:g} s"
        try:
            pipe.send(request)
            if pipe.poll(seconds):
                reply: dict[str, Any] = pipe.recv()
                return reply
        except (EOFError, OSError):
            process.join()
            code = process.exitcode
            status, message = "crashed", "the kernel's process ended"
            if code is not None:  # It is not told where SIGCHLD is ignored.
                message += (
                    f" by {signal.Signals(-code).name}" if code < 0 else f" with exit code {code}"
                )
        self.close()
        return {"status": status, "message": message} if "call" in request else {"error": message}

    def _start(self) -> tuple[Any, Connection]:
        ours, theirs = self._context.Pipe()
        process = self._context.Process(target=_serve, args=(theirs, *self._arguments))
        with theirs, turns.lock, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that this process has threads
            process.start()
        return process, ours

    def close(self) -> None:
        if self._running is not None:
            process, pipe = self._running
            process.kill()
            process.join()
            pipe.close()
        self._running = None
