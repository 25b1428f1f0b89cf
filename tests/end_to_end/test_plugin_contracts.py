"""A C plug-in that adds to its results, saves buffers and has a forward mode."""

import pytest

OPS = {"grow": {"inputs": ["x"], "outputs": ["out"], "define": "out = exp(x)"}}


def grow(opcheck, *macros, **keys):
    case = {
        "op": "grow",
        "impl": str(opcheck.root / "tests/kernels/contract.c"),
        "flags": [f"-D{macro}" for macro in macros],
        "inputs": {"x": ["N"]},
        "dims": {"N": 67},
        "order": 1,
        "saved": {"slopes": ["N"]},
        "accumulates": "gradients",
        "forward_mode": True,
    }
    return opcheck.spec(case | keys, ops=OPS)


def test_the_right_kernel_passes_a_run_and_a_hunt(opcheck):
    (case,) = opcheck.cases("run", grow(opcheck), "--strict")
    assert {"out", "dx", "jvp_out"} <= {check.get("tensor") for check in case["checks"]}
    (case,) = opcheck.cases("hunt", "spec.json", "--trials", 30)
    assert case["hunt"]["set_aside"] < 15


@pytest.mark.parametrize(
    ("macro", "words"),
    [
        ("OVERWRITES", "dx is overwritten, not added to"),
        ("SHARED_STATE", "what the latest forward pass left behind"),
        ("WRONG_JVP", "jvp_out: "),
    ],
)
def test_a_broken_contract_fails(opcheck, macro, words):
    assert words in opcheck("run", grow(opcheck, macro), code=1)


@pytest.mark.parametrize(
    ("macro", "keys", "words"),
    [
        ("ADDS_TO_OUT", {"accumulates": ["out", "dx"]}, "what its memory held before"),
        ("SPENDS_SLOPES", {"may_overwrite": "slopes"}, "changed its input slopes"),
        ("OVERWRITES", {"accumulates": None}, "dx is overwritten"),
    ],
)
def test_a_kernel_passes_only_under_its_own_contract(opcheck, macro, keys, words):
    assert words in opcheck("run", grow(opcheck, macro), code=1)
    opcheck("run", grow(opcheck, macro, **keys))


def test_a_result_of_order_0_must_be_added_to_if_the_case_says_so(opcheck):
    spec = grow(opcheck, accumulates=["out", "dx"])
    assert "out is overwritten" in opcheck("run", spec, code=1)


def test_a_missing_jvp_is_no_pass(opcheck):
    assert "has no opcheck_grow_jvp" in opcheck("run", grow(opcheck, "NO_JVP"), code=3)
