"""Calls as training makes them, forward mode, and what a kernel may overwrite."""

import unittest

import jax
import jax.numpy as jnp
import pytest
import torch
import torch.nn.functional as F

import opcheck

R = torch.randn


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def exp_with(backward, jvp=None):
    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(x):
            Exp.latest = x.exp()
            return Exp.latest.clone()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)

    Exp.backward = staticmethod(lambda ctx, g: backward(g, *ctx.saved_tensors, Exp))
    if jvp is not None:
        Exp.jvp = staticmethod(lambda ctx, t: jvp(t, *ctx.saved_tensors))
    return Exp


def right(g, x, _=None):
    return g * x.exp()


def check_exp(kernel, run=opcheck.check, **case):
    return run(kernel, reference=lambda x: x.exp(), inputs=(R(4, 4),), **case)


def test_state_outside_the_context_fails():
    check_exp(exp_with(right))
    with pytest.raises(AssertionError, match="latest forward pass left behind"):
        check_exp(exp_with(lambda g, x, kind: g * kind.latest))


@pytest.mark.parametrize(
    ("read", "sent"),
    [
        (lambda g: g.as_strided(g.shape, (4, 1)), "a transposed"),
        (lambda g: g if g.stride(0) else g.as_strided(g.shape, (4, 1)), "an expanded"),
    ],
)
def test_cotangents_come_as_autograd_sends_them(read, sent):
    kernel = exp_with(lambda g, x, _: read(g) * x.exp())
    with pytest.raises(AssertionError, match=f"with {sent} .*output gradient"):
        check_exp(kernel)
    check_exp(kernel, layouts="dense")


def test_the_tails_of_an_activation_are_reached():
    def cut_short(x):
        return torch.where(x > 5, x, F.silu(x))

    opcheck.check(F.silu, reference=F.silu, inputs=(R(8, 32),))
    with pytest.raises(
        AssertionError, match="with very large arguments, in the activation's tails"
    ):
        opcheck.check(cut_short, reference=F.silu, inputs=(R(8, 32),))


def test_in_the_tails_an_argument_may_be_a_difference_of_running_sums():
    def stepwise(g, v):
        state = torch.zeros_like(v[0])
        for decay, row in zip(g, v, strict=True):
            state = state * decay.exp() + row
        return state

    def at_once(g, v):
        return (g.sum() - g.cumsum(0)).exp() @ v

    opcheck.check(at_once, reference=stepwise, inputs=(-0.1 * torch.rand(16), R(16, 8)), order=0)


def test_a_backward_pass_may_start_from_its_narrow_result():
    class Softmax(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y = x.float().softmax(-1).to(x.dtype)
            ctx.save_for_backward(y)
            return y

        @staticmethod
        def backward(ctx, g):
            y, wide = ctx.saved_tensors[0].float(), g.float()
            return (y * (wide - (wide * y).sum(-1, True))).to(g.dtype)

    def reference(x):
        return x.float().softmax(-1).to(x.dtype)

    opcheck.check(Softmax, reference=reference, inputs=(R(64, 12).bfloat16(),))


@pytest.mark.parametrize(
    ("kernel", "admitted", "other"),
    [
        (exp_with(lambda g, x, _: g.contiguous().mul_(x.exp())), "cotangents", "inputs"),
        (lambda x: x.exp_(), "x", "v_out"),
    ],
)
def test_only_what_is_named_may_be_overwritten(kernel, admitted, other):
    check_exp(kernel, may_overwrite=admitted)
    with pytest.raises(AssertionError, match="changed"):
        check_exp(kernel, may_overwrite=other)


def test_forward_mode_in_pytorch():
    report = check_exp(torch.exp, forward_mode=True, order=3)
    assert {"jvp_out", "jvp3_out"} < {each["tensor"] for each in report["cases"][0]["checks"]}
    check_exp(exp_with(right, right), forward_mode=True)
    wrong = exp_with(right, lambda t, x: 1.001 * right(t, x))
    check_exp(wrong)
    with pytest.raises(AssertionError, match="jvp_out: 16 of 16"):
        check_exp(wrong, forward_mode=True)
    with pytest.raises(AssertionError, match="forward_mode: true"):
        check_exp(wrong, opcheck.hunt, trials=12)
    with pytest.raises(AssertionError, match=r"(?s)INCONCLUSIVE.*forward mode is not implemented"):
        check_exp(exp_with(right), forward_mode=True)


def test_a_rule_that_holds_something_still_fails_when_nested():
    def sine_with(slope):
        sine = jax.custom_jvp(jnp.sin)
        sine.defjvp(lambda x, t: (sine(*x), t[0] * slope(*x)))
        return sine

    case = {"reference": jnp.sin, "inputs": (jnp.asarray(R(9).numpy()),), "forward_mode": True}
    opcheck.check(sine_with(jnp.cos), **case, order=3)
    held = sine_with(lambda x: jax.lax.stop_gradient(jnp.cos(x)))
    opcheck.check(held, **case, order=1)
    with pytest.raises(AssertionError, match="FAIL"):
        opcheck.check(held, **case, order=2)


@pytest.mark.skipif(not torch.__version__.startswith("2.16."), reason="a fault of PyTorch 2.16")
def test_pytorchs_layer_norm_is_wrong_in_nested_forward_mode():
    def layer_norm(x):
        return F.layer_norm(x, [12])

    case = {"reference": layer_norm, "inputs": (R(3, 12),), "forward_mode": True}
    opcheck.check(layer_norm, **case, order=1)
    with pytest.raises(AssertionError, match=r"(?s)FAIL.*jvp2_out"):
        opcheck.check(layer_norm, **case, order=2)


def test_a_skip_is_a_skip():
    def unwritten(x):
        raise NotImplementedError("not for this size")

    with pytest.raises(unittest.SkipTest, match="not for this size") as raised:
        check_exp(unwritten)
    assert isinstance(raised.value, AssertionError)
    with pytest.raises(AssertionError) as raised:
        check_exp(torch.sin)
    assert not isinstance(raised.value, unittest.SkipTest)
