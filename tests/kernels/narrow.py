"""NumPy kernels that round or approximate on purpose, and wrong ones that err about as much."""

import numpy as np

F32 = np.float32


def f16(x):
    return x.astype(np.float16).astype(F32)


def cut(x, bits):
    return (np.asarray(x, F32).view(np.uint32) >> 23 - bits << 23 - bits).view(F32)


def bf16(x):
    word = np.asarray(x, F32).view(np.uint32)
    return cut((word + 0x7FFF + (word >> 16 & 1)).view(F32), 7)


def same(x):
    return x


def product(a, b, narrow=same, lanes=1, block=1):
    """a @ b, added from the last term to the first, with each lane's totals rounded."""
    if narrow is same:
        return a @ b
    totals = [F32(0)] * lanes
    for turn, k in enumerate(reversed(range(0, a.shape[-1], block))):
        part = a[..., k : k + block] @ b[..., k : k + block, :]
        totals[turn % lanes] = narrow(totals[turn % lanes] + part)
    return sum(totals)


def attention(scores=same, weights=same, total=same, weighted_sum=same, lost=0, block=1):
    def kernel(q, k, v):
        s = product(q, k.swapaxes(-1, -2), scores) / F32(np.sqrt(q.shape[-1]))
        p = np.exp(s - F32(1.3))[..., : s.shape[-1] - lost]
        sums = product(p, np.ones((p.shape[-1], 1), F32), total)
        return product(weights(p), v[..., : p.shape[-1], :], weighted_sum, block=block) / sums

    return kernel


attention_f16_scores = attention(scores=f16)
attention_f16_total = attention(total=f16)
attention_f16_sum = attention(weighted_sum=f16)
attention_bf16_blocks = attention(weighted_sum=bf16, block=8)
attention_bf16_weights = attention(weights=bf16)
attention_f16_sum_lost_key = attention(weighted_sum=f16, lost=1)


def attention_bf16_operands(q, k, v):
    p = np.exp2(bf16(q * F32(np.log2(np.e) / np.sqrt(q.shape[-1]))) @ bf16(k).swapaxes(-1, -2))
    return p @ v / p.sum(-1, keepdims=True)


def matmul_f16_lanes(x, y):
    return product(x, y, f16, lanes=3)


def matmul_bf16_lost_term(x, y):
    return product(x[:, :-1], y[:-1], bf16)


def matmul_f16_scaled(x, y):
    return product(x, y, f16) * F32(1.004)


def matmul_cut_operands(x, y):
    return cut(x, 7) @ cut(y, 7)


def biased_f16_sum(x, w, b):
    for k in range(len(w)):
        b = f16(b + x[:, k, None] * w[k])
    return -b


def matmul_int8(x, y):
    scale = np.abs(x).max(-1, keepdims=True) / F32(127)
    return np.round(x / scale) * scale @ y


def blocks_cut_scale(x, scale):
    return (x * cut(scale, 10)).sum(-1)


def blocks_cut_root(x, scale):
    return (x * cut(np.sqrt(np.abs(scale)), 10)).sum(-1)


def gelu(x, tanh=np.tanh, cubic=0.044715, narrow=same):
    inner = narrow(F32(0.7978845608) * narrow(x + narrow(F32(cubic) * x * x * x)))
    return narrow(x / 2 * narrow(1 + narrow(tanh(inner))))


def gelu_f16_table(x):
    return f16(gelu(f16(x)))


def gelu_bf16_steps(x):
    return gelu(x, narrow=bf16)


def gelu_interpolated_tanh(x):
    knots = np.linspace(-10, 10, 641)
    return gelu(x, tanh=lambda u: np.interp(u, knots, np.tanh(knots)).astype(F32))


def gelu_mistyped(x):
    return gelu(x, cubic=0.0447)


def layer_norm(x, weight, bias, narrow=same, fewer=0):
    centred = narrow(x - narrow(x.mean(-1, keepdims=True)))
    variance = (centred * centred).sum(-1, keepdims=True) / F32(x.shape[-1] - fewer)
    return narrow(narrow(centred / np.sqrt(variance + F32(1e-5))) * weight) + bias


def layer_norm_bf16_steps(x, weight, bias):
    return layer_norm(x, weight, bias, bf16)


def layer_norm_unbiased(x, weight, bias):
    return layer_norm(x, weight, bias, fewer=1)


def layer_norm_f16_unbiased(x, weight, bias):
    return layer_norm(x, weight, bias, f16, fewer=1)


def logsumexp(x):
    top = x.max(-1, keepdims=True)
    return top + np.log(np.exp(x - top).sum(-1, keepdims=True))


def softmax_by_logsumexp(x):
    return np.exp(x - logsumexp(x))


def softmax_f16_total(x):
    return np.exp(x) / product(np.exp(x), np.ones((x.shape[-1], 1), F32), f16)


def loss_bf16_logits(x, w):
    return logsumexp(bf16(x @ w.T)).mean()


def flushed(x):
    return np.where(np.abs(x) < np.finfo(F32).tiny, F32(0), x)


def mul_flushed(x, y):
    return flushed(flushed(x) * flushed(y))


def mul_halves_subnormals(x, y):
    return (x * y + flushed(x * y)) / 2


def mul_drops_small(x, y):
    return np.where(np.abs(x * y) < 1e-30, F32(0), x * y)


def centred_bf16_logits(x, w):
    logits = bf16(x @ w.T)
    return logits - logits.max(-1, keepdims=True)


def blocks_f16_scale(x, scale):
    return (x * f16(scale)).sum(-1)


def blocks_scaled(x, scale):
    return blocks_f16_scale(x, scale) * F32(1.002)


def rms_norm_lost_square(x, weight):
    x = x.astype(F32)
    mean = (x * x)[:, :-1].sum(-1, keepdims=True) / F32(x.shape[-1])
    return (x / np.sqrt(mean + F32(1e-6)) * weight).astype(np.float16)


def error_f16_steps(x, y):
    return np.square(x - y).astype(F32).mean()


def error_f16_shifted(x, y):
    difference = f16(F32(1.3) * (x.astype(F32) - y)) / F32(1.3)
    return np.square(difference).mean()


def error_f16_unbiased(x, y):
    return np.square(x - y).astype(F32).sum() / F32(x.size - 1)
