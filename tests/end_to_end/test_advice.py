"""A line that a report offers makes the case pass, and is offered only for what it explains."""

import json
from pathlib import Path

import pytest

NARROW = Path(__file__).resolve().parent.parent / "kernels/narrow.py"


def op(inputs, *define):
    return {"inputs": inputs, "outputs": ["out"], "define": define}


OPS = {
    "times": op(["x", "y"], "out = x * y"),
    "blocks": op(["x", "scale"], "out = sum(x * scale, -1)"),
    "root_blocks": op(["x", "scale"], "out = sum(x * sqrt(abs(scale)), -1)"),
    "loss": op(["x", "w"], "logits = x @ w.T", "out = mean(logsumexp(logits, -1))"),
    "plain_softmax": op(
        ["x"], "e = exp(x)", "total = sum(e, -1, keepdims=True)", "out = e / total"
    ),
}
ATTENTION = {"op": "attention", "inputs": {"q": [2, 8, 32], "k": [2, 256, 32], "v": [2, 256, 32]}}
MATMUL = {"op": "matmul", "dims": {"M": 16, "N": 16, "K": 256}}
GELU = {"op": "gelu", "attrs": {"approximate": "tanh"}, "inputs": {"x": [1024]}}
NORM = {"op": "layer_norm", "inputs": {"x": [4, 1024], "weight": [1024], "bias": [1024]}}
BLOCKS = {"inputs": {"x": [128, 32], "scale": [128, 32]}}
TINY = {"shape": [256], "fill": {"normal": [0, 1e-19]}}
SUBNORMAL = {"op": "times", "inputs": {"x": TINY, "y": TINY}}
FAR = {"op": "softmax", "inputs": {"x": {"shape": [32, 64], "fill": {"normal": [1000, 1]}}}}

RIGHT = [
    ("attention_f16_scores", ATTENTION, "narrow_accumulator", {"scores": {"accumulate": "f16"}}),
    ("attention_f16_total", ATTENTION, "narrow_accumulator", {"total": {"accumulate": "f16"}}),
    ("attention_f16_sum", ATTENTION, "narrow_accumulator", {"weighted_sum": {"accumulate": "f16"}}),
    (
        "attention_bf16_blocks",
        ATTENTION,
        "narrow_accumulator",
        {"weighted_sum": {"accumulate": "bf16"}},
    ),
    (
        "attention_bf16_weights",
        ATTENTION,
        "narrow_intermediate",
        {"weights": {"intermediate": "bf16"}},
    ),
    ("matmul_f16_lanes", MATMUL, "narrow_accumulator", {"accumulate": "f16"}),
    ("matmul_scaled_bf16_operands", MATMUL, "narrow_inputs", {"multiply": "bf16"}),
    ("gelu_f16_table", GELU, "narrow_intermediate", {"intermediate": "f16"}),
    ("gelu_bf16_steps", GELU, "narrow_intermediate", {"intermediate": "bf16"}),
    ("gelu_interpolated_tanh", GELU, "approximate_function", {"functions": "fast"}),
    ("layer_norm_bf16_steps", NORM, "narrow_intermediate", {"intermediate": "bf16"}),
    ("softmax_by_logsumexp", FAR, "rounded_logsumexp", {"logsumexp": True}),
    (
        "softmax_f16_total",
        {"op": "plain_softmax", "inputs": {"x": [32, 256]}},
        "narrow_accumulator",
        {"total": {"accumulate": "f16"}},
    ),
    (
        "loss_bf16_logits",
        {"op": "loss", "inputs": {"x": [8, 32], "w": [96, 32]}},
        "narrow_intermediate",
        {"logits": {"intermediate": "bf16"}},
    ),
    ("mul_flushed", SUBNORMAL, "flushed_subnormals", {"flush": True}),
]

WRONG = [
    ("attention_f16_sum_lost_key", ATTENTION),
    ("matmul_bf16_lost_term", MATMUL),
    ("matmul_f16_scaled", MATMUL),
    ("matmul_cut_operands", MATMUL),
    ("matmul_int8", MATMUL),
    ("blocks_cut_scale", BLOCKS | {"op": "blocks"}),
    ("blocks_cut_root", BLOCKS | {"op": "root_blocks"}),
    ("gelu_mistyped", GELU),
    ("layer_norm_unbiased", NORM),
    ("layer_norm_f16_unbiased", NORM),
    ("mul_halves_subnormals", SUBNORMAL),
    ("mul_drops_small", SUBNORMAL),
]


def numpy_case(kernel, case):
    return {"name": kernel, "impl": f"numpy:{NARROW}:{kernel}", "order": 0} | case


def lines_of(result):
    return [json.loads(f"{{{cause['allow']}}}") for cause in result["causes"] if "allow" in cause]
