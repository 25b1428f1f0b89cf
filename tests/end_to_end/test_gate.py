"""Reports, baselines, shards and the CMake package."""

import json
import os
import pty
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import numpy as np
import pytest


def verdicts(cases):
    return [(c["id"], c["status"], c["checks"]) for c in cases]


def test_specs_and_reports_fit_their_schemas(opcheck):
    specs = jsonschema.Draft202012Validator(
        json.loads((opcheck.root / "specs/spec.schema.json").read_text())
    )
    for file in [*opcheck.root.glob("specs/*/*.json"), *opcheck.root.glob("examples/*/*.json")]:
        specs.validate(json.loads(re.sub(r"//.*", "", file.read_text())))
    assert not specs.is_valid({"cases": [{"op": "relu", "dtpye": "f16"}]})
    reports = json.loads((opcheck.root / "reports/report.schema.json").read_text())
    for file in opcheck.root.glob("tests/golden/*report.json"):
        jsonschema.validate(json.loads(file.read_text()), reports)
    spec = opcheck.spec(*map(opcheck.matmul, ["one_nan", "wrong_order_1", "abort", "forward"]))
    for case in opcheck.cases("hunt", spec, "--trials", 3, code=1):
        specs.validate(case["spec"])
    jsonschema.validate(json.loads(Path("cases.report").read_text()), reports)


def test_users_text_stays_text(opcheck):
    name = "</script><b a='`$(touch gotcha)`'>&\"*\x1b[2J\n``` ü"
    spec = opcheck.spec(opcheck.matmul("segfault", name=name), file="it's a $spec.json")
    text = opcheck(
        "run", spec, "--junit", "r.xml", "--html", "r.html", "--markdown", "r.md", code=1
    )
    assert "\x1b" not in text
    assert ElementTree.parse("r.xml").find(".//testcase").get("name").startswith(name[:36])
    assert "<b a=" not in Path("r.html").read_text()
    assert "\n````text\n" in Path("r.md").read_text()
    command = text.split("  rerun: ")[1].splitlines()[0]
    assert subprocess.run(command, shell=True).returncode == 1
    assert not Path("gotcha").exists()


@pytest.mark.parametrize(("no_color", "is_coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_a_bar_and_colour(opcheck, no_color, is_coloured):
    ours, theirs = pty.openpty()
    environment = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    subprocess.run(
        [opcheck.program, "run", opcheck.spec(opcheck.matmul())],
        stdout=theirs,
        env=environment,
        check=True,
    )
    text = os.read(ours, 9999).decode()
    assert "] 0/1" in text
    assert ("\x1b[32m" in text) == is_coloured


def test_a_baseline_marks_changes_and_waives_nothing(opcheck):
    def case(name, factor):
        return {
            "name": name,
            "op": "relu",
            "impl": "cpu",
            "order": 0,
            "inputs": {"x": {"values": [1]}},
            "expect": {"out": {"values": [factor]}},
        }

    opcheck(
        "run",
        opcheck.spec(case("a", 1), case("b", 2), case("c", 2), case("d", 1)),
        "--json",
        "old",
        code=1,
    )
    cases = opcheck.cases(
        "run", opcheck.spec(case("a", 2), case("b", 1), case("c", 2)), "--baseline", "old", code=1
    )
    assert [c.get("change") for c in cases] == ["newly_failing", "fixed", None]
    spec = opcheck.spec(case("a", 1))
    assert "GONE  d@cpu" in opcheck("run", spec, "--baseline", "old")
    opcheck("run", spec, "--strict")
    opcheck("run", spec, "--baseline", "old", "--strict", code=3)


def test_what_was_not_verified_exits_3(opcheck):
    spec = opcheck.spec(opcheck.matmul())
    assert '"order" left to the default' in opcheck("run", spec, "--strict", code=3)
    assert "there is no case" in opcheck("run", spec, "--filter", "absent", code=3)
    assert "cuda ran nothing" in opcheck("run", spec, "--impl", "cpu", "--impl", "cuda", code=3)
    opcheck("run", spec, "--shard", "2/2")


def test_a_dump_holds_the_failing_call(opcheck):
    opcheck("run", opcheck.spec(opcheck.matmul("one_percent")), "--dump", "dump", code=1)
    (folder,) = Path("dump").iterdir()
    x, y, out, expected = (
        np.load(folder / f"{name}.npy") for name in ("x", "y", "out", "out.expected")
    )
    np.testing.assert_allclose(x.astype(float) @ y, expected, atol=1e-14)
    np.testing.assert_allclose(out, 1.01 * expected, atol=1e-5)
    opcheck("run", folder / "spec.json", code=1)


def test_shards_under_mpirun_merge_to_one_run(opcheck):
    words = ["run", str(opcheck.conformance / "matmul.json"), "--impl", "cpu"]
    mpirun = ["mpirun", "-n", "2", "--oversubscribe", "--allow-run-as-root"]
    subprocess.run(
        [*mpirun, opcheck.program, *words, "--shard", "auto", "--json", "part%s"], check=True
    )
    assert verdicts(opcheck.cases("report", "part2", "part1")) == verdicts(
        opcheck.cases(*words, "-j1")
    )
    assert "shard 2/2 is missing" in opcheck("report", "part1", code=3)
    opcheck(*words, "--shard", "2/2", "--seed", 5, "--json", "other")
    assert "different runs" in opcheck("report", "part1", "other", code=2)


def test_a_slurm_array_gives_the_shard(opcheck):
    slurm = {"SLURM_ARRAY_TASK_COUNT": "3", "SLURM_ARRAY_TASK_MIN": "4", "SLURM_ARRAY_TASK_ID": "5"}
    listed = opcheck("list", opcheck.conformance, "--shard", "auto", env=os.environ | slurm)
    assert listed == opcheck("list", opcheck.conformance, "--shard", "2/3")


def test_an_installed_tree_can_move_and_puts_a_kernel_under_ctest(opcheck, plain_build):
    subprocess.run(["cmake", "--install", opcheck.build, "--prefix", "first"], check=True)
    Path("first").rename("moved tree")
    shutil.copytree(opcheck.root / "examples/rms_norm", "project")
    subprocess.run(
        ["cmake", "-S", "project", "-B", "b", f"-DCMAKE_PREFIX_PATH={Path.cwd()}/moved tree"],
        check=True,
    )
    kernel = Path("project/rms_norm.cpp")
    for is_right in (True, False):
        subprocess.run(["cmake", "--build", "b"], check=True)
        assert (
            subprocess.run(["ctest", "--test-dir", "b", "--no-tests=error"]).returncode == 0
        ) == is_right
        kernel.write_text(kernel.read_text().replace("sums[j] +=", "sums[j] ="))
    subprocess.run(
        ["moved tree/bin/opcheck", "run", "moved tree/share/opcheck/conformance/mul.json"],
        check=True,
    )
