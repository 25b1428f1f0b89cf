"""Whatever was asked for and not verified is said; parts merge only if they are of one run."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

RELU = {"op": "relu", "inputs": {"x": [4]}, "impl": "cpu", "order": 0}
KERNEL = """#include <opcheck/plugin.h>
#include "zero.h"
OPCHECK_EXPORT int opcheck_relu(const opcheck_call* call) {
  const float* x = call->inputs[0].data;
  for (int i = 0; i < 4; ++i) ((float*)call->outputs[0].data)[i] = x[i] < 0 ? ZERO : x[i];
  return 0;
}
"""


def assert_gap(opcheck, text, *words, **options):
    assert f"not verified: {text}" in opcheck(*words, **options)
    assert text in opcheck(*words, "--strict", "--json", "r", code=3, **options)


def test_a_filter_or_an_operand_that_selects_nothing(opcheck):
    spec = opcheck.spec(RELU)
    opcheck("run", spec, spec, "--filter", "re*", "--filter", "*lu", "--strict")
    assert_gap(
        opcheck, "--filter 'ge*' selects no case", "run", spec, "--filter=re*", "--filter=ge*"
    )
    assert "ge*" in opcheck("report", "r", "--strict", code=3)
    Path("folder").mkdir()
    assert_gap(opcheck, "folder holds no case", "run", spec, "folder")
    assert_gap(opcheck, "none.json holds no case", "run", spec, opcheck.spec(file="none.json"))


def test_empty_tensors_verify_nothing_by_themselves(opcheck):
    empty = RELU | {"inputs": {"x": [0, 3]}}
    assert_gap(
        opcheck, "relu@cpu gave only empty", "run", opcheck.spec(empty, RELU | {"op": "silu"})
    )
    spec = opcheck.spec(empty, RELU)
    for part in "12":
        opcheck("run", spec, "--strict", "--shard", f"{part}/2", "--json", "part%s")
    opcheck("report", "part1", "part2", "--strict")


def test_a_folder_has_what_is_linked_into_it_and_nothing_hidden(opcheck):
    for folder in "specs/.git", "elsewhere":
        Path(folder).mkdir(parents=True)
    opcheck.spec(RELU | {"name": "linked"}, file="elsewhere/a.json")
    for hidden in "specs/._a.json", "specs/.git/b.json":
        Path(hidden).write_text("\0")
    Path("specs/link").symlink_to("../elsewhere")
    Path("elsewhere/back").symlink_to("../specs")
    assert [c["name"] for c in opcheck.cases("run", "specs", "--strict")] == ["linked"]
    Path("specs/gone").symlink_to("../absent")
    assert_gap(opcheck, "the link specs/gone leads nowhere", "run", "specs")


def test_a_batch_script_without_srun_runs_a_lone_shard(opcheck):
    words = "run", opcheck.spec(RELU | {"sweep": {"seed": [0, 1, 2, 3]}}), "--shard", "auto"
    batch = os.environ | {"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}
    assert_gap(opcheck, "this is shard 1/4", *words, env=batch)
    opcheck(*words, "--strict", env=batch | {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4"})


@pytest.mark.parametrize(
    ("variables", "shard"),
    [
        ("PMI_RANK=2 PMI_SIZE=3", "3/3"),
        ("PMI_RANK=1 PMI_SIZE=2 SLURM_PROCID=0 SLURM_NTASKS=8", "2/2"),
        (
            "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 "
            "SLURM_ARRAY_TASK_COUNT=3 SLURM_ARRAY_TASK_MIN=1 SLURM_ARRAY_TASK_ID=2",
            "4/6",
        ),
    ],
)
def test_a_launcher_gives_the_shard(opcheck, variables, shard):
    spec = opcheck.spec(RELU | {"sweep": {"seed": list(range(12))}})
    given = os.environ | dict(each.split("=") for each in variables.split())
    assert opcheck("list", spec, "--shard", "auto", env=given) == opcheck(
        "list", spec, "--shard", shard
    )


@pytest.mark.parametrize("changed", ["", "spec.json", "k.c", "zero.h", "x.npy", "order", "version"])
def test_parts_merge_only_if_nothing_changed_between_them(opcheck, changed):
    Path("a").mkdir()
    Path("a/k.c").write_text(KERNEL)
    Path("a/zero.h").write_text("#define ZERO 0\n")
    np.save("a/x.npy", [1.0, -2, 3, 4])
    case = RELU | {"impl": "k.c", "inputs": {"x": {"file": "x.npy"}}, "sweep": {"seed": [0, 1]}}
    opcheck.spec(case, file="a/spec.json")
    shutil.copytree("a", "b")
    if "." in changed:
        Path("b", changed).write_bytes(Path("a", changed).read_bytes() + b"\n")
    opcheck("run", "a", "--shard", "1/2", "--json", "part1")
    opcheck("run", "b", "--shard", "2/2", "--json", "part2", *["--order=0"] * (changed == "order"))
    if changed == "version":
        report = json.loads(Path("part2").read_text()) | {"program_version": "9"}
        Path("part2").write_text(json.dumps(report))
    text = opcheck("report", "part1", "part2", "--strict", code=2 if changed else 0)
    assert ("different runs" in text) == bool(changed)


def test_an_order_that_is_left_open_keeps_to_the_memory_limit(opcheck):
    case = opcheck.matmul("wrong_order_3", dims={"M": 200, "N": 200, "K": 8})
    (result,) = opcheck.cases("run", opcheck.spec(case), "--memory", 0.009, code=3)
    assert 0 <= result["order"] < 3
    assert "past the memory limit" in result["reason"]
