"""Layers and losses that PyTorch runs as one op, in terms of smaller ones. Each takes its ATen op's
arguments, and may give NotImplemented."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Any:
    """The modes are the sum, the mean and the maximum. Only the first result is meant for users."""
    count = len(offsets) - include_last_offset
    # What follows the last bag goes to one more, which is dropped. So does the padding.
    bags = torch.searchsorted(offsets, torch.arange(len(indices)).to(offsets), right=True) - 1
    if padding_idx is not None:
        bags = bags.masked_fill(indices == padding_idx % len(weight), count)
    rows = torch.nn.functional.embedding(indices, weight, scale_grad_by_freq=scale_grad_by_freq)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.unsqueeze(1)
    places = bags.unsqueeze(1).expand_as(rows)
    out = weight.new_zeros(count + 1, weight.shape[1]).scatter_reduce(
        0, places, rows, ("sum", "mean", "amax")[mode], include_self=mode == 0
    )
    return out[:count], *(indices.new_empty(0) for _ in range(3))


def _ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    zero_infinity: bool = False,
) -> tuple[Tensor, Tensor]:
    """The forward recursion of Graves and others, over the labels with a blank around each."""
    steps, lengths = ([int(n) for n in each] for each in (input_lengths, target_lengths))
    if targets.dim() == 1:
        targets = torch.nn.utils.rnn.pad_sequence(targets[: sum(lengths)].split(lengths), True)
    pad, device = torch.nn.functional.pad, log_probs.device
    ends = torch.tensor(lengths, device=device).unsqueeze(1)
    targets = targets[:, : max(lengths)].long().to(device)
    targets = targets.masked_fill(torch.arange(max(lengths), device=device) >= ends, blank)
    labels = pad(
        torch.stack([torch.full_like(targets, blank), targets], 2).flatten(1), (0, 1), value=blank
    )
    may_skip = labels != pad(labels, (2, 0), value=blank)[:, :-2]
    is_first = torch.arange(labels.shape[1], device=device) == 0
    alpha = log_probs.new_zeros(labels.shape).masked_fill(~is_first, -math.inf)
    for t in range(max(steps)):
        before = pad(alpha, (2, 0), value=-math.inf)
        paths = [alpha, before[:, 1:-1], before[:, :-2].masked_fill(~may_skip, -math.inf)]
        after = torch.stack(paths).logsumexp(0) + log_probs[t].gather(1, labels)
        alpha = after.where(torch.tensor([[t < n] for n in steps], device=device), alpha)
    last = pad(alpha, (1, 0), value=-math.inf).gather(1, torch.cat([2 * ends, 2 * ends + 1], 1))
    return -last.logsumexp(1), log_probs.new_empty(0)


def _triangle(distance: Tensor) -> Tensor:
    return (1 - distance).clamp(min=0)


def _cubic(distance: Tensor) -> Tensor:
    """Keys's filter, with a = -0.5."""
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return near.where(distance < 1, far.where(distance < 2, 0))


def _antialiased(weight_at: Callable[[Tensor], Tensor]) -> Callable[..., Any]:
    """When an axis shrinks, the filter widens by the same factor."""

    def spelling(x: Tensor, size: Any, align_corners: bool, *scales: Any) -> Any:
        if not x.is_floating_point() or size is None or any(isinstance(s, list) for s in scales):
            return NotImplemented
        dtype = torch.promote_types(x.dtype, torch.float32)
        for axis in (-1, -2):
            old, new, given = x.shape[axis], size[axis], (*scales, None, None)[axis + 2]
            step = 1 / given if given else old / new
            if align_corners:
                step = (old - 1) / (new - 1) if new > 1 else 0
            rows, columns = (
                torch.arange(n, dtype=dtype, device=x.device) + 0.5 for n in (old, new)
            )
            weights = weight_at((rows[:, None] - columns * step).abs() / max(step, 1))
            total = weights.sum(0)
            weights = (weights / total.where(total != 0, 1)).to(x.dtype)
            x = x @ weights if axis == -1 else weights.mT @ x
        return x

    return spelling


def _pdist_forward(x: Tensor, p: float = 2) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return torch.linalg.vector_norm(x[first] - x[second], p, -1)


def nanmedian(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None or x.dim() == 0:
        values, places = nanmedian(x.flatten(), 0)
        return values if dim is None else (values, places)
    middle = (((~x.isnan()).sum(dim, keepdim=True) - 1) // 2).clamp(min=0)
    picked = (each.gather(dim, middle) for each in x.sort(dim))
    return tuple(each if keepdim else each.squeeze(dim) for each in picked)


def rrelu(
    x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, *_: Any
) -> Any:
    """PyTorch draws a slope only for each negative element, so its draws cannot be shared."""
    return NotImplemented if training else x.where(x > 0, x * ((lower + upper) / 2))


LAYER_SPELLINGS: dict[str, Callable[..., Any]] = {
    **{
        each.__name__: each for each in (embedding_bag, _ctc_loss, _pdist_forward, nanmedian, rrelu)
    },
    "_upsample_bilinear2d_aa": _antialiased(_triangle),
    "_upsample_bicubic2d_aa": _antialiased(_cubic),
}
