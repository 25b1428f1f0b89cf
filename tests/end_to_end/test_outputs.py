"""No output replaces an input, and no earlier report is taken for a later run's."""

import json
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

RELU = {"op": "relu", "inputs": {"x": [4]}, "impl": "cpu", "order": 0}
REPORTS = ["--json", "r.json", "--junit", "r.xml", "--html", "r.html", "--markdown", "r.md"]
SLOW = """
import os, time

def relu(x):
    if len(x) > 4:
        open("started", "w").close()
        time.sleep(60)
    return x.clip(0)
"""


def contents():
    return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    "words",
    [
        "run --json specs/a.json specs/b.json",
        "run specs --markdown specs/a.json",
        "hunt specs/b.json --junit link",
        "run specs/b.json --html specs/k.py",
        "run specs/b.json --impl cpu --filter absent --json specs/weights",
        "run specs/b.json --json specs/typo.json",
        "run specs/b.json --json r --html ./r",
        "run specs/b.json --dump specs/weights",
        "run specs/b.json --dump /proc/dump",
        "hunt specs/b.json --found specs/weights/inside",
        "report --html part1 part2",
        "report --json part1 part2",
    ],
)
def test_an_output_that_would_destroy_something_is_refused(opcheck, words):
    Path("specs").mkdir()
    Path("specs/k.py").write_text(SLOW)
    with open("specs/weights", "wb") as file:
        np.save(file, np.ones(4))
    opcheck.spec(RELU | {"sweep": {"seed": [0, 1]}}, file="specs/a.json")
    opcheck.spec(RELU | {"inputs": {"x": {"file": "weights"}}}, file="specs/b.json")
    if "typo" in words:
        Path("specs/typo.json").write_text('// to do\n{"cases": [{"op": ', encoding="utf-16")
    Path("link").symlink_to("specs/a.json")
    for part in "12":
        opcheck("run", "specs/a.json", "--shard", f"{part}/2", "--json", "part%s")
    before = contents()
    text = opcheck(*words.split(), code=2)
    assert "PASS" not in text
    assert any(cause in text for cause in ("would overwrite", "both name", "not a writable folder"))
    assert contents() == before


def test_a_dump_does_not_replace_the_tensors_that_it_is_run_on(opcheck):
    case = opcheck.matmul("one_percent")
    opcheck("run", opcheck.spec(case), "--dump", "dump", code=1)
    (x,) = Path("dump").glob("*/x.npy")
    spec = opcheck.spec(case | {"inputs": {"x": {"file": str(x)}}, "dims": {"K": 20, "N": 12}})
    assert "would overwrite the input" in opcheck("run", spec, "--dump", "dump", code=2)


def test_a_hunt_does_not_replace_the_spec_that_it_starts_from(opcheck):
    opcheck("hunt", opcheck.spec(opcheck.matmul("one_percent")), code=1)
    (found,) = Path("opcheck-found").iterdir()
    found.write_text(f"// mine\n{found.read_text()}")
    opcheck("hunt", found, code=1)
    assert found.read_text().startswith("// mine")


def test_other_files_and_earlier_reports_are_replaced(opcheck):
    Path("r.md").write_text("notes")
    for _ in range(2):
        opcheck("run", opcheck.spec(RELU), *REPORTS)
    opcheck("run", "spec.json", "--baseline", "r.json", "--json", "r.json")
    opcheck("report", "r.json", "--json", "r.json", "--strict")
    assert Path("r.md").read_text().startswith("### opcheck: verified")


def assert_no_green_report(opcheck):
    opcheck("report", "r.json", code=3)
    assert json.loads(Path("r.json").read_text())["summary"]["passed"] == 0
    assert 'errors="1"' in Path("r.xml").read_text()
    assert '"exit_code":3' in Path("r.html").read_text()
    assert Path("r.md").read_text().startswith("### opcheck: not verified")


@pytest.mark.parametrize(
    "words",
    [
        "run bad.json",
        "run absent.json",
        "run spec.json --jbos 2",
        "run spec.json --seed x",
        "run spec.json --memory 1e-9",
        "run spec.json --baseline absent",
        "report absent.json",
    ],
)
def test_a_run_that_is_refused_leaves_no_green_report(opcheck, words):
    opcheck("run", opcheck.spec(RELU), *REPORTS)
    opcheck.spec(RELU | {"ordr": 1}, file="bad.json")
    opcheck(*words.split(), *REPORTS, code=2)
    assert_no_green_report(opcheck)


def test_a_baseline_that_is_also_the_report_keeps_its_cases(opcheck):
    opcheck("run", opcheck.spec(RELU), "--json", "r.json")
    opcheck("run", "absent.json", "--baseline", "r.json", "--json", "r.json", code=2)
    assert len(opcheck.cases("report", "r.json", code=3)) == 1


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
def test_a_signal_leaves_no_green_report_and_a_hangup_saves_what_finished(opcheck, number):
    opcheck("run", opcheck.spec(RELU), *REPORTS)
    Path("k.py").write_text(SLOW)
    spec = opcheck.spec(RELU, RELU | {"inputs": {"x": [5]}, "impl": "numpy:k.py"})
    run = subprocess.Popen(
        [opcheck.program, "run", spec, "-j1", *REPORTS],
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    while not Path("started").exists():
        with pytest.raises(subprocess.TimeoutExpired):
            run.wait(0.02)
    run.send_signal(number)
    run.wait()
    if number == signal.SIGKILL:
        assert_no_green_report(opcheck)
    else:
        assert [c["status"] for c in opcheck.cases("report", "r.json", code=3)] == ["passed"]
