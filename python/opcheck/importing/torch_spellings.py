"""Ops in terms of smaller ones, where PyTorch has no decomposition that states the plain maths.
Each takes its ATen op's arguments, and may give NotImplemented."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table


def _normalised(x: Tensor, axes: Sequence[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    mean = x.mean(axes, keepdim=True)
    variance = x.var(axes, correction=0, keepdim=True)
    scale = (variance + eps).rsqrt()
    return (x - mean) * scale, mean, variance


def _affine(y: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Sequence[int]) -> Tensor:
    dtype = y.dtype
    y = y if weight is None else y * weight.reshape(shape)
    return (y if bias is None else y + bias.reshape(shape)).to(dtype)


def _channels(x: Tensor) -> list[int]:
    return [x.shape[1]] + [1] * (x.dim() - 2)


def layer_norm(
    x: Tensor, shape: list[int], weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Tensor:
    return _affine(_normalised(x, list(range(-len(shape), 0)), eps)[0], weight, bias, shape)


def native_layer_norm(x: Tensor, shape: list[int], weight: Any, bias: Any, eps: float) -> Any:
    y, mean, variance = _normalised(x, list(range(-len(shape), 0)), eps)
    return _affine(y, weight, bias, shape), mean.detach(), (variance + eps).rsqrt().detach()


def flat_at_zero(x: Tensor) -> Tensor:
    """The same values, of which the zeros pass no gradient on."""
    return x.masked_fill(x == 0, 0)


def linalg_vector_norm(x: Tensor, order: float = 2, *rest: Any, **keywords: Any) -> Tensor:
    """Its gradient at zero is taken to be zero. Below order 1, that holds for each element."""
    decomposition = decomposition_table[torch.ops.aten.linalg_vector_norm.default]
    return flat_at_zero(
        decomposition(flat_at_zero(x) if order < 1 else x, order, *rest, **keywords)
    )


def _euclidean_dist(a: Tensor, b: Tensor) -> Tensor:
    return flat_at_zero(decomposition_table[torch.ops.aten._euclidean_dist.default](a, b))


def sinc(x: Tensor, **out: Any) -> Any:
    """At zero, the start of its series has its first three derivatives."""
    if out or not x.is_floating_point():
        return NotImplemented
    angle = math.pi * x.masked_fill(x == 0, 1)
    return torch.where(x == 0, 1 - x * x * (math.pi**2 / 6), angle.sin() / angle)


def _times_logarithm(logarithm: Callable[[Tensor], Tensor], pole: float) -> Callable[..., Any]:
    """Zero where x is. There its slope in x is still the logarithm, if that is finite."""

    def spelling(x: Any, y: Any, **out: Any) -> Any:
        dtype = torch.result_type(x, y)
        if out or not dtype.is_floating_point:
            return NotImplemented
        x, y = (torch.as_tensor(each, dtype=dtype) for each in (x, y))
        is_cancelled = (x == 0) & ((y <= pole) | (y == math.inf))
        return x * logarithm(torch.where(is_cancelled, pole + 1, y))

    return spelling


def cdist(a: Tensor, b: Tensor, p: float = 2, mode: int | None = None) -> Any:
    # PyTorch takes more rows through a matrix product, and says so in its own decomposition.
    if p == 2 and mode != 2 and (mode == 1 or max(a.shape[-2], b.shape[-2]) > 25):
        return NotImplemented
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)


def _safe_softmax(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    is_empty = (x == -math.inf).all(dim, keepdim=True)
    return x.masked_fill(is_empty, 0).softmax(dim, dtype).masked_fill(is_empty, 0)


def group_norm(
    x: Tensor, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Tensor:
    rows = x.reshape(x.shape[0], groups, math.prod(x.shape[1:]) // groups)
    return _affine(_normalised(rows, [2], eps)[0].reshape(x.shape), weight, bias, _channels(x))


def batch_norm(
    x: Tensor,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    training: bool,
    momentum: float,
    eps: float,
    *_: Any,
) -> Tensor:
    shape = _channels(x)
    if not training:
        mean, variance = (each.detach().reshape(shape) for each in (running_mean, running_var))
        # Kernels fold the statistics into a scale and a shift, which cancel where x is the mean.
        scale = (variance + eps).rsqrt()
        return _affine((x * scale - mean * scale).to(x.dtype), weight, bias, shape)
    y, mean, variance = _normalised(x, [0, *range(2, x.dim())], eps)
    count = x.numel() // x.shape[1]
    for running, seen in (
        (running_mean, mean),
        (running_var, variance * (count / max(count - 1, 1))),
    ):
        if running is not None:
            running.copy_((momentum * seen.flatten() + (1 - momentum) * running).detach())
    return _affine(y, weight, bias, shape)


def scaled_dot_product_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Any = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if enable_gqa:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT * (max(q.shape[-1], 1) ** -0.5 if scale is None else scale)
    if is_causal:
        scores = scores.masked_fill(
            q.new_ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf
        )
    if attn_mask is None:
        return torch.dropout(scores.softmax(-1), dropout_p, True) @ v
    # A row with nothing kept gives zeros.
    is_flag = attn_mask.dtype == torch.bool
    is_empty = ~(attn_mask if is_flag else attn_mask != -math.inf).any(-1, keepdim=True)
    if is_flag:
        scores = scores.masked_fill(~(attn_mask | is_empty), -math.inf)
    else:
        scores = (scores + attn_mask.masked_fill(is_empty, 0)).to(q.dtype)
    return (torch.dropout(scores.softmax(-1), dropout_p, True) @ v).masked_fill(is_empty, 0)


def _without_masks(indices: Sequence[Any]) -> list[Any]:
    return [
        part
        for each in indices
        for part in (each.nonzero().unbind(1) if _is_mask(each) else [each])
    ]


def _is_mask(index: Any) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def index(x: Tensor, indices: list[Any]) -> Any:
    if not any(map(_is_mask, indices)):
        return NotImplemented
    return torch.ops.aten.index(x, _without_masks(indices))


def index_put(x: Tensor, indices: list[Any], values: Tensor, accumulate: bool = False) -> Any:
    if not any(map(_is_mask, indices)):
        return NotImplemented
    if len(indices) == 1 and values.numel() == 1:
        mask = indices[0].reshape(*indices[0].shape, *[1] * (x.dim() - indices[0].dim()))
        return torch.where(
            mask.bool(), values.reshape(()) + x if accumulate else values.reshape(()), x
        )
    return torch.ops.aten.index_put(x, _without_masks(indices), values, accumulate)


def _index_put_impl_(
    x: Tensor, indices: list[Any], values: Tensor, accumulate: bool = False, *_: Any
) -> Tensor:
    return x.copy_(torch.ops.aten.index_put(x, indices, values, accumulate))


def nonzero(x: Tensor, **out: Any) -> Any:
    return (x != 0).nonzero() if x.is_floating_point() and not out else NotImplemented


def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.flatten()[mask.flatten()]


def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    if source.numel() == 0:
        return x.clone()
    turns = (mask.flatten().cumsum(0) - 1).clamp(0, source.numel() - 1)
    return torch.where(mask, source.flatten()[turns].reshape(x.shape), x)


def equal(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool((a == b).all())


def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    if x.dim() == 0:
        return tuple(x.sort())
    picked = (each.narrow(dim, k - 1, 1) for each in x.sort(dim))
    return tuple(each if keepdim else each.squeeze(dim) for each in picked)


def median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return median(x.flatten(), 0)[0]
    values, places = kthvalue(x, (x.shape[dim] + 1) // 2 if x.dim() else 1, dim, keepdim)
    return values.masked_fill(x.isnan().any(dim, keepdim), math.nan), places


def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool = True
) -> Any:
    if reduce == "prod" or (reduce == "amax" and include_self):
        return NotImplemented
    if reduce == "amin":
        return -(-x).scatter_reduce(dim, index, -src, "amax", include_self=include_self)
    count = torch.zeros_like(x, dtype=torch.long).scatter_add(dim, index, torch.ones_like(index))
    if reduce == "amax":
        lowest = -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
        return x.masked_fill(count > 0, lowest).scatter_reduce(dim, index, src, "amax")
    total = (x if include_self else x.masked_fill(count > 0, 0)).scatter_add(dim, index, src)
    return total if reduce == "sum" else total / (count + include_self).clamp(min=1)


def index_reduce(x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, **how: Any) -> Any:
    shape = [-1 if axis == dim % x.dim() else 1 for axis in range(x.dim())]
    return x.scatter_reduce(dim, index.long().reshape(shape).expand_as(src), src, reduce, **how)


def _written_into(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def spelling(x: Tensor, part: Tensor, *where: Any, **more: Any) -> Tensor:
        whole = x.clone()
        view(whole, *where, **more).copy_(part)
        return whole

    return spelling


def _with_mean(spread: Callable[..., Tensor]) -> Callable[..., Any]:
    def spelling(x: Tensor, *rest: Any, **how: Any) -> Any:
        dim = rest[0] if rest and not isinstance(rest[0], bool) else None
        keepdim = how.get("keepdim", len(rest) == 3 and rest[2])
        return spread(x, *rest, **how), x.mean(dim, keepdim)

    return spelling


SPELLINGS: dict[str, Callable[..., Any]] = {
    **{
        each.__name__: each
        for each in (
            layer_norm, group_norm, batch_norm, scaled_dot_product_attention, index, index_put,
            _index_put_impl_, nonzero, masked_select, masked_scatter, equal, kthvalue, median,
            scatter_reduce, index_reduce, native_layer_norm, linalg_vector_norm, cdist,
            _safe_softmax, _euclidean_dist, sinc,
        )
    },
    **{
        f"{name}_scatter": _written_into(getattr(torch.ops.aten, name))
        for name in ("slice", "select", "diagonal", "as_strided")
    },
    "xlogy": _times_logarithm(torch.log, 0),
    "special_xlog1py": _times_logarithm(torch.log1p, -1),
    "var_mean": _with_mean(torch.ops.aten.var),
    "std_mean": _with_mean(torch.ops.aten.std),
    "copy": lambda x, source, *_: x.clone().copy_(source),
}  # fmt: skip
