"""Kernels that draw random numbers, from the reference's generator or from their own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from verdicts import fails, is_inconclusive, passes

RATE = 0.2


@pytest.fixture
def uniform():
    """Random numbers that no seed of PyTorch's moves."""
    generator = np.random.default_rng(0)
    return lambda *shape: torch.from_numpy(generator.random(shape, dtype=np.float32))


def dropout(x):
    return F.dropout(x, RATE)


class Masked(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, forward, backward):
        ctx.backward = backward
        return (x * forward).to(x.dtype)

    @staticmethod
    def backward(ctx, dy):
        return (dy * ctx.backward).to(dy.dtype), None, None


def mask(uniform, *shape, rate=RATE):
    return (uniform(*shape) >= rate) / (1 - rate)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_with_a_generator_of_its_own(uniform, dtype):
    def kernel(x):
        kept = mask(uniform, *x.shape)
        return Masked.apply(x, kept, kept)

    case = passes(kernel, dropout, torch.randn(32, 48).to(dtype))
    assert any("a bias of" in note for note in case["notes"])


def test_the_same_draws_are_compared_element_by_element():
    case = passes(dropout, dropout, torch.randn(32, 48))
    assert any("each element was compared" in note for note in case["notes"])
    fails(lambda x: dropout(x) * (1 + 1e-5), dropout, torch.randn(32, 48))


def last_column_always_kept(uniform, shape):
    kept = mask(uniform, *shape)
    kept[:, -1] = 1 / (1 - RATE)
    return kept


WRONG_MASKS = {
    "another rate": lambda u, shape: (u(*shape) >= RATE + 0.02) / (1 - RATE),
    "another rate, rescaled to match": lambda u, shape: mask(u, *shape, rate=RATE + 0.02),
    "no rescale": lambda u, shape: u(*shape) >= RATE,
    "the rate of keeping": lambda u, shape: (u(*shape) < RATE) / (1 - RATE),
    "shared between rows": lambda u, shape: mask(u, 1, shape[1]),
    "shared between columns": lambda u, shape: mask(u, shape[0], 1),
    "shared between blocks": lambda u, shape: mask(u, 4, 192).repeat(2, 1).view(shape),
    "shared by neighbours": lambda u, shape: mask(u, 32, 24).repeat_interleave(2, 1),
    "one column never dropped": last_column_always_kept,
    "none": lambda u, shape: torch.ones(shape),
}


@pytest.mark.parametrize("slip", WRONG_MASKS)
def test_a_wrong_mask(uniform, slip):
    fails(lambda x: x * WRONG_MASKS[slip](uniform, x.shape), dropout, torch.randn(32, 48))


def test_a_mask_that_every_call_shares(uniform):
    kept = mask(uniform, 32, 48)
    case = fails(lambda x: x * kept, dropout, torch.randn(32, 48))
    assert case["causes"][0]["cause"] == "repeated_draws"


@pytest.mark.parametrize("backward", ["no mask", "a new mask", "no rescale"])
def test_a_backward_pass_with_another_mask(uniform, backward):
    def kernel(x):
        kept = mask(uniform, *x.shape)
        other = {"no mask": 1, "a new mask": mask(uniform, *x.shape), "no rescale": kept > 0}
        return Masked.apply(x, kept, other[backward])

    fails(kernel, dropout, torch.randn(32, 48), saying="dx")


def attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, dropout_p=RATE, is_causal=True)


def attention_with(masks):
    def kernel(q, k, v):
        scores = q @ k.mT / q.shape[-1] ** 0.5
        weights = scores.masked_fill(torch.ones_like(scores).triu(1) > 0, -torch.inf).softmax(-1)
        return Masked.apply(weights, *masks(weights.shape)) @ v

    return kernel


def test_dropout_inside_attention(uniform):
    inputs = [torch.randn(2, 2, 16, 8) for _ in "qkv"]
    passes(attention_with(lambda shape: [mask(uniform, *shape)] * 2), attention, *inputs)
    for masks in (
        lambda shape: [uniform(*shape) >= RATE] * 2,
        lambda shape: [mask(uniform, *shape, rate=RATE / 2)] * 2,
        lambda shape: [mask(uniform, 2, 1, 16, 16)] * 2,
        lambda shape: [mask(uniform, 2, 2, 1, 16)] * 2,
        lambda shape: [mask(uniform, *shape), 1],
        lambda shape: [mask(uniform, *shape), mask(uniform, *shape)],
    ):
        fails(attention_with(masks), attention, *inputs)


def top_k(logits, k=8):
    return logits.masked_fill(logits < logits.topk(k).values[:, -1:], -torch.inf)


def top_p(logits, p=0.8, keeps_last=True):
    ordered, order = logits.sort(descending=True)
    shares = ordered.softmax(-1)
    beyond = shares.cumsum(-1) - keeps_last * shares > p
    beyond[:, 0] = False
    return logits.masked_fill(beyond.scatter(1, order, beyond), -torch.inf)


@pytest.mark.parametrize("cut", [top_k, top_p])
def test_sampling(uniform, cut):
    def reference(logits):
        return torch.multinomial(cut(logits).softmax(-1), 1)

    def gumbel(logits, rows=16):
        return (logits - (-uniform(rows, 100).log()).log()).argmax(-1, keepdim=True)

    logits = 2 * torch.randn(16, 100)
    passes(lambda x: gumbel(cut(x)), reference, logits)
    fails(lambda x: gumbel(cut(x) / 1.2), reference, logits)
    fails(lambda x: gumbel(cut(x), rows=1), reference, logits)
    fails(lambda x: x.argmax(-1, keepdim=True), reference, logits)
    if cut is top_k:
        case = fails(lambda x: gumbel(top_k(x, 9)), reference, logits)
        assert case["causes"][0]["cause"] == "impossible_outcome"
        fails(lambda x: gumbel(top_k(x, 7)), reference, logits)
    else:
        fails(lambda x: gumbel(top_p(x, 0.85)), reference, logits)
        fails(lambda x: gumbel(top_p(x, keeps_last=False)), reference, logits)


def test_stochastic_rounding(uniform):
    def store(x, noise):
        return ((x.view(torch.int32) + noise.int()) & -65536).view(torch.float32).bfloat16()

    def reference(x):
        return store(x, torch.randint(2**16, x.shape))

    x = torch.randn(64, 64)
    for rounding in (reference, lambda x: x.bfloat16()):
        passes(lambda x: store(x, uniform(64, 64) * 2**16), rounding, x, order=0)
        fails(lambda x: store(x, uniform(64, 64) * 2**15), rounding, x, order=0)
    fails(lambda x: x.bfloat16(), reference, x, order=0)
    fails(lambda x: store(x, uniform(1, 64) * 2**16), reference, x, order=0)


def test_normal_noise(uniform):
    def reference(x):
        return x + 0.1 * torch.randn_like(x)

    def box_muller(*shape):
        return (-2 * (1 - uniform(*shape)).log()).sqrt() * (2 * torch.pi * uniform(*shape)).cos()

    x = torch.randn(32, 32)
    passes(lambda x: x + 0.1 * box_muller(32, 32), reference, x)
    fails(lambda x: x + 0.105 * box_muller(32, 32), reference, x)
    fails(lambda x: x + 0.1 * 12**0.5 * (uniform(32, 32) - 0.5), reference, x)


def test_an_argument_named_seed_is_new_in_each_call():
    def kernel(x, seed, heeded=1):
        noise = np.random.default_rng(seed * heeded).random(x.shape)
        return x * (torch.from_numpy(noise) >= RATE) / (1 - RATE)

    def reference(x, seed):
        return dropout(x)

    passes(kernel, reference, torch.randn(32, 48), 7)
    fails(lambda x, seed: kernel(x, seed, heeded=0), reference, torch.randn(32, 48), 7)


def test_a_module_in_training_mode():
    def block(rate):
        return torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Dropout(rate))

    passes(block(RATE), block(RATE), torch.randn(24, 16))
    fails(block(RATE / 2), block(RATE), torch.randn(24, 16))
    fails(block(RATE).eval(), block(RATE), torch.randn(24, 16))


def test_the_users_generator_is_left_as_it_was():
    x, state = torch.randn(8, 48), torch.get_rng_state()
    passes(dropout, dropout, x)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_branch_on_a_draw_is_no_pass():
    def reference(x):
        return x * 2 if torch.rand(()) < 0.5 else x

    is_inconclusive(reference, reference, torch.randn(8), saying="random numbers")


def test_jax_keys():
    def reference(key, x):
        return jnp.where(jax.random.bernoulli(key, 1 - RATE, x.shape), x / (1 - RATE), 0)

    def from_bits(key, x, shape=(32, 48)):
        return x * (jax.random.bits(key, shape) % 1000 >= 1000 * RATE) / (1 - RATE)

    x = jax.random.normal(jax.random.key(1), (32, 48))
    key = jax.random.key(0)
    passes(jax.jit(reference), reference, jax.random.PRNGKey(0), x, order=0)
    passes(jax.jit(from_bits), reference, key, x)
    fails(jax.jit(lambda key, x: from_bits(key, x, (1, 48))), reference, key, x)
    fails(jax.jit(lambda key, x: from_bits(jax.random.key(3), x)), reference, key, x)


def test_jax_samplers():
    def reference(key, logits):
        return jax.random.categorical(key, logits)

    def inverse(key, logits, temperature=1.0):
        below = jax.nn.softmax(logits / temperature).cumsum(-1)[:, :-1]
        return (below < jax.random.uniform(key, (len(logits), 1))).sum(-1)

    key, logits = jax.random.key(0), jax.random.normal(jax.random.key(1), (16, 20))
    passes(inverse, reference, key, logits)
    fails(lambda key, logits: inverse(key, logits, 1.2), reference, key, logits)

    def noisy(key, x):
        return x + jax.random.normal(key, x.shape)

    passes(noisy, noisy, key, logits, order=0)
    fails(lambda key, x: x + 1.05 * jax.random.normal(key, x.shape), noisy, key, logits)
