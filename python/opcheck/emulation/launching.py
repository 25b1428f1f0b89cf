"""Launches on the emulator, and what they have shown."""

import contextlib
import ctypes
import functools
import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from opcheck.program import program_path

# As emulator/card.h has them.
MULTIPROCESSORS = 108
SHARED_BYTES = 163 << 10
SHARED_BYTES_ON_HOPPER = 227 << 10

_NOT_THE_KERNELS = {"unsupported": "unsupported", "too_slow": "unavailable"}  # with their statuses


class EmulatorError(RuntimeError):
    """A kernel did something wrong on the emulator, or needs something that it lacks."""


@dataclass
class Session:
    """The launches of one call. The first fields are its choices."""

    garbage: int = 0xFF
    is_reversed: bool = False
    seconds: float = 1e9
    configuration: int = 0

    start: float = field(default_factory=time.monotonic)
    launches: int = 0
    faults: list[list[str]] = field(default_factory=list)  # each is a kind and a text
    suspicions: list[list[str]] = field(default_factory=list)
    configurations: int = 0
    chosen: list[str] = field(default_factory=list)

    def stop(self, kind: str, text: str) -> EmulatorError:
        """Keeps the fault too, since the user's code may swallow the exception."""
        self.faults.append([kind, text])
        return EmulatorError(text)

    def note(self) -> str:
        if self.launches == 0:
            return "no kernel was launched on the emulator, and PyTorch's own ops ran on the CPU"
        tuned = f", with each of up to {self.configurations} autotuning configurations"
        return "Triton's compiled code ran on an emulated A100" + tuned * (self.configurations > 1)

    def reply(self) -> dict[str, Any]:
        """What it adds to a worker's reply, or replaces in it."""
        reply: dict[str, Any] = {
            "faults": [each for each in self.faults if each[0] not in _NOT_THE_KERNELS],
            "suspicions": list(dict.fromkeys(map(tuple, self.suspicions)))[:6],
            "configurations": self.configurations,
            "chosen": list(dict.fromkeys(self.chosen)),
        }
        for kind, text in self.faults[:1]:
            reply |= {"status": _NOT_THE_KERNELS.get(kind, "faulted"), "message": text}
        return reply


# Autograd launches from threads of its own, so this is no context variable.
_sessions: list[Session] = []


@contextlib.contextmanager
def collecting(session: Session) -> Iterator[Session]:
    _sessions.append(session)
    try:
        yield session
    finally:
        _sessions.pop()


def current_session() -> Session:
    """Outside a check, each launch has one of its own."""
    return _sessions[-1] if _sessions else Session()


@functools.cache
def _emulate_launch() -> Any:
    library = ctypes.CDLL(str(program_path().parents[1] / "lib/opcheck/libopcheck-cudart.so"))
    library.opcheck_emulate_launch.restype = ctypes.c_char_p
    return library.opcheck_emulate_launch


def launch(ptx: bytes, request: dict[str, Any], arguments: Sequence[bytes]) -> None:
    """emulator/runtime/single_launch.cpp says what the request holds."""
    session = current_session()
    request = request | {
        "garbage": session.garbage,
        "is_reversed": session.is_reversed,
        "seconds": max(session.seconds - (time.monotonic() - session.start), 0),
        "arguments": len(arguments),
    }
    pointers = (ctypes.c_char_p * len(arguments))(*arguments)
    report = json.loads(_emulate_launch()(ptx, json.dumps(request).encode(), pointers))
    session.launches += 1
    session.suspicions += report["suspicions"]
    session.faults += report["faults"]
    if report["faults"]:
        raise EmulatorError(". Also, ".join(text for _, text in report["faults"]))
