"""Makes PyTorch look as if it had a GPU, to code that is not PyTorch's or opcheck's own.

Every tensor lies on the CPU. Whoever asks for one on a CUDA device gets such a tensor, and is told
that it is on cuda:0. Plain attributes are replaced, since a torch function mode would be switched
off inside a backward pass.
"""

import contextlib
import functools
import sys
import time
import types
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _device

from opcheck.emulation.launching import MULTIPROCESSORS, SHARED_BYTES
from opcheck.triton_patches.interpreter import replace

_CUDA = torch.device("cuda", 0)
_MEMORY_BYTES = 40 << 30
_PROPERTIES = types.SimpleNamespace(
    name="NVIDIA A100 (emulated)",
    major=8,
    minor=0,
    gcnArchName="",
    total_memory=_MEMORY_BYTES,
    multi_processor_count=MULTIPROCESSORS,
    warp_size=32,
    max_threads_per_block=1024,
    max_threads_per_multi_processor=2048,
    regs_per_multiprocessor=65536,
    shared_memory_per_block=48 << 10,
    shared_memory_per_block_optin=SHARED_BYTES,
    shared_memory_per_multiprocessor=SHARED_BYTES + 1024,
    L2_cache_size=40 << 20,
)

# The storages whose addresses the user's code has asked for, and may have put into a table.
exposed: "weakref.WeakSet[Any]" = weakref.WeakSet()
# Those that it has made without naming a device. On a GPU, no kernel could use them.
on_host: "weakref.WeakSet[Any]" = weakref.WeakSet()


def _is_for_user() -> bool:
    """Whether the function that calls this one was called by the user's code."""
    module = sys._getframe(2).f_globals.get("__name__") or "torch"
    return module.split(".")[0] not in ("torch", "opcheck")


def _is_cuda(device: Any) -> bool:
    if isinstance(device, str | torch.device):
        return bool(torch.device(device).type == "cuda")
    return type(device) is int


class _StreamOrEvent(contextlib.nullcontext[None]):
    """All work has ended when its launch returns, so there is nothing to wait for."""

    cuda_stream = 0
    device = _CUDA

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()
        self.record()

    def record(self, *_: Any) -> None:
        self.time = time.perf_counter()

    def elapsed_time(self, end: "_StreamOrEvent") -> float:
        return 1000 * (end.time - self.time)

    def query(self) -> bool:
        return True

    def record_event(self, *_: Any) -> "_StreamOrEvent":
        return _StreamOrEvent()

    def synchronize(self, *_: Any) -> None:
        pass

    wait = wait_event = wait_stream = synchronize


_ANSWERS = {
    "is_available": True,
    "is_bf16_supported": True,
    "is_current_stream_capturing": False,
    "device_count": 1,
    "current_device": 0,
    "get_device_name": _PROPERTIES.name,
    "get_device_capability": (_PROPERTIES.major, _PROPERTIES.minor),
    "get_device_properties": _PROPERTIES,
    "mem_get_info": (_MEMORY_BYTES, _MEMORY_BYTES),
    **dict.fromkeys(("memory_allocated", "max_memory_allocated", "memory_reserved"), 0),
    **dict.fromkeys(("init", "synchronize", "set_device", "set_stream", "reset_peak_memory_stats")),
    **dict.fromkeys(("current_stream", "default_stream"), _StreamOrEvent()),
}


def _answering(real: Callable[..., Any], answer: Any) -> Callable[..., Any]:
    @functools.wraps(real)
    def ask(*args: Any, **kwargs: Any) -> Any:
        return answer if _is_for_user() else real(*args, **kwargs)

    return ask


def _claiming(name: str, claim: Any) -> property:
    real, is_cpu = getattr(torch.Tensor, name).__get__, torch.Tensor.is_cpu.__get__

    def get(tensor: Any) -> Any:
        return claim if _is_for_user() and is_cpu(tensor) else real(tensor)

    return property(get)


def _is_plain(thing: Any) -> bool:
    is_tensor = type(thing) in (torch.Tensor, torch.nn.Parameter)
    return is_tensor and thing.layout == torch.strided and torch._C._has_storage(thing)


def _making(real: Callable[..., Any], has_default_device: Callable[[], bool]) -> Callable[..., Any]:
    @functools.wraps(real)
    def make(*args: Any, **kwargs: Any) -> Any:
        if _is_cuda(kwargs.get("device")):
            return _arrived(real(*args, **kwargs | {"device": "cpu"}))
        if "pin_memory" in kwargs:
            kwargs["pin_memory"] = False
        result = real(*args, **kwargs)
        is_new = not any(isinstance(x, torch.Tensor) for x in (*args, *kwargs.values()))
        if is_new and _is_for_user() and not has_default_device() and _is_plain(result):
            on_host.add(result.untyped_storage())
        return result

    return make


def _arrived(tensor: Any) -> Any:
    if _is_plain(tensor):
        on_host.discard(tensor.untyped_storage())
    return tensor


def _replace_tensor_methods(stack: contextlib.ExitStack) -> None:
    real_to, real_cpu, real_data_ptr = torch.Tensor.to, torch.Tensor.cpu, torch.Tensor.data_ptr

    def to(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if args and _is_cuda(args[0]):
            return _arrived(real_to(tensor, "cpu", *args[1:], **kwargs))
        if _is_cuda(kwargs.get("device")):
            return _arrived(real_to(tensor, *args, **kwargs | {"device": "cpu"}))
        return real_to(tensor, *args, **kwargs)

    def cuda(tensor: Any, *_: Any, **__: Any) -> Any:
        return _arrived(tensor)

    def cpu(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        return tensor.clone() if _is_for_user() else real_cpu(tensor, *args, **kwargs)

    def data_ptr(tensor: Any) -> Any:
        if _is_for_user() and _is_plain(tensor):
            exposed.add(tensor.untyped_storage())
        return real_data_ptr(tensor)

    for method in to, cuda, cpu, data_ptr:
        replace(stack, torch.Tensor, method.__name__, method)
    replace(stack, torch.Tensor, "get_device", _answering(torch.Tensor.get_device, 0))
    replace(stack, torch.Tensor, "pin_memory", lambda tensor, *_: tensor.clone())
    replace(stack, torch.Tensor, "record_stream", lambda *_: None)
    claims = {"device": _CUDA, "is_cuda": True, "is_cpu": False}
    for name, each in [(name, _claiming(name, claim)) for name, claim in claims.items()]:
        replace(stack, torch.Tensor, name, each)


def _replace_factories(stack: contextlib.ExitStack) -> None:
    def has_default_device() -> bool:
        return _device.CURRENT_DEVICE is not None

    names = {each.__name__ for each in _device._device_constructors()} | {"normal"}
    names |= {name for name in vars(torch) if name.endswith("_like")}
    for name in names & vars(torch).keys():
        replace(stack, torch, name, _making(getattr(torch, name), has_default_device))
    for name in ("empty", "empty_strided", "full", "ones", "tensor", "zeros"):
        method = _making(getattr(torch.Tensor, f"new_{name}"), has_default_device)
        replace(stack, torch.Tensor, f"new_{name}", method)


def _replace_constructors(stack: contextlib.ExitStack) -> None:
    real_context, real_autocast = _device.DeviceContext.__init__, torch.autocast.__init__

    def context(self: Any, device: Any) -> None:
        real_context(self, "cpu" if _is_cuda(device) else device)

    def autocast(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        if device_type == "cuda":
            device_type, dtype = "cpu", dtype or torch.float16
        real_autocast(self, device_type, dtype, *args, **kwargs)

    real_generator: Any = torch.Generator

    class GeneratorType(type):
        def __call__(cls, device: Any = "cpu") -> Any:
            return real_generator("cpu" if _is_cuda(device) else device)

        def __instancecheck__(cls, thing: Any) -> bool:
            return isinstance(thing, real_generator)

    replace(stack, _device.DeviceContext, "__init__", context)
    replace(stack, torch.autocast, "__init__", autocast)
    replace(stack, torch, "Generator", GeneratorType("Generator", (), {}))


def pretend_gpu(stack: contextlib.ExitStack) -> None:
    """Until the stack closes."""
    for name, answer in _ANSWERS.items():
        replace(stack, torch.cuda, name, _answering(getattr(torch.cuda, name), answer))
    for name in ("Stream", "Event", "stream", "device", "device_of", "_DeviceGuard"):
        replace(stack, torch.cuda, name, _StreamOrEvent)
    _replace_tensor_methods(stack)
    _replace_factories(stack)
    _replace_constructors(stack)
