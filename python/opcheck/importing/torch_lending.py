"""Gives the user's own tensors other values for the length of a call.

The tensor stays the same object, so its hooks and attributes go on working, and it does not matter
who holds it. To a kernel it looks as it does after a step of an optimiser.
"""

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

# Each loan has a version of its own, so that a cache which is keyed by that is never fooled.
_versions = itertools.cycle(range(2**30, 2**31, 2**10))


def has_values(tensor: Any) -> bool:
    is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    is_dense = is_plain and tensor.layout == torch.strided and not tensor.is_nested
    is_lazy = isinstance(tensor, torch.nn.parameter.UninitializedTensorMixin)
    return is_dense and not (tensor.is_meta or tensor.is_quantized or is_lazy)


def _users_of_memory(tensor: Any) -> int:
    storage = tensor.untyped_storage()
    return int(torch._C._storage_Use_Count(storage._cdata))


def _set_version(tensor: Any, version: int) -> None:
    torch._C._autograd._unsafe_set_version_counter([tensor], [version])


def _needs_own_memory(own: Any, values: Any) -> bool:
    """Whether there are views of it, or it has a layout of its own."""
    if (own.dtype, own.device) != (values.dtype, values.device) or 0 in own.stride():
        return False
    return _users_of_memory(own) > _users_of_memory(torch.empty(1)) or not own.is_contiguous()


@contextlib.contextmanager
def lent(own: Any, values: Any, keeps_views: bool) -> Iterator[Any]:
    is_lendable = has_values(own) and own.is_leaf and not own.is_inference()
    if not is_lendable or values.is_inference() or own.shape != values.shape:
        yield values
        return
    in_own_memory = keeps_views and _needs_own_memory(own, values)
    data, version, gradient, is_trained = own.data, own._version, own.grad, own.requires_grad
    before = data.clone() if in_own_memory else None
    try:
        own.requires_grad_(False)
        own.grad = None
        if in_own_memory:
            data.copy_(values)
        else:
            own.data = values
        _set_version(own, next(_versions))
        torch.clear_autocast_cache()  # It keeps converted weights, whatever their version.
        yield own
    finally:
        own.grad = None
        if in_own_memory:
            values.data.copy_(own.data)  # so that a change is seen
            data.copy_(before)
        # A differentiable write has made it part of a graph.
        if not own.is_leaf:
            own.detach_()
        own.requires_grad_(False)
        own.data = data
        own.requires_grad_(is_trained)
        own.grad = gradient
        _set_version(own, version)
        torch.clear_autocast_cache()


def saved(tensor: Any) -> Callable[[], None]:
    if not has_values(tensor):
        return lambda: None
    storage = tensor.untyped_storage()
    before = storage.clone()
    was_leaf, gradient = tensor.is_leaf, tensor.grad if tensor.is_leaf else None

    def as_bytes(memory: Any) -> Any:
        return torch.empty(0, dtype=torch.uint8, device=memory.device).set_(memory)

    def put_back() -> None:
        # Memory that was never changed may be read-only.
        if storage.nbytes() == before.nbytes() and not torch.equal(
            *map(as_bytes, (storage, before))
        ):
            storage.copy_(before)
        if was_leaf and not tensor.is_leaf and not tensor._is_view():
            tensor.detach_()
        if tensor.is_leaf and tensor.grad is not gradient:
            tensor.grad = gradient

    return put_back


def view_of(view: Any, base: Any) -> Callable[[Any], Any] | None:
    if view.untyped_storage()._cdata != base.untyped_storage()._cdata or view.dtype != base.dtype:
        return None
    shape, strides = view.shape, view.stride()
    start = view.storage_offset() - base.storage_offset()
    end = start + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if not base.is_contiguous() or start < 0 or end >= base.numel():
        return None
    is_attached = view.requires_grad

    def take(tensor: Any) -> Any:
        tensor = tensor if is_attached else tensor.detach()
        return tensor.as_strided(shape, strides, tensor.storage_offset() + start)

    return take


class _Uses(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.read: dict[int, Any] = {}
        self.written: dict[int, tuple[Any, Callable[[], None]]] = {}
        self._owners: dict[int, Any] = {}  # by storage: the first tensor from outside that has it
        self._made = WeakIdKeyDictionary()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        arguments = func._schema.arguments
        named = dict(zip((each.name for each in arguments), args, strict=False)) | kwargs
        for argument in arguments:
            is_written = argument.alias_info is not None and argument.alias_info.is_write
            for tensor in tree_leaves(named.get(argument.name)):
                if isinstance(tensor, torch.Tensor) and has_values(tensor):
                    self._note(tensor, is_written, func is torch.ops.aten.lift_fresh.default)
        result = func(*args, **kwargs)
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and id(tensor) not in self.read:
                self._made[tensor] = True
        return result

    def undo_writes(self) -> None:
        for _, put_back in reversed(self.written.values()):
            put_back()

    def forget(self) -> None:
        for known in self.read, self.written, self._owners:
            known.clear()

    def _note(self, tensor: Any, is_written: bool, is_new: bool) -> None:
        memory = tensor.untyped_storage()._cdata
        if tensor not in self._made and not is_new:
            self.read[id(tensor)] = tensor
            self._owners.setdefault(memory, tensor)
        owner = tensor if id(tensor) in self.read else self._owners.get(memory)
        if is_written and owner is not None and id(owner) not in self.written:
            self.written[id(owner)] = owner, saved(owner)


def tensors_used(call: Callable[[], Any]) -> tuple[list[Any], list[Any]]:
    uses = _Uses()
    try:
        # Below autograd no graph is built, so a large reference takes no more memory than it must.
        with torch._C._AutoDispatchBelowAutograd(), uses:
            call()
    finally:
        uses.undo_writes()
    # A tensor that nothing else refers to was made in the call, such as from a NumPy array.
    references = {key: weakref.ref(each) for key, each in uses.read.items()}
    written = list(uses.written)
    uses.forget()
    read = {key: tensor for key, each in references.items() if (tensor := each()) is not None}
    return list(read.values()), [read[key] for key in written if key in read]
