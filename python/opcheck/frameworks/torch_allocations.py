"""Poison and guard bands for the tensors that a kernel allocates itself."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from opcheck.calling import OutOfBounds
from opcheck.spec import is_inexact

_EMPTY = ("empty", "empty_like", "empty_strided", "empty_permuted")
_FILLED = ("zeros", "zeros_like", "ones", "ones_like", "full", "full_like")
_GUARD = 4096
_GUARD_BYTE = 0x47  # a large number, but one that adding can change
_MOST_KEPT = 1 << 28  # bytes


def tensor_on(memory: Any, start: int, size: int, dtype: Any, shape: Any, strides: Any) -> Any:
    """Its storage is `size` bytes of `memory`, so it is no view, and knows of no others."""
    storage = memory.untyped_storage()[start : start + size]
    return torch.empty(0, dtype=dtype, device=memory.device).set_(storage, 0, shape, strides)


def _is_plain(thing: Any) -> bool:
    return type(thing) is torch.Tensor and thing.layout == torch.strided and not thing.is_meta


class GuardedAllocations(TorchDispatchMode):  # type: ignore[misc]
    """An element that is never written must not inherit a right value from a freed tensor."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._blocks: list[tuple[Any, str]] = []
        self._bytes = 0
        self._damage = ""

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Else a function that the user compiled would run eagerly."""
        return True

    @classmethod
    def is_infra_mode(cls) -> bool:
        """The same, for the releases of PyTorch that lack the method above."""
        return not hasattr(TorchDispatchMode, "ignore_compile_internals")

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_mutable = hasattr(func, "_schema") and func._schema.is_mutable
        changed = tree_leaves((args[:1], kwargs)) if is_mutable else []
        forms = [(x, x.shape, x.stride()) for x in changed if _is_plain(x)]
        try:
            result = func(*args, **kwargs)
        except RuntimeError as error:
            if "not resizable" not in str(error):
                raise
            # A tensor that grows leaves its guards.
            for each, shape, strides in forms:
                each.set_(each.untyped_storage().clone(), each.storage_offset(), shape, strides)
            return func(*args, **kwargs)
        name = func.name().removeprefix("aten::").removeprefix("new_")
        if name.split(".")[0] not in _EMPTY + _FILLED or not _is_plain(result):
            return result
        if name.split(".")[0] in _EMPTY:
            # These bytes are a NaN in every float type, and true or a large number in the others.
            byte = 0xFF if is_inexact(result.dtype) else 1 if result.dtype == torch.bool else 0x5A
            result.untyped_storage().fill_(byte)
        is_fixed = "out" in kwargs or kwargs.get("pin_memory") or result.numel() == 0
        return result if is_fixed else self._guarded(result)

    def _guarded(self, tensor: Any) -> Any:
        size = tensor.untyped_storage().nbytes()
        if self._bytes + size > _MOST_KEPT:
            self._inspect()
        block = tensor.new_full([size + 2 * _GUARD], _GUARD_BYTE, dtype=torch.uint8)
        self._blocks.append((block, str(list(tensor.shape))))
        self._bytes += size + 2 * _GUARD
        guarded = tensor_on(block, _GUARD, size, tensor.dtype, tensor.shape, tensor.stride())
        guarded.untyped_storage().copy_(tensor.untyped_storage())
        return guarded

    def _inspect(self) -> None:
        for block, shape in self._blocks:
            sides = {"before the start": block[:_GUARD], "past the end": block[-_GUARD:]}
            for side, guard in sides.items():
                if not self._damage and bool((guard != _GUARD_BYTE).any()):
                    self._damage = f"wrote {side} of a tensor {shape} that it allocated"
        self._blocks, self._bytes = [], 0

    def require_whole_guards(self) -> None:
        self._inspect()
        if self._damage:
            raise OutOfBounds(self._damage)
