"""opcheck.check against PyTorch references."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import opcheck

R = torch.randn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def failure(*arguments, **keys):
    with pytest.raises(AssertionError, match="FAIL") as caught:
        opcheck.check(*arguments, **keys)
    return str(caught.value)


def with_slope(x, factor):
    return x.detach() + factor * (x - x.detach())


def written_in_place(x, y):
    out = torch.zeros(6, 7)
    out[1:5, ::2] = x[:4, :4] * y[:4, :4]
    row = out[2]
    out.T[3].add_(y[:6, 0].sin())
    out[x[:, :7] > 0.5] = 0.25
    return out.mul_(x[:, :7]) + row


FUNCTIONS = {
    "conv": lambda x, y: F.conv2d(
        x.view(1, 4, 3, 4), y[:4, :8].reshape(4, 2, 2, 2), y[5, :4], 2, 1, 1, 2
    ).tanh(),
    "pooling": lambda x, y: (
        F.max_pool2d(x[None], 3, 2, 1) * F.avg_pool2d(y[None], 3, 2, 1, False, False)
    ),
    "adaptive": lambda x, y: (
        F.adaptive_avg_pool2d(x[None], (4, 3)) * F.adaptive_max_pool2d(y[None], (4, 3))
    ),
    "interpolation": lambda x, y: sum(
        F.interpolate((x * y)[None, None], (9, 5), mode=mode)
        for mode in ("nearest", "bilinear", "bicubic")
    ),
    "scans": lambda x, y: (x * y).cumsum(1) + x.cumprod(0) + y.logcumsumexp(1) + x.prod(1, True),
    "sorting": lambda x, y: (x.sort(0)[0] * y, *(x * y).topk(3), x.argmin(1)),
    "indices": lambda x, y: (
        x[[0, 3, 3], 1:].sum(0)[None] * y.index_add(0, torch.tensor([1, 1]), x[:2])[:, 1:]
    ),
    "moves": lambda x, y: F.pad(x.flip(1).roll(2, 0).tril(1) * y, (2, 1), "reflect").repeat(2, 1),
    "functions": lambda x, y: torch.atan2(x, y) + x.asinh() * (y / 9).acos() + x * (3 * y).round(),
    "attention": lambda x, y: F.scaled_dot_product_attention(x, y, x * y, is_causal=True),
    "in place": written_in_place,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_passes_to_the_third_order_and_a_wrong_gradient_fails(name):
    function, inputs = FUNCTIONS[name], (R(6, 8), R(6, 8))
    # PyTorch's own third derivative of logcumsumexp holds NaN.
    opcheck.check(function, reference=function, inputs=inputs, order=2 if name == "scans" else 3)
    text = failure(lambda x, y: function(x, with_slope(y, 1.01)), reference=function, inputs=inputs)
    assert "dy:" in text
    assert "dx:" not in text


def test_nests_keywords_and_plain_values():
    def reference(x, weights, scale=1.0, *, gate=None):
        y = x @ weights["up"][0] * scale
        return {"y": y * gate, "peak": y.argmax(-1)}

    inputs = {"x": R(3, 5), "weights": {"up": [R(5, 4)]}, "scale": 0.3, "gate": [3, 4]}
    checks = opcheck.check(reference, reference=reference, inputs=inputs)["cases"][0]["checks"]
    assert {c["tensor"] for c in checks} >= {"y", "peak", "dx", "dweights_up_0", "dgate"}


def block():
    return nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 4))


def test_parameters_are_judged_by_name_and_modules_are_left_as_they_were():
    reference, kernel = block(), block()
    before = copy.deepcopy(kernel.state_dict())
    opcheck.check(kernel, reference=reference, inputs=(R(16, 6),), no_grad="0.bias")
    last = kernel[3]
    last.forward = lambda x: F.linear(x, with_slope(last.weight, -1), last.bias)
    text = failure(kernel, reference=reference, inputs=(R(16, 6),), no_grad="0.bias")
    assert "wrong: d_3_weight\n" in text
    assert "right: out, " in text
    assert all(torch.equal(before[name], each) for name, each in kernel.state_dict().items())
    assert all(each.grad is None for each in kernel.parameters())


def test_parameters_of_other_names_are_matched_by_order_and_shape():
    kernel = nn.Sequential(nn.Identity(), nn.Linear(6, 3))
    opcheck.check(kernel, reference=nn.Linear(6, 3), inputs=(R(4, 6),))
    with pytest.raises(opcheck.NotVerified, match="no parameter for the reference's bias"):
        opcheck.check(nn.Linear(6, 3, bias=False), reference=nn.Linear(6, 3), inputs=(R(4, 6),))


def test_a_weight_of_ones_hides_nothing():
    inputs = R(4, 8), torch.ones(8)
    text = failure(
        lambda x, w: x.sin() / w, reference=lambda x, w: x.sin() * w, inputs=inputs, order=0
    )
    assert "on new random inputs" in text
    assert "@test_reference.py:" in text


@pytest.mark.parametrize("ids", [torch.tensor([0, 1, 2, 3, 3]), {"shape": [5], "dtype": "i64"}])
def test_an_index_covers_its_axis(ids):
    def lookup(table, ids):
        return F.embedding(ids, table)

    inputs = {"table": R(50, 4), "ids": ids}
    opcheck.check(lambda table, ids: table[ids], reference=lookup, inputs=inputs)
    failure(lambda table, ids: table[ids & 3], reference=lookup, inputs=inputs)


def test_at_a_tie_any_valid_index_is_right_and_no_other():
    def reference(x):
        return x.topk(2).indices

    x = torch.tensor([[5.0, 1, 5, 0, 5], [3, 9, 3, 2, 3]])
    opcheck.check(
        lambda x: 4 - x.flip(1).sort(descending=True, stable=True)[1][:, :2],
        reference=reference,
        inputs=(x,),
    )
    failure(lambda x: torch.tensor([[0, 1], [1, 0]]), reference=reference, inputs=(x,))
    failure(lambda x: torch.tensor([[2, 2], [1, 0]]), reference=reference, inputs=(x,))


def test_a_loop_over_experts_is_traced_for_each_set_of_values():
    def experts(x, router, weights, used=3):
        chosen, out = (x @ router).argmax(-1), torch.zeros_like(x)
        for expert in chosen.unique().tolist()[:used]:
            (rows,) = torch.where(chosen == expert)
            out.index_add_(0, rows, x[rows] @ weights[expert])
        return out

    def dense(x, router, weights):
        return (x[:, None] @ weights[(x @ router).argmax(-1)])[:, 0]

    inputs = R(20, 6), R(6, 3), R(3, 6, 6)
    assert opcheck.check(dense, reference=experts, inputs=inputs)["cases"][0]["order"] == 1
    failure(lambda *given: experts(*given, used=2), reference=experts, inputs=inputs)


def test_each_step_may_be_rounded_to_its_own_dtype_only():
    def narrow(x):
        return (x - x.mean(-1, True)).exp() - 1

    def wide(x):
        return narrow(x.float()).to(x.dtype)

    inputs = (0.1 * R(16, 64).bfloat16(),)
    for kernel, reference in (narrow, narrow), (wide, narrow), (wide, wide):
        opcheck.check(kernel, reference=reference, inputs=inputs)
    failure(narrow, reference=wide, inputs=inputs)


def test_a_result_has_the_dtype_of_the_reference_or_of_the_case():
    def reference(x):
        return x.double().exp()

    for kernel in torch.exp, reference:
        opcheck.check(kernel, reference=reference, inputs=(R(9),))
    assert "out_dtype" in failure(lambda x: x.exp().half(), reference=reference, inputs=(R(9),))


def test_a_conversion_to_fp8_is_performed():
    def through(dtype):
        return lambda x: x.to(dtype).float() * 3

    reference = through(torch.float8_e4m3fn)
    opcheck.check(reference, reference=reference, inputs=(R(200),), order=0)
    for wrong in torch.float8_e5m2, torch.float32:
        failure(through(wrong), reference=reference, inputs=(R(200),), order=0)


def test_a_change_to_an_input_is_part_of_the_function():
    def reference(x, total):
        total += x
        return x * total

    opcheck.check(reference, reference=reference, inputs=(R(9), R(9)))
    assert "total_after" in failure(
        lambda x, t: x * (t + x), reference=reference, inputs=(R(9), R(9))
    )


def test_what_cannot_be_imported_is_named_with_its_line():
    def reference(x):
        return x.nextafter(x + 1)

    with pytest.raises(
        opcheck.SpecError, match=r"(?s)aten\.nextafter.*test_reference\.py:\d+: return x\.next"
    ):
        opcheck.check(reference, reference=reference, inputs=(R(4),))
    with pytest.raises(opcheck.SpecError, match=r"is random.*pass it in"):
        opcheck.check(torch.poisson, reference=lambda x: torch.poisson(x), inputs=(R(4).abs(),))


def test_results_that_are_all_zero_verify_nothing():
    def reference(x):
        return (x.tanh() - 2).relu()

    with pytest.raises(AssertionError, match=r"(?s)INCONCLUSIVE.*all zero"):
        opcheck.check(lambda x: 0 * x, reference=reference, inputs=(R(9),))


def test_results_that_are_nonzero_only_in_the_tails_can_fail_but_not_pass():
    def reference(x):
        return (x - 2).relu()

    def without_first(x):
        return torch.cat([0 * x[:1], reference(x[1:])])

    case = {"reference": reference, "inputs": (torch.linspace(-0.5, 0.5, 9),), "order": 0}
    with pytest.raises(AssertionError, match=r"(?s)INCONCLUSIVE.*all zero"):
        opcheck.check(reference, **case)
    with pytest.raises(opcheck.NotVerified):
        opcheck.check(without_first, **case)
    with pytest.raises(AssertionError, match=r"(?s)FAIL.*tails"):
        opcheck.check(lambda x: 0 * x, **case)


def test_an_import_that_differs_from_the_function_gives_no_verdict():
    calls = []

    def reference(x):
        calls.append(x)
        return x * math.sqrt(len(calls))

    with pytest.raises(AssertionError, match=r"(?s)INCONCLUSIVE.*different results"):
        opcheck.check(lambda x: x + 0, reference=reference, inputs=(R(9),))


def test_hunt_traces_each_trial():
    def reference(x):
        return x.softmax(-1)

    opcheck.hunt(reference, reference=reference, inputs=(R(4, 9),), trials=15)
    with pytest.raises(AssertionError, match="The shrunk case"):
        opcheck.hunt(
            lambda x: x.exp() / x.exp().sum(-1, True),
            reference=reference,
            inputs=(R(4, 9),),
            order=0,
        )


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_module(kind):
    opcheck.check(kind(4, 5, 2), reference=kind(4, 5, 2), inputs=(R(3, 2, 4),))


@pytest.mark.parametrize("doubled", [lambda t: t.repeat(1, 2), lambda t: t.repeat_interleave(2, 1)])
def test_a_table_that_holds_each_value_twice_keeps_its_values(doubled):
    table = doubled(torch.rand(3, 4))
    first = doubled(torch.arange(4)[None])[0].argsort(stable=True)[::2]
    case = {"reference": lambda x, table: x * table, "no_grad": ["table"]}

    def kernel(x, table):
        return x * doubled(table[:, first])

    opcheck.check(kernel, **case, inputs=(torch.randn(3, 8), table))
    with pytest.raises(AssertionError, match="FAIL"):
        opcheck.check(kernel, **case, inputs=(torch.randn(3, 8), torch.rand(3, 8)))
