"""A line that a report offers makes the case pass, and is offered only for what it explains."""

import json
from pathlib import Path

import pytest

NARROW = Path(__file__).resolve().parent.parent / "kernels/narrow.py"


def op(inputs, *define):
    return {"inputs": inputs, "outputs": ["out"], "define": define}


OPS = {
    "times": op(["x", "y"], "out = x * y"),
    "biased": op(["x", "w", "b"], "h = x @ w", "z = h + b", "out = -z"),
    "squared_error": op(["x", "y"], "out = mean((x - y) ** 2)"),
    "square": op(["x"], "out = x * x"),
    "centred": op(["x", "w"], "logits = x @ w.T", "out = logits - max(logits, -1, keepdims=True)"),
    "cast_blocks": op(["x", "scale"], "out = sum(x * cast(scale, f16), -1)"),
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
TINY = {"shape": [256], "fill": {"normal": [0, 1e-18]}}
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
    ("attention_bf16_operands", ATTENTION, "narrow_inputs", {"scores": {"multiply": "bf16"}}),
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
    return [
        json.loads(f"{{{cause['allow']}}}")
        for cause in result.get("causes", [])
        if "allow" in cause
    ]


def suggested(opcheck, cases, code=1):
    """The results of the cases, after each line that they offer was seen to give a pass."""
    results = opcheck.cases("run", opcheck.spec(*cases, ops=OPS), code=code)
    taken = [
        case | line | {"name": f"{case['name']}/{number}"}
        for case, result in zip(cases, results, strict=True)
        for number, line in enumerate(lines_of(result))
    ]
    if taken:
        assert {c["status"] for c in opcheck.cases("run", opcheck.spec(*taken, ops=OPS))} == {
            "passed"
        }
    return results


def test_narrow_kernels_get_the_narrowest_line_and_pass_with_it(opcheck):
    results = suggested(opcheck, [numpy_case(kernel, case) for kernel, case, *_ in RIGHT])
    found = [(c["name"], [k["cause"] for k in c["causes"]], lines_of(c)) for c in results]
    assert found == [(name, [cause], [{"precision": line}]) for name, _, cause, line in RIGHT]


def test_faults_that_an_allowance_would_cover_get_none(opcheck):
    results = suggested(opcheck, [numpy_case(kernel, case) for kernel, case in WRONG])
    innocent = {"narrow_accumulator", "narrow_intermediate", "flushed_subnormals"}
    for result in results:
        assert result["status"] == "failed", result["id"]
        assert not lines_of(result), result["id"]
        assert not innocent & {cause["cause"] for cause in result.get("causes", [])}, result["id"]


def test_every_line_for_the_faulty_kernels_gives_a_pass(opcheck):
    text = (opcheck.kernels / "faulty.json").read_text()
    cases = [
        case | {"impl": str(opcheck.kernels / case["impl"])}
        for case in json.loads(text[text.index("{") :])["cases"]
        if not case["name"].startswith(("timeout", "crash", "unrepeatable", "out_of_bounds"))
    ]
    offered = [c["name"].split("/")[0] for c in suggested(opcheck, cases) if lines_of(c)]
    assert set(offered) == {
        "narrow_inputs",
        "narrow_accumulator",
        "narrow_intermediate",
        "truncation",
        "other_attribute",
        "reads_output",
    }
    assert len(offered) >= 19


def test_a_line_keeps_what_the_case_allows_already(opcheck):
    case = numpy_case("attention_f16_sum", ATTENTION | {"precision": {"functions": "fast"}})
    assert lines_of(suggested(opcheck, [case])[0]) == [
        {"precision": {"functions": "fast", "weighted_sum": {"accumulate": "f16"}}}
    ]


def test_a_cause_has_no_line_where_the_case_would_not_pass(opcheck):
    tiny = {"shape": [64], "fill": {"normal": [0, 1e-20]}}
    cases = [
        # With "flush", a tensor of zeros would pass.
        numpy_case("mul_flushed", {"op": "times", "inputs": {"x": tiny, "y": tiny}}),
        opcheck.matmul("tf32_inputs", order=0, tolerance={"atol": 1e-6}),
        opcheck.matmul(
            "ignores_alpha", op="gemm", attrs={"alpha": 0.5}, constraints={"alpha": {"max": 0.9}}
        ),
    ]
    results = suggested(opcheck, cases)
    assert [[k["cause"] for k in c["causes"]] for c in results] == [
        ["flushed_subnormals"],
        ["narrow_inputs"],
        ["other_attribute"],
    ]
    assert not any(lines_of(c) for c in results)


def test_a_lost_term_is_named_beside_rounding_of_its_size(opcheck):
    inputs = {"x": [64, 256], "weight": [256]}
    case = numpy_case("rms_norm_lost_square", {"op": "rms_norm", "inputs": inputs, "dtype": "f16"})
    (result,) = suggested(opcheck, [case])
    assert [cause["cause"] for cause in result["causes"]] == ["missing_terms"]


def test_steps_in_the_inputs_dtype_are_named_under_a_wider_loss(opcheck):
    case = {"op": "squared_error", "inputs": {"x": [1024], "y": [1024]}, "dtype": "f16"}
    case["out_dtype"] = {"out": "f32"}
    kernels = ["error_f16_steps", "error_f16_shifted", "error_f16_unbiased"]
    line = {"precision": {"intermediate": "f16"}}
    results = suggested(opcheck, [numpy_case(kernel, case) for kernel in kernels])
    assert [lines_of(result) for result in results] == [[line], [line], []]


SQUARE = r"""
#include <opcheck/plugin.h>
#define IN(i) ((float*)c->inputs[i].data)
#define OUT ((float*)c->outputs[0].data)
#define EACH for (int64_t i = 0; i < c->inputs[0].shape[0]; ++i)
OPCHECK_EXPORT int opcheck_square(const opcheck_call* c) {
  EACH { FORWARD; }
  return OPCHECK_OK;
}
OPCHECK_EXPORT int opcheck_square_grad(const opcheck_call* c) {
  EACH { BACKWARD; }
  return OPCHECK_OK;
}
"""
FORWARD = "OUT[i] = IN(0)[i] * IN(0)[i]"
BACKWARD = "OUT[i] = 2 * IN(0)[i] * IN(1)[i]"


@pytest.mark.parametrize(
    ("forward", "backward", "cause", "lines"),
    [
        (FORWARD, "OUT[i] = IN(1)[i] *= 2 * IN(0)[i]", "input_changed", ["v_out"]),
        (
            "OUT[i] = IN(0)[i] *= IN(0)[i]",
            BACKWARD + "; IN(1)[i] = 0",
            "input_changed",
            ["v_out", "x"],
        ),
        (FORWARD, "OUT[i] = IN(1)[i] *= 3 * IN(0)[i]", "input_changed", None),
        (FORWARD, BACKWARD.replace("=", "+="), "reads_output", ["dx"]),
        (FORWARD.replace("=", "+="), BACKWARD.replace("=", "+="), "reads_output", ["dx", "out"]),
        (FORWARD, "OUT[i] += 3 * IN(0)[i] * IN(1)[i]", "reads_output", None),
        (FORWARD, BACKWARD + " + OUT[i] / 2", "reads_output", None),
    ],
)
def test_a_contract_is_offered_only_to_a_kernel_that_keeps_it(
    opcheck, forward, backward, cause, lines
):
    Path("k.c").write_text(SQUARE.replace("FORWARD", forward).replace("BACKWARD", backward))
    case = {"name": "k", "op": "square", "impl": "k.c", "inputs": {"x": [64]}, "order": 1}
    (result,) = suggested(opcheck, [case])
    key = {"input_changed": "may_overwrite", "reads_output": "accumulates"}[cause]
    assert result["causes"][0]["cause"] == cause
    assert lines_of(result) == ([{key: lines}] if lines else [])


def statuses(opcheck, kernel, case, *precisions):
    cases = [
        numpy_case(kernel, case) | {"name": str(number), "precision": precision}
        for number, precision in enumerate(precisions)
    ]
    return [c["status"] for c in opcheck.cases("run", opcheck.spec(*cases, ops=OPS), code=1)]


def test_a_step_admits_its_own_sum_and_no_other(opcheck):
    steps = [{name: {"accumulate": "f16"}} for name in ("weighted_sum", "total", "weights")]
    assert statuses(opcheck, "attention_f16_sum", ATTENTION, *steps) == [
        "passed",
        "failed",
        "failed",
    ]


def test_a_step_holds_the_addend_that_its_sum_starts_from(opcheck):
    bias = {"shape": [16], "fill": {"normal": [100, 1]}}
    case = {"op": "biased", "inputs": {"x": [16, 256], "w": [256, 16], "b": bias}}
    steps = [{name: {"accumulate": "f16"}} for name in ("h", "z")]
    assert statuses(opcheck, "biased_f16_sum", case, *steps) == ["passed", "failed"]


def test_a_step_shows_a_fault_that_the_whole_op_would_admit(opcheck):
    case = {"op": "attention", "inputs": {"q": [4, 1, 64], "k": [4, 1024, 64], "v": [4, 1024, 64]}}
    allowed = {"accumulate": "f16"}
    assert statuses(
        opcheck, "attention_f16_sum_lost_key", case, allowed, {"weighted_sum": allowed}
    ) == ["passed", "failed"]


def test_a_step_may_be_held_to_more_than_the_others(opcheck):
    allowed = {"intermediate": "bf16"}
    but_logits = allowed | {"logits": {"intermediate": "f32"}}
    case = {"op": "centred", "inputs": {"x": [8, 32], "w": [96, 32]}}
    assert statuses(opcheck, "centred_bf16_logits", case, allowed, but_logits) == [
        "passed",
        "failed",
    ]


@pytest.mark.parametrize(
    ("precision", "message"),
    [
        ({"weighted_sums": {"accumulate": "f16"}}, '"weighted_sum"'),
        ({"total": {"flush": True}}, 'unknown key "flush"'),
    ],
)
def test_a_wrong_step_or_key_is_refused(opcheck, precision, message):
    assert message in opcheck("run", opcheck.spec(ATTENTION | {"precision": precision}), code=2)


def test_flush_admits_no_fault_in_small_normal_numbers(opcheck):
    scale = {"shape": [128, 32], "fill": {"uniform": [0.001, 0.002]}}
    case = {"op": "cast_blocks", "inputs": {"x": [128, 32], "scale": scale}}
    assert statuses(opcheck, "blocks_scaled", case, {"flush": True}) == ["failed"]
    opcheck("run", opcheck.spec(numpy_case("blocks_f16_scale", case), ops=OPS))
