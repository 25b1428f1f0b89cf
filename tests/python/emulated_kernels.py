"""Triton code as it is written for a GPU. It cannot be imported without one, or emulation."""

import torch
import triton
import triton.language as tl

DEVICE = triton.runtime.driver.active.get_active_torch_device()
MULTIPROCESSORS = torch.cuda.get_device_properties(DEVICE).multi_processor_count
ZERO = torch.zeros((), device="cuda")


@triton.jit
def _scale(source, target, factor, count, readable, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(target + at, factor * tl.load(source + at, at < readable), at < count)


def scaled(x, factor, reads_past=0, **where):
    assert x.is_cuda
    assert x.device == DEVICE
    x = x.contiguous()
    out = torch.empty(x.shape, dtype=x.dtype, **(where or {"device": x.device}))
    with torch.cuda.device(x.device):
        _scale[(triton.cdiv(x.numel(), 64),)](x, out, factor, x.numel(), x.numel() + reads_past, 64)
    return out


class Tripled(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return scaled(x, 3.0)

    @staticmethod
    def backward(_, gradient):
        return scaled(gradient, 3.0) + torch.zeros(1, device="cuda")


def tripled(x):
    return Tripled.apply(x)


def reference(x):
    return 3 * x + ZERO * torch.ones(1, device=x.device).cuda()


def tuned(*blocks, **keys):
    return triton.autotune([triton.Config({"block": n}) for n in blocks], ["count"], **keys)


@triton.jit
def _add_one(x, count, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(x + at, tl.load(x + at, at < count) + 1, at < count)


def plus_one(*blocks, grid_block=None, **keys):
    kernel = tuned(*blocks, **keys)(_add_one)

    def launch(x):
        out = x.clone()
        kernel[lambda meta: (triton.cdiv(x.numel(), grid_block or meta["block"]),)](out, x.numel())
        return out

    return launch


@triton.jit
def _column_sums(x, out, lock, is_locked: tl.constexpr):
    at = tl.arange(0, 128)
    if is_locked:
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
    tl.store(out + at, tl.load(out + at) + tl.load(x + tl.program_id(0) * 128 + at))
    if is_locked:
        tl.debug_barrier()
        tl.atomic_xchg(lock, 0)


def column_sums(x, is_locked):
    out, lock = x.new_zeros(128), torch.zeros(1, dtype=torch.int32, device=DEVICE)
    _column_sums[(len(x),)](x, out, lock, is_locked)
    return out


@triton.jit
def _product(a, b, out, length, side: tl.constexpr):
    line = tl.arange(0, side)
    total = tl.zeros((side, side), tl.float32)
    for k in range(0, length, side):
        left = tl.load(a + line[:, None] * length + k + line, k + line < length, 0)
        right = tl.load(b + (k + line[:, None]) * side + line, k + line[:, None] < length, 0)
        total = tl.dot(left, right, total)
    tl.store(out + line[:, None] * side + line, total)


def product(a, b):
    out = a.new_empty(32, 32)
    _product[(1,)](a, b, out, a.shape[1], 32, num_stages=3)
    return out


@triton.jit
def _through_table(table, out):
    source = tl.load(table).to(tl.pointer_type(tl.float32))
    tl.store(out + tl.arange(0, 64), 3 * tl.load(source + tl.arange(0, 64)))


def through_table(x):
    out = torch.empty_like(x)
    _through_table[(1,)](torch.tensor([x.data_ptr()], device="cuda"), out)
    return out
