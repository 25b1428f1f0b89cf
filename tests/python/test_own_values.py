"""The first call has the user's own weights, tables, dtype and strides."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from verdicts import fails, is_inconclusive, passes


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(3)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(12)
        self.first, self.second = nn.Linear(12, 12), nn.Linear(12, 12)
        self.rates = nn.Parameter(torch.arange(1.0, 13).log())

    def forward(self, x):
        return self.second(self.first(self.norm(x)).tanh()) * self.rates


class Decay(nn.Module):
    """Its table is a buffer, an attribute or an entry of a list."""

    def __init__(self, rate, kept_as):
        super().__init__()
        table = rate ** torch.arange(12.0)
        self.scale = nn.Parameter(torch.randn(12))
        if kept_as == "buffer":
            self.register_buffer("table", table)
        else:
            self.table = [table] if kept_as == "list" else table

    def forward(self, x):
        return x * self.scale * (self.table[0] if isinstance(self.table, list) else self.table)


def test_two_fresh_modules_need_no_key():
    kernel, reference = Block(), Block()
    before = copy.deepcopy(kernel.state_dict())
    passes(kernel, reference, torch.randn(5, 12))
    torch.testing.assert_close(kernel.state_dict(), before, rtol=0, atol=0)
    assert all(each.grad is None for each in [*kernel.parameters(), *reference.parameters()])


@pytest.mark.parametrize("kept_as", ["buffer", "attribute", "list"])
def test_a_kernel_keeps_its_own_table(kept_as):
    x = torch.randn(5, 12)
    passes(Decay(0.9, kept_as), Decay(0.9, kept_as), x)
    fails(Decay(0.8, kept_as), Decay(0.9, kept_as), x, saying="buffer table.* differs")


def skip_one(kernel):
    kernel.second.reset_parameters()


def transpose(kernel):
    kernel.first.weight.data = kernel.first.weight.data.T.contiguous()


def swap(kernel):
    kernel.first, kernel.second = kernel.second, kernel.first


def permute_rows(kernel):
    kernel.first.weight.data = kernel.first.weight.data.flip(0)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (skip_one, "second.weight differs"),
        (transpose, "first.weight transposed"),
        (swap, "holds the values of"),
        (permute_rows, "in another order"),
    ],
)
def test_loaded_weights_are_part_of_the_kernel(mistake, words):
    reference, x = Block(), torch.randn(5, 12)
    kernel = copy.deepcopy(reference)
    passes(kernel, reference, x)
    mistake(kernel)
    fails(kernel, reference, x, saying=words)


def test_a_port_may_store_its_weights_transposed():
    class Port(nn.Module):
        def __init__(self, linear):
            super().__init__()
            self.kernel = nn.Parameter(linear.weight.detach().T.contiguous())

        def forward(self, x):
            return x @ self.kernel

    reference = nn.Linear(12, 7, bias=False)
    assert passes(Port(reference), reference, torch.randn(5, 12))["order"] == 1


def test_fixed_parameters_are_not_replaced():
    fails(Block(), Block(), torch.randn(5, 12), fixed=["parameters"], saying="first.weight differs")


def test_a_failure_names_what_was_replaced():
    class Unscaled(nn.LayerNorm):
        def forward(self, x):
            return F.layer_norm(x, (12,)) / self.weight + self.bias

    case = fails(Unscaled(12), nn.LayerNorm(12), torch.randn(5, 12), order=0, saying="values for")
    assert "weight" in case["substituted"]


def engine_of(linear, factor=1.0):
    weight, bias = (each.detach().numpy().copy() for each in linear.parameters())
    return lambda x: torch.from_numpy(x.detach().numpy() @ weight.T * np.float32(factor) + bias)


def test_an_engine_with_its_weights_baked_in():
    reference, x = nn.Linear(12, 7), torch.randn(5, 12)
    passes(engine_of(reference), reference, x, order=0)
    fails(engine_of(reference, 1.001), reference, x, order=0)
    fails(engine_of(nn.Linear(12, 7)), reference, x, order=0)
    with pytest.warns(UserWarning, match="no backward pass"):
        passes(engine_of(reference), reference, x, fixed=["parameters"])


def test_parameters_that_go_unchecked_are_no_pass():
    reference, x = nn.Linear(12, 7, bias=False), torch.randn(5, 12)
    baked = reference.weight.detach().numpy().copy()

    def kernel(x):
        return x @ torch.from_numpy(baked).T

    is_inconclusive(kernel, reference, x, saying="weight")
    for keys in {"no_grad": "weight"}, {"fixed": "weight"}, {"order": 0}:
        passes(kernel, reference, x, **keys)


class WithoutWeightGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x * weight

    @staticmethod
    def backward(ctx, v):
        x, weight = ctx.saved_tensors
        return v * weight, (v * x).mean(0)


@pytest.mark.parametrize(
    "hide",
    [
        lambda w: lambda: w,
        lambda w: {"layers": [w]}["layers"].copy,
        lambda w: type("Holder", (), {"w": w, "get": lambda self: self.w})().get,
    ],
)
def test_parameters_are_found_wherever_they_are_held(hide):
    get, x = hide(nn.Parameter(torch.randn(12))), torch.randn(5, 12)

    def weight():
        found = get()
        return found[0] if isinstance(found, list) else found

    def reference(x):
        return x * weight()

    passes(lambda x: weight() * x, reference, x)
    fails(lambda x: WithoutWeightGradient.apply(x, weight()), reference, x)


class Squares(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(12) * size)

    def forward(self, x):
        return (x * self.weight).square().mean(-1).sqrt()


def test_a_converted_module_runs_in_its_own_dtype():
    x = torch.randn(40, 12)
    small, large = Squares(1), Squares(400)
    assert passes(copy.deepcopy(small).half(), small, x, order=0)["dtype"] == "f16"
    assert not copy.deepcopy(large).half()(x.half()).isfinite().all()
    fails(copy.deepcopy(large).half(), large, x, order=0)


@pytest.mark.parametrize(
    "view",
    [
        lambda: torch.randn(12, 6).T,
        lambda: torch.randn(6, 24)[:, ::2],
        lambda: torch.randn(6, 36)[:, 24:],
    ],
)
def test_examples_keep_their_strides(view):
    x = view()
    passes(lambda x: x.contiguous().cumsum(1), lambda x: x.cumsum(1), x)
    fails(lambda x: x.as_strided((6, 12), (12, 1)).cumsum(1), lambda x: x.cumsum(1), x, order=0)


def test_an_example_keeps_its_offset():
    x = torch.randn(9, 12)[3:]
    fails(lambda x: 2 * x.as_strided(x.shape, x.stride(), 0), lambda x: 2 * x, x, order=0)


def test_a_buffer_that_the_kernel_lacks_keeps_its_values():
    class Segments(nn.Embedding):
        def __init__(self):
            super().__init__(4, 12)
            self.register_buffer("segment", torch.zeros(5, dtype=torch.long), persistent=False)

        def forward(self, x):
            return x + super().forward(self.segment)

    class FirstRow(nn.Embedding):
        def forward(self, x):
            return x + self.weight[0]

    passes(FirstRow(4, 12), Segments(), torch.randn(5, 12))


def test_a_norm_may_be_folded_into_the_weights():
    reference = nn.Sequential(nn.Linear(12, 8), nn.BatchNorm1d(8), nn.Linear(8, 4))
    reference(3 * torch.randn(20, 12))
    kernel, x = copy.deepcopy(reference.eval()), torch.randn(5, 12)
    kernel[0], kernel[1] = nn.utils.fuse_linear_bn_eval(kernel[0], kernel[1]), nn.Identity()
    passes(kernel, reference, x, order=0)
    kernel[0].bias = reference[0].bias
    fails(kernel, reference, x, order=0)


def test_a_wrongly_loaded_parameter_fails_even_if_this_data_misses_it():
    reference = nn.Sequential(nn.Embedding(50_000, 4), nn.Linear(4, 4))
    kernel = copy.deepcopy(reference)
    kernel[0].weight.data[777] = 0
    fails(kernel, reference, torch.arange(3), order=0, saying="0.weight differs")


def test_a_global_with_the_name_of_an_attribute_is_not_held(monkeypatch):
    reference = Block()
    monkeypatch.setitem(globals(), "first", reference)
    passes(copy.deepcopy(reference), reference, torch.randn(5, 12))


def test_a_frozen_table_is_the_kernels_own():
    def positions(base):
        angles = torch.arange(9.0)[:, None] / base ** torch.linspace(0, 1, 16)
        return nn.Embedding.from_pretrained(angles.cos())

    passes(positions(100), positions(100), torch.arange(9))
    fails(positions(300), positions(100), torch.arange(9), saying="weight differs")
    frozen = [Block().requires_grad_(False) for _ in range(2)]
    passes(*frozen, torch.randn(5, 12))


@pytest.mark.parametrize(
    "spoil", [lambda w: w * 3, lambda w: w - 1, lambda w: w.triu(), lambda w: (w * 6).round() / 6]
)
def test_a_weight_that_was_spoiled_in_loading_is_not_taken_for_fresh(spoil):
    reference = nn.Linear(12, 20, bias=False)
    kernel = copy.deepcopy(reference)
    kernel.weight.data = spoil(kernel.weight.data)
    fails(kernel, reference, torch.randn(5, 12), saying="weight differs")


def test_a_port_may_convert_a_weight_that_it_uses_differently():
    class Shifted(nn.Linear):
        def forward(self, x):
            return x @ (self.weight / 4).T

    reference, kernel = nn.Linear(12, 20, bias=False), Shifted(12, 20, bias=False)
    kernel.weight.data = reference.weight.data * 4
    passes(kernel, reference, torch.randn(5, 12), order=0)


def test_fresh_modules_with_random_buffers():
    layers = [nn.utils.parametrizations.spectral_norm(nn.Linear(12, 9)) for _ in range(2)]
    passes(*layers, torch.randn(5, 12))


def test_a_check_under_autocast():
    with torch.autocast("cpu"):
        passes(nn.Linear(12, 9), nn.Linear(12, 9), torch.randn(5, 12))


def test_a_lazy_module_is_refused():
    with pytest.raises(ValueError, match="Call it once"):
        passes(nn.LazyLinear(3), nn.Linear(12, 3), torch.randn(5, 12))
