"""check and hunt. The program runs as a child, and this process serves its kernel calls."""

import json
import os
import socket
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from opcheck import frameworks
from opcheck.program import program_path
from opcheck.spec import make_spec, name_of
from opcheck.worker import Server


class SpecError(ValueError):
    """The arguments do not make a case."""


def check(
    function: Callable[..., Any], *, framework: str | None = None, **case: Any
) -> dict[str, Any]:
    """Checks `function`, and raises AssertionError unless it is verified.

    The keywords are those of a case in a spec: op, inputs, dtype, order, sweep and so on. An input
    may be an example tensor. For an op of your own give `define`, and as needed `outputs`,
    `in_place` and `aux`. `framework` is torch, jax, paddle, mindspore or numpy, if the function
    does not show which. Returns the JSON report.
    """
    __tracebackhide__ = True
    return _run(["run"], function, framework, case)


def hunt(
    function: Callable[..., Any],
    *,
    trials: int | None = None,
    time: float | None = None,
    framework: str | None = None,
    **case: Any,
) -> dict[str, Any]:
    """Like `check`, but searches around the case for `trials` trials or `time` seconds."""
    __tracebackhide__ = True
    limits = [f"--{key}={n}" for key, n in (("trials", trials), ("time", time)) if n is not None]
    return _run(["hunt", *limits], function, framework, case)


def _run(
    words: Sequence[str], function: Callable[..., Any], framework: str | None, case: dict[str, Any]
) -> dict[str, Any]:
    __tracebackhide__ = True
    if not callable(function):
        raise SpecError(f"the first argument must be a function, but is {function!r}")
    if framework is not None and framework not in frameworks.NAMES:
        raise SpecError(f"framework must be one of {', '.join(frameworks.NAMES)}")
    framework = framework or frameworks.recognise(function, case.get("inputs") or {})
    with tempfile.TemporaryDirectory(prefix="opcheck-") as name:
        folder = Path(name)
        try:
            (folder / "case.json").write_text(make_spec(function, case, folder))
        except (TypeError, ValueError) as error:
            raise SpecError(str(error)) from None
        command = [*words, "case.json", f"--impl=caller:{name_of(function)}", "--json=report"]
        code = _serve(command, folder, framework, function)
        text = (folder / "output").read_text(errors="replace")
        if code not in (0, 1, 3):
            raise SpecError(text.split(": ", 1)[-1] if text.startswith("case.json") else text)
        report: dict[str, Any] = json.loads((folder / "report").read_text())
    if code == 0:
        return report
    found = [each["spec"] for each in report["cases"] if each.get("hunt", {}).get("found")]
    shrunk = "".join(f"\nThe shrunk case: {json.dumps(spec['cases'][0])}" for spec in found)
    raise AssertionError(f"\n{text.rstrip()}{shrunk}")


def _serve(words: Sequence[str], folder: Path, framework: str, function: Callable[..., Any]) -> int:
    ours, theirs = socket.socketpair()
    with ours, open(os.memfd_create("opcheck"), "rb") as arena, open(folder / "output", "w") as out:
        with theirs:
            shared = {"SOCKET": theirs.fileno(), "ARENA": arena.fileno()}
            # A call in this process cannot be stopped, so it has no time limit.
            child = subprocess.Popen(
                [program_path(), *words, "--jobs=1", "--timeout=1e9"],
                cwd=folder,
                env=os.environ | {f"OPCHECK_CALLER_{key}": str(n) for key, n in shared.items()},
                pass_fds=tuple(shared.values()),
                stdout=out,
                stderr=out,
            )
        try:
            Server(arena.fileno(), framework, function).serve(ours)
            return child.wait()
        finally:
            child.kill()
            child.wait()
