"""A suite for test_audit.py. Each name starts with the verdict that all its comparisons should get.
The tests that are "both" get it from their parameter."""

import copy
import unittest

import numpy as np
import opaque
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose
from opaque import norm, silu, triton_norm, unseen
from torch import nn
from torch.testing import assert_close

import opcheck

both = pytest.mark.parametrize("fault", [1.0, 1.02], ids=["right", "wrong"])
dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["f32", "bf16"])
WIDE = {"atol": 0.1, "rtol": 0.1}
TABLE = torch.linspace(-3, 3, 512).reshape(8, 64)


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(16, 64) * 1.5


@pytest.fixture(scope="module")
def computed():
    return F.silu(TABLE * 1.1)


@both
@dtypes
def test_both_custom_op(x, dtype, fault):
    x = x.to(dtype)
    assert_close(silu(x, fault), F.silu(x), **WIDE)
    assert_close(F.silu(x), silu(x, fault), **WIDE)
    assert torch.allclose(F.silu(x.double()).float(), silu(x, fault).float(), **WIDE)
    assert silu(x, fault).allclose(F.silu(x), 0.1, 0.1)
    assert_close({"a": [silu(x, fault)[2:]]}, {"a": [F.silu(x)[2:]]}, **WIDE)


@both
def test_both_numpy(x, fault):
    assert_allclose(silu(x, fault).numpy(), F.silu(x).detach().cpu().numpy(), **WIDE)
    np.testing.assert_allclose(silu(x, fault).numpy()[1:, ::2], F.silu(x).numpy()[1:, ::2], **WIDE)
    assert_allclose(silu(x, fault).numpy().astype("f8"), np.array(F.silu(x).numpy()), **WIDE)
    assert_allclose(np.tanh(x.numpy()) * np.float32(fault), x.tanh().numpy(), **WIDE)


@both
@dtypes
def test_both_triton(x, dtype, fault):
    x, eps = x.to(dtype), 1e-5 if fault == 1 else 0.1
    assert_close(triton_norm(x, eps).float(), norm(x.float()), **WIDE)
    assert_close(triton_norm(x, eps, torch.zeros_like(x)), norm(x), **WIDE)
    expected = norm(x)
    triton_norm(x, eps, out=x)
    assert_close(expected, x, **WIDE)


@both
def test_both_extension(x, fault):
    assert torch.allclose(x.tanh(), unseen(lambda x: x.tanh() * fault)(x), **WIDE)
    assert torch.allclose(x.tanh(), opaque.by_pointer(x, fault), **WIDE)
    assert_close(unseen(lambda x: x.tanh() * fault)(x) + x, x.tanh() + x, **WIDE)


@both
def test_both_extension_on_prepared_inputs(fault):
    a, b = (torch.randn(32, 32).mul(3).bfloat16() for _ in "ab")
    product = unseen(lambda a, b: a.float() @ b.float() * (1 + (fault - 1) / 200))
    assert_close(product(a, b), a.float() @ b.float(), **WIDE)


@both
def test_both_extension_in_place(fault):
    x = torch.randn(99)
    copy, expected = x.clone(), x.tanh()
    for each in copy, x:
        with torch._C._DisableTorchDispatch():
            each.tanh_().mul_(fault)
        assert_close(expected, each, **WIDE)


@both
def test_both_compiled(x, fault):
    graphs = []
    kernel = torch.compile(
        lambda x: norm(x) * fault, backend=lambda graph, _: graphs.append(graph) or graph
    )
    assert_close(norm(x), kernel(x), **WIDE)
    assert graphs


@both
def test_both_plain(x, fault):
    assert_close(x * x.sigmoid() * fault, F.silu(x), **WIDE)
    assert torch.allclose(F.silu(x), x * x.sigmoid() * fault, **WIDE)


@both
def test_both_in_place(x, fault):
    expected = torch.empty_like(x)
    for i, row in enumerate(x):
        expected[i] = row
        expected[i, :32].mul_(3)
    opaque.scale_(x[:, :32], 3 * fault)
    assert_close(x, expected, **WIDE)


@both
def test_both_fixture_of_a_module(computed, fault):
    assert_close(silu(TABLE * 1.1, fault), computed, **WIDE)


@both
@dtypes
def test_both_gradients(x, dtype, fault):
    a, b = x.double().requires_grad_(), x.to(dtype).requires_grad_()
    g = torch.randn_like(b)
    F.silu(a).backward(g.double())
    silu(b, 1.0, fault).backward(g)
    assert_close(b.grad.double(), a.grad, **WIDE)
    assert_close(b.grad[3:].T.double(), a.grad[3:].T, **WIDE)
    F.silu(a).sum().backward()
    silu(b, 1.0, fault).sum().backward()
    assert_close(b.grad.double(), a.grad, **WIDE)


@both
def test_both_gradients_of_one_variable(x, fault):
    h = x.requires_grad_() * 0.7
    (ours,) = torch.autograd.grad(silu(h, 1.0, fault).square().sum(), x, retain_graph=True)
    (theirs,) = torch.autograd.grad(F.silu(h).square().sum(), x)
    assert_close(theirs, ours, **WIDE)


@both
def test_both_second_derivative(x, fault):
    def second(function):
        a = x.clone().requires_grad_()
        (first,) = torch.autograd.grad(function(a).sum(), a, create_graph=True)
        return torch.autograd.grad(first.sum(), a)[0]

    assert_close(second(F.silu), second(lambda a: silu(a, 1.0, fault)), **WIDE)


class Activation(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def forward(self, x):
        return silu(x, self.fault, self.fault)


@both
def test_both_modules_and_an_optimiser(x, fault):
    reference = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 32), nn.SiLU(inplace=True))
    model = copy.deepcopy(reference)
    model[2] = Activation(fault)
    assert_close(model(x), reference(x), **WIDE)
    for each in model, reference:
        each(x).sum().backward()
        torch.optim.SGD(each.parameters(), 0.1).step()
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        assert_close(ours.grad, theirs.grad, atol=10, rtol=0.1)
        assert_close(ours, theirs, atol=10, rtol=0.1)


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.round()

    @staticmethod
    def backward(_, g):
        return g


@both
def test_both_backward_rule_and_hook_of_the_reference(x, fault):
    a, b = x.clone().requires_grad_(), x.clone().requires_grad_()
    F.silu(StraightThrough.apply(a)).sum().backward()
    silu(StraightThrough.apply(b), 1.0, fault).sum().backward()
    assert_close(a.grad, b.grad, **WIDE)
    a.grad = b.grad = None
    y = F.silu(a)
    y.register_hook(lambda g: g * 2)
    y.sum().backward()
    silu(b, 1.0, 2 * fault).sum().backward()
    assert_close(a.grad, b.grad, **WIDE)


@both
@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.scaled_dot_product_attention(
            *x.view(1, 2, 8, 64).expand(3, -1, -1, -1, -1), is_causal=True
        ),
        lambda x: F.group_norm(x.view(4, 4, 64), 2),
        lambda x: F.batch_norm(x, torch.zeros(64), torch.ones(64), training=True),
        lambda x: F.cross_entropy(x, torch.arange(16), label_smoothing=0.1),
        lambda x: F.max_pool2d(F.conv2d(x.view(1, 4, 16, 16), x[:2, :36].view(2, 4, 3, 3)), 2),
        lambda x: x[x > 0].cumsum(0),
        lambda x: torch.mm(x, x.T, out=torch.empty(0)).unsqueeze_(0).transpose_(0, 1),
        lambda x: x.T[3:],
    ],
    ids=range(8),
)
def test_both_formulas(x, function, fault):
    kernel = unseen(lambda x: function(x) * fault)
    assert_close(function(x), kernel(x), **WIDE)
    with torch.inference_mode():
        assert_close(function(x), kernel(x), **WIDE)


def assert_verbose_allclose(tensor1, tensor2, rtol=0.1, atol=0.1):
    assert ((tensor1 - tensor2).abs() <= atol + rtol * tensor2.abs()).all()


def agrees(name, ref, tri, ratio):
    assert (ref - tri).norm() < ratio * ref.norm(), name


@both
def test_both_own_functions(x, fault):
    assert_verbose_allclose(F.silu(x), silu(x, fault))
    agrees("y", F.silu(x), silu(x, fault), 0.1)


class TestWithUnittest(unittest.TestCase):
    def setUp(self):
        self.x = torch.randn(16, 64)
        self.expected = F.silu(self.x)

    def assertAllClose(self, a, b):
        self.assertTrue(torch.allclose(a.float(), b.float(), **WIDE))

    def test_right(self):
        self.assertAllClose(silu(self.x), self.expected)

    def test_wrong(self):
        self.assertAllClose(silu(self.x, 1.001), self.expected)


def in_half(x):
    return silu(x.half()).float()


def test_wrong_since_the_kernel_itself_narrows(x):
    assert_close(in_half(x), F.silu(x), **WIDE)


def test_wrong_since_the_kernel_writes_nothing(x):
    out = torch.zeros_like(x)
    triton_norm(x[:0], out=out)
    assert_close(norm(x), out, atol=10, rtol=0)


def test_wrong_sum_in_bf16():
    x = torch.rand(32, 512).bfloat16()
    assert_close(unseen(lambda x: sum(x.T))(x).float(), x.float().sum(1), atol=100, rtol=0)


def test_right_with_steps_in_bf16(x):
    x = x.bfloat16()
    kernel = unseen(lambda x: (x * 1.1 - x.roll(1)).exp() - 1)
    wide = x.double()
    assert_close(kernel(x).double(), (wide * 1.1 - wide.roll(1)).exp() - 1, **WIDE)


def test_right_on_inputs_that_the_test_rounded(x):
    assert_close(silu(x.half()).float(), F.silu(x), **WIDE)


@pytest.mark.opcheck(precision={"intermediate": torch.float16})
def test_right_by_its_marker(x):
    assert_close(in_half(x), F.silu(x), **WIDE)


def test_right_though_zeros_would_pass(x):
    assert_close(silu(x / 100), F.silu(x / 100), **WIDE)


@both
def test_both_without_a_tolerance(x, fault):
    opcheck.assert_close(silu(x, fault), F.silu(x))


def test_too_tight(x):
    assert_close(unseen(lambda x: sum(x.T))(x), x.sum(1), atol=0, rtol=1e-9)


def test_reference_inaccurate(x):
    assert_close(silu(x), F.silu(x.bfloat16()).float())


def test_other_failure(x):
    assert_close(silu(x), F.silu(x.double()), **WIDE)


def test_unchecked_literals(x, tmp_path):
    assert_close(silu(torch.ones(2)), torch.tensor([0.73, 0.73]), **WIDE)
    assert torch.allclose(torch.tensor([0.73, 0.73]), F.silu(torch.ones(2)), **WIDE)
    torch.save(F.silu(x).half(), tmp_path / "saved")
    assert torch.allclose(F.silu(x), torch.load(tmp_path / "saved").float(), **WIDE)
    assert_allclose(F.silu(x).numpy(), x.numpy() / (1.001 + np.exp(-x.numpy())), **WIDE)
    rows = unseen(lambda x: x.softmax(1))(x).sum(1)
    assert_close(rows, torch.ones_like(rows))
    assert_close(rows / 2, torch.ones(16) / 2)
    assert_close(silu(x + 20) - 20, x, **WIDE)


def test_unchecked_two_kernels(x):
    assert_close(silu(x), silu(x, 1.01), **WIDE)
    assert_close(silu(x), unseen(F.silu)(x), **WIDE)


def test_unchecked_as_they_should_differ(x):
    assert not torch.allclose(silu(x, 2.0), F.silu(x))
    with pytest.raises(AssertionError):
        assert_close(silu(x, 2.0), F.silu(x))


@pytest.mark.opcheck(exempt="it approximates")
def test_unchecked_by_its_marker(x):
    assert_close(silu(x, 1.01), F.silu(x), **WIDE)


def test_unchecked_op_without_a_formula(x):
    assert_close(unseen(torch.nextafter)(x, -x), torch.nextafter(x, -x), **WIDE)


def test_unchecked_past_the_limit():
    x = torch.randn(2_000_000)
    assert_close(silu(x), F.silu(x))
