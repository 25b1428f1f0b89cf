"""Measures opcheck against its baselines, side by side, and prints Markdown tables.

Times of opcheck are of the whole process, with every default check on. Each figure is the best of
a few runs. Arguments choose among the parts: speed, growth, attention.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BUILD = Path(os.environ.get("OPCHECK_BUILD", "build")).resolve()
PLUGIN = str(BUILD / "tests/kernels/forward.so")


def best(work, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def opcheck(case, *options, ops=None, repeats=3):
    """Seconds, and the most that the program and its workers held together, in GB."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as spec:
        json.dump({"ops": ops or {}, "cases": [case]}, spec)
        spec.flush()
        command = [BUILD / "bin/opcheck", "run", spec.name, *options]
        # Watching the memory takes time, so it gets a run of its own.
        run = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        peak = 0
        while run.poll() is None:
            peak = max(peak, resident(run.pid))
            time.sleep(0.01)
        return best(
            lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True), repeats
        ), peak / 1e9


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

    return best(lambda: torch.autograd.gradcheck(layer, inputs, fast_mode=fast), 5 if fast else 2)


def numpy_product(n):
    import numpy as np

    x, y = np.random.default_rng(0).standard_normal((2, n, n))
    return best(lambda: x @ y)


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


def speed():
    print("| Work | opcheck | Baseline | Ratio |\n|---|---|---|---|")
    layer = {
        "op": "fused_gemm_epilogue",
        "attrs": {"activation": "gelu"},
        "dtype": "f64",
        "order": 1,
    }
    ours, theirs = opcheck(layer | {"dims": cube(64)}, repeats=20)[0], gradcheck(64, False)
    print(
        f"| GEMM + bias + GELU, f64, 64³, order 1 | {ours:.4f} s | `gradcheck`, {theirs:.1f} s | {theirs / ours:.0f} times faster |"
    )
    ours, theirs = opcheck(layer | {"dims": cube(1024)}, repeats=5)[0], gradcheck(1024, True)
    print(
        f"| The same at 1,024³ | {ours:.2f} s | its `fast_mode`, {theirs:.2f} s | {ours / theirs:.1f} times as long |"
    )
    (ours, memory), theirs = (
        opcheck({"op": "matmul", "dtype": "bf16", "order": 0, "dims": cube(4096)}),
        numpy_product(4096),
    )
    print(
        f"| matmul, bf16, 4,096³, order 0 | {ours:.1f} s, {memory:.2f} GB | one fp64 product in NumPy, {theirs:.2f} s | {ours / theirs:.1f} times as long |"
    )
    one, two = (opcheck(small_cases(10_000), f"-j{jobs}")[0] for jobs in (1, 2))
    print(
        f"| 10,000 small cases through a plug-in, two jobs | {two:.1f} s, {10_000 / two:,.0f} a second | one job, {one:.1f} s | {one / two:.2f} times faster |"
    )


def growth():
    def chain(length):
        ops = {
            "f": {
                "inputs": ["x"],
                "outputs": ["y"],
                "define": ["y = x"] + ["y = 0.5 * tanh(y) + x"] * length,
            }
        }
        return opcheck({"op": "f", "inputs": {"x": [1000]}, "order": 1}, ops=ops)

    def rows(count):
        return opcheck({"op": "softmax", "inputs": {"x": [count // 1000, 1000]}, "order": 1})

    print("| Ten times the | Time | Memory |\n|---|---|---|")
    for name, measure, usual in [
        ("elements", rows, 10**6),
        ("cases", lambda n: opcheck(small_cases(n)), 3000),
        ("statements of a definition", chain, 300),
    ]:
        small, large = measure(usual), measure(10 * usual)
        print(
            f"| {name}, from {usual:,} | {large[0] / small[0]:.1f} times | {large[1] / small[1]:.1f} times |"
        )


def attention():
    case = {"op": "attention", "inputs": {name: [8, 1024, 64] for name in "qkv"}, "order": 3}
    seconds, memory = opcheck(case, repeats=1)
    print(f"Attention to order 3, f32, 8 heads of 1,024 by 64: {seconds:.0f} s, {memory:.1f} GB.")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["speed", "growth", "attention"]:
        {"speed": speed, "growth": growth, "attention": attention}[part]()
        print(flush=True)
