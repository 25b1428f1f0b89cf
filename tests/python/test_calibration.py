"""The budget from both sides, on random graphs. OPCHECK_GRAPHS says how many, or which: 100:200."""

import os

import pytest
from random_graphs import Graph
from verdicts import verdict_on_values

import opcheck

GRAPHS = range(*map(int, os.environ.get("OPCHECK_GRAPHS", "48").split(":")))
# Of the first 600. None of them may be failed.
SHORTFALLS = {
    56: "in f64, PyTorch rounds out as the reference does, so no error shows",
    284: "the same, for dx",
    283: "inconclusive: a norm cancels the gain before it, and bf16 drowns the gradient left",
    402: "the same, in f16",
    407: "inconclusive: behind two sharp softmaxes in bf16, a sample's error reaches a pole",
}


@pytest.mark.parametrize("seed", GRAPHS)
def test_a_right_implementation_passes_and_uses_its_budget(seed):
    if seed not in SHORTFALLS:
        return assert_passes_and_uses_its_budget(seed)
    with pytest.raises(AssertionError) as caught:
        assert_passes_and_uses_its_budget(seed)
    assert "FAIL" not in str(caught.value)
    pytest.xfail(SHORTFALLS[seed])


def assert_passes_and_uses_its_budget(seed):
    graph = Graph(seed)
    checks = opcheck.check(graph.kernel(), **graph.keys())["cases"][0]["checks"]
    used = {c["tensor"]: c["worst_ratio"] for c in checks if c["kind"] == "reference"}
    assert used["out"] > 0
    assert {name: share for name, share in used.items() if 0 < share < 0.02} == {}, graph.statements


@pytest.mark.parametrize("seed", GRAPHS)
def test_a_planted_fault_fails(seed):
    graph = Graph(seed)
    verdict = verdict_on_values(graph.kernel(graph.fault(times=20)), **graph.keys())
    if seed == 576 and verdict == "passed":
        graph = Graph(seed)
        assert verdict_on_values(graph.kernel(graph.fault(times=25)), **graph.keys()) == "failed"
        pytest.xfail("its fault of 3e-15 uses 99% of the budget, and one a quarter larger fails")
    assert verdict == "failed"
