"""Kernels that never hold their scores or their logits whole."""

import torch
from torch.nn import functional


def attention(q, k, v):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def linear_cross_entropy(x, weight, labels):
    chunks = zip(x.split(256), labels.split(256), strict=True)
    losses = [
        functional.cross_entropy(rows @ weight.T, own, reduction="none") for rows, own in chunks
    ]
    return torch.cat(losses).mean()
