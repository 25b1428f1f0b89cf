"""opcheck.check leaves its caller as it was, and says what it did not judge."""

import ctypes
import sys
import warnings

import pytest
import torch

import opcheck

RELU = {"op": "relu", "inputs": {"x": [9]}}


def test_pytorch_and_the_process_are_left_as_they_were():
    def relu(x):
        with torch.device("cpu"):
            out = torch.empty(x.shape, dtype=x.dtype).copy_(x.relu())
        torch.set_flush_denormal(True)
        torch.set_default_dtype(torch.float64)
        ctypes.CDLL("libm.so.6").fesetround(0xC00)
        return out

    opcheck.check(relu, **RELU, order=0)
    with torch.device("meta"):
        assert torch.empty(1).is_meta
    assert torch.get_default_dtype() == torch.float32
    assert sys.float_info.min / 2 > 0
    assert ctypes.CDLL("libm.so.6").fegetround() == 0


@pytest.mark.parametrize(
    "allocate",
    [
        lambda x: torch.empty_strided([9], [2]),
        lambda x: x.new_empty_strided([9], [1]),
        lambda x: x.new_empty([9]),
        lambda x: torch.ops.aten.empty([9]),
    ],
)
def test_each_way_to_allocate_is_poisoned(allocate):
    def relu(x):
        out = allocate(x)
        out[:-1] = x[:-1].relu()
        return out

    with pytest.raises(AssertionError, match="got NaN"):
        opcheck.check(relu, **RELU, order=0)


def test_fused_means_compiled_in_every_call_and_the_callers_caches_stay():
    graphs, eager = [], []

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph)
    def relu(x):
        if not torch.compiler.is_compiling():
            eager.append(1)
        return x.relu()

    def total(a, b):
        if not torch.compiler.is_compiling():
            eager.append(1)
        return a + b

    relu(torch.ones(9))
    keys = {"define": "a + b", "inputs": {"a": [4], "b": [4]}, "mode": "fused", "order": 1}
    with torch._dynamo.config.patch(recompile_limit=1):
        opcheck.check(total, **keys)
    relu(torch.ones(9))
    assert len(graphs) == 1
    opcheck.check(relu, **RELU, order=0, framework="torch")
    assert not eager
    with pytest.raises(AssertionError, match="compiled none of the function"):
        opcheck.check(torch.compiler.disable(total), **keys)


def test_a_missing_backward_pass_is_warned_of():
    def relu(x):
        return torch.relu(x).detach()

    with pytest.warns(opcheck.UnverifiedWarning, match="no backward pass") as caught:
        opcheck.check(relu, **RELU)
    assert caught[0].filename == __file__
    with pytest.raises(opcheck.NotVerified, match="INCONCLUSIVE"):
        opcheck.check(relu, inputs={"x": torch.randn(9, requires_grad=True)})
    with warnings.catch_warnings():
        warnings.simplefilter("error", opcheck.UnverifiedWarning)
        opcheck.check(relu, **RELU, order=0)
        opcheck.check(torch.relu, **RELU)


def test_parameters_that_were_not_checked_make_a_case_inconclusive():
    module = torch.nn.PReLU(init=0.0)
    with pytest.raises(opcheck.NotVerified, match=r"(?s)INCONCLUSIVE.*the kernel's weight"):
        opcheck.check(module, **RELU)
    with pytest.raises(opcheck.NotVerified, match=r"(?s)INCONCLUSIVE.*the kernel's weight"):
        opcheck.check(lambda x: module(x), reference=torch.relu, inputs=(torch.randn(9),))
    with warnings.catch_warnings():
        warnings.simplefilter("error", opcheck.UnverifiedWarning)
        opcheck.check(module, reference=torch.nn.PReLU(), inputs=(torch.randn(9),))
        opcheck.check(module, **RELU, no_grad="weight")
