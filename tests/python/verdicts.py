"""Assertions on a verdict. Each returns the case from the report."""

import re

import opcheck


def outcome(kernel, reference, inputs, keys):
    try:
        report, text = opcheck.check(kernel, reference=reference, inputs=inputs, **keys), ""
    except opcheck.NotVerified as error:
        report, text = error.report, str(error)
    return report["cases"][0], text


def _expecting(status):
    def check(kernel, reference, *inputs, saying="", **keys):
        __tracebackhide__ = True
        case, text = outcome(kernel, reference, inputs, keys)
        assert case["status"] == status, text or case.get("notes")
        assert re.search(saying, text, re.DOTALL), text
        return case

    return check


passes, fails, is_inconclusive = map(_expecting, ("passed", "failed", "inconclusive"))


def verdict_on_values(kernel, **keys):
    """The status of the case, but "broke" if it failed with no wrong value, as by raising."""
    try:
        report = opcheck.check(kernel, **keys)
    except opcheck.NotVerified as error:
        report = error.report
    case = report["cases"][0]
    failed = {check["kind"] for check in case.get("checks", []) if check["status"] == "failed"}
    is_wrong = failed & {"reference", "finite_difference"}
    return "broke" if case["status"] == "failed" and not is_wrong else case["status"]
