"""The one process that checks all comparisons. checker/audit/audit.h describes a request."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opcheck.program import program_path
from opcheck.running import SpecError


class ProgramLost(Exception):
    pass


class Program:
    def __init__(self) -> None:
        self._child: subprocess.Popen[str] | None = None
        self._head: dict[str, Any] = {}

    def _started(self) -> "subprocess.Popen[str]":
        if self._child is None:
            pipe = subprocess.PIPE
            self._child = subprocess.Popen(
                [program_path(), "auditor"],
                stdin=pipe,
                stdout=pipe,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
            )
            self._head = self._answer()
        return self._child

    def _answer(self) -> dict[str, Any]:
        assert self._child is not None and self._child.stdout is not None
        line = self._child.stdout.readline()
        if not line.startswith("{"):
            raise ProgramLost(line.strip() or "opcheck's process ended")
        answer: dict[str, Any] = json.loads(line)
        return answer

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        """Gives the `case` for a report, and its `text`."""
        try:
            print(json.dumps(request), file=self._started().stdin, flush=True)
            answer = self._answer()
        except BaseException:
            self.close()  # Its answer would be taken for the next one's.
            raise
        if "error" in answer:
            raise SpecError(answer["error"])
        return answer

    def report(self, cases: Sequence[dict[str, Any]], **more: Any) -> dict[str, Any]:
        self._started()
        summary = {key: sum(x["status"] == key for x in cases) for key in self._head["summary"]}
        return self._head | more | {"summary": summary, "cases": list(cases)}

    def close(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            child.kill()
            child.communicate()


def render(report: dict[str, Any], options: Sequence[str]) -> tuple[int, str]:
    """Runs `opcheck report` with these options, and gives its exit code and output."""
    with tempfile.TemporaryDirectory(prefix="opcheck-") as folder:
        file = Path(folder, "audit.json")
        file.write_text(json.dumps(report))
        done = subprocess.run(
            [program_path(), "report", file, *options],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
    return done.returncode, done.stdout
