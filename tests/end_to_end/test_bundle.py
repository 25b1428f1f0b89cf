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
    return done.stdout, report, dict(re.findall(r"(?m)^\| (.+) \| (.+) \| \d+ \|$", report)[:12])


def test_it_is_small_and_claims_no_pass_without_a_gpu(bundle):
    assert Path("bundle.tar.gz").stat().st_size < 50e6
    printed, report, parts = run(bundle)
    assert printed.startswith("Missing:\n- a GPU: no CUDA d")
    assert len(parts) == 12
    assert "passed" not in parts.values()
    assert "| wrong_stream | stream | skipped |" in report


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
    assert sorted(map(str, Path().glob("gpu-report*"))) == ["gpu-report.md", "gpu-report.tar.gz"]
    with tarfile.open("gpu-report.tar.gz") as archive:
        assert "./Primitives.json" in archive.getnames()


def stand_in(program, script):
    program.write_text(f"#!/bin/bash\n{script}\n")


@pytest.mark.parametrize(
    ("card", "differing", "scales"),
    [("sm_80", 2, "passed"), ("sm_89", 1, "passed"), ("sm_90", 1, "NOT passed")],
)
def test_each_card_is_asked_only_for_what_it_has(opcheck, bundle, card, differing, scales):
    """The card's side is the emulator's own output, with two results changed."""
    tests = bundle / "tests"
    stand_in(tests / "probes", f'[[ $2 != name ]] || echo "A card ({card})"')
    changes = r"s/^bits Cooperation.Grid.*/&0/; 0,/^a100-bits.*/s//&0/"
    stand_in(tests / "on_card", f"\"${{0%card}}emulator\" | sed '{changes}'")
    paths = [x for x in (tests / "required_paths.txt").read_text().split("\n") if "SCALES" not in x]
    stand_in(bundle / "bin/opcheck", f'echo "{",".join(paths)}" >"${{@: -3:1}}"')
    subprocess.run(
        [bundle / "run"], stdout=subprocess.DEVNULL, env=os.environ | {"OPCHECK_PYTHON": "false"}
    )
    report = Path("gpu-report.md").read_text()
    assert f"| Required calls of cuBLASLt | {scales} |" in report
    assert "| The emulator against the card | NOT passed |" in report
    assert re.search(rf"(?m)^{differing} of \d\d\d results differ", report)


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
