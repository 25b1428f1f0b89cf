"""What was saved with a release keeps working."""

import json
import platform
from pathlib import Path

import pytest

PASSES = {"0.1.0": 296, "0.2.0": 567}


def test_specs(opcheck, released):
    cases = opcheck.cases("run", "specs/conformance", "examples/rms_norm", "examples/own_op")
    assert sum(c["status"] == "passed" and c["impl"] == "cpu" for c in cases) == PASSES[released]
    assert opcheck("list", "specs/gpu", "examples/cuda").endswith("\n12 cases\n")


def test_a_report_opens_whole(opcheck, released):
    file = "tests/golden/report.json"
    formats = ["--json", "again", "--html", "page", "--junit", "xml", "--markdown", "text"]
    opcheck("report", file, *formats, code=1)
    assert json.loads(Path("again").read_text()) == json.loads(Path(file).read_text())
    assert "GONE" in opcheck("run", "examples/own_op", "--baseline", file)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it was built for x86-64")
def test_a_built_plugin(opcheck, released):
    cases = opcheck.cases("run", "examples/rms_norm", "--impl", "./rms_norm.so", "--strict")
    assert {(c["status"], c["order"]) for c in cases} == {("passed", 1)}
