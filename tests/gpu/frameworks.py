"""A framework's kernels on a device, as a Markdown table. Usage: frameworks.py torch|jax DEVICE

It exits 1 if a right kernel does not pass or a wrong one does not fail, and 3 without the device.
"""

import importlib.util
import os
import sys

import opcheck

FRAMEWORK, DEVICE = sys.argv[1:]
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
if FRAMEWORK == "torch":
    import torch
else:
    import jax


def example(*shape, dtype=None):
    return torch.randn(shape, dtype=dtype, device=DEVICE)


def torch_cases():
    functional = torch.nn.functional
    x, y = example(64, 512), example(512, 48)
    yield "f32 product", "passed", torch.matmul, torch.matmul, (x, y), {}
    tf32 = {"precision": {"multiply": "tf32"}}
    yield "TF32 product", "passed", torch.matmul, torch.matmul, (x, y), tf32
    images = example(2, 8, 12, 12), example(8, 8, 3, 3)
    yield "f32 convolution", "passed", functional.conv2d, functional.conv2d, images, {}
    heads = tuple(example(1, 2, 96, 64, dtype=torch.bfloat16) for _ in range(3))
    attention = functional.scaled_dot_product_attention
    yield "bf16 attention", "passed", attention, attention, heads, {"layouts": "dense"}
    yield "a changed input", "failed", lambda x: x.mul_(2), lambda x: 2 * x, (x,), {"order": 0}


def reference_cases():
    """References that need their tensors on the device."""
    x, w = example(16, 32), example(32, 32)

    def positions(x):
        return x + torch.arange(32, device=DEVICE)

    def closure(x):
        return x @ w

    def autocast(x, w):
        with torch.autocast(DEVICE, torch.bfloat16):
            return x @ w

    def layer():
        return torch.nn.Sequential(torch.nn.Linear(32, 8), torch.nn.BatchNorm1d(8)).to(DEVICE)

    yield "a reference that names its device", "passed", positions, positions, (x,), {}
    yield "a reference with a closure", "passed", closure, closure, (x,), {}
    yield "a wrong kernel against that", "failed", lambda x: x @ w.T, closure, (x,), {}
    yield "a reference under autocast", "passed", autocast, autocast, (x, w), {}
    yield "two fresh modules", "passed", layer(), layer(), (x,), {}
    if DEVICE == "cuda" and torch.cuda.device_count() > 1:
        far = w.to("cuda:1")
        yield "the second GPU", "passed", lambda x: x @ far, lambda x: x @ far, (far + 1,), {}


def triton_cases():
    import triton
    import triton.language as tl

    @triton.jit
    def double(source, target, count, written, block: tl.constexpr):
        at = tl.program_id(0) * block + tl.arange(0, block)
        tl.store(target + at, 2 * tl.load(source + at, at < count), at < written)

    def kernel(more):
        def launch(x):
            out = torch.empty_like(x)
            double[(triton.cdiv(x.numel(), 64),)](x, out, x.numel(), x.numel() + more, 64)
            return out

        return launch

    for name, status, more in (
        ("a right Triton kernel", "passed", 0),
        ("a Triton store past the end", "failed", 1),
        ("a Triton store that stops short", "failed", -1),
    ):
        yield name, status, kernel(more), lambda x: 2 * x, (example(100),), {"order": 0}


def jax_cases(device):
    jnp = jax.numpy
    x, w = (jax.device_put(jax.random.normal(jax.random.key(n), (32, 32)), device) for n in (1, 2))

    def layer(x):
        return jax.nn.softmax(x @ w + jnp.arange(32))

    def wrong_gradient(x):
        return layer(x) + x - jax.lax.stop_gradient(x)

    halves = x.astype(jnp.bfloat16), w.astype(jnp.bfloat16)
    yield "f32 product", "passed", jnp.matmul, jnp.matmul, (x, w), {"order": 1}
    yield "bf16 product", "passed", jax.jit(jnp.matmul), jnp.matmul, halves, {"order": 1}
    yield "a reference with a closure", "passed", jax.jit(layer), layer, (x,), {"order": 1}
    yield "a wrong gradient against that", "failed", wrong_gradient, layer, (x,), {"order": 1}


def all_cases():
    """None without the device."""
    if FRAMEWORK == "jax":
        try:
            device = jax.devices("gpu" if DEVICE == "cuda" else DEVICE)[0]
        except RuntimeError:
            return None
        return list(jax_cases(device))
    if DEVICE == "cuda" and not torch.cuda.is_available():
        return None
    has_triton = importlib.util.find_spec("triton")
    return [*torch_cases(), *reference_cases(), *(triton_cases() if has_triton else ())]


def main():
    cases = all_cases()
    if cases is None:
        print(f"{FRAMEWORK} sees no CUDA device")
        return 3
    print(
        f"| Kernel, on {FRAMEWORK} {sys.modules[FRAMEWORK].__version__} | Status | |\n|---|---|---|"
    )
    all_hold = True
    for name, wanted, kernel, reference, inputs, keys in cases:
        try:
            report = opcheck.check(kernel, reference=reference, inputs=inputs, **keys)
        except opcheck.NotVerified as error:
            report = error.report
            print(error, file=sys.stderr)
        except opcheck.SpecError as error:
            report = {"cases": [{"status": "refused", "device": DEVICE}]}
            print(error, file=sys.stderr)
        [case] = report["cases"]
        holds = (case["status"], case["device"]) == (wanted, DEVICE)
        all_hold = all_hold and holds
        verdict = "as it should" if holds else f"**must have {wanted} on {DEVICE}**"
        print(f"| {name} | {case['status']} | {verdict} |", flush=True)
    return 0 if all_hold else 1


sys.exit(main())
