"""The part of the pytest plug-in that sees the whole run: its summary, reports and exit code.

Under xdist, each worker records its own tests, and sends its cases along with pytest's reports.
"""

from typing import Any

import pytest

from opcheck import frameworks
from opcheck.audit.program import Program, render
from opcheck.calling import Unsupported

_BAD_INPUT = 2  # the program's exit code


class Summary:
    def __init__(self, config: Any, program: Program, decides: bool) -> None:
        self._program, self._decides = program, decides
        self._cases: list[dict[str, Any]] = []
        self._text = ""
        self._options = ["--verbose"] * (config.get_verbosity() > 1)
        for name in "json", "html":
            if file := config.getoption(f"opcheck_{name}"):
                self._options.append(f"--{name}={config.invocation_params.dir / file}")
        # So a path is refused at once, and a run that is killed leaves no earlier report green.
        code, text = render(program.report([], interrupted="it gave no results"), self._options)
        if code == _BAD_INPUT:
            raise pytest.UsageError(text.replace("--", "--opcheck-", 1).strip())

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._cases += getattr(report, "opcheck_cases", [])

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: Any, exitstatus: int) -> None:
        if session.config.option.collectonly:
            return
        cases = sorted(self._cases, key=lambda each: each["id"].rpartition("#")[0])
        is_cut = (
            exitstatus == pytest.ExitCode.INTERRUPTED or session.shouldfail or session.shouldstop
        )
        more = {"interrupted": "pytest stopped"} if is_cut else {}
        code, self._text = render(self._program.report(cases, **more), self._options)
        has_verdict = any(each["status"] in ("passed", "failed") for each in cases)
        if not cases:
            self._text = "No comparison of tensors was seen. Name your own in opcheck_comparisons."
        if not has_verdict:
            self._text += "\nNothing could be checked."
        if exitstatus == 0 and (code == _BAD_INPUT or (self._decides and not has_verdict)):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._text:
            terminalreporter.section("opcheck")
            terminalreporter.write_line(self._text.strip())


def register(config: Any) -> None:
    try:
        frameworks.load("torch")
        memory = 1e9 * float(config.getini("opcheck_memory") or 4)
    except (ImportError, Unsupported) as error:
        raise pytest.UsageError(f"--opcheck needs PyTorch: {error}") from None
    except ValueError as error:
        raise pytest.UsageError(f"opcheck_memory takes a number of GB: {error}") from None
    from opcheck.audit.pytest_tests import Tests

    program = Program()
    config.add_cleanup(program.close)
    decides = config.option.opcheck and not config.option.opcheck_warn
    config.pluginmanager.register(Tests(config, program, memory, decides), "opcheck-tests")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Summary(config, program, decides), "opcheck-summary")
