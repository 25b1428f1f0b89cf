"""The ops that a test called, in place of the variants that PyTorch chose for its device.

Each takes the arguments of the variant. Its other results serve only PyTorch's backward pass.
"""

from collections.abc import Callable
from typing import Any

import torch

aten = torch.ops.aten


def _attention(q: Any, k: Any, v: Any, mask: Any, is_causal: bool, scale: Any) -> list[Any]:
    is_grouped = q.shape[-3] != k.shape[-3]
    return [
        aten.scaled_dot_product_attention(
            q, k, v, mask, 0.0, is_causal, scale=scale, enable_gqa=is_grouped
        )
    ]


def _flash(
    q: Any, k: Any, v: Any, _: float = 0, is_causal: bool = False, *__: Any, **more: Any
) -> list[Any]:
    return _attention(q, k, v, more.get("attn_mask"), is_causal, more.get("scale"))


def _with_bias(
    q: Any,
    k: Any,
    v: Any,
    bias: Any,
    _: bool,
    __: float = 0,
    is_causal: bool = False,
    *___: Any,
    **more: Any,
) -> list[Any]:
    return _attention(q, k, v, bias, is_causal, more.get("scale"))


def _group_norm(x: Any, weight: Any, bias: Any, *sizes: Any) -> list[Any]:
    groups, eps = sizes[-2:]
    return [aten.group_norm(x, groups, weight, bias, eps)]


def _batch_norm(*arguments: Any) -> list[Any]:
    return [aten.batch_norm(*arguments, False)]


WHOLE_OPS: dict[str, Callable[..., list[Any]]] = {
    "_scaled_dot_product_flash_attention_for_cpu": _flash,
    "_scaled_dot_product_flash_attention": _flash,
    "_scaled_dot_product_efficient_attention": _with_bias,
    "_scaled_dot_product_cudnn_attention": _with_bias,
    "native_group_norm": _group_norm,
    "native_batch_norm": _batch_norm,
    "cudnn_batch_norm": _batch_norm,
    "miopen_batch_norm": _batch_norm,
}
