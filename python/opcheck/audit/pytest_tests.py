"""The part of the pytest plug-in that records each test, and fails it if its kernel is wrong."""

import contextlib
import json
import os
import shlex
import sys
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any

import pytest

from opcheck.audit.auditor import Auditor, Finding, Test
from opcheck.audit.comparisons import Comparators, Comparison
from opcheck.audit.program import Program
from opcheck.running import SpecError
from opcheck.spec import dtype_name

Wrapper = Generator[None, Any, Any]


def _test_of(item: Any) -> Test:
    """The marker that is nearest to the test wins."""
    file = os.path.relpath(item.path, item.config.invocation_params.dir)
    test = Test(
        item.nodeid,
        shlex.join(["pytest", "--opcheck", f"{file}::{item.nodeid.partition('::')[2]}"]),
    )
    for marker in reversed(list(item.iter_markers("opcheck"))):
        precision, exempt = (
            marker.kwargs.get("precision", {}),
            marker.kwargs.get("exempt", test.exempt),
        )
        has_reason = isinstance(exempt, str) and (exempt or "exempt" not in marker.kwargs)
        if (
            marker.args
            or marker.kwargs.keys() - {"precision", "exempt"}
            or not has_reason
            or not isinstance(precision, Mapping)
        ):
            raise SpecError('the opcheck marker takes precision={...} or exempt="a reason"')
        test.precision = {**test.precision, **json.loads(json.dumps(precision, default=dtype_name))}
        test.exempt = exempt
    return test


class Tests:
    def __init__(self, config: Any, program: Program, memory: float, decides: bool) -> None:
        """With `decides`, a wrong kernel fails its test."""
        self._root = str(config.rootpath)
        self._auditor = auditor = Auditor(program, memory, self._root)
        self._comparators = Comparators(
            auditor.tape.is_running, self._see, config.getini("opcheck_comparisons")
        )
        config.add_cleanup(self._comparators.close)
        self._decides = decides
        self._errors: list[str] = []  # in the test's settings

    def _see(self, comparisons: Callable[[], list[Comparison]]) -> None:
        found = []
        with self._auditor.tape.noting():
            found = comparisons()
        try:
            for each in found:
                self._auditor.check(each)
        except SpecError as error:
            self._errors.append(str(error))

    def pytest_collection_finish(self, session: Any) -> None:
        """The project's own modules are those under pytest's root, but for installed packages."""
        try:
            self._comparators.wrap_named()
        except (ImportError, AttributeError, ValueError) as error:
            raise pytest.UsageError(f"opcheck_comparisons: {error}") from None
        files = {
            x: str(getattr(x, "__dict__", {}).get("__file__")) for x in list(sys.modules.values())
        }
        owners: list[Any] = [
            x
            for x, file in files.items()
            if file.startswith(self._root) and "site-packages" not in file
        ]
        for item in session.items:
            owners += [
                getattr(item, "module", None),
                *getattr(getattr(item, "cls", None), "__mro__", ())[:-1],
            ]
        self._comparators.wrap_those_of(dict.fromkeys(x for x in owners if x is not None))

    @contextlib.contextmanager
    def _recording(self, in_fixture: bool) -> Iterator[None]:
        self._auditor.tape.in_fixture = in_fixture
        with self._auditor.recording():
            yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: Any) -> Wrapper:
        self._auditor.tape.forget()
        try:
            self._auditor.test = _test_of(item)
        except SpecError as error:
            self._auditor.test = Test(item.nodeid)
            self._errors.append(str(error))
        with self._recording(in_fixture=True):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Wrapper:
        memory = self._auditor.tape.memory
        before, memory.is_lasting = memory.is_lasting, fixturedef.scope != "function"
        try:
            return (yield)
        finally:
            memory.is_lasting = before

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Wrapper:
        with self._recording(in_fixture=False):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Wrapper:
        with self._recording(in_fixture=True):
            return (yield)

    def _as_meant(self, finding: Finding) -> Finding:
        """Of a test that passed. If its comparison did not hold, it was not meant to."""
        if finding.held:
            return finding
        return self._auditor.skipped(finding.request, "the test expects the two sides to differ")

    # Outermost, so that it sees the outcome that xfail and unittest have left.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Wrapper:
        report = yield
        findings, self._auditor.findings = self._auditor.findings, []
        errors, self._errors = self._errors, []
        if report.passed:
            findings = [self._as_meant(each) for each in findings]
        report.opcheck_cases = [each.case for each in findings]
        lines = [f"opcheck: {each}" for each in dict.fromkeys(errors)]
        lines += [
            f"opcheck, at {each.request['place']}: " + each.text.replace("\n", "\n  ")
            for each in findings
            if each.case["status"] == "failed" and not each.is_raised
        ]
        if lines and self._decides and report.passed and not hasattr(report, "wasxfail"):
            report.outcome, report.longrepr = "failed", "\n".join(lines)
        elif errors or report.failed:
            lines += [
                f"opcheck, at {x.request['place']}: {x.text}"
                for x in findings
                if not x.held and x.case["status"] == "passed"
            ]
            report.sections += [("opcheck", "\n".join(lines))] * bool(lines)
        return report
