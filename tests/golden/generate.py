"""Writes the stored values that hold opcheck's definitions against PyTorch's.

Run it with a Python that has PyTorch:  python tests/golden/generate.py
It writes pytorch.json, a spec in which every result of every order is given, and the files of
specs/conformance/data.
"""

import json
import math
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

HERE = Path(__file__).parent
ACTIVATIONS = {
    "none": lambda z: z,
    "relu": F.relu,
    "gelu": lambda z: F.gelu(z, approximate="tanh"),
    "gelu_erf": F.gelu,
}


def matmul(x, y, trans_x=False, trans_y=False):
    return (x.mT if trans_x else x) @ (y.mT if trans_y and y.dim() > 1 else y)


def mul(x, y, x_num_col_dims, y_num_col_dims):
    rows, columns = x.shape[:x_num_col_dims], y.shape[y_num_col_dims:]
    return (x.reshape(math.prod(rows), -1) @ y.reshape(-1, math.prod(columns))).reshape(
        rows + columns
    )


def epilogue(x, y, bias, activation, trans_x=False, trans_y=False):
    x = x.movedim(0, -1) if trans_x else x
    return ACTIVATIONS[activation](F.linear(x, y if trans_y else y.T, bias))


def layer_norm(x, weight, bias, axis, eps):
    # F.layer_norm has a wrong third derivative, so it vouches for the value alone.
    axes = tuple(range(axis % x.dim(), x.dim()))
    variance, mean = torch.var_mean(x, axes, correction=0, keepdim=True)
    out = (x - mean) * torch.rsqrt(variance + eps) * weight + bias
    torch.testing.assert_close(out, F.layer_norm(x, weight.shape, weight, bias, eps))
    return out


def attention(q, k, v, mask=None, causal="none", scale=None):
    if causal != "none":
        lengths = q.shape[-2], k.shape[-2]
        mask = torch.ones(lengths, dtype=torch.bool).tril(
            0 if causal == "top_left" else lengths[1] - lengths[0]
        )
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return F.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)


def cross_entropy(logits, labels, **attrs):
    return F.cross_entropy(logits, labels, **attrs)


QKV = {"q": [2, 2, 2], "k": [1, 3, 2], "v": [1, 3, 2]}
LOSS = {"logits": [3, 3], "labels": torch.tensor([2, -100, 0])}
CASES = [
    ("matmul", matmul, {"x": [2, 1, 3, 2], "y": [2, 3, 2]}, {"trans_x": True}),
    ("matmul", matmul, {"x": [2, 2, 3], "y": [3]}, {"trans_y": True}),
    ("matmul", matmul, {"x": [3], "y": [2, 3]}, {"trans_y": True}),
    ("mul", mul, {"x": [2, 2, 2], "y": [2, 2, 2]}, {"x_num_col_dims": 1, "y_num_col_dims": 2}),
    (
        "linear",
        lambda x, w, b, trans_w: F.linear(x, w, b),
        {"x": [2, 1, 3], "weight": [2, 3], "bias": [2]},
        {"trans_w": True},
    ),
    (
        "gemm",
        lambda a, b, c, trans_a, **rest: torch.addmm(c, a.T, b, **rest),
        {"a": [3, 2], "b": [3, 2], "c": [2, 2]},
        {"trans_a": True, "alpha": 0.7, "beta": -2},
    ),
    *(
        (
            "fused_gemm_epilogue",
            epilogue,
            {"x": [3, 2, 1], "y": [3, 2], "bias": [2]},
            {"activation": name, "trans_x": True},
        )
        for name in ACTIVATIONS
    ),
    ("relu", F.relu, {"x": [5]}, {}),
    ("silu", F.silu, {"x": [5]}, {}),
    *(("gelu", F.gelu, {"x": [5]}, {"approximate": form}) for form in ("none", "tanh")),
    ("swiglu", lambda gate, up: F.silu(gate) * up, {"gate": [4], "up": [4]}, {}),
    ("add_n", lambda *xs: torch.stack(xs).sum(0), {"xs[0]": [3], "xs[1]": [3], "xs[2]": [3]}, {}),
    ("softmax", lambda x, axis: F.softmax(x, axis), {"x": [3, 2]}, {"axis": 0}),
    ("log_softmax", lambda x, axis: F.log_softmax(x, axis), {"x": [2, 3]}, {"axis": -1}),
    (
        "layer_norm",
        layer_norm,
        {"x": [2, 2, 2], "weight": [2, 2], "bias": [2, 2]},
        {"axis": 1, "eps": 0.01},
    ),
    (
        "rms_norm",
        lambda x, w, eps: F.rms_norm(x, w.shape, w, eps),
        {"x": [2, 3], "weight": [3]},
        {"eps": 0.01},
    ),
    *(
        ("cross_entropy", cross_entropy, LOSS, {"reduction": name})
        for name in ("mean", "sum", "none")
    ),
    *(
        ("attention", attention, QKV, {"causal": name})
        for name in ("none", "top_left", "bottom_right")
    ),
    ("attention", attention, {**QKV, "mask": [2, 3]}, {"scale": 0.4}),
    ("attention", attention, {**QKV, "mask": torch.tensor([[True, False, True], [False] * 3])}, {}),
]


def draw(shape):
    """Multiples of 1/64, which are short in JSON, and never zero."""
    return ((torch.randn(shape, dtype=torch.float64) * 32).floor() + 0.5).div(32).requires_grad_()


def given(tensor):
    return {"values": tensor.tolist()}


def gradients(outputs, cotangents, inputs):
    total = sum((y * v).sum() for y, v in zip(outputs, cotangents, strict=True))
    return torch.autograd.grad(total, inputs, create_graph=True, materialize_grads=True)


def make_case(op, function, shapes, attrs):
    tensors = {
        name: draw(shape) if isinstance(shape, list) else shape for name, shape in shapes.items()
    }
    inputs = {name: given(tensor) for name, tensor in tensors.items()}
    results = {"out": function(*tensors.values(), **attrs)}
    variables = {name: tensor for name, tensor in tensors.items() if tensor.requires_grad}
    cotangents, expect = {}, {"out": given(results["out"])}
    for prefix in ("d", "d2", "d3"):
        seeds = {name: draw(result.shape) for name, result in results.items()}
        found = gradients(results.values(), seeds.values(), list(variables.values()))
        results = {prefix + name: gradient for name, gradient in zip(variables, found, strict=True)}
        variables |= {"v_" + name: seed for name, seed in seeds.items()}
        cotangents |= {name: given(seed) for name, seed in seeds.items()}
        expect |= {name: given(result) for name, result in results.items()}
    if op == "add_n":
        inputs = {"xs": list(inputs.values())}
    return {"op": op, "attrs": attrs, "inputs": inputs, "cotangents": cotangents, "expect": expect}


def write_mul_data():
    x, y = (torch.rand(shape).bfloat16().double() for shape in ([20, 5], [5, 21]))
    out = (x @ y).bfloat16().double()
    folder = HERE.parents[1] / "specs/conformance/data"
    folder.mkdir(exist_ok=True)
    for name, tensor in {"x": x, "y": y, "dx": out @ y.T, "dy": x.T @ out}.items():
        np.save(folder / f"mul_{name}.npy", tensor.float().numpy())


def main():
    torch.manual_seed(0)
    cases = ",\n".join(json.dumps(make_case(*each), separators=(",", ":")) for each in CASES)
    (HERE / "pytorch.json").write_text(
        f"// Written by generate.py with PyTorch {torch.__version__}.\n"
        f'{{"version": 1, "defaults": {{"dtype": "f64", "order": 3}}, "cases": [\n{cases}\n]}}\n'
    )
    write_mul_data()


if __name__ == "__main__":
    main()
