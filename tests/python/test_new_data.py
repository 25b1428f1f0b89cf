"""The calls after the first: no check is dropped because of a case's size, form or dtype."""

import pytest
import torch
import torch.nn.functional as F
from verdicts import fails, passes


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(11)


def test_a_large_case_gets_new_real_values():
    def reference(x, w, gain):
        return (x @ w) * gain

    inputs = torch.randn(1100, 500), torch.randn(500, 500) / 20, torch.ones(500)
    passes(reference, reference, *inputs, order=0)
    fails(lambda x, w, gain: (x @ w) * gain**3, reference, *inputs, order=0)


ACTIVATIONS = {
    "softplus": F.softplus,
    "logsigmoid": F.logsigmoid,
    "elu": F.elu,
    "mish": F.mish,
    "gelu": F.gelu,
    "hardswish": F.hardswish,
    "relu6": F.relu6,
    "softsign": F.softsign,
    "atan": torch.atan,
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_the_tails_of_each_activation(name):
    right, x = ACTIVATIONS[name], torch.randn(16, 32)
    passes(right, right, x)
    fails(lambda x: right(x) + (x.abs() > 12), right, x, saying="tails")


@pytest.mark.parametrize(
    "guard", [lambda x: x.isfinite().all(), lambda x: x.sum().item() != 0, lambda x: x.max() < 20]
)
def test_tails_behind_an_assert(guard):
    def reference(x):
        assert guard(x)
        return x.tanh()

    x = torch.randn(16, 32)
    passes(torch.tanh, reference, x)
    fails(lambda x: x.tanh() * (x < 12), reference, x, saying="tails")


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float32])
def test_a_mask_of_all_ones_varies(dtype):
    def reference(scores, keep):
        return scores.masked_fill(keep == 0, -1e4).softmax(-1)

    inputs = torch.randn(6, 16), torch.ones(6, 16, dtype=dtype)
    passes(reference, reference, *inputs)
    fails(lambda scores, keep: scores.softmax(-1), reference, *inputs, order=0)


@pytest.mark.parametrize("shape", [(), (1,)])
def test_a_whole_number_stays_whole(shape):
    def reference(x, step):
        return x / (1 - 0.9**step)

    def kernel(x, step):
        return x / (1 - 0.9 ** int(step))

    passes(kernel, reference, torch.randn(40), torch.full(shape, 7.0), order=0)


@pytest.mark.parametrize("seed", range(4))
def test_a_small_bias_in_one_bf16_number(seed):
    def reference(x):
        return x.float().square().mean().bfloat16()

    def loss(count):
        return lambda x: (x.float().square().sum() / count).bfloat16()

    torch.manual_seed(seed)
    x = torch.randn(64).bfloat16()
    passes(loss(64), reference, x, order=0)
    fails(loss(63), reference, x, order=0)


@pytest.mark.parametrize(
    "reference", [lambda m, g: m.lerp(g, 1 - 0.9), lambda m, g: m + (1 - 0.9) * (g - m)]
)
def test_a_moving_average_may_round_both_weights(reference):
    m, g = torch.randn(2, 128, 128)
    passes(lambda m, g: 0.9 * m + (1 - 0.9) * g, reference, m, g)
    passes(reference, reference, m, g)
    beta = torch.tensor(0.9)
    passes(lambda m, g: beta * m + (1 - beta) * g, lambda m, g: 0.9 * m + (1 - 0.9) * g, m, g)
    fails(lambda m, g: 0.900001 * m + (1 - 0.9) * g, reference, m, g)


def test_values_that_the_reference_refuses_fail_no_kernel():
    def reference(x, q):
        return x.quantile(q.detach())

    passes(reference, reference, torch.randn(15), torch.tensor([0.0, 0.02, 0.9, 1.0]), order=0)


def test_a_weight_varies_even_if_other_inputs_cannot():
    def reference(high, low, weight):
        return (high - low).log() * weight

    low = torch.randn(8, 16)
    inputs = low + 0.1 + torch.rand(8, 16), low, torch.ones(16)
    [note] = passes(reference, reference, *inputs, order=0)["notes"]
    assert "high, low" in note
    fails(lambda a, b, weight: (a - b).log() / weight, reference, *inputs, order=0)


def test_equal_integers_vary_where_that_is_safe():
    x = torch.randn(3, 8)
    for reference, ints in (
        (lambda x, lengths: x * (torch.arange(8) < lengths[:, None]), torch.full((3,), 8)),
        (lambda x, padding: x * (1 - padding), torch.zeros(3, 8, dtype=torch.int32)),
        (lambda x, zero_point: x - zero_point, torch.tensor(0)),
    ):
        passes(reference, reference, x, ints)
        fails(lambda x, _: x * 1, reference, x, ints)
