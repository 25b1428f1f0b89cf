"""For the library's ops, PyTorch's function passes and a twin with one likely slip fails."""

import functools
import inspect
import json
import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import opcheck as package
from opcheck.frameworks import torch_ops as right

OPS = [name for name, _ in inspect.getmembers(right, inspect.isfunction)]
QKV = {"q": [2, 2, 5, 8], "k": [2, 2, 9, 8], "v": [2, 2, 9, 8]}
LENGTHS = QKV | {"k_lengths": {"values": [6, 8]}, "q_lengths": {"values": [3, 4]}}
IMAGE = {"x": [2, 4, 7, 6]}
STATISTICS = IMAGE | {"running_mean": [4], "running_var": [4], "weight": [4], "bias": [4]}
POOL = {"kernel_size": 3, "stride": 2, "padding": 1}
ROPE = {"x": [2, 5, 8], "cos": [5, 4], "sin": [5, 4]}
GATES = {"a": [2, 9, 3], "x": [2, 9, 3], "initial": [2, 3]}
ROUTES = {"logits": [9, 8], "bias": [8]}
LOSS = {"x": [4, 6], "weight": [9, 6], "labels": {"values": [3, -100, 8, 0]}}


def changed(**changes):
    """Calls the right function with these arguments changed, each by a function of itself."""

    def twin(function, call):
        return function(**call | {name: change(call[name]) for name, change in changes.items()})

    return twin


def biased_running_variance(function, call):
    x, old, momentum = call["x"].detach(), call["running_var"].clone(), call["momentum"]
    out, mean, var = function(**call)
    var.data.copy_((1 - momentum) * old + momentum * x.var((0, 2, 3), correction=0))
    return out, mean, var


def weights_keep_the_bias(function, call):
    weights, ids = function(**call)
    return weights + call["bias"][ids], ids


def best_last(function, call):
    return tuple(each.flip(-1) for each in function(**call))


def mean_over_ignored_rows(function, call):
    return function(**call | {"reduction": "sum"}) / call["labels"].numel()


def cap_without_its_slope(function, call):
    plain = function(**call | {"softcap": 0})
    return function(**call).detach() + (plain - plain.detach())


def indices_through_all_channels(function, call):
    out, indices = function(**call)
    return out, indices + 42 * torch.arange(4)[:, None, None]


def exclusive(function, call):
    return F.pad(function(**call), (1, -1))


def flipped(x):
    return x.flip(-1)


def one_more(n):
    return n + 1


def opposite(flag):
    return not flag


# The op, its inputs and attributes, the twin, and the first result that shows the slip.
TWINS = [
    ("conv", IMAGE | {"weight": [6, 2, 3, 2]}, {"groups": 2}, changed(weight=flipped), "out"),
    ("conv_transpose", IMAGE | {"weight": [4, 4, 2, 2]}, {}, changed(weight=flipped), "out"),
    ("max_pool", IMAGE, POOL | {"return_indices": True}, indices_through_all_channels, "indices"),
    ("avg_pool", IMAGE, POOL, changed(count_include_pad=opposite), "out"),
    ("cumsum", {"x": [3, 20]}, {}, exclusive, "out"),
    (
        "embedding",
        {"weight": [4, 5], "ids": [30]},
        {"padding_idx": 3},
        changed(padding_idx=lambda _: None),
        "dweight",
    ),
    ("group_norm", IMAGE, {"groups": 2}, changed(groups=lambda _: 4), "out"),
    ("batch_norm", STATISTICS, {}, changed(eps=lambda eps: 10 * eps), "out"),
    ("batch_norm", STATISTICS, {"training": True}, biased_running_variance, "new_var"),
    ("rope", ROPE, {}, changed(interleaved=opposite), "out"),
    ("rope", ROPE, {"interleaved": True}, changed(sin=torch.neg), "out"),
    (
        "causal_conv1d",
        {"x": [2, 3, 9], "weight": [3, 4], "bias": [3]},
        {"activation": "silu"},
        changed(weight=flipped),
        "out",
    ),
    ("linear_recurrence", GATES, {}, changed(a=lambda a: a.roll(1, 1)), "out"),
    ("linear_recurrence", GATES, {}, changed(initial=torch.detach), "dinitial"),
    ("topk_routing", ROUTES, {"scores": "sigmoid"}, weights_keep_the_bias, "weights"),
    ("topk_routing", {"logits": [9, 8]}, {"renormalize": True}, best_last, "ids"),
    ("linear_cross_entropy", LOSS, {}, mean_over_ignored_rows, "out"),
    ("attention", QKV, {"window_left": 2}, changed(window_left=one_more), "out"),
    ("attention", QKV, {"window_right": 1}, changed(window_right=one_more), "out"),
    ("attention", QKV, {"softcap": 5}, cap_without_its_slope, "dq"),
    ("attention", LENGTHS, {}, changed(k_lengths=one_more), "out"),
    ("attention", LENGTHS, {"causal": "bottom_right"}, changed(q_lengths=one_more), "out"),
]


@pytest.mark.parametrize(("op", "inputs", "attrs", "twin", "result"), TWINS)
def test_the_right_function_passes_and_its_twin_fails(op, inputs, attrs, twin, result):
    function = getattr(right, op)
    case = {"op": op, "inputs": inputs, "attrs": attrs, "order": 1, "framework": "torch"}
    package.check(function, **case)

    @functools.wraps(function)
    def wrong(*tensors, **keywords):
        return twin(function, inspect.signature(function).bind(*tensors, **keywords).arguments)

    with pytest.raises(AssertionError, match=rf"\n  {result}: \d+ of \d+ element"):
        package.check(wrong, **case)


@pytest.mark.parametrize("far", [["x", "running_mean"], ["bias"]])
def test_batch_norm_admits_a_kernel_that_folds_its_constants(far):
    shapes = STATISTICS | {"x": [16, 4, 40]}
    inputs = shapes | {name: {"shape": shapes[name], "fill": {"normal": [100, 1]}} for name in far}
    sweep = {"training": [False, True], "seed": [0, 1, 2, 3]}
    report = package.check(right.batch_norm, inputs=inputs, sweep=sweep, order=1, framework="torch")
    assert [c["status"] for c in report["cases"]] == ["passed"] * 8


def test_attention_passes_nothing_of_the_extensions_that_a_case_leaves_off():
    def plain(q, k, v, mask, scale, causal, lse):
        return F.scaled_dot_product_attention(q, k, v, mask, scale=scale)

    def forwarding(q, k, v, mask, **keywords):
        return plain(q, k, v, mask, **keywords)

    for function in (plain, forwarding):
        report = package.check(function, op="attention", inputs=QKV, order=1, framework="torch")
        assert report["cases"][0]["status"] == "passed"


def test_every_op_has_a_pytorch_starter_that_passes(opcheck):
    for op in OPS:
        opcheck("init", op, "--lang", "torch")
        # In this process, since a worker for each file would import PyTorch anew.
        function = runpy.run_path(f"{op}_torch.py")[op]
        case = json.loads(Path(f"{op}.json").read_text())["cases"][0]
        del case["impl"]
        report = package.check(function, framework="torch", **case)
        assert [c["status"] for c in report["cases"]] == ["passed"] * 2, op
