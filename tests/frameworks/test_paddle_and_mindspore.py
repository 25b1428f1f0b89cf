"""Each framework is in an environment of its own, which `./dev test-frameworks` installs."""

from pathlib import Path

import pytest

KERNELS = """
import FRAMEWORK

def detached(x):
    return STOP_GRADIENT

def right(x, y):
    return x * x * y

def wrong_value(x, y):
    return x * x * y * 1.001

def wrong_gradient(x, y):
    return detached(x) * x * y

def changes_its_input(x, y):
    out = x * x * y
    y[0] = 0
    return out
"""
STOP_GRADIENT = {"paddle": "x.detach()", "mindspore": "mindspore.ops.stop_gradient(x)"}
OPS = {"f": {"inputs": ["x", "y"], "outputs": ["out"], "define": "out = x * x * y"}}


@pytest.fixture(params=STOP_GRADIENT)
def framework(request, opcheck, monkeypatch):
    python = opcheck.root / "build-python" / request.param / "bin/python"
    monkeypatch.setenv("OPCHECK_PYTHON", str(python))
    return request.param


def failures(case):
    return {(x["kind"], x["tensor"]) for x in case["checks"] if x["status"] == "failed"}


def test_a_right_function_passes_and_wrong_ones_fail(opcheck, framework):
    source = KERNELS.replace("FRAMEWORK", framework)
    Path("kernels.py").write_text(source.replace("STOP_GRADIENT", STOP_GRADIENT[framework]))
    orders = {"right": 2, "wrong_value": 0, "wrong_gradient": 1, "changes_its_input": 0}
    cases = [
        {"name": name, "impl": f"{framework}:kernels.py:{name}", "order": order}
        for name, order in orders.items()
    ]
    defaults = {"op": "f", "inputs": {"x": [4, 9], "y": [4, 9]}}
    spec = opcheck.spec(*cases, ops=OPS, defaults=defaults)
    right, value, gradient, change = opcheck.cases("run", spec, "-j1", code=1)
    assert (right["status"], right["order"]) == ("passed", 2)
    assert failures(value) == {("reference", "out")}
    assert failures(gradient) == {("reference", "dx"), ("finite_difference", "dx")}
    assert failures(change) == {("memory", "y")}


def test_the_frameworks_own_ops_pass(opcheck, framework):
    inputs = {
        "matmul": {"x": [5, 7], "y": [7, 3]},
        "linear": {"x": [5, 7], "weight": [7, 3], "bias": [3]},
    }
    cases = [{"op": op, "inputs": shapes, "order": 1} for op, shapes in inputs.items()]
    results = opcheck.cases("run", opcheck.spec(*cases), "--impl", framework, "-j1")
    assert [(x["status"], x["order"]) for x in results] == [("passed", 1)] * len(inputs)
