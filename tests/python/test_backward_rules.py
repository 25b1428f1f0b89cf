"""The reference's own gradient is a witness to its trace, and its author's rules are the spec."""

import jax
import jax.numpy as jnp
import jax.scipy.special
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from verdicts import fails, is_inconclusive, passes


@pytest.fixture
def x():
    torch.manual_seed(7)
    return torch.randn(8, 12)


class ClippedSign(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x.sign()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, v):
        return v * (ctx.saved_tensors[0].abs() < 1)


def test_a_straight_through_estimator(x):
    def clipped(x):
        return x.sign().detach() + (x.clamp(-1, 1) - x.clamp(-1, 1).detach())

    passes(ClippedSign.apply, ClippedSign.apply, x)
    passes(clipped, ClippedSign.apply, x, order=2)
    fails(torch.sign, ClippedSign.apply, x)
    fails(lambda x: x.sign().detach() + (x - x.detach()), ClippedSign.apply, x)


def test_a_hook_on_a_tensor(x):
    def reversed_gradient(x):
        y = x.tanh()
        if y.requires_grad:
            y.register_hook(lambda v: -0.5 * v)
        return 3 * y

    passes(reversed_gradient, reversed_gradient, x)
    passes(lambda x: 4.5 * x.tanh().detach() - 1.5 * x.tanh(), reversed_gradient, x)
    fails(lambda x: 3 * x.tanh(), reversed_gradient, x)


def test_a_hook_on_a_parameter(x):
    def masked():
        layer = nn.Linear(12, 4)
        layer.weight.register_hook(lambda v: v.tril())
        return layer

    passes(masked(), masked(), x)
    fails(nn.Linear(12, 4), masked(), x, saying="dweight")


def test_a_hook_on_a_module(x):
    def doubled():
        layer = nn.Tanh()
        layer.register_full_backward_hook(lambda _, gradients, __: (2 * gradients[0],))
        return layer

    passes(doubled(), doubled(), x)
    fails(nn.Tanh(), doubled(), x)
    watched = nn.Tanh()
    watched.register_full_backward_hook(lambda _, __, gradients: print(gradients[0].norm().item()))
    passes(nn.Tanh(), watched, x)


def test_a_rule_that_cannot_be_traced_gives_no_pass(x):
    class ThroughNumpy(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 1)
        backward = staticmethod(lambda ctx, v: torch.from_numpy(v.numpy() * 2))

    is_inconclusive(lambda x: x * 1, ThroughNumpy.apply, x, saying="backward rule")


def test_gradients_that_are_scaled_by_frequency(x):
    def reference(ids, table):
        return F.embedding(ids, table, scale_grad_by_freq=True)

    ids = torch.tensor([[1, 1, 4], [1, 7, 4]])
    passes(reference, reference, ids, x)
    fails(lambda ids, table: table[ids], reference, ids, x)


@pytest.mark.parametrize("per_channel", [False, True])
def test_fake_quantisation(x, per_channel):
    def reference(x):
        if not per_channel:
            return torch.fake_quantize_per_tensor_affine(x, 0.25, 1, -4, 5)
        scale, zero = torch.full((8,), 0.25), torch.ones(8, dtype=torch.int32)
        return torch.fake_quantize_per_channel_affine(x, scale, zero, 0, -4, 5)

    passes(reference, reference, x)
    fails(lambda x: ((x * 4).round() + 1).clamp(-4, 5).sub(1) / 4, reference, x, saying="dx")


def test_rules_in_jax(x):
    x = jnp.asarray(x.numpy())
    clipping = jax.custom_vjp(lambda a: a * 1)
    clipping.defvjp(lambda a: (a, None), lambda _, v: (jnp.clip(v, -0.5, 0.5),))
    rounding = jax.custom_jvp(lambda a: jnp.round(a))
    rounding.defjvp(lambda at, along: (jnp.round(at[0]), along[0]))
    for reference, plain in (clipping, lambda a: a * 1), (rounding, jnp.round):
        passes(reference, reference, x)
        fails(plain, reference, x)


AT_ZERO = {
    "sinc": lambda a, b: a.sinc() * b,
    "std": lambda a, b: a.std(1),
    "atan2": lambda a, b: torch.atan2(a, -b),
    "entr": lambda a, b: torch.special.entr(a),
    "interpolate": lambda a, b: F.interpolate(a.reshape(1, 1, 96), 36, None, "linear", True),
    "norm": lambda a, b: a.norm(0.5, 1) + b.norm(3, 1),
    "lp_pool": lambda a, b: F.lp_pool1d(a[None], 2, 2),
    "power": torch.pow,
    "cdist": lambda a, b: torch.cdist(a.repeat(4, 1), b),
    "logit": lambda a, b: (a / 8).logit(),
    "xlogy": lambda a, b: torch.xlogy(a, b + 2),
    "xlog1py": lambda a, b: torch.special.xlog1py(a, b + 1),
}


@pytest.mark.parametrize("name", AT_ZERO)
def test_gradients_at_exact_zeros(x, name):
    a, b = x.relu(), x.flip(1).relu().ceil()
    a[3] = 0
    passes(AT_ZERO[name], AT_ZERO[name], a, b)


JAX_AT_ZERO = {
    "sign": lambda a, b: jnp.sign(a - 1),
    "cbrt": lambda a, b: jnp.cbrt(a),
    "power": lambda a, b: a ** jnp.where(a == 0, 2, b),
    "entr": lambda a, b: jax.scipy.special.entr(a),
    "xlogy": lambda a, b: jax.scipy.special.xlogy(a, b + 2),
    "xlog1py": jax.scipy.special.xlog1py,
}


@pytest.mark.parametrize("name", JAX_AT_ZERO)
def test_gradients_at_exact_zeros_in_jax(x, name):
    a, b = (jnp.asarray(each.numpy()) for each in (x.relu(), x.flip(1).relu().ceil()))
    passes(JAX_AT_ZERO[name], JAX_AT_ZERO[name], a, b)


def test_xlogy_has_a_slope_where_x_is_zero(x):
    a, b = x.relu(), x.abs() + 2
    passes(lambda a, b: a * b.log(), torch.xlogy, a, b)
    fails(lambda a, b: (a * b.log()).masked_fill(a == 0, 0), torch.xlogy, a, b)


def test_an_argument_that_pytorch_cannot_differentiate(x):
    assert passes(F.soft_margin_loss, F.soft_margin_loss, x, x.flip(0).sign())["order"] == 1
    case = passes(F.batch_norm, F.batch_norm, x, x[0], x[1].exp(), x[2])
    assert {check["tensor"] for check in case["checks"] if check["order"]} >= {"dinput", "dweight"}


def test_finite_differences_overrule_a_wrong_rule_of_the_framework(x):
    def reference(x):
        return F.max_unpool1d(x[None, :, :2], torch.zeros(1, 8, 2, dtype=torch.long), 2)

    fails(reference, reference, x, saying="Finite differences confirm")
