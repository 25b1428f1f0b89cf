"""The library's ops on MindSpore's own."""

from mindspore import Tensor, ops


def matmul(x: Tensor, y: Tensor, trans_x: bool, trans_y: bool) -> Tensor:
    x = x.swapaxes(-1, -2) if trans_x and x.ndim > 1 else x
    return ops.matmul(x, y.swapaxes(-1, -2) if trans_y and y.ndim > 1 else y)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, trans_w: bool) -> Tensor:
    return ops.dense(x, weight if trans_w else weight.T, bias)


def fused_gemm_epilogue(
    x: Tensor, y: Tensor, bias: Tensor, trans_x: bool, trans_y: bool, activation: str
) -> Tensor:
    z = linear(ops.movedim(x, 0, -1) if trans_x else x, y, bias, trans_y)
    if activation.startswith("gelu"):
        return gelu(z, "tanh" if activation == "gelu" else "none")
    return ops.relu(z) if activation == "relu" else z


def gemm(
    a: Tensor, b: Tensor, c: Tensor | None, trans_a: bool, trans_b: bool, alpha: float, beta: float
) -> Tensor:
    product = alpha * ops.MatMul(trans_a, trans_b)(a, b)
    return product if c is None or beta == 0 else product + beta * c


def relu(x: Tensor) -> Tensor:
    return ops.relu(x)


def silu(x: Tensor) -> Tensor:
    return ops.silu(x)


def gelu(x: Tensor, approximate: str) -> Tensor:
    return ops.gelu(x, approximate=approximate)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return ops.silu(gate) * up


def add_n(xs: list[Tensor]) -> Tensor:
    return ops.addn(xs)


def softmax(x: Tensor, axis: int) -> Tensor:
    return ops.softmax(x, axis)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    return ops.log_softmax(x, axis)


def layer_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, axis: int, eps: float
) -> Tensor:
    weight = ops.ones(x.shape[axis:], x.dtype) if weight is None else weight
    bias = ops.zeros(x.shape[axis:], x.dtype) if bias is None else bias
    return ops.LayerNorm(axis, axis, float(eps))(x, weight, bias)[0]


def cross_entropy(logits: Tensor, labels: Tensor, reduction: str, ignore_index: int) -> Tensor:
    rows = logits.reshape(-1, logits.shape[-1])
    loss = ops.cross_entropy(
        rows, labels.flatten().int(), ignore_index=ignore_index, reduction=reduction
    )
    return loss.reshape(labels.shape) if reduction == "none" else loss
