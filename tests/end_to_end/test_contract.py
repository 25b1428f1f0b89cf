"""Constraints and `vary`, and what a hunt makes of them."""

from pathlib import Path

import pytest

KERNELS = """
import numpy as np

def lookup(ids, table):
    assert ((ids >= 0) & (ids < len(table))).all()
    return table[ids]

def head(x, keep):
    assert 1 <= keep <= len(x)
    return np.float32(x[:int(keep)].sum(dtype=np.float64))

def head_but_for_the_last(x, keep):
    return head(x, keep) if keep < len(x) else np.float32(0)

def product(a, b):
    assert a.shape == b.shape and a.ndim == 2
    return a * b

def share(p):
    assert not ((p < 0.25) | (p > 0.75)).any()
    return p * (1 - p)

def softmax(x, start=-np.inf):
    e = np.exp(x - x.max(-1, keepdims=True, initial=start))
    return e / e.sum(-1, keepdims=True)

def softmax_from_a_sentinel(x):
    return softmax(x, -1e9)
"""
OPS = {
    "lookup": {
        "inputs": ["ids", "table"],
        "define": "out = where(ids[..., None] == arange(table.shape[0]), 1.0, 0.0) @ table",
    },
    "head": {"inputs": ["x"], "attrs": {"keep": 1}, "define": "out = sum(x[:keep])"},
    "product": {"inputs": ["a", "b"], "define": "out = a * b"},
    "share": {"inputs": ["p"], "define": "out = p * (1 - p)"},
}
HEAD = {
    "op": "head",
    "inputs": {"x": ["N"]},
    "dims": {"N": 64},
    "attrs": {"keep": 40},
    "constraints": {"keep": {"min": 1, "max": "N"}},
}


def spec(opcheck, case, function=""):
    Path("k.py").write_text(KERNELS)
    ops = {name: op | {"outputs": ["out"]} for name, op in OPS.items()}
    return opcheck.spec({"impl": f"numpy:k.py:{function or case['op']}"} | case, ops=ops)


def hunt(opcheck, case, function="", code=0, trials=60):
    words = "hunt", spec(opcheck, case, function), "--trials", trials
    return opcheck.cases(*words, code=code)[0]


def test_an_index_follows_its_axis(opcheck):
    ids = {"shape": [32], "dtype": "i32", "fill": {"integers": [0, 49]}}
    case = {"op": "lookup", "inputs": {"ids": ids, "table": [50, 16]}, "nan_rows": False}
    assert len(hunt(opcheck, case)["hunt"]["covered"]["table.shape[0]"]) > 3


def test_an_attribute_of_a_definition_is_varied_only_if_asked_and_within_its_bounds(opcheck):
    assert "keep" not in hunt(opcheck, HEAD)["hunt"]["covered"]
    case = HEAD | {"vary": ["attrs"]}
    assert (
        "its largest"
        in hunt(opcheck, case | {"vary": ["attrs", "shapes"]})["hunt"]["covered"]["keep"]
    )
    found = hunt(opcheck, case, "head_but_for_the_last", code=1)
    assert found["spec"]["cases"][0]["attrs"] == {"keep": 64}


def test_one_name_is_one_size_unless_broadcasting_is_asked_for(opcheck):
    case = {"op": "product", "inputs": {"a": ["B", "N"], "b": ["B", "N"]}, "dims": {"B": 4, "N": 8}}
    hunt(opcheck, case)
    assert "AssertionError" in hunt(opcheck, case | {"vary": "broadcasting"}, code=1)["reason"]


def test_every_call_keeps_to_the_range_of_an_input(opcheck):
    case = {"op": "share", "inputs": {"p": [5, 9]}}
    opcheck("run", spec(opcheck, case), code=1)
    hunt(opcheck, case | {"constraints": {"p": {"min": 0.25, "max": 0.75}}})


def test_a_maximum_must_not_start_from_a_sentinel(opcheck):
    case = {"op": "softmax", "inputs": {"x": [4, 9]}, "vary": "values"}
    hunt(opcheck, case, trials=80)
    found = hunt(opcheck, case, "softmax_from_a_sentinel", code=1, trials=80)
    assert "near -1e" in found["hunt"]["found"]
    opcheck("run", found["hunt"]["spec_file"], code=1)


def test_a_shrunk_failure_shows_its_inputs(opcheck):
    text = opcheck("hunt", opcheck.spec(opcheck.matmul("one_percent", order=0)), code=1)
    assert "  given x = [[" in text
    assert "        y = [[" in text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"attrs": {"keep": 65}}, "keep must be at least 1 and at most 64, but is 65"),
        ({"constraints": {"kepp": {"min": 1}}}, 'Did you mean "keep"'),
        ({"constraints": {"x": {"min": 2, "max": 1}}}, "min is above max"),
        ({"constraints": {"x": {"below": "M"}}}, '"M"'),
        ({"may_overwrite": "v_ot"}, 'Did you mean "v_out"'),
        ({"accumulates": ["dy"]}, 'there is no result "dy"'),
        ({"saved": {"x": [3]}}, "has a tensor of this name already"),
        ({"vary": ["shape"]}, 'Did you mean "shapes"'),
    ],
)
def test_a_bad_contract_is_named(opcheck, keys, message):
    text = opcheck("run", spec(opcheck, HEAD | keys), code=2)
    assert text.startswith("spec.json:1:")
    assert message in text


def test_forward_mode_of_every_library_op_on_cpu(opcheck):
    library = (opcheck.kernels / "library.json").read_text()
    Path("forward.json").write_text(
        library.replace('"defaults": {', '"defaults": {"forward_mode": true,')
    )
    for case in opcheck.cases("run", "forward.json", "--filter", "*dtype=f32,mode=fused*"):
        has_products = any(each["tensor"].startswith("jvp3_") for each in case["checks"])
        assert has_products != case["op"].endswith("quantize"), case["id"]


OWN_DATA = """
import numpy as np

def assumes_ones(x, w):
    return x + 0 * w

def assumes_dense(x, w):
    return np.lib.stride_tricks.as_strided(x, x.shape, (24, 4)) * w

def right(x, w):
    return x * w
"""


def product(opcheck, function, x, **keys):
    Path("k.py").write_text(OWN_DATA)
    ops = {"f": {"inputs": ["x", "w"], "outputs": ["out"], "define": ["out = x * w"]}}
    case = {
        "op": "f",
        "impl": f"numpy:k.py:{function}",
        "inputs": {"x": x, "w": {"values": [1] * 6}},
    }
    return opcheck.spec(case | keys, ops=ops)


def test_a_fixed_input_keeps_its_values(opcheck):
    opcheck("run", product(opcheck, "assumes_ones", [4, 6]), code=1)
    opcheck("run", product(opcheck, "assumes_ones", [4, 6], fixed=["w"]))
    assert "bias" in opcheck("run", product(opcheck, "right", [4, 6], fixed=["bias"]), code=2)


def test_an_input_with_strides_of_its_own(opcheck):
    x = {"shape": [4, 6], "strides": [20, 2], "storage_offset": 3}
    opcheck("run", product(opcheck, "right", x))
    opcheck("run", product(opcheck, "assumes_dense", [4, 6]))
    opcheck("run", product(opcheck, "assumes_dense", x), code=1)
    assert "one stride" in opcheck("run", product(opcheck, "right", x | {"strides": [1]}), code=2)
