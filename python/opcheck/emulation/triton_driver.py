"""A driver for Triton, which compiles for an A100 and launches on the emulator."""

import contextlib
import functools
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import _allocation
from triton.runtime.cache import get_cache_manager

from opcheck.emulation import launching, torch_cuda
from opcheck.triton_patches.interpreter import replace

# Triton keeps compiled kernels by device. With this number, none is mistaken for a real card's.
_DEVICE = 127
_FLOATS = {
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp32": torch.float32,
    "fp64": torch.float64,
}


@functools.lru_cache(maxsize=64)
def _ptx_of(key: str, name: str) -> bytes:
    file = get_cache_manager(key).get_file(f"{name[:150]}.ptx")
    if file is None:
        reason = "Triton has not kept the kernel's PTX. Unset TRITON_STORE_BINARY_ONLY"
        raise launching.current_session().stop("unsupported", reason)
    return Path(file).read_bytes()


def _flattened(name: str, kind: Any, value: Any) -> Iterator[tuple[str, str, Any]]:
    """The parameters that the compiled kernel has for one of the function's."""
    if isinstance(kind, tuple):
        for i, each in enumerate(kind):
            yield from _flattened(f"{name}[{i}]", each, value[i])
    elif kind.startswith("tensordesc"):
        from triton.backends.nvidia.driver import make_tensordesc_arg

        unused = [None] * (make_tensordesc_arg.__code__.co_argcount - 1)
        base, *numbers = make_tensordesc_arg(value, *unused)
        yield name, "*", base
        yield from ((name, "i64", each) for each in numbers)
    elif kind != "constexpr":
        yield name, kind, value


def _bytes_of(kind: str, value: Any) -> bytes:
    """The kernel reads as many of an integer's 8 bytes as its parameter has."""
    if kind in _FLOATS:
        return bytes(torch.tensor([value], dtype=_FLOATS[kind]).view(torch.uint8).tolist())
    number = value.data_ptr() if hasattr(value, "data_ptr") else int(value or 0)
    return struct.pack("<Q", number % 2**64)


def _memory_of(parameters: Sequence[tuple[str, str, Any]]) -> list[list[Any]]:
    """What the kernel may use: the storage of each tensor, joined where two overlap."""
    storages = []
    for name, kind, value in parameters:
        tensor = value if isinstance(value, torch.Tensor) else getattr(value, "base", None)
        if not kind.startswith("*") or tensor is None:
            continue
        if tensor.untyped_storage() in torch_cuda.on_host:
            raise ValueError(f"{name} is a CPU tensor: it was made without a CUDA device")
        storages.append((name, tensor.untyped_storage()))
    storages += [("a tensor", each) for each in torch_cuda.exposed]
    regions: list[list[Any]] = []
    for name, storage in sorted(storages, key=lambda each: each[1].data_ptr()):
        first, size = storage.data_ptr(), storage.nbytes()
        if regions and first < regions[-1][1] + regions[-1][2]:
            regions[-1][2] = max(regions[-1][2], first + size - regions[-1][1])
        elif size > 0:
            regions.append([name, first, size])
    return regions


class _Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._source = source
        self._metadata = metadata

    def __call__(self, x: int, y: int, z: int, *others: Any) -> None:
        metadata = self._metadata
        if x * y * z == 0:
            return
        # A stream, a function, two kinds of metadata and two hooks come before the arguments.
        declared = zip(self._source.signature.items(), others[6:], strict=True)
        parameters = [
            each for (name, kind), value in declared for each in _flattened(name, kind, value)
        ]
        size = x * y * z * metadata.global_scratch_size
        allocate = _allocation._allocator.get()
        scratch = allocate(size, metadata.global_scratch_align, None) if size else None
        parameters += [
            ("Triton's scratch memory", "*", scratch),
            ("the profiler's memory", "*", None),
        ]
        request = {
            "kernel": metadata.name,
            "grid": [int(x), int(y), int(z)],
            "block": [32 * metadata.num_warps, 1, 1],
            "shared": metadata.shared,
            "is_cooperative": metadata.launch_cooperative_grid,
            "memory": _memory_of(parameters),
        }
        arguments = [_bytes_of(kind, value) for _, kind, value in parameters]
        launching.launch(_ptx_of(metadata.hash, self._source.name), request, arguments)


class _Driver:
    launcher_cls = _Launcher

    def __init__(self) -> None:
        self.utils = self

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", 80, 32)

    def get_current_device(self) -> int:
        return _DEVICE

    def set_current_device(self, _: int) -> None:
        pass

    def get_current_stream(self, _: Any = None) -> int:
        return 0

    def get_device_capability(self, _: Any = None) -> tuple[int, int]:
        return 8, 0

    def get_active_torch_device(self) -> Any:
        return torch.device("cuda", 0)

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_device_properties(self, _: Any) -> dict[str, int]:
        return {
            "max_shared_mem": launching.SHARED_BYTES,
            "max_num_regs": 65536,
            "multiprocessor_count": launching.MULTIPROCESSORS,
            "warpSize": 32,
            "sm_clock_rate": 1410000,
            "mem_clock_rate": 1215000,
            "mem_bus_width": 5120,
        }

    def load_binary(self, name: str, *_: Any) -> tuple[None, str, int, int, int]:
        """No module to unload later, a function, and its registers, spills and most threads."""
        return None, name, 64, 0, 1024

    def get_benchmarker(self) -> Any:
        return triton.testing.do_bench

    def get_empty_cache_for_benchmark(self) -> None:
        pass

    def clear_cache(self, _: None) -> None:
        pass


def install_driver(stack: contextlib.ExitStack) -> None:
    """Until the stack closes."""
    driver = _Driver()
    for name in ("_active", "_default"):
        replace(stack, triton.runtime.driver, name, driver)
