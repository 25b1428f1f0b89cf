"""Right kernels pass, wrong ones fail, and the cause is the true one."""

import json
import random
import subprocess
from pathlib import Path

import pytest


def test_conformance_suites_pass(opcheck):
    cases = opcheck.cases("run", opcheck.conformance)
    assert {c["status"] for c in cases if c["impl"] == "cpu"} == {"passed"}
    assert all(c["status"] == "passed" or c["reason"] for c in cases)
    assert {c["status"] for c in cases if c["impl"] == "half_list_add.c"} == {"passed", "skipped"}


def test_sound_kernels_pass(opcheck):
    cases = opcheck.cases("run", opcheck.kernels / "sound.json", opcheck.kernels / "long_sums.json")
    assert len(cases) == 202
    assert {c["status"] for c in cases} == {"passed"}


def test_a_value_that_fills_a_quarter_of_a_long_sum_rounds_alike(opcheck):
    draw = random.Random(1)
    rows = [[draw.gauss(0, 1) if draw.random() < 0.75 else 0.3 for _ in range(40_000)]]
    case = {"op": "softmax", "inputs": {"x": {"values": rows}}, "order": 0}
    opcheck("run", opcheck.spec({**case, "impl": str(opcheck.kernels / "forward.so")}))


def few_values(op, impl, shape, largest):
    x = {"shape": shape, "fill": {"integers": [-largest, largest]}}
    sweep = {"seed": list(range(40))}
    return {"op": op, "inputs": {"x": x}, "impl": str(impl), "order": 0, "sweep": sweep}


@pytest.mark.parametrize(
    ("op", "shape", "largest"),
    [
        ("softmax", [2, 64], 2),
        ("layer_norm", [4, 256], 8),  # The mean has few bits, so all squares end alike.
        ("layer_norm", [1, 768], 8),  # So they do only before the division by 768.
        ("layer_norm", [1, 1000], 8),
    ],
)
def test_sums_of_few_distinct_terms_pass(opcheck, op, shape, largest):
    spec = opcheck.spec(few_values(op, opcheck.kernels / "forward.so", shape, largest))
    assert {c["status"] for c in opcheck.cases("run", spec)} == {"passed"}


@pytest.mark.parametrize("fault", ["unbiased_variance", "eps_outside_the_root"])
def test_few_distinct_terms_hide_no_small_fault(opcheck, fault):
    case = few_values("layer_norm", opcheck.kernels / f"{fault}.so", [4, 256], 2)
    cases = opcheck.cases("run", opcheck.spec({**case, "attrs": {"eps": 1e-4}}), code=1)
    assert {c["status"] for c in cases} == {"failed"}


def test_small_losses_that_bias_all_results_are_admitted(opcheck):
    # Each sum loses 0.2 to a grid of 0.5, whatever its sign.
    draw = random.Random(1)
    x = [[(-1) ** i * draw.randint(200, 250) / 2 for _ in range(200)] for i in range(7)]
    op = {"inputs": ["x"], "outputs": ["out"], "define": ["out = sum(x + 1.7, 0)"]}
    case = {"op": "f", "inputs": {"x": {"values": x}}, "dtype": "bf16", "mode": "eager", "order": 0}
    opcheck("run", opcheck.spec({**case, "impl": "cpu"}, ops={"f": op}))


def test_a_fault_at_each_order_fails_there_by_both_checks(opcheck):
    cases = opcheck.cases("run", opcheck.kernels / "orders.json", code=1)
    assert len(cases) == 16
    for case in cases:
        order = int(case["impl"][-4])
        failed = {(k["kind"], k["order"]) for k in case["checks"] if k["status"] == "failed"}
        assert failed == {
            ("reference", order),
            ("finite_difference" if order else "reference", order),
        }


def test_faulty_kernels_fail_with_their_true_cause_and_again_when_rerun(opcheck):
    cases = opcheck.cases("run", opcheck.kernels / "faulty.json", "--timeout", 2, code=1)
    assert len(cases) == 84
    for case in cases:
        cause = case["name"].split("/")[0]
        assert case["status"] == "failed", case["id"]
        assert [c["cause"] for c in case["causes"]][:1] == [cause] * (cause != "unnamed"), case[
            "id"
        ]
        again = subprocess.run(case["repro"], shell=True, capture_output=True, text=True)
        assert again.stdout.startswith(f"FAIL  {case['id']}\n")
        assert again.stdout.endswith("\n0 passed, 1 failed\n")


def test_the_line_that_a_cause_offers_makes_the_case_pass(opcheck):
    square = {"M": 32, "N": 32, "K": 256}
    for variant, dtype in [
        ("tf32_inputs", "f32"),
        ("truncating_store", "bf16"),
        ("f16_accumulator", "f16"),
    ]:
        case = opcheck.matmul(variant, dims=square, dtype=dtype, order=0)
        allow = opcheck.cases("run", opcheck.spec(case), code=1)[0]["causes"][0]["allow"]
        opcheck("run", opcheck.spec(case | json.loads(f"{{{allow}}}")))


def test_flush_widens_nothing_on_data_without_subnormals(opcheck):
    case = opcheck.matmul(dims={"M": 500, "N": 2, "K": 6}, order=0)
    plain, flushed = (
        opcheck.cases("run", opcheck.spec(case | {"precision": {"flush": flush}}))[0]["checks"]
        for flush in (False, True)
    )
    assert any(check.get("smallest_fault") for check in plain)
    assert plain == flushed


@pytest.mark.parametrize("out", ["sum(x + y, axis=-1)", "(x + y) @ abs(x).T"])
@pytest.mark.parametrize("columns", [1, 16384])
def test_addends_that_are_absorbed_add_up_in_a_later_sum(opcheck, out, columns):
    ops = {"f": {"inputs": ["x", "y"], "outputs": ["out"], "define": [f"out = {out}"]}}
    inputs = {"x": [2, 16384], "y": {"shape": [2, columns], "fill": {"uniform": [0.001, 0.002]}}}
    case = {"op": "f", "inputs": inputs, "dtype": "bf16", "mode": "eager", "order": 0}
    opcheck("run", opcheck.spec(case, ops=ops))
    wide = {"precision": {"intermediate": "f32", "multiply": "f32"}}
    opcheck("run", opcheck.spec(case | wide, ops=ops), code=1)


def test_shared_errors_from_several_sources_do_not_cancel_by_chance(opcheck):
    x = {"shape": [6, 4, 1031, 2], "fill": {"constant": 1}}
    case = {"op": "log_softmax", "attrs": {"axis": 0}, "inputs": {"x": x}, "seed": 139}
    opcheck("run", opcheck.spec(case))


def test_a_crash_names_its_signal_and_output_and_the_run_goes_on(opcheck):
    text = opcheck("run", opcheck.spec(opcheck.matmul("segfault"), opcheck.matmul()), "-j1", code=1)
    assert "SIGSEGV" in text
    assert "about to crash \\x1b[31m<b>" in text
    assert text.endswith("1 passed, 1 failed\n")


def test_hunt_finds_and_shrinks_what_the_written_cases_miss(opcheck):
    opcheck("run", opcheck.kernels / "hidden.json")
    cases = opcheck.cases("hunt", opcheck.kernels / "hidden.json", "--trials", 600, code=1)
    assert len(cases) == 35
    for case in cases:
        assert case["status"] == "failed", case["id"]
        opcheck("run", case["hunt"]["spec_file"], code=1)
    shrunk = {c["name"]: c["spec"]["cases"][0].get("dims") for c in cases}
    assert shrunk["empty_sum_unwritten"] == {"M": 1, "N": 1, "K": 0}
    assert shrunk["rows_past_65535"]["M"] < 71_000


def test_shrinking_does_not_slide_to_a_fault_of_a_higher_order(opcheck):
    case = opcheck.matmul("two_faults", dims={"M": 5, "N": 6, "K": 35})
    found = opcheck.cases("hunt", opcheck.spec(case), code=1)[0]
    assert found["spec"]["cases"][0]["dims"]["K"] == 17
    assert found["causes"][0]["cause"] == "missing_terms"


def test_hunt_keeps_to_constraints_and_repeats_itself(opcheck):
    eights = {name: {"multiple_of": 8} for name in "MNK"}
    case = opcheck.matmul("last_tile", dims={"M": 8, "N": 8, "K": 16}, constraints=eights)
    first, second = (
        opcheck.cases("hunt", opcheck.spec(case), "--trials", 60)[0]["hunt"] for _ in range(2)
    )
    assert first == second
    assert first["pairs_covered"] > 100


def test_hunt_raises_no_alarm_on_cpu(opcheck):
    opcheck("hunt", opcheck.root / "tests/kernels/hunts.json", "--trials", 8)


def test_hunt_raises_no_alarm_where_an_admitted_accumulator_overflows(opcheck):
    opcheck("hunt", opcheck.kernels / "sound.json", "--filter", "admitted_f16_sums", "--trials", 12)


@pytest.mark.parametrize(
    ("variant", "code", "status"),
    [("one_percent", 0, "known_failure"), ("forward", 1, "failed"), ("abort", 1, "failed")],
)
def test_a_known_failure_excuses_only_a_wrong_value(opcheck, variant, code, status):
    spec = opcheck.spec(opcheck.matmul(variant, known_failure="a reason"), opcheck.matmul("lanes"))
    assert opcheck.cases("run", spec, code=code)[0]["status"] == status


def test_a_stated_order_that_is_not_implemented_is_inconclusive(opcheck):
    assert "has no opcheck_gemm_grad" in opcheck(
        "run", opcheck.spec(opcheck.matmul(op="gemm", order=1)), code=3
    )


def test_new_data_settles_a_result_that_is_near_zero_by_chance(opcheck):
    ops = {"f": {"inputs": ["x"], "outputs": ["out"], "define": ["out = mean(erf(x))"]}}
    case = {"op": "f", "inputs": {"x": [70, 33]}, "dtype": "bf16", "order": 0}
    opcheck("run", opcheck.spec(case | {"sweep": {"seed": list(range(10))}}, ops=ops))
    given = {"inputs": {"x": {"values": [1, -1, 0.001]}}}
    assert "zeros would pass" in opcheck("run", opcheck.spec(case | given, ops=ops), code=3)


def test_a_wrong_given_result_fails(opcheck):
    case = {
        "op": "relu",
        "inputs": {"x": {"values": [1, -2]}},
        "expect": {"out": {"values": [1, 2]}},
    }
    assert "Is the given result right?" in opcheck("run", opcheck.spec(case), code=1)


def test_onednn_runs_the_mul_suite(opcheck):
    if not Path(opcheck.build, "lib/opcheck/onednn.so").exists():
        pytest.skip("this build has no oneDNN")
    for case in opcheck.cases("run", opcheck.conformance / "mul.json", "--impl", "onednn"):
        assert case["status"] == "passed" or "no bf16 support" in case["reason"]
