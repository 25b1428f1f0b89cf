"""The library's ops on JAX's own. Each function stands alone, since `opcheck init` copies it."""

import jax
import jax.numpy as jnp
from jax import Array


def matmul(x: Array, y: Array, trans_x: bool, trans_y: bool) -> Array:
    return (x.mT if trans_x and x.ndim > 1 else x) @ (y.mT if trans_y and y.ndim > 1 else y)


def mul(x: Array, y: Array, x_num_col_dims: int, y_num_col_dims: int) -> Array:
    left = jax.lax.collapse(x, x_num_col_dims)
    return jnp.tensordot(left, jax.lax.collapse(y, 0, y_num_col_dims), axes=1)


def linear(x: Array, weight: Array, bias: Array | None, trans_w: bool) -> Array:
    out = x @ (weight.T if trans_w else weight)
    return out if bias is None else out + bias


def fused_gemm_epilogue(
    x: Array, y: Array, bias: Array, trans_x: bool, trans_y: bool, activation: str
) -> Array:
    z = (jnp.moveaxis(x, 0, -1) if trans_x else x) @ (y.T if trans_y else y) + bias
    if activation.startswith("gelu"):
        return jax.nn.gelu(z, approximate=activation == "gelu")
    return jax.nn.relu(z) if activation == "relu" else z


def gemm(
    a: Array, b: Array, c: Array | None, trans_a: bool, trans_b: bool, alpha: float, beta: float
) -> Array:
    out = alpha * ((a.T if trans_a else a) @ (b.T if trans_b else b))
    return out if c is None or beta == 0 else out + beta * c


def relu(x: Array) -> Array:
    return jax.nn.relu(x)


def silu(x: Array) -> Array:
    return jax.nn.silu(x)


def gelu(x: Array, approximate: str) -> Array:
    return jax.nn.gelu(x, approximate=approximate == "tanh")


def swiglu(gate: Array, up: Array) -> Array:
    return jax.nn.silu(gate) * up


def add_n(xs: list[Array]) -> Array:
    return jnp.stack(xs).sum(0)


def softmax(x: Array, axis: int) -> Array:
    return jax.nn.softmax(x, axis)


def log_softmax(x: Array, axis: int) -> Array:
    return jax.nn.log_softmax(x, axis)


def layer_norm(x: Array, weight: Array | None, bias: Array | None, axis: int, eps: float) -> Array:
    centred = x - x.mean(tuple(range(axis % x.ndim, x.ndim)), keepdims=True)
    variance = jnp.square(centred).mean(tuple(range(axis % x.ndim, x.ndim)), keepdims=True)
    out = centred * jax.lax.rsqrt(variance + eps)
    out = out if weight is None else out * weight
    return out if bias is None else out + bias


def rms_norm(x: Array, weight: Array | None, axis: int, eps: float) -> Array:
    power = jnp.square(x).mean(tuple(range(axis % x.ndim, x.ndim)), keepdims=True)
    out = x * jax.lax.rsqrt(power + eps)
    return out if weight is None else out * weight


def cross_entropy(logits: Array, labels: Array, reduction: str, ignore_index: int) -> Array:
    counted = labels != ignore_index
    chosen = jnp.where(counted, labels, 0)[..., None]
    losses = -jnp.take_along_axis(jax.nn.log_softmax(logits), chosen, -1)[..., 0]
    losses = jnp.where(counted, losses, 0)
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.mean(where=counted)


def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    *lengths: Array,
    scale: float,
    causal: str,
    lse: bool,
    window_left: int = -1,
    window_right: int = -1,
    softcap: float = 0,
) -> Array:
    if lengths or softcap:
        raise NotImplementedError("this function takes no lengths and no cap")
    if lse or q.ndim not in (3, 4) or q.dtype == jnp.float64:
        raise NotImplementedError(
            "dot_product_attention has rank 3 or 4, an f32 softmax, no f32 lse"
        )
    bias, keep = (None, mask) if mask is None or mask.dtype == bool else (mask, None)
    queries, keys = q.shape[-2], k.shape[-2]
    ahead = 0 if causal == "top_left" else keys - queries
    right = window_right if causal == "none" else 0
    rules = [jnp.tri(queries, keys, ahead + right, dtype=bool)] if right >= 0 else []
    if window_left >= 0:
        rules.append(~jnp.tri(queries, keys, ahead - window_left - 1, dtype=bool))
    for seen in rules:
        keep = seen if keep is None else keep & seen
    q, k, v = (x.swapaxes(-2, -3) for x in (q, k, v))
    out = jax.nn.dot_product_attention(q, k, v, bias, keep, scale=scale).swapaxes(-2, -3)
    # JAX gives the mean of v for a row with nothing kept.
    return out if keep is None else jnp.where(keep.any(-1, keepdims=True), out, 0)


def conv(
    x: Array,
    weight: Array,
    bias: Array | None,
    stride: int | list[int],
    padding: int | list[int],
    dilation: int | list[int],
    groups: int,
) -> Array:
    axes = x.ndim - 2
    steps, pads, gaps = (
        n if isinstance(n, list) else [n] * axes for n in (stride, padding, dilation)
    )
    out = jax.lax.conv_general_dilated(
        x, weight, steps, [(n, n) for n in pads], rhs_dilation=gaps, feature_group_count=groups
    )
    return out if bias is None else out + bias.reshape(-1, *[1] * axes)


def cumsum(x: Array, axis: int) -> Array:
    return jnp.cumsum(x, axis)


def linear_recurrence(a: Array, x: Array, initial: Array | None, axis: int) -> Array:
    def step(h: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        h = now[0] * h + now[1]
        return h, h

    a, x = jnp.moveaxis(a, axis, 0), jnp.moveaxis(x, axis, 0)
    start = jnp.zeros(x.shape[1:], x.dtype) if initial is None else initial
    return jnp.moveaxis(jax.lax.scan(step, start, (a, x))[1], 0, axis)


def causal_conv1d(x: Array, weight: Array, bias: Array | None, activation: str) -> Array:
    channels, width = weight.shape
    z = jax.lax.conv_general_dilated(
        x, weight[:, None], [1], [(width - 1, 0)], feature_group_count=channels
    )
    z = z if bias is None else z + bias[:, None]
    return jax.nn.silu(z) if activation == "silu" else z


def rope(x: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    size = 2 * cos.shape[-1]
    a, b = (x[..., 0:size:2], x[..., 1:size:2]) if interleaved else jnp.split(x[..., :size], 2, -1)
    turned = jnp.stack([a * cos - b * sin, a * sin + b * cos], -1 if interleaved else -2)
    return jnp.concatenate(
        [jax.lax.collapse(turned, x.ndim - 1).astype(x.dtype), x[..., size:]], -1
    )


def embedding(weight: Array, ids: Array, padding_idx: int | None) -> Array:
    rows = weight[ids]
    if padding_idx is None:
        return rows
    is_padding = ids[..., None] == padding_idx % len(weight)
    return jnp.where(is_padding, jax.lax.stop_gradient(rows), rows)


def topk_routing(
    logits: Array, bias: Array | None, k: int, scores: str, renormalize: bool
) -> tuple[Array, Array]:
    score = jax.nn.softmax(logits) if scores == "softmax" else jax.nn.sigmoid(logits)
    ids = jax.lax.top_k(score if bias is None else score + bias, k)[1]
    weights = jnp.take_along_axis(score, ids, -1)
    return weights / weights.sum(-1, keepdims=True) if renormalize else weights, ids
