"""Runs the built program as a user would, each test in a folder of its own."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("OPCHECK_BUILD", ROOT / "build")).resolve()


class Opcheck:
    root = ROOT
    build = BUILD
    program = str(BUILD / "bin/opcheck")
    kernels = BUILD / "tests/kernels"
    conformance = ROOT / "specs/conformance"

    def __call__(self, *words, code=0, **options):
        """Gives all that it printed."""
        done = subprocess.run(
            [self.program, *map(str, words)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            **options,
        )
        assert done.returncode == code, re.sub("(?m)^PASS.*\n", "", done.stdout)[:3000]
        return done.stdout

    def cases(self, *words, code=0):
        self(*words, "--json", "cases.report", code=code)
        return json.loads(Path("cases.report").read_text())["cases"]

    def spec(self, *cases, file="spec.json", **keys):
        Path(file).write_text(json.dumps({"cases": cases, **keys}))
        return file

    def matmul(self, variant="forward", **keys):
        """A case for one variant of the test kernels."""
        impl = str(self.kernels / f"{variant}.so")
        return {
            "name": variant,
            "op": "matmul",
            "impl": impl,
            "dims": {"M": 9, "N": 12, "K": 20},
        } | keys


@pytest.fixture
def opcheck(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPCHECK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("OPCHECK_PYTHON", sys.executable)
    # The tests give the same results with a GPU and without one.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    # Kernels crash on purpose, and opcheck should see their signals.
    monkeypatch.setenv("ASAN_OPTIONS", "handle_segv=0:handle_sigbus=0")
    return Opcheck()


@pytest.fixture
def plain_build():
    """For the tests that cap memory, load a library into a plain process or copy the build."""
    if b"__asan_init" in Path(Opcheck.program).read_bytes():
        pytest.skip("this needs a build without sanitizers")


@pytest.fixture
def toolkit():
    if not (BUILD / "lib/opcheck/cuda.so").exists():
        pytest.skip("this build has no CUDA")


@pytest.fixture(params=sorted((ROOT / "tests/released").glob("*.tar.gz")), ids=lambda x: x.name)
def released(request, opcheck):
    """Unpacks what a release left with its users into the test's folder. Gives its version."""
    subprocess.run(["tar", "-xzf", request.param], check=True)
    return request.param.name.removesuffix(".tar.gz")
