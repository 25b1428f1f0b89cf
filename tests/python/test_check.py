"""opcheck.check and opcheck.hunt, on right and wrong functions of each kind."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import opcheck

NORM = {"op": "rms_norm", "inputs": {"x": [16, 96], "weight": [96]}}
CUBE = {"define": "x ** 3", "inputs": {"x": [5, 7]}}


def order_of(report):
    return report["cases"][0]["order"]


def rms_norm(x, weight, eps):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight).to(x.dtype)


def cube_function(slope, decorate=lambda backward: backward):
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        @decorate
        def backward(ctx, v):
            return slope(ctx.saved_tensors[0], v)

    return Cube


@pytest.mark.parametrize("dtype", ["f32", "bf16", torch.float16])
def test_a_right_function_passes_to_third_order(dtype):
    assert order_of(opcheck.check(rms_norm, **NORM, dtype=dtype)) == 3


def test_a_wrong_closure_raises_the_terminal_report():
    eps = 1e-3
    with pytest.raises(AssertionError, match=r"likely cause: out is the result for eps = 0\.001"):
        opcheck.check(lambda x, weight: rms_norm(x, weight, eps), **NORM)


def test_example_tensors_may_have_mixed_dtypes():
    inputs = {"x": torch.randn(8, 64).bfloat16(), "weight": torch.randn(64)}
    assert (
        opcheck.check(rms_norm, op="rms_norm", inputs=inputs, order=1)["cases"][0]["dtype"]
        == "bf16"
    )


def test_an_autograd_function():
    assert order_of(opcheck.check(cube_function(lambda x, v: 3 * x * x * v), **CUBE)) == 3
    with pytest.raises(AssertionError, match="d2x"):
        opcheck.check(cube_function(lambda x, v: 3 * x * x.detach() * v).apply, **CUBE)


@pytest.mark.parametrize(
    "function",
    [
        cube_function(lambda x, v: 3 * x * x * v, torch.autograd.function.once_differentiable),
        cube_function(lambda x, v: (3 * x * x * v).detach()),
    ],
)
def test_a_backward_pass_that_cannot_be_differentiated_is_not_implemented_and_not_zero(function):
    assert order_of(opcheck.check(function, **CUBE)) == 1
    with pytest.raises(AssertionError, match="order 2 is not implemented"):
        opcheck.check(function, **CUBE, order=2)


def test_an_element_that_is_never_written_shows():
    def relu(x):
        out = torch.empty_like(x)
        out[:-1] = x[:-1].relu()
        return out

    with pytest.raises(AssertionError, match="the last element"):
        opcheck.check(relu, inputs={"x": [9]})


def test_an_exception_fails_the_case_with_its_traceback():
    def relu(x):
        raise KeyError("no such tile")

    with pytest.raises(
        AssertionError, match=r"(?s)KeyError: 'no such tile'.*test_check.py.*in relu"
    ):
        opcheck.check(relu, inputs={"x": [9]})


def test_a_custom_vjp():
    def cube(factor):
        function = jax.custom_vjp(lambda x: x**3)
        function.defvjp(lambda x: (x**3, x), lambda x, v: (factor * x * x * v,))
        return function

    assert (
        order_of(
            opcheck.check(
                cube(3), **CUBE, sweep={"dtype": ["f32", "f64"], "mode": ["eager", "fused"]}
            )
        )
        == 3
    )
    with pytest.raises(AssertionError, match="dx is 2 times"):
        opcheck.check(cube(6), **CUBE)


def test_the_framework_is_recognised():
    assert order_of(opcheck.check(lambda x: jnp.maximum(x, 0), op="relu", inputs={"x": [9]})) == 3
    assert order_of(opcheck.check(lambda x: np.maximum(x, 0), op="relu", inputs={"x": [9]})) == 0


def test_several_outputs_one_in_place():
    def update(a, b):
        return a.mul_(b), b + 1

    keys = {"define": ["c, d = a * b, b + 1"], "inputs": {"a": [6], "b": [6]}}
    assert order_of(opcheck.check(update, **keys, in_place={"c": "a"})) == 3
    with pytest.raises(AssertionError, match="changed its input a"):
        opcheck.check(update, **keys, order=0)


def test_hunt_finds_a_softmax_without_its_maximum():
    def softmax(x, axis):
        return x.exp() / x.exp().sum(axis, keepdim=True)

    opcheck.check(softmax, inputs={"x": [4, 9]})
    with pytest.raises(AssertionError, match="The shrunk case"):
        opcheck.hunt(softmax, inputs={"x": [4, 9]}, order=0)


@pytest.mark.parametrize("width", [2, 3, 8])
def test_a_second_derivative_need_not_centre_its_cotangent(width):
    def layer_norm(x, eps):
        return torch.nn.functional.layer_norm(x, [width], eps=eps)

    rows = {"shape": [2000, width], "fill": {"normal": [100, 1]}}
    assert order_of(opcheck.check(layer_norm, inputs={"x": rows}, order=2)) == 2


def test_one_of_two_centred_factors_need_not_be_centred():
    def variance(x):
        return x.var(-1, correction=0)

    report = opcheck.check(variance, define="var(x, axis=-1)", inputs={"x": [20000, 2]})
    assert order_of(report) == 3


def test_steps_that_crowd_onto_a_few_numbers_may_drift():
    x = {"shape": [60, 248], "fill": {"normal": [0, 0.001]}}
    opcheck.check(torch.nn.functional.silu, op="silu", inputs={"x": x}, dtype="f16")


def test_the_noise_of_cancelled_terms_is_no_factor():
    def entropy(x):
        return (x.softmax(-1).detach() * x.log_softmax(-1)).sum(-1)

    with pytest.raises(AssertionError, match="dx is zero but for rounding errors"):
        opcheck.check(entropy, define="sum(softmax(x) * log_softmax(x), -1)", inputs={"x": [6, 40]})


def test_hunt_spends_few_trials_on_what_a_kernel_refuses():
    def gelu(x, approximate):
        if approximate == "tanh":
            raise NotImplementedError
        return torch.nn.functional.gelu(x)

    case = {"inputs": {"x": [4, 9]}, "dtype": "f64", "order": 0}
    assert 0 < opcheck.hunt(gelu, **case, trials=200)["cases"][0]["hunt"]["set_aside"] < 30


def test_a_bad_case_is_no_assertion():
    with pytest.raises(opcheck.SpecError, match='Did you mean "dtype"'):
        opcheck.check(rms_norm, **NORM, dtpye="f16")
