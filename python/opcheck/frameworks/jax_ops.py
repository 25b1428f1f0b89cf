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
    q: Array, k: Array, v: Array, mask: Array | None, scale: float, causal: str, lse: bool
) -> Array:
    if lse or q.ndim not in (3, 4) or q.dtype == jnp.float64:
        raise NotImplementedError(
            "dot_product_attention has rank 3 or 4, an f32 softmax, no f32 lse"
        )
    bias, keep = (None, mask) if mask is None or mask.dtype == bool else (mask, None)
    if causal != "none":
        ahead = 0 if causal == "top_left" else k.shape[-2] - q.shape[-2]
        seen = jnp.tri(q.shape[-2], k.shape[-2], ahead, dtype=bool)
        keep = seen if keep is None else keep & seen
    q, k, v = (x.swapaxes(-2, -3) for x in (q, k, v))
    out = jax.nn.dot_product_attention(q, k, v, bias, keep, scale=scale).swapaxes(-2, -3)
    # JAX gives the mean of v for a row with nothing kept.
    return out if keep is None else jnp.where(keep.any(-1, keepdims=True), out, 0)
