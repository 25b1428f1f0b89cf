"""The library's ops on Paddle's own."""

import paddle
from paddle import Tensor
from paddle.nn import functional


def matmul(x: Tensor, y: Tensor, trans_x: bool, trans_y: bool) -> Tensor:
    return paddle.matmul(x, y, trans_x, trans_y)


def mul(x: Tensor, y: Tensor, x_num_col_dims: int, y_num_col_dims: int) -> Tensor:
    if paddle.in_dynamic_mode():
        attributes = "x_num_col_dims", x_num_col_dims, "y_num_col_dims", y_num_col_dims
        return paddle._legacy_C_ops.mul(x, y, *attributes)
    return paddle._C_ops.matmul_with_flatten(x, y, x_num_col_dims, y_num_col_dims)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, trans_w: bool) -> Tensor:
    """The functional form, which the layer must match bit for bit."""
    weight = weight.T if trans_w else weight
    out = functional.linear(x, weight, bias)
    layer = paddle.nn.Linear(1, 1)
    layer._parameters.update(weight=weight.detach(), bias=None if bias is None else bias.detach())
    if paddle.in_dynamic_mode() and layer(x.detach()).numpy().tobytes() != out.numpy().tobytes():
        raise AssertionError("nn.Linear differs from functional.linear")
    return out


def fused_gemm_epilogue(
    x: Tensor, y: Tensor, bias: Tensor, trans_x: bool, trans_y: bool, activation: str
) -> Tensor:
    if x.place.is_gpu_place() and activation != "gelu_erf":
        return paddle.incubate.nn.functional.fused_linear_activation(
            x, y, bias, trans_x, trans_y, activation
        )
    z = paddle.matmul(paddle.moveaxis(x, 0, -1) if trans_x else x, y, False, trans_y) + bias
    if activation.startswith("gelu"):
        return functional.gelu(z, activation == "gelu")
    return functional.relu(z) if activation == "relu" else z


def gemm(
    a: Tensor, b: Tensor, c: Tensor | None, trans_a: bool, trans_b: bool, alpha: float, beta: float
) -> Tensor:
    if c is None or beta == 0:
        return alpha * paddle.matmul(a, b, trans_a, trans_b)
    return paddle.addmm(c, a.T if trans_a else a, b.T if trans_b else b, beta=beta, alpha=alpha)


def relu(x: Tensor) -> Tensor:
    return functional.relu(x)


def silu(x: Tensor) -> Tensor:
    return functional.silu(x)


def gelu(x: Tensor, approximate: str) -> Tensor:
    return functional.gelu(x, approximate == "tanh")


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return paddle.incubate.nn.functional.swiglu(gate, up)


def add_n(xs: list[Tensor]) -> Tensor:
    return paddle.add_n(xs)


def softmax(x: Tensor, axis: int) -> Tensor:
    return functional.softmax(x, axis)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    return functional.log_softmax(x, axis)


def layer_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, axis: int, eps: float
) -> Tensor:
    weight, bias = (None if each is None else each.flatten() for each in (weight, bias))
    return functional.layer_norm(x, list(x.shape[axis:]), weight, bias, eps)


def rms_norm(x: Tensor, weight: Tensor | None, axis: int, eps: float) -> Tensor:
    return functional.rms_norm(x, list(x.shape[axis:]), weight, eps)


def cross_entropy(logits: Tensor, labels: Tensor, reduction: str, ignore_index: int) -> Tensor:
    loss = functional.cross_entropy(logits, labels, reduction=reduction, ignore_index=ignore_index)
    return loss.reshape(labels.shape) if reduction == "none" else loss


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    *lengths: Tensor,
    scale: float,
    causal: str,
    lse: bool,
    **extensions: float,
) -> Tensor:
    if lengths or extensions:
        raise NotImplementedError("scaled_dot_product_attention has no lengths, window or cap")
    if (
        lse
        or q.ndim not in (3, 4)
        or causal == "bottom_right"
        or (mask is not None and causal != "none")
    ):
        raise NotImplementedError("scaled_dot_product_attention has no lse and one kind of mask")
    is_batched = q.ndim == 4
    q, k, v = ((x if is_batched else x.unsqueeze(0)).transpose([0, 2, 1, 3]) for x in (q, k, v))
    out = functional.scaled_dot_product_attention(
        q, k, v, mask, is_causal=causal == "top_left", scale=scale
    )
    out = out.transpose([0, 2, 1, 3])
    return out if is_batched else out.squeeze(0)
