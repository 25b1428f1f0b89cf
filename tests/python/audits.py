"""Runs pytest with the plug-in, in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import opcheck

AUDITED = Path(__file__).with_name("audited")


class Run(NamedTuple):
    code: int
    text: str
    failed: set[str]  # the tests' names
    cases: list[dict]


def run_pytest(folder, *words):
    """A report goes to r.json there, if one of the words is a flag of ours."""
    paths = os.pathsep.join(map(str, [AUDITED, Path(opcheck.__file__).parents[1]]))
    report = folder / "r.json"
    words += ("--opcheck-json", report) * bool({"--opcheck", "--opcheck-warn"} & {*words})
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "opcheck.pytest_plugin", "--junitxml=t.xml", *words],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": paths, "TRITON_INTERPRET": "1", "PYTEST_ADDOPTS": ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    tests = ElementTree.parse(folder / "t.xml").iter("testcase") if done.returncode < 2 else []
    failed = {x.get("name") for x in tests if {y.tag for y in x} & {"failure", "error"}}
    cases = json.loads(report.read_text())["cases"] if report.exists() else []
    return Run(done.returncode, done.stdout, failed, cases)
