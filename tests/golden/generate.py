"""Writes the stored values that hold opcheck's definitions against PyTorch's.

Build opcheck, then run this with a Python that has PyTorch:  python tests/golden/generate.py
It takes the cases of specs/conformance whose names begin with "stored_", runs them through the
functions of torch_ops.py, and writes pytorch.json: a spec in which every result of every order is
given. With --data it writes the files of specs/conformance/data instead.
"""

import functools
import inspect
import json
import os
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("OPCHECK_BUILD", ROOT / "build"))
sys.path.insert(0, str(BUILD / "lib/opcheck/python"))

import opcheck  # noqa: E402
from opcheck.frameworks import torch_ops  # noqa: E402

Json = dict[str, Any]


def normalised(x: Tensor, axes: list[int], eps: float) -> Tensor:
    variance, mean = torch.var_mean(x, axes, correction=0, keepdim=True)
    return (x - mean) * torch.rsqrt(variance + eps)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, axis: int, eps: float) -> Tensor:
    return normalised(x, list(range(axis % x.dim(), x.dim())), eps) * weight + bias


def batch_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, **rest: Any) -> Tensor | None:
    if not rest["training"]:
        return None
    y = normalised(x, [0, *range(2, x.dim())], rest["eps"])
    return y if weight is None else (y.movedim(1, -1) * weight + bias).movedim(-1, 1)


def conv_transpose(
    x: Tensor, bias: Tensor, padding: int, output_padding: int, **rest: Any
) -> Tensor:
    whole = torch_ops.conv_transpose(x, bias=None, padding=0, output_padding=0, **rest)
    cut = torch.nn.functional.pad(whole, [-padding, output_padding - padding] * (x.dim() - 2))
    return (cut.movedim(1, -1) + bias).movedim(-1, 1)


# PyTorch's own have a wrong third derivative, or none, so they vouch for the values alone.
SPELLED_OUT: dict[str, Callable[..., Tensor | None]] = {
    "layer_norm": layer_norm,
    "batch_norm": batch_norm,
    "conv_transpose": conv_transpose,
}


def stored_cases() -> list[Json]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report")
        words = ["run", ROOT / "specs/conformance", "--filter=stored_*", "--impl=cpu"]
        subprocess.run([BUILD / "bin/opcheck", *words, "--json", report], check=True)
        cases = [each["spec"]["cases"][0] for each in json.loads(report.read_text())["cases"]]
    return [{key: c[key] for key in ("op", "inputs", "dims", "attrs") if key in c} for c in cases]


def short(x: Tensor) -> Tensor:
    """Odd multiples of 1/512, which are short in JSON, and never zero."""
    return ((x * 256).floor() + 0.5) / 256


def each_tensor(function: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, list):
        return [each_tensor(function, each) for each in value]
    return function(value) if isinstance(value, Tensor) else value


def call_of(case: Json) -> tuple[Json, list[str]]:
    """The arguments that opcheck gives the op's function for a backward pass, and the names of the
    outputs."""
    function = getattr(torch_ops, case["op"])
    calls = []

    def copy(x: Tensor) -> Tensor:
        values = short(x.detach()) if x.is_floating_point() else x.clone()
        return values.requires_grad_(x.requires_grad)

    @functools.wraps(function)
    def record(*inputs: Any, **attrs: Any) -> Any:
        bound = inspect.signature(function).bind(*inputs, **attrs).arguments
        calls.append({name: each_tensor(copy, value) for name, value in bound.items()})
        return function(*inputs, **attrs)

    report = opcheck.check(record, framework="torch", dtype="f64", order=1, **case)
    checks = report["cases"][0]["checks"]
    outputs = [k["tensor"] for k in checks if k["kind"] == "reference" and k["order"] == 0]
    return next(call for call in calls if variables_of(call)), outputs


def variables_of(call: Json) -> dict[str, Tensor]:
    slots = {}
    for name, value in call.items():
        is_list = isinstance(value, list)
        slots |= {f"{name}[{i}]": x for i, x in enumerate(value)} if is_list else {name: value}
    return {name: x for name, x in slots.items() if isinstance(x, Tensor) and x.requires_grad}


def given(tensor: Tensor) -> Json:
    return {"values": tensor.tolist()}


def make_case(case: Json) -> Json:
    op = case["op"]
    call, outputs = call_of(case)
    names = [name for name, x in call.items() if isinstance(x, Tensor) or name in case["inputs"]]
    inputs = {name: each_tensor(given, call[name]) for name in names}
    variables = variables_of(call)
    found = getattr(torch_ops, op)(**call)
    results = dict(zip(outputs, found if isinstance(found, tuple) else [found], strict=True))
    expect = {name: given(result) for name, result in results.items()}
    if op in SPELLED_OUT and (out := SPELLED_OUT[op](**call)) is not None:
        torch.testing.assert_close(out, results["out"])
        results["out"] = out
    results = {name: result for name, result in results.items() if result.requires_grad}
    # A new case leaves the values of the others as they are.
    torch.manual_seed(zlib.crc32(json.dumps(case).encode()))
    cotangents = {}
    for prefix in ("d", "d2", "d3"):
        seeds = {
            name: short(torch.randn(result.shape, dtype=torch.float64)).requires_grad_()
            for name, result in results.items()
        }
        total = sum((results[name] * seed).sum() for name, seed in seeds.items())
        gradients = torch.autograd.grad(
            total, list(variables.values()), create_graph=True, materialize_grads=True
        )
        results = {prefix + name: each for name, each in zip(variables, gradients, strict=True)}
        variables |= {"v_" + name: seed for name, seed in seeds.items()}
        cotangents |= {name: given(seed) for name, seed in seeds.items()}
        expect |= {name: given(result) for name, result in results.items()}
    attrs = case.get("attrs", {})
    return {"op": op, "attrs": attrs, "inputs": inputs, "cotangents": cotangents, "expect": expect}


def write_mul_data() -> None:
    torch.manual_seed(0)
    x, y = (torch.rand(shape).bfloat16().double() for shape in ([20, 5], [5, 21]))
    out = (x @ y).bfloat16().double()
    for name, tensor in {"x": x, "y": y, "dx": out @ y.T, "dy": x.T @ out}.items():
        np.save(ROOT / f"specs/conformance/data/mul_{name}.npy", tensor.float().numpy())


def write_stored_values() -> None:
    # The other kernels of attention have no second derivative.
    with sdpa_kernel(SDPBackend.MATH):
        cases = [json.dumps(make_case(each), separators=(",", ":")) for each in stored_cases()]
    lines = ",\n".join(cases)
    (ROOT / "tests/golden/pytorch.json").write_text(
        f"// Written by generate.py with PyTorch {torch.__version__}.\n"
        f'{{"version": 1, "defaults": {{"dtype": "f64", "order": 3}}, "cases": [\n{lines}\n]}}\n'
    )


if __name__ == "__main__":
    write_mul_data() if "--data" in sys.argv[1:] else write_stored_values()
