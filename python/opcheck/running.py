"""Runs the program as a child, answers its requests, and raises unless its report is a pass."""

import contextlib
import ctypes
import json
import os
import socket
import subprocess
import unittest
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from opcheck.child import Child
from opcheck.program import program_path
from opcheck.worker import Answer, Given, Server, serve

_ISOLATED_SECONDS = 60.0
_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC


class SpecError(ValueError):
    """The arguments do not make a case."""


class NotVerified(AssertionError):
    """The function failed, or got no verdict. `report` is the JSON report."""

    report: dict[str, Any]


class Skipped(NotVerified, unittest.SkipTest):
    """Nothing could run here. pytest and unittest count the test as skipped."""


class UnverifiedWarning(UserWarning):
    """The function passed, but a part of it was not judged."""


# Tracebacks show the names under which users import them.
for _class in (SpecError, NotVerified, Skipped, UnverifiedWarning):
    _class.__module__ = "opcheck"


def verified_report(
    words: Sequence[str], folder: Path, given: Given, isolate: bool | float = False
) -> dict[str, Any]:
    """`words` are the program's arguments, and `folder` is an empty one to run it in."""
    __tracebackhide__ = True
    with _answering(given, isolate) as (arena, answer):
        code = _serve([*words, "--json=report"], folder, arena, answer)
    text = (folder / "output").read_text(errors="replace")
    if code not in (0, 1, 3) or not (folder / "report").exists():
        raise SpecError(text)
    report: dict[str, Any] = json.loads((folder / "report").read_text())
    if code == 0 and _is_verified(report):
        return report
    is_skipped = all(each["status"] == "skipped" for each in report["cases"])
    failure = (Skipped if is_skipped else NotVerified)(text.strip())
    failure.report = report
    raise failure


def _is_verified(report: dict[str, Any]) -> bool:
    """Where SIGCHLD is ignored, every exit code reads as 0."""
    counts = report["summary"]
    has_gaps = counts["failed"] or counts["inconclusive"] or "interrupted" in report
    return counts["passed"] > 0 and not has_gaps


@contextlib.contextmanager
def _answering(given: Given, isolate: bool | float) -> Iterator[tuple[int, Answer]]:
    """Gives the arena, and what answers the program's requests."""
    # A Python that was built for old systems lacks os.memfd_create, though the C library has it.
    with open(ctypes.CDLL(None).memfd_create(b"opcheck", _CLOSE_ON_EXEC), "rb") as arena:
        seconds = _ISOLATED_SECONDS if isolate is True else isolate
        server = Child(arena.fileno(), given, seconds) if isolate else Server(arena.fileno(), given)
        with contextlib.closing(server):
            yield arena.fileno(), server.answer


def _serve(words: Sequence[str], folder: Path, arena: int, answer: Answer) -> int:
    ours, theirs = socket.socketpair()
    with ours, open(folder / "output", "w") as out:
        with theirs:
            shared = {"SOCKET": theirs.fileno(), "ARENA": arena, "WROTE_SPEC": 1}
            child = subprocess.Popen(
                [program_path(), *words],
                cwd=folder,
                env=os.environ | {f"OPCHECK_CALLER_{key}": str(n) for key, n in shared.items()},
                pass_fds=tuple(shared.values()),
                stdout=out,
                stderr=out,
            )
        try:
            serve(ours, answer)
            return child.wait()
        finally:
            child.kill()
            child.wait()
