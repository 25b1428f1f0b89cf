"""From source to verdict: init, the examples, the compiler and its cache."""

import subprocess
from pathlib import Path

import pytest

RELU = """#include <opcheck/plugin.h>
#include "slope.h"
PREFIX int opcheck_relu(const opcheck_call* call) {
  const float* x = (const float*)call->inputs[0].data;
  for (int i = 0; i < 9; ++i) ((float*)call->outputs[0].data)[i] = x[i] < 0 ? 0 : SLOPE * x[i];
  return 0;
}
"""


def relu(opcheck, prefix="OPCHECK_EXPORT", file="my kernel.c", **keys):
    Path(file).write_text(RELU.replace("PREFIX", prefix))
    Path("slope.h").write_text("#ifndef SLOPE\n#define SLOPE 1\n#endif\n")
    return opcheck.spec({"op": "relu", "inputs": {"x": [9]}, "impl": file} | keys)


def test_the_failure_that_the_manual_explains(opcheck):
    opcheck("init", "linear")
    kernel = Path("linear.cpp")
    kernel.write_text(kernel.read_text().replace("k < K;", "k < K / 8 * 8;"))
    shown = (opcheck.root / "docs/causes.md").read_text().split("```text\n")[1].split("  rerun")[0]
    assert opcheck("run", "linear.json", code=1).startswith(shown)


def test_the_examples_pass(opcheck):
    cases = opcheck.cases(
        "run", opcheck.root / "examples/rms_norm", opcheck.root / "examples/own_op", "--strict"
    )
    assert len(cases) == 6


def test_a_wrong_aot_kernel_fails(opcheck):
    ops = {"f": {"inputs": ["x", "y"], "outputs": ["z"], "define": "z = 2 * x - y"}}
    spec = opcheck.spec({"op": "f", "inputs": {"x": [9], "y": [9]}}, ops=ops)
    impl = f"aot:{opcheck.root}/examples/own_op/axpy.c"
    opcheck("run", spec, "--impl", f"{impl}:twice_x_plus_y", code=1)
    assert "has no function absent" in opcheck("run", spec, "--impl", f"{impl}:absent", code=2)


def test_the_cache_sees_headers_and_flags(opcheck):
    opcheck("run", relu(opcheck))
    (library,) = Path("cache").iterdir()
    built = library.stat().st_mtime_ns
    opcheck("run", "spec.json")
    assert library.stat().st_mtime_ns == built
    Path("slope.h").write_text("#define SLOPE 2\n")
    assert "is 2 times the right result" in opcheck("run", "spec.json", code=1)
    assert "is 3 times the right result" in opcheck(
        "run", relu(opcheck, flags=["-DSLOPE=3"]), code=1
    )


def test_runs_may_share_the_cache(opcheck):
    spec = relu(opcheck)
    runs = [subprocess.Popen([opcheck.program, "run", spec]) for _ in range(4)]
    assert [run.wait() for run in runs] == [0] * 4
    assert len(list(Path("cache").iterdir())) == 1


@pytest.mark.parametrize(
    ("prefix", "message"),
    [("", "mangled"), ("static", "does not export it"), ("nonsense", "kernel.cpp:3:1: error")],
)
def test_a_kernel_that_cannot_be_reached_is_an_error(opcheck, prefix, message):
    assert message in opcheck("run", relu(opcheck, prefix, "kernel.cpp"), code=2)


SCALE = """#include <opcheck/plugin.h>
#include <stdio.h>
OPCHECK_EXPORT int opcheck_scale(const opcheck_call* call) {
  const double factor = call->attrs[0].number;
  const float* x = (const float*)call->inputs[0].data;
  printf("by %g\\n", factor);
  for (int i = 0; i < opcheck_dim_named(call, "N"); ++i)
    ((float*)call->outputs[0].data)[i] = (factor == 8 ? 7 : factor) * x[i];
  *(int64_t*)call->inputs[0].shape += 1;
  return call->inputs[0].shape[0] == call->outputs[0].shape[0] + 1 ? 0 : 1;
}
"""


def test_a_worker_is_told_the_sign_of_a_zero(opcheck):
    Path("scale.c").write_text(SCALE.replace("(factor == 8 ? 7 : factor)", "1"))
    op = {"inputs": ["x"], "outputs": ["y"], "attrs": {"by": 1.0}, "define": ["y = by * x"]}
    case = {"op": "scale", "impl": "scale.c", "inputs": {"x": ["N"]}, "dims": {"N": 9}, "order": 0}
    cases = [case | {"attrs": {"by": zero}} for zero in (0.0, -0.0)]
    results = opcheck.cases("run", opcheck.spec(*cases, ops={"scale": op}), "-j1", code=1)
    assert [each["output"] for each in results] == ["by 0\n", "by -0\n"]


def test_cases_that_share_a_worker_see_nothing_of_each_other(opcheck):
    Path("scale.c").write_text(SCALE)
    op = {"inputs": ["x"], "outputs": ["y"], "attrs": {"by": 1.0}, "define": ["y = by * x"]}
    cases = [
        {"op": "scale", "impl": "scale.c", "inputs": {"x": ["N"]}, "order": 0, "name": str(i)}
        | {"dims": {"N": length}, "attrs": {"by": factor}}
        for i, (length, factor) in enumerate([(9, 2), (9, 2), (9, 4), (12, 4), (12, 8), (9, 2)])
    ]
    results = opcheck.cases("run", opcheck.spec(*cases, ops={"scale": op}), "-j1", code=1)
    assert [each["name"] for each in results if each["status"] != "passed"] == ["4"]
    assert results[4]["output"] == "by 8\n"
