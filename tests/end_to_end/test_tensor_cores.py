"""The budget against the arithmetic of an A100 and an H100, on the simulation."""

import pytest

FILLS = {
    "signed": "normal",
    "positive": "uniform",
    "leaning": {"normal": [0.3, 1]},
    "whole": {"integers": [-3, 14]},
    "equal": {"constant": 0.4375},
}


@pytest.fixture
def card(opcheck, monkeypatch, toolkit):
    monkeypatch.setenv("OPCHECK_CUDA_MODULE", str(opcheck.build / "tests/gpu/simulation.so"))
    return lambda name: monkeypatch.setenv("OPCHECK_SIMULATION", name)


def product(fill="signed", dtype="f8e4m3fn", length=4096, **keys):
    inputs = {name: {"fill": FILLS[fill]} for name in "xy"}
    case = {"name": f"{fill}/{dtype}/{length}", "op": "matmul", "impl": "cuda", "inputs": inputs}
    case |= {"dims": {"M": 24, "N": 32, "K": length}, "dtype": dtype, "out_dtype": "f32"}
    return case | {"order": 0} | keys


def used(case):
    return max(k["worst_ratio"] for k in case["checks"] if k["kind"] == "reference")


@pytest.mark.parametrize("name", ["A100", "H100", "unpromoted"])
def test_each_card_passes(opcheck, card, name):
    card(name)
    dtypes = ["f8e4m3fn"] + ["f16", "bf16", "f32"] * (name != "unpromoted")
    cases = [
        product(fill, dtype, length, precision={"multiply": "tf32"} if dtype == "f32" else {})
        for fill in FILLS
        for dtype in dtypes
        for length in (32, 512, 4096)
    ]
    opcheck("run", opcheck.spec(*cases))


@pytest.mark.parametrize("fill", ["signed", "positive"])
@pytest.mark.parametrize(
    "name, keys",
    [
        ("unpromoted", {}),
        ("H100", {"precision": {"promote_every": 128}}),
        ("A100", {"dtype": "f32", "precision": {"multiply": "tf32"}, "inputs": {}}),
    ],
)
def test_the_budget_admits_little_more_than_the_card(opcheck, card, fill, name, keys):
    card(name)
    [case] = opcheck.cases("run", opcheck.spec(product(fill, **keys)))
    assert used(case) > 0.3


def test_subnormal_operands_cost_bits_on_a_card(opcheck, card):
    tiny = {"x": {"fill": {"uniform": [-4e-7, 4e-7]}}}
    opcheck("run", opcheck.spec(product(dtype="f16", length=64, inputs=tiny)))


@pytest.mark.parametrize("fill", ["signed", "positive"])
@pytest.mark.parametrize(
    "name, dtype, stated, line",
    [
        ("unpromoted", "f8e4m3fn", {"promote_every": 128}, '{"promote_every": 4096}'),
        ("H100", "f8e4m3fn", {"promote_every": 32}, '{"promote_every": 128}'),
        ("unpromoted", "f8e4m3fn", {"rounding": "nearest"}, '{"rounding": "truncate_sums"}'),
        ("A100", "f16", {"rounding": "nearest"}, '{"rounding": "truncate_sums"}'),
    ],
)
def test_sums_that_are_not_promoted_are_named(opcheck, card, fill, name, dtype, stated, line):
    card(name)
    spec = opcheck.spec(product(fill, dtype, precision=stated))
    [case] = opcheck.cases("run", spec, code=1)
    assert [(c["cause"], c["allow"]) for c in case["causes"]] == [
        ("unpromoted_sums", f'"precision": {line}')
    ]


def test_a_lost_term_shows_under_the_widest_of_these_budgets(opcheck):
    case = product(impl=str(opcheck.kernels / "one_lost_term.so"), dtype="bf16")
    case["precision"] = {"rounding": "truncate_sums", "multiply": "f8e4m3fn"}
    del case["out_dtype"]
    [result] = opcheck.cases("run", opcheck.spec(case), code=1)
    assert "unpromoted_sums" not in [c["cause"] for c in result.get("causes", [])]
