"""The bundle for a machine with a GPU, run where there is none."""

import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def bundle(opcheck, toolkit, plain_build):
    subprocess.run([opcheck.root / "tests/gpu/pack", opcheck.build, "bundle.tar.gz"], check=True)
    with tarfile.open("bundle.tar.gz") as archive:
        archive.extractall("else where")
    return Path("else where/opcheck-gpu")


def run(bundle, **environment):
    """What it prints, its report, and each part's result."""
    done = subprocess.run(
        [bundle / "run"], stdout=subprocess.PIPE, text=True, env=os.environ | environment
    )
    assert done.returncode == 1
    report = Path("gpu-report.md").read_text()
    assert report.startswith("# opcheck's GPU tests: NOT passed\n\n**Nothing met a GPU.**")
    return done.stdout, report, dict(re.findall(r"(?m)^\| (.+) \| (.+) \| \d+ \|$", report)[:10])


def test_it_is_small_and_claims_no_pass_without_a_gpu(bundle):
    assert Path("bundle.tar.gz").stat().st_size < 50e6
    printed, report, parts = run(bundle)
    assert printed.startswith("Missing:\n- a GPU: no CUDA d")
    assert len(parts) == 10
    assert "passed" not in parts.values()
    assert "| wrong_stream | unwritten | skipped |" in report


def test_it_requires_calls_of_cublaslt_and_goes_on_without_them(opcheck, bundle):
    for folder in ("conformance", "gpu"):
        for spec in (bundle / "share/opcheck" / folder).glob("*.json"):
            spec.write_text('{"cases": [{"op": "relu", "inputs": {"x": [3]}, "order": 0}]}')
    for name in ("paths", "primitives"):
        opcheck.spec(opcheck.matmul(impl="cuda"), file=bundle / f"tests/{name}.json")
    opcheck.spec(opcheck.matmul("wrong_stream", device="cuda"), file=bundle / "tests/faulty.json")
    _, report, parts = run(
        bundle,
        OPCHECK_CUDA_MODULE=str(opcheck.build / "tests/gpu/simulation.so"),
        OPCHECK_SIMULATION="no_algorithm",
    )
    assert parts["Paths of the cuda implementation"] == "passed"
    assert parts["Required calls of cuBLASLt"] == "NOT passed"
    assert parts["Faulty kernels, which must fail"] == "passed"
    assert parts["Sizes of language models"] == "passed"
    assert "must run, and did not:** cuBLASLt f32 NN BIAS;" in report
    assert Path("gpu-report-parts/Primitives.json").exists()


def test_it_names_a_missing_library_first_and_finds_those_of_pip(bundle):
    module = bundle / "lib/opcheck/cuda.so"
    libraries = subprocess.check_output(["ldd", module], text=True)
    name, found = re.search(r"(libcublasLt\S+) => (\S+)", libraries).groups()
    other = name.replace("Lt", "Xy")
    module.write_bytes(module.read_bytes().replace(name.encode(), other.encode()))
    assert run(bundle)[0].startswith(f"Missing:\n- {other} => not found")
    Path("site/nvidia/cu13/lib").mkdir(parents=True)
    Path("site/nvidia/cu13/lib", other).symlink_to(found)
    printed, _, _ = run(
        bundle, PYTHONPATH=str(Path("site").resolve()), OPCHECK_PYTHON=sys.executable
    )
    assert "=> not found" not in printed
