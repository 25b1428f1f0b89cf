"""PyTorch's tensors and modules."""

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from opcheck.importing import importer
from opcheck.importing.importer import Flat, Held, Probe
from opcheck.importing.script import CannotImport, Trace
from opcheck.importing.torch_tracer import Tracer


def _stores(module: Any) -> tuple[dict[str, Any], ...]:
    return module._parameters, module._buffers, vars(module)


class _Watcher(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, most_steps: int) -> None:
        super().__init__()
        self.seen = Probe()
        self._most_steps = most_steps

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in ("__getitem__", "__setitem__"):
            self.seen.overruns += _overruns(args[0].shape, args[1])
        if isinstance(result, torch.Tensor):
            self.seen.steps += 1
            self.seen.largest = max(self.seen.largest, result.numel())
        if self.seen.steps > self._most_steps:
            raise CannotImport("the reference takes too many steps")
        return result


def _overruns(shape: Sequence[int], index: Any) -> int:
    parts = [each for each in (index if type(index) is tuple else (index,)) if each is not None]
    gap = next((i for i, each in enumerate(parts) if each is ...), len(parts))
    pairs = [
        *zip(parts[:gap], shape, strict=False),
        *zip(parts[:gap:-1], shape[::-1], strict=False),
    ]
    return sum(isinstance(x, slice) and x.stop is not None and int(x.stop) > n for x, n in pairs)


class Importer(importer.Importer):
    def trace(
        self, function: Flat, names: Sequence[str], tensors: Sequence[Any], taken: Sequence[str]
    ) -> Trace:
        return Tracer(taken).run(function, names, tensors)

    def probe(
        self,
        function: Flat,
        names: Sequence[str],
        tensors: Sequence[Any],
        taken: Sequence[str],
        most_steps: int,
    ) -> Probe:
        watcher = _Watcher(most_steps)
        with torch.no_grad(), watcher:
            function(tensors)
        return watcher.seen

    def to_bytes(self, tensor: Any) -> bytes:
        tensor = torch.as_tensor(tensor)
        if tensor.layout != torch.strided or tensor.is_meta:
            raise CannotImport("only dense tensors that hold values can be inputs or results")
        dense = tensor.detach().resolve_neg().cpu().contiguous()
        return bytes((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr()))

    def from_bytes(self, data: bytes, dtype: str, shape: Sequence[int]) -> Any:
        tensor = torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")
        ctypes.memmove(tensor.data_ptr(), data, len(data))
        return tensor

    @contextlib.contextmanager
    def scope(self, is_wide: bool) -> Iterator[None]:
        with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng([]):
            yield

    def is_module(self, thing: Any) -> bool:
        return isinstance(thing, torch.nn.Module)

    def held_by(self, module: Any) -> list[Held]:
        # torch.compile wraps a module under this name.
        return [
            Held(
                f"{path}.{key}".replace("_orig_mod.", "").lstrip("."),
                tensor,
                store is each._parameters,
            )
            for path, each in module.named_modules()
            for store in _stores(each)
            for key, tensor in store.items()
            if isinstance(tensor, torch.Tensor)
        ]

    @contextlib.contextmanager
    def holding(self, modules: Sequence[Any], tensors: dict[int, Any]) -> Iterator[None]:
        stores = [store for top in modules for each in top.modules() for store in _stores(each)]
        before = [dict(store) for store in stores]
        try:
            for store in stores:
                store.update({key: tensors[id(x)] for key, x in store.items() if id(x) in tensors})
            yield
        finally:
            for store, contents in zip(stores, before, strict=True):
                store.clear()
                store.update(contents)
