"""Kernels on either side of the budget, where a rule that passes errors on would misjudge them."""

import pytest
import torch
import torch.nn.functional as F
from verdicts import verdict_on_values


def verdict(kernel, define, inputs, **keys):
    keys = {"order": 0} | keys
    return verdict_on_values(kernel, define=define, inputs=inputs, framework="torch", **keys)


def test_a_kernel_that_only_raises_does_not_count_as_caught():
    assert verdict(lambda x: x.no_such_method(), "exp(x)", {"x": [4]}) == "broke"


def normal(shape, mean=0, deviation=1):
    return {"shape": shape, "fill": {"normal": [mean, deviation]}}


def test_a_truncating_store_shows_behind_a_function():
    def kernel(store):
        return lambda x, w: store(F.silu(x.float() @ w.float()))

    def cut(y):
        return (y.view(torch.int32) >> 16 << 16).view(torch.float32).bfloat16()

    case = "silu(x @ w)", {"x": [64, 200], "w": [200, 72]}
    assert verdict(kernel(torch.Tensor.bfloat16), *case, dtype="bf16") == "passed"
    assert verdict(kernel(cut), *case, dtype="bf16") == "failed"


def test_a_narrow_operand_shows_on_few_distinct_values():
    inputs = {name: {"shape": [20, 3000], "fill": {"integers": [-5, 5]}} for name in "xw"}
    case = "(0.7 * x) @ w.T", inputs
    assert verdict(lambda x, w: (0.7 * x) @ w.T, *case) == "passed"
    assert verdict(lambda x, w: (0.7 * x).half().float() @ w.T, *case) == "failed"


def test_the_tail_of_erfc_counts():
    case = "erfc(x)", {"x": torch.linspace(0, 9, 500)}
    assert verdict(torch.erfc, *case) == "passed"
    assert verdict(lambda x: 1 - torch.erf(x), *case) == "failed"


def test_a_code_may_tip_to_its_neighbour_and_no_further():
    def codes(x, off=0):
        exact = (x / x.abs().amax(-1, True) * 100 + 0.5).floor()
        return (exact + off * (torch.arange(50) == 7)).int()

    case = "floor(x / max(abs(x), -1, True) * 100 + 0.5)", {"x": [30, 50]}
    keys = {"dtype": "f16", "out_dtype": "i32"}
    assert verdict(codes, *case, **keys) == "passed"
    assert verdict(lambda x: codes(x.float(), 2), *case, **keys) == "failed"


def test_a_softmax_does_not_hide_a_gradient_behind_it():
    def kernel(factor):
        def function(x, w):
            w = w.float()
            y = x.float() @ (w.detach() + factor * (w - w.detach()))
            return y.sum(-1, True).logsumexp(-1).bfloat16()

        return function

    case = "logsumexp(sum(x @ w, -1, True), -1)", {"x": [6, 80], "w": [80, 80]}
    assert verdict(kernel(1), *case, dtype="bf16", order=1) == "passed"
    assert verdict(kernel(1.1), *case, dtype="bf16", order=1) == "failed"


@pytest.mark.parametrize("formula", ["x @ w.T", "sum(x[:, None] * w, -1)"])
def test_multiply_reaches_each_spelling_of_a_product(formula):
    def kernel(x, w):
        return x.half().float() @ w.half().float().T

    case = formula, {"x": [9, 250], "w": [14, 250]}
    assert verdict(kernel, *case) == "failed"
    assert verdict(kernel, *case, precision={"multiply": "f16"}) == "passed"


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
@pytest.mark.parametrize("formula", ["(x @ w) * 0.7", "(0.7 * x) @ w", "x @ (w * 0.7)"])
def test_a_factor_may_stand_anywhere_in_a_product_and_its_gradients(formula, dtype):
    def narrow_sum(x, w):
        return 0.7 * sum(x[..., i, None] * w[i] for i in range(len(w)))

    case = formula, {"x": [2, 9, 100], "w": [100, 14]}
    for kernel in (
        lambda x, w: (x @ w) * 0.7,
        lambda x, w: (x * 0.7) @ w,
        lambda x, w: x @ (w * 0.7),
    ):
        assert verdict(kernel, *case, dtype=dtype, order=3) == "passed"
    assert verdict(narrow_sum, *case, dtype=dtype) == "failed"

    def wrong_gradient(x, w):
        return ((x + 0.01 * (x - x.detach())) @ w) * 0.7

    assert verdict(wrong_gradient, *case, dtype=dtype, order=1) == "failed"


@pytest.mark.parametrize(
    ("formula", "kernel"),
    [
        ("cumsum(x, -1) * 0.7 + y", lambda x, y, c=0.7: x.cumsum(-1) * c + y),
        ("x - y * 0.7", lambda x, y, c=0.7: torch.sub(x, y, alpha=c)),
    ],
)
def test_a_gradient_may_scale_its_terms_before_it_adds_them(formula, kernel):
    case = formula, {"x": [40, 64], "y": [64]}
    assert verdict(kernel, *case, dtype="bf16", order=1) == "passed"
    assert verdict(lambda x, y: kernel(x, y, 0.71), *case, dtype="bf16", order=1) == "failed"


@pytest.mark.parametrize("formula", ["softmax(x)", "exp(x) / sum(exp(x), -1, True)"])
def test_logsumexp_reaches_each_spelling_of_a_softmax(formula):
    def kernel(x):
        return torch.exp(x - torch.logsumexp(x, -1, True))

    case = formula, {"x": normal([20, 200], 500, 2)}
    assert verdict(kernel, *case) == "failed"
    assert verdict(kernel, *case, precision={"logsumexp": True}) == "passed"


@pytest.mark.parametrize(
    "formula", ["var(x, -1)", "sum((x - sum(x, -1, True) / 256) ** 2, -1) / 256"]
)
def test_each_spelling_of_a_variance_admits_welford_and_not_one_pass(formula):
    def welford(x):
        mean = squares = torch.zeros(len(x))
        for count, column in enumerate(x.T, 1):
            step = column - mean
            mean = mean + step / count
            squares = squares + step * (column - mean)
        return squares / count

    case = formula, {"x": normal([64, 256], 300)}
    assert verdict(welford, *case) == "passed"
    assert verdict(lambda x: (x * x).mean(-1) - x.mean(-1) ** 2, *case) == "failed"
    assert verdict(lambda x: x.var(-1, correction=1), *case) == "failed"


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_a_spelled_out_attention_admits_the_fused_kernel(dtype):
    def fused(q, k, v):
        return F.scaled_dot_product_attention(q, k, v)

    inputs = {name: normal([1, 2, 96, 16]) for name in "qkv"}
    define = ["e = exp(q @ k.mT / 4)", "out = (e / sum(e, -1, True)) @ v"]
    assert verdict(fused, define, inputs, dtype=dtype, order=1) == "passed"


@pytest.mark.parametrize("step", ["x + 0.3", "x + 0.05 * tanh(x)", "x - 0.02 * x"])
def test_a_long_chain_passes_and_a_step_that_is_left_out_fails(step):
    def kernel(count):
        def function(x):
            for _ in range(count):
                x = eval(step, {"x": x, "tanh": torch.tanh})
            return x

        return function

    case = [f"x = {step}"] * 80 + ["out = x"], {"x": [3000]}
    assert verdict(kernel(80), *case, order=1) == "passed"
    assert verdict(kernel(79), *case, order=1) == "failed"


def test_integers_stay_exact_in_a_narrow_case():
    inputs = {"x": [70], "p": {"shape": [70], "dtype": "i64", "fill": {"integers": [0, 99999]}}}
    case = "x * (p % 7 + (p >> 8 & 3))", inputs
    assert verdict(lambda x, p: x * (p % 7 + (p >> 8 & 3)), *case, dtype="bf16") == "passed"
    assert verdict(lambda x, p: x * (p % 7 + (p >> 8 > 0)), *case, dtype="bf16") == "failed"
