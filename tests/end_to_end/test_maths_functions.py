"""Errors in ulps, every value of an input, declared over-reads, and what a hunt leaves alone."""

import re
from pathlib import Path

import pytest

KERNEL = """#include <opcheck/view.h>
#include <cmath>
#include <cstring>
template <class T> int f(const opcheck::KernelCall& c) {
  const T* in = c["x"];
  T* out = c["out"];
  const int64_t n = c["N"];
  for (int64_t i = 0; i < n; ++i) {
    [[maybe_unused]] const double x = in[i];
    BODY;
  }
  return CODE;
}
OPCHECK_KERNEL(opcheck_f, f)
"""


def spec(opcheck, formula, body, code="0", **keys):
    Path("f.cpp").write_text(KERNEL.replace("BODY", body).replace("CODE", code))
    ops = {"f": {"inputs": ["x"], "outputs": ["out"], "define": f"out = {formula}"}}
    case = {"op": "f", "impl": "f.cpp", "inputs": {"x": ["N"]}, "dims": {"N": 131}}
    return opcheck.spec(case | keys, ops=ops)


def worst_ulps(case):
    return max(check.get("worst_ulps", 0) for check in case["checks"])


def test_the_worst_error_in_ulps(opcheck):
    body = (
        "float y = std::exp(x); out[i] = i % 9 ? y : std::nextafterf(std::nextafterf(y, 9e9), 9e9)"
    )
    (case,) = opcheck.cases("run", spec(opcheck, "exp(x)", body))
    assert 2 < worst_ulps(case) <= 2.5
    opcheck("run", spec(opcheck, "exp(x)", body, tolerance={"ulp": 2.5}))
    opcheck("run", spec(opcheck, "exp(x)", body, tolerance={"ulp": 2}), code=1)


@pytest.mark.parametrize(
    ("formula", "function"),
    [("log(x)", "std::log(x)"), ("x * sigmoid(x)", "x / (1 + std::exp(-x))")],
)
def test_every_value_of_16_bits(opcheck, formula, function):
    keys = {"dtype": "f16", "exhaustive": True}
    (case,) = opcheck.cases("run", spec(opcheck, formula, f"out[i] = T({function})", **keys))
    assert 0.49 < worst_ulps(case) < 0.51
    seam = f"out[i] = T(x == 1000.5 ? 0 : {function})"
    opcheck("run", spec(opcheck, formula, seam, dtype="f16"))
    assert "x = 1000.5" in opcheck("run", spec(opcheck, formula, seam, **keys), code=1)
    opcheck("run", spec(opcheck, formula, seam, constraints={"x": {"max": 999}}, **keys))


def test_every_float_is_tried_in_turn(opcheck):
    body = "out[i] = x == 0x1.000002p-125 ? 0 : -x"
    assert "x = 2.35098898e-38" in opcheck(
        "run", spec(opcheck, "-x", body, exhaustive=True), code=1
    )


def test_exhaustive_needs_a_function_of_one_narrow_input(opcheck):
    wide = spec(opcheck, "-x", "out[i] = -x", exhaustive=True, dtype="f64")
    assert "one input of up to 32 bits" in opcheck("run", wide, code=2)
    turned = spec(opcheck, "x[::-1]", "out[i] = in[n - 1 - i]", exhaustive=True)
    assert "each element" in opcheck("run", turned, "--strict", code=3)


@pytest.mark.parametrize(
    ("formula", "wrong", "right"),
    [
        ("log(x)", "std::log(x > 0 ? std::fmax(x, 0x1p-126) : x)", "std::log(x)"),
        ("sqrt(x)", "x == 0 ? 0 : x / std::sqrt(x)", "std::sqrt(x)"),
        ("tanh(x)", "std::fabs(x) > 1e30 ? x : std::tanh(x)", "std::tanh(x)"),
    ],
)
def test_a_hunt_tries_special_values(opcheck, formula, wrong, right):
    opcheck("hunt", spec(opcheck, formula, f"out[i] = {right}"), "--trials", 40)
    text = opcheck("hunt", spec(opcheck, formula, f"out[i] = {wrong}"), "--trials", 40, code=1)
    opcheck("run", re.search(r"opcheck-found/\S+", text)[0], code=1)


def test_a_declared_read_past_the_end(opcheck):
    body = "out[i] = -x; *(const volatile char*)(in + i + 6)"
    assert '"reads_past": 32' in opcheck("run", spec(opcheck, "-x", body), code=1)
    opcheck("run", spec(opcheck, "-x", body, reads_past=24))
    opcheck("run", spec(opcheck, "-x", body, reads_past=20), code=1)
    opcheck("run", spec(opcheck, "-x", "out[i] = 0 * in[i + 1] - x", reads_past=16), code=1)


def test_a_number_beside_a_name_does_not_vary(opcheck):
    body = "out[i] = in[3 * i] + in[3 * i + 1] + in[3 * i + 2]"
    points = spec(opcheck, "sum(x, -1)", body, inputs={"x": ["N", 3]})
    opcheck("hunt", points, "--trials", 40)


def test_a_kernel_may_reject_an_empty_tensor_and_no_other(opcheck):
    assert "discarded" in opcheck("hunt", spec(opcheck, "-x", "out[i] = -x", "n == 0 ? 7 : 0"))
    opcheck("hunt", spec(opcheck, "-x", "out[i] = -x", "n == 1 ? 7 : 0"), code=1)
