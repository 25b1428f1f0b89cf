"""The library's ops on PyTorch's own. Each stands alone, since `opcheck init` copies it."""

import torch
from torch import Tensor
from torch.nn import functional


def matmul(x: Tensor, y: Tensor, trans_x: bool, trans_y: bool) -> Tensor:
    return (x.mT if trans_x and x.dim() > 1 else x) @ (y.mT if trans_y and y.dim() > 1 else y)


def mul(x: Tensor, y: Tensor, x_num_col_dims: int, y_num_col_dims: int) -> Tensor:
    left = x.flatten(x_num_col_dims)
    return torch.tensordot(left, y.flatten(0, y_num_col_dims - 1), dims=1)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, trans_w: bool) -> Tensor:
    return functional.linear(x, weight if trans_w else weight.T, bias)


def fused_gemm_epilogue(
    x: Tensor, y: Tensor, bias: Tensor, trans_x: bool, trans_y: bool, activation: str
) -> Tensor:
    z = functional.linear(x.movedim(0, -1) if trans_x else x, y if trans_y else y.T, bias)
    if activation.startswith("gelu"):
        return functional.gelu(z, approximate="tanh" if activation == "gelu" else "none")
    return functional.relu(z) if activation == "relu" else z


def gemm(
    a: Tensor, b: Tensor, c: Tensor | None, trans_a: bool, trans_b: bool, alpha: float, beta: float
) -> Tensor:
    a, b = a.T if trans_a else a, b.T if trans_b else b
    return alpha * (a @ b) if c is None else torch.addmm(c, a, b, alpha=alpha, beta=beta)


def relu(x: Tensor) -> Tensor:
    return functional.relu(x)


def silu(x: Tensor) -> Tensor:
    return functional.silu(x)


def gelu(x: Tensor, approximate: str) -> Tensor:
    return functional.gelu(x, approximate=approximate)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


def add_n(xs: list[Tensor]) -> Tensor:
    return torch.stack(xs).sum(0)


def softmax(x: Tensor, axis: int) -> Tensor:
    return functional.softmax(x, axis)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    return functional.log_softmax(x, axis)


def layer_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, axis: int, eps: float
) -> Tensor:
    return functional.layer_norm(x, x.shape[axis:], weight, bias, eps)


def rms_norm(x: Tensor, weight: Tensor | None, axis: int, eps: float) -> Tensor:
    return functional.rms_norm(x, x.shape[axis:], weight, eps)


def cross_entropy(logits: Tensor, labels: Tensor, reduction: str, ignore_index: int) -> Tensor:
    rows = logits.reshape(-1, logits.shape[-1])
    loss = functional.cross_entropy(
        rows, labels.flatten().long(), reduction=reduction, ignore_index=ignore_index
    )
    return loss.reshape(labels.shape) if reduction == "none" else loss


def attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float, causal: str, lse: bool
) -> Tensor:
    if lse:
        raise NotImplementedError("scaled_dot_product_attention does not return lse")
    is_causal = causal == "top_left" and mask is None
    if causal != "none" and not is_causal:
        queries, keys = q.shape[-2], k.shape[-2]
        seen = torch.ones(queries, keys, dtype=torch.bool, device=q.device)
        seen = seen.tril(0 if causal == "top_left" else keys - queries)
        hidden = -torch.inf if mask is not None and mask.is_floating_point() else False
        mask = seen if mask is None else torch.where(seen, mask, hidden)
    grouped = q.dim() > 2 and k.shape[-3] != q.shape[-3]
    return functional.scaled_dot_product_attention(
        q, k, v, mask, is_causal=is_causal, scale=scale, enable_gqa=grouped
    )
