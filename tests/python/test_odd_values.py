"""Special values, NaN in unread memory, thresholds, batches, and Python numbers in a hunt."""

import pytest
import torch
import torch.nn.functional as F
from verdicts import fails, is_inconclusive, passes

import opcheck

SPECIAL = {"special_values": True, "order": 0}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def hunt_fails(kernel, reference, *inputs, saying, **keys):
    with pytest.raises(opcheck.NotVerified, match=f"(?s)FAIL.*{saying}"):
        opcheck.hunt(kernel, reference=reference, inputs=inputs, **keys)


@pytest.mark.parametrize(
    ("kernel", "reference", "saying"),
    [
        (lambda x: torch.where(x > 0, x, 0), torch.relu, "a NaN in .* vanishes"),
        (lambda x: x.nan_to_num(-1e30, torch.inf).amax(1), lambda x: x.amax(1), "a NaN in x"),
        (lambda x: x.clamp(max=3e38).sum(1), lambda x: x.sum(1), "an infinity in x"),
        (lambda x: x.clamp(max=88).exp(), torch.exp, "the worst at"),
        (lambda x: (x * x).sqrt(), torch.abs, "the worst at"),
    ],
)
def test_special_values(kernel, reference, saying):
    x = torch.randn(6, 40)
    passes(kernel, reference, x, order=0)
    fails(kernel, reference, x, **SPECIAL, saying=f'{saying}.*"special_values": false')
    passes(reference, reference, x, **SPECIAL)


@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        (lambda x: x / (1 + (-x).exp()), F.silu),
        (lambda x: 0.5 * x * torch.erfc(-x * 0.5**0.5), F.gelu),
        (lambda x: x.relu(), lambda x: torch.where(x > 0, x, 0)),
        (lambda x: x.tril().sum(1), lambda x: (x * torch.ones_like(x).tril()).sum(1)),
        (lambda x: (x - x.logsumexp(1, True)).exp(), lambda x: x.softmax(1)),
    ],
)
def test_another_formula_may_differ_where_the_reference_says_nothing(kernel, reference):
    passes(kernel, reference, torch.randn(6, 40), **SPECIAL)


def test_special_values_keep_to_the_constraints():
    x, bounds = torch.randn(40), {"x": {"min": -50, "max": 50}}
    passes(lambda x: x.clamp(max=88).exp(), lambda x: x.exp(), x, **SPECIAL, constraints=bounds)


def test_a_kernel_that_flushes_is_told_the_setting():
    def kernel(x):
        return torch.where(x.abs() < 2**-126, 0, x).log()

    x = torch.rand(40) + 0.1
    fails(kernel, torch.log, x, **SPECIAL, saying='"precision": {"flush": true}')
    passes(kernel, torch.log, x, **SPECIAL, precision={"flush": True})


def pooled(x, lengths):
    return torch.where(torch.arange(x.shape[1]) < lengths[:, None], x, 0).sum(1)


def test_nan_in_padding():
    def multiplied(x, lengths):
        return (x * (torch.arange(x.shape[1]) < lengths[:, None])).sum(1)

    inputs = torch.randn(3, 20), torch.tensor([20, 7, 13])
    passes(multiplied, pooled, *inputs)
    fails(multiplied, pooled, *inputs, nan_unread=True, saying='"nan_unread": false')
    passes(pooled, pooled, *inputs, nan_unread=True)
    passes(multiplied, multiplied, *inputs, nan_unread=True)
    hunt_fails(multiplied, pooled, *inputs, trials=25, saying="NaN where x is not read")


def test_nan_in_the_free_pages_of_a_cache():
    def gathered(cache, pages):
        return cache[pages].sum(0)

    def weighted(cache, pages):
        return F.one_hot(pages, len(cache)).float().sum(0) @ cache

    inputs = torch.randn(12, 8), torch.tensor([7, 2, 9])
    fails(weighted, gathered, *inputs, nan_unread=True, saying="does not read")
    inputs[0][0] = torch.nan
    fails(weighted, gathered, *inputs, order=0, saying="does not read")


def test_an_element_that_loses_to_a_maximum_is_still_read():
    def reference(x):
        return torch.where(x > 0, x, 0)

    passes(torch.relu, reference, torch.randn(40), nan_unread=True)


def looked_up(table, at, is_inside=lambda at, last: (at > 0) & (at < last)):
    last, at = len(table) - 1, (at + 1) * 4
    at = torch.where(is_inside(at, last), at, at.detach().clamp(0, last))
    low = at.detach().floor().long()
    return torch.lerp(table[low], F.pad(table, (0, 1))[low + 1], at - low)


def test_a_slope_that_neither_side_has():
    def reference(table, at):
        grid = torch.stack([at, 0 * at], -1)[None, None]
        rows = table.expand(1, 1, 2, -1)
        return F.grid_sample(rows, grid, "bilinear", "border", True).flatten()

    def wrong(table, at):
        return looked_up(table, at, lambda at, last: (at >= 0) & (at <= last))

    table, at = torch.arange(9) + torch.rand(9), 2.2 * torch.rand(60) - 1.1
    passes(wrong, reference, table, at)
    fails(wrong, reference, table, at, thresholds=True, saying="neither side")
    fails(wrong, reference, table, torch.linspace(-1, 1, 9), saying="neither side")
    passes(looked_up, reference, table, at, thresholds=True)
    passes(looked_up, reference, table, torch.linspace(-1, 1, 9))


def test_either_side_of_a_bound_passes_but_not_the_other_branch():
    def strict(x):
        return torch.where((x > -0.75) & (x < 1.5), x, x.detach().clamp(-0.75, 1.5))

    x = torch.randn(80)
    passes(strict, lambda x: x.clamp(-0.75, 1.5), x, thresholds=True)
    passes(lambda x: x * (x >= 0.5), lambda x: x * (x > 0.5), x)
    fails(lambda x: x * (x >= 0.5), lambda x: x * (x > 0.5), x, thresholds=True, saying="branch")


def in_chunks(x, w, chunk):
    total = 0
    for start in range(0, len(w), chunk):
        part = 0
        for k in range(start, min(start + chunk, len(w))):
            part = part + x[:, k, None] * w[k]
        total = total + part
    return total


def test_batch_invariance():
    def reference(x, w):
        return x @ w

    keys = {"same_bits": "batch", "order": 0}
    inputs = torch.randn(12, 12), torch.randn(12, 5)
    passes(lambda x, w: in_chunks(x, w, 4), reference, *inputs, **keys)
    for kernel in (
        lambda x, w: in_chunks(x, w, 4 if len(x) > 1 else 2),
        lambda x, w: in_chunks(x, w, 4 if len(x) < 100 else 12),
        lambda x, w: in_chunks(x / x.abs().max(), w, 4) * x.abs().max(),
    ):
        passes(kernel, reference, *inputs, order=0)
        fails(kernel, reference, *inputs, **keys, saying="depend on its batch")
    is_inconclusive(torch.sum, torch.sum, inputs[0], **keys, saying="independent rows")


def test_a_hunt_varies_python_numbers():
    def reference(x, slope, count, block):
        return F.leaky_relu(x, slope)[:, :count]

    inputs, keys = (torch.randn(4, 16), 0.0, 8, 16), {"trials": 25, "vary": ["values"]}

    def right(x, slope, count, block):
        return reference(x.view(-1, block), slope, count, block)

    def no_slope(x, slope, count, block):
        return x.relu()[:, :count]

    def even_counts(x, slope, count, block):
        return F.pad(reference(x, slope, count // 2 * 2, block), (0, count % 2))

    opcheck.hunt(right, reference=reference, inputs=inputs, **keys)
    hunt_fails(no_slope, reference, *inputs, **keys, saying="slope = 0.")
    hunt_fails(even_counts, reference, *inputs, **keys, saying="count = [79]")


def test_a_hunt_tries_the_index_that_the_reference_excludes():
    def reference(table, slots):
        return torch.where((slots >= 0)[:, None], table[slots], 0)

    inputs, keys = (torch.randn(9, 4), torch.tensor([3, 0, 8, 5, 3])), {"trials": 30}
    hunt_fails(lambda table, slots: table[slots], reference, *inputs, **keys, saying="ignored")
    opcheck.hunt(reference, reference=reference, inputs=inputs, **keys)


def capped(q, k, v):
    scores = q @ k.T
    scores = 5 * (scores / 5).tanh()
    return scores.softmax(-1) @ v


@pytest.mark.parametrize(
    ("kernel", "saying"),
    [
        (lambda q, k, v: (q @ k.T).softmax(-1) @ v, "tanh is left out.*test_odd_values.py:"),
        (lambda q, k, v: capped(q, v, v), "v is used in place of k"),
        (
            lambda q, k, v: capped(q, F.pad(k, (0, 0, 0, 3)), F.pad(v, (0, 0, 0, 3))),
            "exponentials add up to 3",
        ),
    ],
)
def test_a_cause_names_the_step_of_the_reference(kernel, saying):
    fails(kernel, capped, *(torch.randn(n, 8) for n in (6, 13, 13)), order=0, saying=saying)


def test_a_result_that_underflows_everywhere_verifies_nothing():
    x = 0.1 + 0.1 * torch.rand(2, 100)
    is_inconclusive(lambda x: 0 * x.sum(1), lambda x: x.prod(1), x, order=0)
