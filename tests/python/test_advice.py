"""A suggested setting never makes a bug pass, and is given where it is the answer."""

import copy

import pytest
import torch
from torch import nn
from verdicts import fails, passes


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(32, 64), nn.Linear(64, 32)
        self.activation, self.gain = nn.GELU("tanh"), 1.0

    def forward(self, x):
        return x + self.down(self.activation(self.up(nn.functional.rms_norm(x, (32,))))) * self.gain


@pytest.mark.parametrize(
    "change", [{"activation": nn.GELU()}, {"gain": 1.003}, {"gain": 1.02}], ids=str
)
def test_a_fault_in_one_layer_earns_no_wider_precision(change):
    torch.manual_seed(0)
    reference = nn.Sequential(*(Layer() for _ in range(4)))
    kernel = copy.deepcopy(reference)
    for name, value in change.items():
        setattr(kernel[2], name, value)
    case = fails(kernel, reference, torch.randn(16, 32), order=0)
    assert not any(cause.get("allow") for cause in case.get("causes", []))


def test_the_other_gelu_is_named():
    case = fails(nn.GELU(), nn.GELU("tanh"), torch.randn(16, 32), saying="GELU")
    assert not any("precision" in cause.get("allow", "") for cause in case["causes"])


def test_no_grad_is_named_for_a_gradient_that_nobody_asked_for():
    def kernel(guess, target):
        return (guess - target.detach()).square()

    def reference(guess, target):
        return (guess - target).square()

    guess, target = torch.randn(8, 9).requires_grad_(), torch.randn(8, 9)
    fails(kernel, reference, guess, target, saying=r'"no_grad": \["target"\]')
    passes(kernel, reference, guess, target, no_grad="target")
    case = fails(kernel, reference, guess, target.requires_grad_())
    assert not any(cause.get("allow") for cause in case["causes"])


def test_may_overwrite_is_named():
    class Reuses(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x

        @staticmethod
        def backward(ctx, v):
            return v.contiguous().mul_(2)

    fails(Reuses.apply, lambda x: 2 * x, torch.randn(8, 9), saying="may_overwrite")
