"""Loops, narrow integers and indices in definitions, through the program."""

from pathlib import Path

import pytest

SCAN = {
    "inputs": ["x", "decay"],
    "outputs": ["out"],
    "define": [
        "h = 0",
        "states = []",
        "for t in range(len(x)):",
        "  h = decay[t] * h + x[t]",
        "  states += [h]",
        "out = stack(states)",
    ],
}
KERNELS = """
import numpy as np

def scan(x, decay, chunk=10**9):
    states = [0]
    for t in range(len(x)):
        states.append(decay[t] * (states[-1] if t % chunk else 0) + x[t])
    return np.stack(states[1:]).astype(x.dtype)

def forgets(x, decay):
    return scan(x, decay, 16)

def wraps(p):
    return p * p + p

def saturates(p):
    return (p.astype(int) ** 2 + p).clip(None, np.iinfo(p.dtype).max).astype(p.dtype)
"""


def test_a_hunt_changes_the_length_of_a_loop(opcheck):
    Path("k.py").write_text(KERNELS)
    case = {"op": "scan", "inputs": {"x": ["T", 3], "decay": ["T", 3]}, "dims": {"T": 5}}
    spec = opcheck.spec(case, ops={"scan": SCAN})
    assert opcheck.cases("run", spec)[0]["order"] == 3
    opcheck("run", spec, "--impl", "numpy:k.py:forgets")
    opcheck("hunt", spec, "--impl", "numpy:k.py:scan", "--trials", 40)
    (found,) = opcheck.cases("hunt", spec, "--impl", "numpy:k.py:forgets", code=1)
    assert found["spec"]["cases"][0]["dims"]["T"] == 17


@pytest.mark.parametrize("dtype", ["i8", "u8", "i16"])
def test_narrow_integers_wrap(opcheck, dtype):
    Path("k.py").write_text(KERNELS)
    values = [0, 3, 11, 12, 100, 127] + [200, 255] * (dtype != "i8")
    case = {"op": "f", "inputs": {"p": {"values": values, "dtype": dtype}}, "out_dtype": dtype}
    op = {"inputs": ["p"], "outputs": ["out"], "define": ["out = p * p + p"]}
    spec = opcheck.spec(case, ops={"f": op})
    opcheck("run", spec, "--impl", "cpu", "--impl", "numpy:k.py:wraps")
    opcheck("run", spec, "--impl", "numpy:k.py:saturates", code=1)


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        (["for t in range(3):", "out = x"], "must follow it, indented"),
        (["out = x", "for t in range(10 ** 9):", "  out = out + 1"], "limit"),
        (["out = topk(x, 5)[0]"], "no 5 among 4"),
        (["out = x[[0, 3]]"], "index 3 is out of range"),
        (["out = take(x, x)"], "whole numbers"),
        (["out = pad(x, 1, 'mirror')"], "mirror"),
        (["out = array([[1, 2], [3]])"], "differ in length"),
        (["out = interpolate(x, [5], 'lanczos')"], "lanczos"),
        (["out = cotangent(x)"], "custom_gradient"),
        (["y = custom_gradient(x, [x], 0)", "out = cotangent(y)"], "only for the gradients"),
        (
            ["y = custom_gradient(x, [x], 0)", "out = backward(y, [x, x])"],
            "one gradient for each target",
        ),
        (["out = vjp([x], [x, x], x)"], "one cotangent for each output"),
        (["y = x * 2", "out = vjp([y * y], [1], y)"], "floating-point inputs"),
        (["out = repeat(x, -1)"], "negative"),
        (["out = full([2 ** 30, 2 ** 30], 1.0)"], "limit"),
    ],
)
def test_a_bad_statement_is_refused_with_its_cause(opcheck, statements, message):
    op = {"inputs": ["x"], "outputs": ["out"], "define": statements}
    spec = opcheck.spec({"op": "f", "inputs": {"x": [3, 4]}}, ops={"f": op})
    assert message in opcheck("run", spec, code=2).splitlines()[0]


def test_a_backward_kernel_is_defined_by_its_forward_formula(opcheck):
    define = ["out = vjp([x * x * x, sum(x)], [g, 10], x)"]
    ops = {"f": {"inputs": ["x", "g"], "outputs": ["out"], "define": define}}
    case = {"op": "f", "inputs": {"x": {"values": [0.5, 2]}, "g": {"values": [4, -1]}}}
    for out, code in ([13, -2], 0), ([3, -12], 1):
        spec = opcheck.spec(case | {"expect": {"out": {"values": out}}}, ops=ops)
        opcheck("run", spec, code=code)


def test_a_backward_rule_in_a_definition(opcheck):
    define = [
        "y = custom_gradient(round(x), [x], 0)",
        "r = backward(y, [3 * cotangent(y)])",
        "out = y",
    ]
    ops = {"f": {"inputs": ["x"], "outputs": ["out"], "define": define}}
    case = {"op": "f", "inputs": {"x": {"values": [0.2, 1.3]}}, "order": 1}
    case["cotangents"] = {"out": {"values": [1, 2]}}
    for dx, code in ([3, 6], 0), ([0, 0], 1):
        opcheck("run", opcheck.spec(case | {"expect": {"dx": {"values": dx}}}, ops=ops), code=code)
