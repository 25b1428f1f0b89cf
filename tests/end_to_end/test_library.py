"""What holds for every op of the library, and what keeps kernels apart from features they lack."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
OPS = re.findall(r"(?m)^def (\w+)", (ROOT / "python/opcheck/frameworks/torch_ops.py").read_text())
STARTERS = re.findall(r"(?m)^== (\w+)", (ROOT / "checker/cli/starters/kernels.txt").read_text())
# These are held against PyTorch, gguf and torchao in tests/python.
QUANTISED = {"quantize", "dequantize", "scaled_matmul"}
QKV = {"q": [2, 1, 3, 4], "k": [2, 1, 5, 4], "v": [2, 1, 5, 4]}
COUNTS_SLOTS = """#include <opcheck/plugin.h>
#include <stdio.h>
OPCHECK_EXPORT int opcheck_attention(const opcheck_call* call) {
  snprintf(call->message, call->message_size, "%d slots", call->n_inputs);
  return OPCHECK_UNSUPPORTED;
}
"""


def test_every_op_has_a_pytorch_function_and_a_place_in_the_manual(opcheck):
    listed = re.findall(r"(?m)^  (\w+)\(", opcheck("list"))
    assert sorted(listed) == sorted(OPS) != []
    assert set(STARTERS) & set(OPS)
    manual = (ROOT / "docs/ops.md").read_text()
    assert [op for op in listed if f"`{op}`" not in manual] == []


def test_every_op_agrees_with_values_from_pytorch_to_third_order(opcheck):
    cases = opcheck.cases("run", ROOT / "tests/golden/pytorch.json")
    given = {
        c["op"] for c in cases for k in c["checks"] if k["kind"] == "expect" and k["order"] == 3
    }
    assert given == set(OPS) - QUANTISED
    stored = opcheck("list", opcheck.conformance, "--filter", "stored_*", "--impl", "cpu")
    assert stored.endswith(f"\n{len(cases)} cases\n"), "run tests/golden/generate.py"


def test_a_hunt_from_each_example_raises_no_alarm(opcheck):
    words = ["--filter", "*dtype=f32,mode=fused*", "--filter", "*dtype=bf16,mode=eager*"]
    cases = opcheck.cases("hunt", opcheck.kernels / "library.json", *words, "--trials", 8)
    assert {(c["op"], c["order"]) for c in cases} == {
        (op, 0 if op.endswith("quantize") else 3) for op in OPS
    }
    assert [c["id"] for c in cases if c["hunt"]["set_aside"] > 5] == []


@pytest.mark.parametrize("op", OPS)
def test_what_init_writes_passes_or_asks_to_be_filled_in(opcheck, plain_build, op):
    said = opcheck("init", op)
    if op in STARTERS:
        assert opcheck("run", f"{op}.json").endswith("3 passed, 0 failed\n")
    else:
        assert "skeleton" in said
        assert "still to be written" in opcheck("run", f"{op}.json", code=3)
    assert "is there already" in opcheck("init", op, code=2)


def test_init_names_the_languages_that_an_op_has(opcheck):
    assert "Use --lang torch" in opcheck("init", "conv_transpose", "--lang", "jax", code=2)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("lengths", "slots"), [([], 4), (["k_lengths"], 5), (["k_lengths", "q_lengths"], 6)]
)
def test_absent_lengths_take_no_slot(opcheck, lengths, slots):
    Path("kernel.c").write_text(COUNTS_SLOTS)
    case = {"op": "attention", "inputs": QKV | {name: [2] for name in lengths}, "impl": "kernel.c"}
    assert f"{slots} slots" in opcheck("run", opcheck.spec(case), code=3)


def test_a_definition_gives_attention_its_lengths_after_its_attributes(opcheck):
    call = "attention(q, k, v, None, 0.5, 'none', False, k_lengths=n)"
    op = {"inputs": ["q", "k", "v", "n"], "outputs": ["out"], "define": f"out = {call}"}
    inputs = {
        "q": {"values": [[0]]},
        "k": {"values": [[1], [2], [3]]},
        "v": {"values": [[2], [4], [100]]},
        "n": {"values": 2, "dtype": "i32"},
    }
    case = {"op": "f", "inputs": inputs, "expect": {"out": {"values": [[3]]}}}
    assert opcheck("run", opcheck.spec(case, ops={"f": op})).endswith("1 passed, 0 failed\n")


def varied(opcheck, case, trials=20):
    spec = opcheck.spec(case | {"order": 0})
    return opcheck.cases("hunt", spec, "--trials", trials)[0]["hunt"]["covered"]


def test_hunt_varies_only_the_extensions_that_a_case_uses(opcheck):
    extensions = {"window_left", "window_right", "softcap", "k_lengths", "q_lengths"}
    case = {"op": "attention", "inputs": QKV}
    assert varied(opcheck, case).keys() & extensions == set()
    case |= {"inputs": QKV | {"k_lengths": [2]}, "attrs": {"window_left": 2}}
    assert varied(opcheck, case).keys() & extensions == {"window_left", "k_lengths"}


@pytest.mark.parametrize(
    ("op", "inputs", "absent"),
    [
        ("conv", {"x": [2, 3, 7], "weight": [4, 3, 2]}, "bias"),
        ("group_norm", {"x": [2, 3, 7]}, "weight"),
        ("linear_recurrence", {"a": [2, 5, 3], "x": [2, 5, 3]}, "initial"),
        ("linear_cross_entropy", {"x": [2, 3], "weight": [7, 3], "labels": [2]}, "bias"),
    ],
)
def test_hunt_finds_the_shape_of_an_absent_input(opcheck, op, inputs, absent):
    assert "present" in varied(opcheck, {"op": op, "inputs": inputs})[absent]


def test_hunt_keeps_a_recurrence_short_along_any_axis(opcheck):
    # Along its other axis, this one would pass the graph's limit at order 3.
    case = {"op": "linear_recurrence", "inputs": {"a": [2, 30_000], "x": [2, 30_000]}}
    case["vary"] = ["attrs", "shapes"]
    (result,) = opcheck.cases("hunt", opcheck.spec(case), "--trials", 16)
    assert "-1" in result["hunt"]["covered"]["axis"]


def test_hunt_varies_the_pairs_of_a_rope_with_its_last_axis(opcheck):
    case = {"op": "rope", "inputs": {"x": [3, 8], "cos": [3, 4], "sin": [3, 4]}}
    assert len(varied(opcheck, case)["pairs"]) > 3


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("embedding", {"weight": [4, 2], "ids": {"values": [4]}}, {}, "ids must be from 0 to 3"),
        ("embedding", {"weight": [4, 2], "ids": [3]}, {"padding_idx": 4}, "from -4 to 3"),
        ("embedding", {"weight": [4], "ids": [3]}, {}, "weight must be [rows, width]"),
        ("topk_routing", {"logits": [3, 4]}, {"k": 5}, "number of experts, 4"),
        ("group_norm", {"x": [2, 6]}, {"groups": 4}, "must divide the 6 channels"),
        ("batch_norm", {"x": [2, 6]}, {}, "needs running_mean and running_var"),
        ("batch_norm", {"x": [1, 6]}, {"training": True}, "two values in each channel"),
        (
            "batch_norm",
            {"x": [2, 1], "running_mean": [1], "running_var": {"values": [-1]}},
            {},
            "cannot be negative",
        ),
        ("rope", {"x": [3, 4], "cos": [3, 4], "sin": [3, 4]}, {}, "1 to D / 2 pairs"),
        ("causal_conv1d", {"x": [1, 2, 5], "weight": [3, 4]}, {}, "weight [channels, width]"),
        ("linear_recurrence", {"a": [4, 2], "x": [4, 2], "initial": [4]}, {}, "must be [2]"),
        ("linear_cross_entropy", {"x": [2, 3], "weight": [3, 7], "labels": [2]}, {}, "classes, in"),
        ("conv", {"x": [1, 2, 5], "weight": [3, 2, 2], "bias": [2]}, {}, "bias must be [3]"),
        ("conv_transpose", {"x": [1, 2, 5], "weight": [2, 2, 2]}, {"output_padding": 1}, "less"),
        ("max_pool", {"x": [1, 1, 1]}, {"padding": 1, "dilation": 2}, "nothing but padding"),
        ("attention", QKV | {"k_lengths": {"values": [5, 6]}}, {}, "must be from 0 to 5"),
        ("attention", QKV | {"k_lengths": [3]}, {}, "k_lengths must be [2]"),
        ("attention", QKV | {"q_lengths": [2]}, {}, "needs k_lengths"),
        ("attention", QKV, {"window_left": -2}, "-1 for no limit"),
        ("attention", QKV, {"softcap": -1}, "0 for no cap"),
    ],
)
def test_a_bad_case_is_refused_with_its_rule(opcheck, op, inputs, attrs, message):
    spec = opcheck.spec({"op": op, "inputs": inputs, "attrs": attrs})
    assert message in opcheck("list", spec, code=2)
