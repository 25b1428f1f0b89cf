"""Quantised ops through plug-ins, and what their specs refuse."""

from pathlib import Path

import pytest

READS_CODES = """#include <opcheck/codes.h>
template <class T> int copy(const opcheck::KernelCall& call) {
  const opcheck::Codes x(call.tensor("x"));
  for (int64_t i = 0; i < x.size(); ++i) call.output<float>("out")[i] = x[i ^ FLIP];
  return OPCHECK_OK;
}
OPCHECK_KERNEL(opcheck_copy, copy)
"""


def test_a_plug_in_writes_every_mx_format_and_survives_a_hunt(opcheck, plain_build):
    spec = opcheck.root / "examples/quantised/mx.json"
    assert opcheck("run", spec).endswith("10 passed, 0 failed\n")
    [case] = opcheck.cases("hunt", spec, "--filter", "*bf16*mxfp4*", "--trials", 150)
    assert {"blocks of zeros", "ties in blocks"} <= set(case["hunt"]["covered"]["values of x"])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("std::ilogb(largest) - top", "std::ilogb(largest * 1.99999F) - top", "scale_rounding"),
        ("codes.set(i,", "codes.set(i ^ 1,", "nibble_order"),
        ("block < scale.size()", "block + 3 < scale.size()", "unwritten"),
        ("  return OPCHECK_OK;", "codes.set_code(codes.size(), 3); return 0;", "out_of_bounds"),
    ],
)
def test_a_wrong_plug_in_fails_with_its_cause(opcheck, plain_build, old, new, cause):
    source = (opcheck.root / "examples/quantised/mx.cpp").read_text()
    assert old in source
    Path("mx.cpp").write_text(source.replace(old, new))
    case = {"op": "quantize", "impl": "mx.cpp", "inputs": {"x": [8, 96]}}
    [result] = opcheck.cases("run", opcheck.spec(case | {"attrs": {"format": "mxfp4"}}), code=1)
    assert result["causes"][0]["cause"] == cause


def test_a_plug_in_reads_every_narrow_dtype(opcheck, plain_build):
    Path("copy.cpp").write_text(READS_CODES)
    dtypes = ["f8e4m3fn", "f8e5m2", "f8e8m0", "f6e2m3", "f6e3m2", "f4e2m1", "i4", "u4", "i8", "u8"]
    ops = {"copy": {"inputs": ["x"], "outputs": ["out"], "define": ["out = x"]}}
    for flip, code, status in ((0, 0, "passed"), (1, 1, "failed")):
        case = {"op": "copy", "impl": "copy.cpp", "flags": f"-DFLIP={flip}", "order": 0}
        cases = [
            case | {"name": t, "inputs": {"x": {"shape": [30, 22], "dtype": t}}} for t in dtypes
        ]
        results = opcheck.cases("run", opcheck.spec(*cases, ops=ops), code=code)
        assert {c["status"] for c in results} == {status}


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("quantize", {"x": [8, 64]}, {"format": "awq", "block": 32}),
        ("quantize", {"x": [3, 64]}, {"format": "q4_0"}),
        ("quantize", {"x": [3, 40]}, {"format": "nvfp4"}),
        ("dequantize", {"codes": [5, 50]}, {"block": [4, 16]}),
        ("scaled_matmul", {"x": [3, 64], "w": [8, 16]}, {"format": "gptq", "block": 32}),
        ("scaled_matmul", {"x": [3, 64], "w": [5, 64]}, {"format": "mxfp8"}),
        ("scaled_matmul", {"x": [3, 64], "w": [5, 64]}, {"format": "q8_0"}),
    ],
)
def test_a_hunt_changes_the_sizes_and_raises_no_alarm(opcheck, op, inputs, attrs):
    case = {"op": op, "inputs": inputs, "attrs": attrs, "order": 0}
    spec = opcheck.spec(case | {"sweep": {"dtype": ["f32", "bf16"]}})
    for result in opcheck.cases("hunt", spec, "--trials", 40):
        covered = result["hunt"]["covered"]
        assert len(covered[f"{next(iter(inputs))}.shape[1]"]) > 3
        assert "format" not in covered


def test_packed_codes_of_a_large_case_get_new_data_of_their_own(opcheck):
    case = {"op": "dequantize", "inputs": {"codes": [512, 2048]}, "attrs": {"format": "q4_0"}}
    opcheck("run", opcheck.spec(case))


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        (
            "quantize",
            {"x": [2, 40]},
            {"format": "q8_0"},
            "a multiple of 32, but the numbers are [2, 40]",
        ),
        (
            "quantize",
            {"x": [2, 8]},
            {"block": [1, 0]},
            "block must be a length, or [rows, columns]",
        ),
        ("quantize", {"x": [4, 8]}, {"format": "awq"}, "N a multiple of 8"),
        ("quantize", {"x": [2, 8], "tensor_scale": {}}, {}, "only nvfp4 takes tensor_scale"),
        ("dequantize", {"codes": [4, 64], "scale": [4, 3]}, {"block": 32}, "scale must be [4, 2]"),
        (
            "dequantize",
            {"codes": {"shape": [2, 8], "dtype": "u8"}},
            {},
            "must be f8e4m3fn in the format fp8",
        ),
        (
            "dequantize",
            {"codes": {"values": [[7]]}},
            {"format": "mxfp4"},
            "f4e2m1 cannot hold the value 7",
        ),
        (
            "scaled_matmul",
            {"x": [2, 64], "w": [8, 64]},
            {"format": "q4_0"},
            "they are [2, 64] and [8, 128]",
        ),
    ],
)
def test_a_bad_case_is_refused_with_its_rule(opcheck, op, inputs, attrs, message):
    spec = opcheck.spec({"op": op, "inputs": inputs, "attrs": attrs})
    assert message in opcheck("list", spec, code=2)


def test_a_row_of_nan_does_not_fail_a_quantiser_whose_scale_may_tip(opcheck):
    x = {"shape": [3, 1], "fill": {"normal": [0, 0.001]}}
    case = {"op": "quantize", "dtype": "f16", "attrs": {"format": "mxfp8"}, "inputs": {"x": x}}
    keys = {"order": 0, "mode": "eager", "nan_rows": True, "seed": 34}
    assert "PASS" in opcheck("run", opcheck.spec(case | keys))
