"""Cases that are judged in tiles, as their results come, or on a rough budget first."""

import os

import pytest

OPS = {
    "attend": {
        "inputs": ["x", "y", "z"],
        "outputs": ["out"],
        "define": ["out = sum(softmax(x * y, -1) * z, -1)"],
    },
    "outer": {"inputs": ["x", "y"], "outputs": ["out"], "define": ["out = x * y - mean(y)"]},
}
INPUTS = {
    "attend": {"x": [4300, 1], "y": [4000], "z": [4000]},
    "outer": {"x": [6000, 1], "y": [5700]},
}
SIGMOID = """#include <math.h>
#include <opcheck/plugin.h>
OPCHECK_EXPORT int opcheck_f(const opcheck_call* call) {
  const float* x = call->inputs[0].data;
  float* y = call->outputs[0].data;
  for (int64_t i = 0; i < call->inputs[0].shape[0]; ++i) y[i] = 1 / (1 + exp(-(ARGUMENT)));
  return OPCHECK_OK;
}
"""

pytestmark = pytest.mark.usefixtures("plain_build")


def run(opcheck, op, *flags, code=0, **keys):
    source = str(opcheck.root / "tests/kernels/large.cpp")
    case = {"op": op, "impl": source, "inputs": INPUTS[op], "order": 0, "flags": ["-O2", *flags]}
    [result] = opcheck.cases("run", opcheck.spec(case | keys, ops=OPS), code=code)
    assert any("checked in tiles" in note for note in result["notes"])
    return result


def reference_check(result):
    return next(check for check in result["checks"] if check["kind"] == "reference")


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_a_right_kernel_passes_in_tiles(opcheck, op, dtype):
    check = reference_check(run(opcheck, op, dtype=dtype))
    assert 0 < check["smallest_fault"] < (1e-5 if dtype == "f32" else 0.02)


@pytest.mark.parametrize(
    ("op", "place", "index"), [("attend", 4299, [4299]), ("outer", 3001 * 5700 + 17, [3001, 17])]
)
def test_one_element_that_is_a_little_off_fails_in_tiles(opcheck, op, place, index):
    check = reference_check(run(opcheck, op, "-DFAULT=0.001", f"-DPLACE={place}", code=1))
    assert check["message"].startswith("1 of ")
    assert check["worst"][0]["index"] == index


@pytest.mark.parametrize("op", OPS)
def test_a_bias_within_each_elements_budget_fails_in_tiles(opcheck, op):
    result = run(opcheck, op, "-DGAIN=1.008", dtype="bf16", code=1)
    assert "each element is within budget" in reference_check(result)["message"]


def on_one_core(work):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        return work()
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.parametrize("op", OPS)
def test_the_figures_do_not_depend_on_the_threads(opcheck, op):
    assert on_one_core(lambda: run(opcheck, op))["checks"] == run(opcheck, op)["checks"]


@pytest.mark.parametrize("variant", ["cpu", "right", "wrong_in_the_tails"])
def test_the_checks_of_a_whole_tensor_do_not_depend_on_the_threads(opcheck, tmp_path, variant):
    argument = "x[i] > 12 ? -x[i] : x[i]" if variant == "wrong_in_the_tails" else "x[i]"
    (tmp_path / "kernel.c").write_text(SIGMOID.replace("ARGUMENT", argument))
    ops = {"f": {"inputs": ["x"], "outputs": ["y"], "define": ["y = sigmoid(x)"]}}
    impl = "cpu" if variant == "cpu" else "kernel.c"
    spec = opcheck.spec({"op": "f", "impl": impl, "inputs": {"x": [20000]}}, ops=ops)

    def checks():
        return opcheck.cases("run", spec, code=int(variant == "wrong_in_the_tails"))[0]["checks"]

    together = checks()
    assert on_one_core(checks) == together
    failures = {check["run"] for check in together if check["status"] == "failed"}
    assert failures <= {"with very large arguments, in the activation's tails"}


@pytest.mark.parametrize("code", [0, 1])
def test_the_tails_are_checked_where_no_tile_is_kept(opcheck, tmp_path, code):
    argument = "x[i] < -9 ? -9 : x[i]" if code else "x[i]"
    (tmp_path / "kernel.c").write_text(SIGMOID.replace("ARGUMENT", argument))
    ops = {"f": {"inputs": ["x"], "outputs": ["y"], "define": ["y = 3 * sigmoid(x) / 3"]}}
    case = {"op": "f", "impl": "kernel.c", "inputs": {"x": [34_000_000]}, "order": 0}
    [result] = opcheck.cases("run", opcheck.spec(case, ops=ops), code=code)
    assert any("in tiles" in note for note in result["notes"])
    failures = [check["run"] for check in result["checks"] if check["status"] == "failed"]
    assert failures == ["with very large arguments, in the activation's tails"] * code


def test_a_large_gradient_of_a_small_forward_pass_is_judged(opcheck):
    case = {"op": "embedding", "inputs": {"weight": [50000, 700], "ids": [64]}, "order": 1}
    assert "PASS" in opcheck("run", opcheck.spec(case))


def test_a_large_product_says_that_its_budget_is_rough(opcheck):
    case = {"op": "fused_gemm_epilogue", "attrs": {"activation": "gelu"}, "order": 1}
    case["dims"] = {"M": 700, "N": 700, "K": 600}
    [right] = opcheck.cases("run", opcheck.spec(case))
    assert any("tighter error budget" in note for note in right["notes"])
    assert next(check for check in right["checks"] if check["tensor"] == "dx")["rough"]
    assert "at most" in opcheck("run", opcheck.spec(case))
    case["dims"] = {"M": 7, "N": 7, "K": 6}
    assert "at most" not in opcheck("run", opcheck.spec(case))


@pytest.mark.parametrize(("mask", "is_rough"), [("places < 5", True), ("x < 0.5", False)])
def test_only_a_decision_that_rounding_can_tip_rules_out_a_rough_budget(opcheck, mask, is_rough):
    define = [f"y = where({mask}, x * x, x) * 3"]
    ops = {"f": {"inputs": ["x", "places"], "outputs": ["y"], "define": define}}
    inputs = {"x": [1500, 1000], "places": {"shape": [1000], "dtype": "i32"}}
    case = {"op": "f", "dtype": "bf16", "inputs": inputs, "order": 0}
    [result] = opcheck.cases("run", opcheck.spec(case, ops=ops))
    assert reference_check(result).get("rough", False) == is_rough
