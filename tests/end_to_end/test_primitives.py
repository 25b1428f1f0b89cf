"""What the records of ops/primitives promise, through the program."""

import re

import pytest


def own(formula, **keys):
    inputs = {"x": [3, 4], "y": [4], "p": {"shape": [3, 4], "dtype": "i32"}}
    op = {"inputs": list(inputs), "outputs": ["out"], "define": [f"out = {formula}"]}
    return op, {"op": "f", "inputs": inputs} | keys


@pytest.mark.parametrize("impl", ["cpu", "cuda"])
def test_the_example_of_each_primitive_passes_to_the_third_order(opcheck, impl, request):
    if impl == "cuda":
        request.getfixturevalue("toolkit")
    spec = opcheck.build / "tests" / ("gpu" if impl == "cuda" else "kernels") / "primitives.json"
    results = opcheck.cases("run", spec, "--impl", impl, "--device", "emulated")
    assert len(results) > 100
    assert {(c["status"], c["order"]) for c in results} == {("passed", 3)}


def test_an_integer_past_what_is_exact_is_refused(opcheck):
    op, case = own("x * (cast(p + 5, i64) ** 30 % 7)")
    assert re.search(r"2\^53", opcheck("run", opcheck.spec(case, ops={"f": op}), code=2))


def test_the_share_of_zeroed_cotangents_is_reported(opcheck):
    case = {"op": "fused_gemm_epilogue", "dims": {"M": 64, "N": 64, "K": 64}, "dtype": "bf16"}
    case |= {"attrs": {"activation": "relu"}, "order": 1}
    result = opcheck.cases("run", opcheck.spec(case))[0]
    assert 0 < result["zeroed_cotangents"]["v_out"] < 0.1
    assert any("of v_out is zeroed" in note for note in result["notes"])


def test_a_cotangent_on_an_infinite_result_contradicts_nothing(opcheck):
    x = {"values": [[0.3, "-inf", -1.2, 0.8], [1.1, 0.2, "-inf", "-inf"]]}
    case = {"op": "log_softmax", "inputs": {"x": x}, "sweep": {"dtype": ["f32", "f64"]}}
    for result in opcheck.cases("run", opcheck.spec(case)):
        kinds = {(k["kind"], k["order"], k["status"]) for k in result["checks"]}
        assert ("finite_difference", 1, "passed") in kinds


def test_huge_values_beside_small_ones_contradict_nothing(opcheck):
    x = {"values": [3e30, 0.4, -1.3, 2e-9, 0.9, -7e21]}
    opcheck("run", opcheck.spec({"op": "silu", "inputs": {"x": x}}))
