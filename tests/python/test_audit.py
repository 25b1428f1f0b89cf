"""The pytest plug-in as a whole, and opcheck.assert_close."""

import json
import re

import pytest
import torch
import torch.nn.functional as F
from audits import run_pytest

import opcheck

HEAD = """
import sys, pytest, torch, torch.nn.functional as F
from opaque import silu
X = torch.linspace(-4, 4, 999)
"""
MIXED = """
@pytest.mark.parametrize("size", [100, 999])
def test_right(size):
    torch.testing.assert_close(silu(X[:size]), F.silu(X[:size]), atol=1e-2, rtol=1e-2)

def test_wrong():
    assert torch.allclose(silu(X, 1.001), F.silu(X), atol=1e-2)

def test_fails_by_itself():
    torch.testing.assert_close(silu(X), F.silu(X))
    assert False

@pytest.mark.xfail(strict=True)
def test_should_have_failed():
    assert torch.allclose(silu(X, 1.001), F.silu(X), atol=1e-2)
"""
OWN_FAILURES = {"test_fails_by_itself", "test_should_have_failed"}


@pytest.fixture
def suite(tmp_path):
    def run(source, *words):
        (tmp_path / "test_it.py").write_text(HEAD + source)
        return run_pytest(tmp_path, *words)

    return run


def test_under_xdist_a_wrong_kernel_fails_its_test_and_leads_the_summary(suite, tmp_path):
    run = suite(MIXED, "--opcheck", "-n", "2", "--opcheck-html", "out/r.html")
    assert run.code == 1 and run.failed == OWN_FAILURES | {"test_wrong"}
    assert re.search(r"opcheck, at test_it.py:\d+: the kernel is wrong, though the test", run.text)
    assert "likely cause: out is 1.001" in run.text
    lines = re.findall(r"^test_it.py::(\w+), at test_it.py:\d+$", run.text, re.MULTILINE)
    assert lines[2:] == ["test_right", "test_fails_by_itself"]
    assert re.search(r"f32: 2 right; atol=0.01, rtol=0.01 is [\d,]{5,} times too wide", run.text)
    assert "5 comparisons: 3 right, 2 wrong, 0 not checked" in run.text
    assert "test_it.py::test_wrong#1" in (tmp_path / "out/r.html").read_text()


def test_a_warning_changes_no_outcome_and_the_tightest_tolerance_holds(suite):
    run = suite(MIXED, "--opcheck-warn")
    assert run.failed == OWN_FAILURES and "1 WRONG, though the test passed" in run.text
    tightest = next(x for x in run.cases if "999" in x["id"])["audit"]["tightest"]
    x = torch.linspace(-4, 4, 999)
    torch.testing.assert_close(x / (1 + (-x).exp()), F.silu(x), **tightest)
    assert not torch.allclose(F.silu(x) * (1 + 1e-5), F.silu(x), **tightest)


def test_without_its_flags_it_loads_nothing(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import sys, pytest\n@pytest.mark.opcheck(exempt='x')\n"
        "def test(): assert not {'torch', 'opcheck.api', 'opcheck.audit'} & sys.modules.keys()"
    )
    run = run_pytest(tmp_path, "--strict-markers")
    assert run.code == 0 and "= opcheck =" not in run.text


def test_a_run_in_which_nothing_was_checked_is_not_green(suite):
    run = suite("def test(): assert torch.allclose(silu(X), silu(X))", "--opcheck")
    assert (run.code, run.failed) == (1, set()) and "Nothing could be checked" in run.text


def test_mistakes_in_settings_are_named(suite, tmp_path):
    test = "def test_{}(): assert torch.allclose(silu(X), F.silu(X))\n"
    markers = 'precision={"multiply": "tf33"}', "exempt=''", "multiply='tf32'"
    source = "".join(f"@pytest.mark.opcheck({x})\n{test.format(i)}" for i, x in enumerate(markers))
    run = suite(source, "--opcheck")
    assert len(run.failed) == 3 and "tf33" in run.text and "marker takes precision=" in run.text
    run = suite(source, "--opcheck", "-o", "opcheck_comparisons=torch.absent")
    assert run.code == 4 and "opcheck_comparisons: absent" in run.text
    run = suite(source, "--opcheck-html", "test_it.py")
    assert run.code == 4 and "--opcheck-html would overwrite" in run.text
    assert source in (tmp_path / "test_it.py").read_text()


COMPUTES = """
import json, random, numpy as np, opcheck
from torch.utils.flop_counter import FlopCounterMode

@pytest.fixture
def counter():
    with FlopCounterMode(display=False) as counter:
        yield counter

def test_in_a_mode(counter):
    assert torch.allclose(silu(X)[None] @ X[:, None], F.silu(X)[None] @ X[:, None])
    assert counter.get_total_flops() == 4 * len(X)

def test_with_check():
    opcheck.check(lambda x: x * x.sigmoid(), reference=F.silu, inputs=(X,), order=1)

def test_compiled():
    a, b = X.clone().requires_grad_(), X.clone().requires_grad_()
    ours, theirs = torch.compile(lambda x: x * x.sigmoid())(a), F.silu(b)
    assert "Compiled" in ours.grad_fn.name()
    ours.sum().backward(), theirs.sum().backward()
    assert torch.allclose(theirs, ours, atol=1e-3) and torch.allclose(b.grad, a.grad, atol=1e-3)

def test_values():
    torch.manual_seed(0), random.seed(0), np.random.seed(0)
    x = torch.randn(8, 16, requires_grad=True)
    y = F.dropout(torch.nn.Linear(16, 16)(x)).cumprod(1)
    assert torch.allclose(silu(y), F.silu(y))
    (y.prod(0).sum() + x.sgn().sum()).backward()
    sparse = (x.detach().to_sparse() * 2).to_dense() + torch.func.grad(torch.sum)(x.detach())
    seen = [y.tolist(), x.grad.tolist(), sparse.tolist(), torch.rand(3).tolist()]
    print("seen", json.dumps([*seen, random.random(), np.random.rand()]))
"""


def test_it_changes_nothing_that_a_test_computes(suite):
    plain, audited = suite(COMPUTES, "-s"), suite(COMPUTES, "-s", "--opcheck")
    assert plain.code == audited.code == 0, audited.text
    assert [x["status"] for x in audited.cases] == ["passed"] * 4
    seen = [json.loads(re.search("seen (.*)", each.text)[1]) for each in (plain, audited)]
    assert seen[0] == seen[1]


def test_the_tape_holds_no_more_than_its_limit(suite):
    source = """
import resource
def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6

def test_long():
    total = torch.zeros(1_000_000)
    start = peak()
    for _ in range(300):
        total = total + torch.rand(1_000_000)
    assert torch.allclose(silu(total), F.silu(total))
    assert peak() - start < 0.5

def test_next():
    x = torch.randn(500_000)
    assert torch.allclose(silu(x), F.silu(x))
"""
    run = suite(source, "--opcheck", "-o", "opcheck_memory=0.25")
    assert run.code == 0, run.text
    assert [x["status"] for x in run.cases] == ["inconclusive", "passed"]
    assert "past the memory limit" in run.cases[0]["reason"]


def test_assert_close():
    def in_half(x):
        return x.half().tanh().float()

    x = torch.randn(64, 8)
    with opcheck.record():
        opcheck.assert_close({"y": (x * x.sigmoid(), None)}, {"y": (F.silu(x), None)})
        with pytest.raises(opcheck.NotVerified, match="GELU is computed by the tanh") as raised:
            opcheck.assert_close(F.gelu(x, approximate="tanh"), F.gelu(x))
        assert raised.value.report["summary"]["failed"] == 1
        with pytest.raises(opcheck.NotVerified, match="over budget"):
            opcheck.assert_close(in_half(x), x.tanh())
        opcheck.assert_close(in_half(x), x.tanh(), precision={"intermediate": torch.float16})
        with pytest.raises(opcheck.NotVerified, match=r"not checked: .*literal"):
            opcheck.assert_close(x.sum(), torch.tensor(1.0))
        with pytest.raises(opcheck.NotVerified, match="compares a tensor with itself"):
            opcheck.assert_close(*[x.exp()] * 2)
        with pytest.raises(AssertionError, match=r"shapes differ: \[1, 8\] and \[8\]"):
            opcheck.assert_close(x.sum(0, keepdim=True), x.sum(0))
        with pytest.raises(opcheck.SpecError, match="tf33"):
            opcheck.assert_close(x.exp(), x.exp(), precision={"multiply": "tf33"})
    assert not {"numpy", "data_ptr"} & vars(torch.Tensor).keys()
    with pytest.raises(opcheck.SpecError, match=r"inside `with opcheck.record\(\):`"):
        opcheck.assert_close(x, x)


def test_a_result_that_must_be_exact_needs_no_tolerance(suite):
    source = "from opaque import *\ndef test(): assert unseen(torch.sign)(X).allclose(X.sign())"
    (case,) = suite(source, "--opcheck").cases
    assert case["audit"]["tightest"] == {"atol": 0, "rtol": 0}
    assert "the result must be exact" in case["reason"]
