"""assert_close and record."""

import atexit
import contextlib
import functools
import json
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from opcheck import frameworks
from opcheck.audit.program import Program
from opcheck.running import NotVerified, SpecError
from opcheck.spec import dtype_name


@functools.cache
def _program() -> Program:
    program = Program()
    atexit.register(program.close)
    return program


def _running_auditor() -> Any:
    auditors = getattr(sys.modules.get("opcheck.audit.auditor"), "active", [])
    return next((each for each in reversed(auditors) if each.tape.is_running()), None)


@contextlib.contextmanager
def record() -> Iterator[None]:
    """Records PyTorch's ops, so that `assert_close` can find the reference behind a tensor.

    Both sides of a comparison must be computed inside it. It is not needed under
    `pytest --opcheck`.
    """
    frameworks.load("torch")
    from opcheck.audit.auditor import Auditor

    with contextlib.nullcontext() if _running_auditor() else Auditor(_program()).recording():
        yield


def assert_close(actual: Any, expected: Any, *, precision: Mapping[str, Any] | None = None) -> None:
    """Raises NotVerified unless a kernel's result differs from its reference only by rounding.

    Each is a tensor, or a tuple, list or dict of tensors. `expected` must have been computed with
    PyTorch's own ops, under `record()` or `pytest --opcheck`. `precision` is as in a spec.
    """
    __tracebackhide__ = True
    auditor = _running_auditor()
    if auditor is None:
        raise SpecError(
            "opcheck.assert_close must see how its arguments were computed. Compute and compare "
            "them inside `with opcheck.record():`, or run pytest with --opcheck"
        )
    from opcheck.audit.comparisons import Comparison, strict_pairs

    allowed = json.loads(json.dumps(precision or {}, default=dtype_name))
    findings = []
    for a, b in strict_pairs(actual, expected):
        finding = auditor.check(Comparison(a, b, True, {}, sys._getframe(1), is_ours=True), allowed)
        findings.append(finding)
    unverified = [each for each in findings if each.case["status"] != "passed"]
    if unverified and not auditor.test.exempt:
        failure = NotVerified("\n".join(each.text for each in unverified))
        failure.report = auditor.program.report([each.case for each in findings])
        raise failure
