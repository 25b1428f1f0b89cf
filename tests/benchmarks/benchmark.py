"""Measures opcheck against its baselines, side by side, and prints Markdown tables.

Times of opcheck are of the whole process, with every default check on. Each figure is the best of
a few runs. Arguments choose among the parts: speed, models, growth, attention, compare and
emulator, which are the default, and largest, exhaustive and quantised.
"""

import json
import os
import runpy
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

BUILD = Path(os.environ.get("OPCHECK_BUILD", "build")).resolve()
PLUGIN = str(BUILD / "tests/kernels/forward.so")
KERNELS = Path(__file__).with_name("timed_kernels.py").resolve()
os.environ.setdefault("OPCHECK_PYTHON", sys.executable)


def best(*works, repeats=3):
    """The works take turns, so that a slow spell of the machine falls on all of them."""
    return [
        min(times)
        for times in zip(*([seconds(work) for work in works] for _ in range(repeats)), strict=True)
    ]


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


class Opcheck:
    def __init__(self, case, *options, ops=None):
        self.spec = json.dumps({"ops": ops or {}, "cases": [case]}).encode()
        self.command = [BUILD / "bin/opcheck", "run", "/dev/stdin", *options]

    def __call__(self):
        subprocess.run(self.command, input=self.spec, stdout=subprocess.DEVNULL, check=True)

    def memory(self):
        """The most that the program and its workers held together, in GB. Watching takes time."""
        peak = 0
        with subprocess.Popen(
            self.command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
        ) as run:
            run.stdin.write(self.spec)
            run.stdin.close()
            while run.poll() is None:
                peak = max(peak, resident(run.pid))
                time.sleep(0.01)
        assert run.returncode == 0
        return peak / 1e9


def resident(process, fields=("RssAnon", "RssFile", "RssShmem")):
    """The arena is shared, so it counts once."""
    try:
        status = dict(
            line.split(":", 1) for line in Path(f"/proc/{process}/status").read_text().splitlines()
        )
        children = " ".join(
            file.read_text() for file in Path(f"/proc/{process}/task").glob("*/children")
        )
        own = sum(1024 * int(status[field].split()[0]) for field in fields)
    except (OSError, KeyError):
        return 0
    return own + sum(resident(child, ["RssAnon"]) for child in children.split())


def gradcheck(n, fast):
    import torch

    inputs = [
        (torch.randn(shape, dtype=torch.float64) / n**0.25).requires_grad_()
        for shape in ([n, n], [n, n], [n])
    ]

    def layer(x, y, bias):
        return torch.nn.functional.gelu(torch.addmm(bias, x, y), approximate="tanh")

    return lambda: torch.autograd.gradcheck(layer, inputs, fast_mode=fast)


def numpy_product(n):
    import numpy as np

    x, y = np.random.default_rng(0).standard_normal((2, n, n))
    return lambda: x @ y


def cube(n):
    return {"M": n, "N": n, "K": n}


def small_cases(count):
    return {
        "op": "matmul",
        "impl": PLUGIN,
        "dims": cube(4),
        "order": 0,
        "sweep": {"seed": list(range(count))},
    }


def small_shapes():
    """10,000 cases, each of another shape than the one before it."""
    sizes = list(range(1, 11))
    return small_cases(0) | {"dims": {}, "sweep": dict.fromkeys(["M", "N", "seed", "K"], sizes)}


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def speed():
    print("| Work | opcheck | Baseline | Ratio |\n|---|---|---|---|")
    layer = {
        "op": "fused_gemm_epilogue",
        "attrs": {"activation": "gelu"},
        "dtype": "f64",
        "order": 1,
    }
    # A turn of gradcheck is hundreds of times as long, so opcheck gets ten runs in each of its own.
    *tries, theirs = best(*[Opcheck(layer | {"dims": cube(64)})] * 10, gradcheck(64, False))
    ours = min(tries)
    row(
        "GEMM + bias + GELU, f64, 64³, order 1",
        f"{ours:.3f} s",
        f"`gradcheck`, {theirs:.1f} s",
        f"{theirs / ours:.0f} times faster",
    )
    ours, theirs = best(Opcheck(layer | {"dims": cube(1024)}), gradcheck(1024, True), repeats=9)
    row(
        "The same at 1,024³",
        f"{ours:.2f} s",
        f"Its `fast_mode`, {theirs:.2f} s",
        f"{ours / theirs:.1f} times as long",
    )
    large = Opcheck({"op": "matmul", "dtype": "bf16", "order": 0, "dims": cube(4096)})
    ours, theirs = best(large, numpy_product(4096), repeats=5)
    row(
        "matmul, bf16, 4,096³, order 0",
        f"{ours:.1f} s, {large.memory():.2f} GB",
        f"One fp64 product in NumPy, {theirs:.2f} s",
        f"{ours / theirs:.1f} times as long",
    )
    for work, case in {
        "10,000 small cases through a plug-in, two jobs": small_cases(10_000),
        "The same, each of another shape than the last, up to 10³": small_shapes(),
    }.items():
        one, two = best(*(Opcheck(case, f"-j{jobs}") for jobs in (1, 2)), repeats=5)
        row(
            work,
            f"{two:.1f} s, {10_000 / two:,.0f} a second",
            f"One job, {one:.1f} s",
            f"{one / two:.2f} times faster",
        )


def in_fp64(function, *shapes):
    """PyTorch's own forward and backward pass."""
    import torch

    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    cotangent = torch.randn_like(function(*inputs))
    return lambda: torch.autograd.grad(function(*inputs), inputs, cotangent)


def causal(shape, order):
    inputs = dict.fromkeys("qkv", shape)
    case = {"op": "attention", "attrs": {"causal": "top_left"}, "inputs": inputs, "order": order}
    return Opcheck(case, "--impl", f"torch:{KERNELS}", "--timeout", "600")


def on_torch(op, inputs, **keys):
    return Opcheck({"op": op, "impl": "torch", "order": 1, "inputs": inputs} | keys)


def models():
    import torch
    from torch.nn import functional

    heads, logits = [1, 8, 4096, 64], [2048, 50257]
    image, weight = [16, 64, 56, 56], [64, 64, 3, 3]
    labels = torch.randint(logits[1], logits[:1])
    print("| Work | opcheck | PyTorch in fp64 | Ratio |\n|---|---|---|---|")
    for name, work, function, shapes in [
        (
            "Causal attention, 8 heads of 4,096 by 64",
            causal(heads, 1),
            partial(functional.scaled_dot_product_attention, is_causal=True),
            [heads] * 3,
        ),
        (
            "Cross entropy, 2,048 by 50,257",
            on_torch("cross_entropy", {"logits": logits, "labels": logits[:1]}),
            partial(functional.cross_entropy, target=labels),
            [logits],
        ),
        (
            "A 3 by 3 convolution, 16 by 64 by 56 by 56",
            on_torch("conv", {"x": image, "weight": weight}, attrs={"padding": 1}),
            partial(functional.conv2d, padding=1),
            [image, weight],
        ),
    ]:
        ours, theirs = best(work, in_fp64(function, *shapes))
        row(
            name,
            f"{ours:.1f} s, {work.memory():.1f} GB",
            f"{theirs:.2f} s",
            f"{ours / theirs:.1f} times as long",
        )


def largest():
    fused = {"x": [4096, 1024], "weight": [128256, 1024], "labels": [4096]}
    print("| Work | Time | Memory |\n|---|---|---|")
    for name, work in [
        ("Causal attention, 32 heads of 8,192 by 128", causal([1, 32, 8192, 128], 0)),
        (
            "Fused linear cross entropy, 4,096 by 1,024 by 128,256",
            Opcheck(
                {"op": "linear_cross_entropy", "inputs": fused, "order": 0},
                *("--impl", f"torch:{KERNELS}", "--timeout", "600"),
            ),
        ),
    ]:
        start = time.perf_counter()
        memory = work.memory()
        row(name, f"{time.perf_counter() - start:.0f} s", f"{memory:.1f} GB")


def growth():
    def chain(length):
        define = ["y = x"] + ["y = 0.5 * tanh(y) + x"] * length
        ops = {"f": {"inputs": ["x"], "outputs": ["y"], "define": define}}
        return Opcheck({"op": "f", "inputs": {"x": [1000]}, "order": 1}, ops=ops)

    def rows(count):
        return Opcheck({"op": "softmax", "inputs": {"x": [count // 1000, 1000]}, "order": 1})

    def logits(count):
        return on_torch("cross_entropy", {"logits": [count, 50257], "labels": [count]})

    print("| Ten times the | Time | Memory |\n|---|---|---|")
    for name, make, usual in [
        ("Elements", rows, 2 * 10**6),
        ("Rows of a cross entropy", logits, 400),
        ("Cases", lambda n: Opcheck(small_cases(n)), 3000),
        ("Statements of a definition", chain, 300),
    ]:
        small, large = make(usual), make(10 * usual)
        short, long = best(small, large)
        row(
            f"{name}, from {usual:,}",
            f"{long / short:.1f} times",
            f"{large.memory() / small.memory():.1f} times",
        )


def attention():
    case = {"op": "attention", "inputs": {name: [8, 1024, 64] for name in "qkv"}, "order": 3}
    print(f"Attention to order 3, f32, 8 heads of 1,024 by 64: {Opcheck(case).memory():.1f} GB.")


def run_file(name):
    sys.path.append(str(BUILD / "lib/opcheck/python"))
    runpy.run_path(str(Path(__file__).with_name(name)), run_name="__main__")


def compare():
    run_file("model_speed.py")


def emulator():
    program = BUILD / "tests/emulator/speed"
    if program.exists():
        subprocess.run([program], check=True)
    else:
        print("The emulator's benchmark needs a build with CUDA.")


def exhaustive():
    source, program = KERNELS.with_name("every_value.cpp"), BUILD / "every_value"
    include = KERNELS.parents[2] / "include"
    subprocess.run(["c++", "-std=c++20", "-O2", f"-I{include}", source, "-o", program], check=True)
    ops = {"f": {"inputs": ["x"], "outputs": ["out"], "define": "out = exp(x)"}}
    case = {"op": "f", "inputs": {"x": [1024]}, "impl": str(source), "exhaustive": True}
    ours, plain = best(Opcheck(case, ops=ops), partial(subprocess.run, [program]), repeats=1)
    print(f"Every float through expf: {ours:.0f} s, {ours / plain:.1f} times a plain loop")


def quantised():
    run_file("quantised.py")


if __name__ == "__main__":
    usual = speed, models, growth, attention, compare, emulator
    parts = {each.__name__: each for each in (*usual, largest, exhaustive, quantised)}
    for part in sys.argv[1:] or [each.__name__ for each in usual]:
        parts[part]()
        print(flush=True)
