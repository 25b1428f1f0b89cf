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


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    labels: Tensor,
    bias: Tensor | None,
    reduction: str,
    ignore_index: int,
) -> Tensor:
    logits = functional.linear(x, weight, bias).reshape(-1, len(weight))
    loss = functional.cross_entropy(
        logits, labels.flatten().long(), reduction=reduction, ignore_index=ignore_index
    )
    return loss.reshape(labels.shape) if reduction == "none" else loss


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    k_lengths: Tensor | None = None,
    q_lengths: Tensor | None = None,
    *,
    scale: float,
    causal: str,
    lse: bool,
    window_left: int = -1,
    window_right: int = -1,
    softcap: float = 0,
) -> Tensor:
    if lse:
        raise NotImplementedError("scaled_dot_product_attention does not return lse")
    query = torch.arange(q.shape[-2], device=q.device)[:, None]
    key = torch.arange(k.shape[-2], device=q.device)
    queries, keys = (
        x.shape[-2] if n is None else n.long().reshape(n.shape + (1,) * min(q.dim(), 3))
        for x, n in ((q, q_lengths), (k, k_lengths))
    )
    ahead = key - (query if causal == "top_left" else query + keys - queries)
    rules = [] if k_lengths is None else [(key < keys) & (query < queries)]
    rules += [ahead >= -window_left] if window_left >= 0 else []
    rules += [ahead <= window_right] if window_right >= 0 else []
    is_causal = causal == "top_left" and mask is None and not rules and not softcap
    rules += [ahead <= 0] if causal != "none" and not is_causal else []
    for seen in rules:
        hidden = -torch.inf if mask is not None and mask.is_floating_point() else False
        mask = seen if mask is None else torch.where(seen, mask, hidden)
    grouped = q.dim() > 2 and k.shape[-3] != q.shape[-3]
    if not softcap:
        return functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=is_causal, scale=scale, enable_gqa=grouped
        )
    # scaled_dot_product_attention has no cap.
    if grouped:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = softcap * torch.tanh(scale * q @ k.mT / softcap)
    if mask is not None:
        scores = scores + mask if mask.is_floating_point() else scores.where(mask, -torch.inf)
    nothing_kept = scores.isneginf().all(-1, keepdim=True)
    weights = scores.masked_fill(nothing_kept, 0).softmax(-1).masked_fill(nothing_kept, 0)
    return weights.to(v.dtype) @ v


def group_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, groups: int, eps: float
) -> Tensor:
    return torch.group_norm(x, groups, weight, bias, eps)


def batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    out = functional.batch_norm(x, running_mean, running_var, weight, bias, training, momentum, eps)
    if not training or running_mean is None or running_var is None:
        return out
    return out, running_mean, running_var


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: int | list[int],
    padding: int | list[int],
    dilation: int | list[int],
    groups: int,
) -> Tensor:
    if x.dim() > 5:
        raise NotImplementedError("PyTorch convolves along three axes at most")
    convolve = getattr(functional, f"conv{x.dim() - 2}d")
    return convolve(x, weight, bias, stride, padding, dilation, groups)


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: int | list[int],
    padding: int | list[int],
    output_padding: int | list[int],
    groups: int,
    dilation: int | list[int],
) -> Tensor:
    if x.dim() > 5:
        raise NotImplementedError("PyTorch convolves along three axes at most")
    convolve = getattr(functional, f"conv_transpose{x.dim() - 2}d")
    return convolve(x, weight, bias, stride, padding, output_padding, groups, dilation)


def max_pool(
    x: Tensor,
    kernel_size: int | list[int],
    stride: int | list[int],
    padding: int | list[int],
    dilation: int | list[int],
    ceil_mode: bool,
    return_indices: bool,
) -> Tensor | tuple[Tensor, Tensor]:
    axes = len(kernel_size) if isinstance(kernel_size, list) else x.dim() - 2
    if axes > 3 or x.dim() - axes not in (1, 2):
        raise NotImplementedError("PyTorch pools three axes at most, after one or two others")
    pool = getattr(functional, f"max_pool{axes}d")
    return pool(
        x,
        kernel_size,
        stride,
        padding,
        dilation,
        ceil_mode=ceil_mode,
        return_indices=return_indices,
    )


def avg_pool(
    x: Tensor,
    kernel_size: int | list[int],
    stride: int | list[int],
    padding: int | list[int],
    ceil_mode: bool,
    count_include_pad: bool,
) -> Tensor:
    axes = len(kernel_size) if isinstance(kernel_size, list) else x.dim() - 2
    if axes > 3 or x.dim() - axes not in (1, 2):
        raise NotImplementedError("PyTorch pools three axes at most, after one or two others")
    pool = getattr(functional, f"avg_pool{axes}d")
    return pool(x, kernel_size, stride, padding, ceil_mode, count_include_pad)


def cumsum(x: Tensor, axis: int) -> Tensor:
    return x.cumsum(axis)


def linear_recurrence(a: Tensor, x: Tensor, initial: Tensor | None, axis: int) -> Tensor:
    states = []
    h = initial
    for gate, term in zip(a.unbind(axis), x.unbind(axis), strict=True):
        h = term if h is None else gate * h + term
        states.append(h)
    return torch.stack(states, axis) if states else x


def causal_conv1d(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    channels, width = weight.shape
    if x.shape[-1] == 0:
        raise NotImplementedError("conv1d needs at least one step")
    z = functional.conv1d(functional.pad(x, (width - 1, 0)), weight[:, None], bias, groups=channels)
    return functional.silu(z) if activation == "silu" else z


def rope(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    size = 2 * cos.shape[-1]
    a, b = (x[..., 0:size:2], x[..., 1:size:2]) if interleaved else x[..., :size].chunk(2, -1)
    turned = torch.stack([a * cos - b * sin, a * sin + b * cos], -1 if interleaved else -2)
    return torch.cat([turned.flatten(-2).to(x.dtype), x[..., size:]], -1)


def embedding(weight: Tensor, ids: Tensor, padding_idx: int | None) -> Tensor:
    return functional.embedding(ids, weight, padding_idx)


def topk_routing(
    logits: Tensor, bias: Tensor | None, k: int, scores: str, renormalize: bool
) -> tuple[Tensor, Tensor]:
    score = logits.softmax(-1) if scores == "softmax" else logits.sigmoid()
    ids = (score if bias is None else score + bias).topk(k).indices
    weights = score.gather(-1, ids)
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, ids


def quantize(
    x: Tensor,
    given_scale: Tensor | None,
    tensor_scale: Tensor | None,
    format: str,
    block: list[float],
    **conventions: object,
) -> object:
    from opcheck.frameworks import torch_formats

    form = torch_formats.Format(format, block)
    return torch_formats.quantize(form, x, given_scale, tensor_scale, conventions)


def dequantize(
    codes: Tensor,
    scale: Tensor,
    zeros: Tensor | None,
    tensor_scale: Tensor | None,
    format: str,
    block: list[float],
    zero_offset: int,
    out_dtype: torch.dtype,
) -> Tensor:
    from opcheck.frameworks import torch_formats

    form = torch_formats.Format(format, block)
    return torch_formats.dequantize(form, codes, scale, zeros, tensor_scale, zero_offset).to(
        out_dtype
    )


def scaled_matmul(
    x: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zeros: Tensor | None,
    x_scale: Tensor | None,
    bias: Tensor | None,
    w_tensor_scale: Tensor | None,
    x_tensor_scale: Tensor | None,
    format: str,
    block: list[float],
    zero_offset: int,
    activations: str,
    x_format: str,
    x_block: list[float],
    out_dtype: torch.dtype,
    **conventions: object,
) -> Tensor:
    from opcheck.frameworks import torch_formats as formats

    of_w, of_x = formats.Format(format, block), formats.Format(x_format, x_block)
    numbers = x
    if activations != "float":
        codes, scale = x, x_scale
        if activations == "dynamic":
            found = formats.quantize(of_x, x, x_scale, x_tensor_scale, conventions)
            codes, scale = found if x_scale is None else (found, x_scale)
        numbers = formats.dequantize(of_x, codes, scale, None, x_tensor_scale, 0)
    if activations == "dynamic":
        numbers = numbers + (x - x.detach()).float()
    weights = formats.dequantize(of_w, w, w_scale, w_zeros, w_tensor_scale, zero_offset)
    out = numbers.float() @ weights.T
    return (out if bias is None else out + bias).to(out_dtype)
