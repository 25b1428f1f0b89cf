"""Kernels that the tape cannot see into. `fault` scales a result, or a gradient."""

import ctypes

import numpy as np
import torch
import torch.nn.functional as F
import triton
import triton.language as tl


def unseen(function):
    """Makes it run as an extension does: into new memory, with no op of PyTorch's."""

    def run(*inputs):
        with torch._C._DisableTorchDispatch(), torch.no_grad():
            values = function(*inputs).contiguous()
        out = torch.empty(values.shape, dtype=values.dtype)
        with torch._C._DisableTorchDispatch():
            out.copy_(values)
        return out

    return run


@torch.library.custom_op("audited::silu", mutates_args=())
def silu(x: torch.Tensor, fault: float = 1.0, backward_fault: float = 1.0) -> torch.Tensor:
    return (F.silu(x.float()) * fault).to(x.dtype)


def _save(ctx, inputs, output):
    ctx.save_for_backward(inputs[0])
    ctx.fault = inputs[2]


def _silu_backward(ctx, g):
    x = ctx.saved_tensors[0].float()
    s = x.sigmoid()
    return (g.float() * s * (1 + x * (1 - s)) * ctx.fault).to(g.dtype), None, None


silu.register_autograd(_silu_backward, setup_context=_save)


@torch.library.custom_op("audited::scale_", mutates_args=["x"])
def scale_(x: torch.Tensor, factor: float) -> None:
    x.mul_(factor)


@triton.jit
def _norm(x, y, eps, N: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    row = tl.load(x + at).to(tl.float32)
    tl.store(y + at, row / tl.sqrt(tl.sum(row * row) / N + eps))


def triton_norm(x, eps=1e-5, out=None):
    out = torch.empty_like(x) if out is None else out
    _norm[(len(x),)](x, out, eps, x.shape[1])
    return out


def norm(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)


def by_pointer(x, fault=1.0):
    out = torch.zeros(x.shape)
    source, target = ((ctypes.c_float * x.numel()).from_address(t.data_ptr()) for t in (x, out))
    np.asarray(target)[:] = np.tanh(np.asarray(source, "f8")) * fault
    return out
