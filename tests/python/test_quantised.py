"""Quantised kernels: the right one passes, and each usual slip fails with its cause."""

import functools
import inspect

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch

import opcheck
from opcheck.frameworks import torch_ops as right

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
NARROW = {
    "f8e4m3fn": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e8m0": "float8_e8m0fnu",
    "f6e2m3": "float6_e2m3fn",
    "f6e3m2": "float6_e3m2fn",
    "f4e2m1": "float4_e2m1fn",
    "i4": "int4",
    "u4": "uint4",
}


def failure(function, **case):
    with pytest.raises(opcheck.NotVerified) as caught:
        opcheck.check(function, **case)
    [result] = caught.value.report["cases"]
    assert result["status"] == "failed", caught.value
    return result


def causes(result):
    return [each["cause"] for each in result.get("causes", [])]


def all_codes(dtype):
    kind = getattr(ml_dtypes, NARROW[dtype])
    return np.arange(2 ** int(dtype[1]), dtype=np.uint8).view(kind)


@pytest.mark.parametrize("dtype", NARROW)
def test_every_code_has_the_value_that_ml_dtypes_gives_it(dtype):
    codes = all_codes(dtype)
    packed = np.arange(0, 16, 2) + 16 * np.arange(1, 16, 2)
    bits = (packed if len(codes) == 16 else np.arange(len(codes))).astype(np.uint8)
    exactly = {"framework": "numpy", "out_dtype": "f64", "tolerance": {"atol": 0}}
    decode = f"out = view(bits, {dtype})"
    opcheck.check(lambda _: codes.astype("f8"), define=decode, inputs={"bits": bits}, **exactly)
    values = {"x": {"values": codes.astype("f8"), "dtype": dtype}}
    opcheck.check(lambda x: x.astype("f8"), define="out = x", inputs=values, **exactly)


@pytest.mark.parametrize("dtype", [each for each in NARROW if each[0] == "f"])
def test_rounding_agrees_with_ml_dtypes_at_every_code_and_tie(dtype):
    kind = all_codes(dtype).dtype
    numbers = np.unique(all_codes(dtype).astype("f4"))
    numbers = numbers[np.isfinite(numbers)].astype("f8")
    # ml_dtypes rounds the subnormals of f32 up to 2^-126.
    numbers = numbers[1:] if dtype == "f8e8m0" else numbers
    ties = ((numbers[1:] + numbers[:-1]) / 2).astype("f4")
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    x = np.concatenate([numbers, ties, *near, [1.01 * numbers[-1], 1.9 * numbers[-1]]]).astype("f4")
    case = {"define": f"out = round_to(x, {dtype})", "inputs": {"x": x}, "out_dtype": dtype}
    opcheck.check(lambda x: x.astype(kind), framework="numpy", **case)

    def breaks_ties_inward(x):
        return np.nextafter(x, np.float32(0)).astype(kind)

    failure(breaks_ties_inward, framework="numpy", **case)


def twin_of(op, twin):
    function = getattr(right, op)

    @functools.wraps(function)
    def wrong(*tensors, **keywords):
        call = inspect.signature(function).bind(*tensors, **keywords).arguments
        return twin(function, call | call.pop("conventions", {}))

    return wrong


def changed(**changes):
    def twin(function, call):
        call.pop("conventions", None)
        return function(**call | {k: f(call[k]) if callable(f) else f for k, f in changes.items()})

    return twin


def swapped_nibbles(codes):
    return (codes >> 4) | (codes << 4)


def with_swapped_nibbles(function, call):
    codes, scale = changed()(function, call)
    return swapped_nibbles(codes), scale


def in_e5m2(function, call):
    codes, _ = changed(format="fp8_e5m2")(function, call)
    return codes.view(E4M3), changed()(function, call)[1]


def awq_read_as_gptq(words):
    nibbles = (words.long()[..., None] >> 4 * torch.arange(8)) & 15
    return (nibbles[..., [0, 2, 4, 6, 1, 3, 5, 7]] << 4 * torch.arange(8)).sum(-1).int()


PRODUCT = {"x": [6, 256], "w": [32, 256]}
ROWS = {"x": [16, 128]}
TWINS = [
    (
        "scaled_matmul",
        PRODUCT,
        {"format": "mxfp8"},
        changed(w_scale=lambda s: s.float().roll(1, 1)),
        "other_scale",
    ),
    (
        "scaled_matmul",
        PRODUCT,
        {"format": "int8"},
        changed(x_scale=lambda s: s[:1].expand_as(s)),
        "other_scale",
    ),
    (
        "scaled_matmul",
        PRODUCT,
        {"block": 64},
        changed(w_scale=lambda s: s.reshape(4, 32).T),
        "other_scale",
    ),
    ("dequantize", {"codes": [32, 32]}, {}, changed(block=[-1, 1]), "other_scale"),
    ("scaled_matmul", PRODUCT, {"format": "mxfp4"}, changed(w=swapped_nibbles), "nibble_order"),
    (
        "scaled_matmul",
        {"x": [6, 256], "w": [256, 4]},
        {"format": "awq"},
        changed(w=awq_read_as_gptq),
        "nibble_order",
    ),
    (
        "scaled_matmul",
        {"x": [6, 256], "w": [32, 128]},
        {"format": "q4_0"},
        changed(w=swapped_nibbles),
        "nibble_order",
    ),
    ("quantize", ROWS, {"format": "nvfp4"}, with_swapped_nibbles, "nibble_order"),
    (
        "scaled_matmul",
        {"x": [6, 256], "w": [32, 32]},
        {"format": "gptq"},
        changed(zero_offset=0),
        "zero_point",
    ),
    ("dequantize", {"codes": [8, 256]}, {"format": "int4"}, changed(zero_offset=1), "zero_point"),
    ("quantize", ROWS, {"format": "int8"}, changed(rounding="toward_zero"), "truncation"),
    ("quantize", ROWS, {"format": "fp8"}, changed(rounding="toward_zero"), "truncation"),
    ("scaled_matmul", PRODUCT, {"format": "q8_0"}, changed(rounding="toward_zero"), "truncation"),
    ("quantize", ROWS, {"format": "mxfp4"}, changed(rounding="nearest_away"), "other_rounding"),
    ("quantize", ROWS, {}, in_e5m2, "other_format"),
    ("scaled_matmul", PRODUCT, {}, changed(w=lambda w: w.view(E5M2)), "other_format"),
    (
        "scaled_matmul",
        PRODUCT,
        {"activations": "dynamic"},
        changed(x_format="fp8_e5m2"),
        "other_format",
    ),
    (
        "scaled_matmul",
        PRODUCT,
        {"activations": "dynamic"},
        changed(activations="float"),
        "other_format",
    ),
    ("quantize", ROWS, {"format": "mxfp8"}, changed(scale_rounding="rceil"), "scale_rounding"),
    (
        "quantize",
        ROWS,
        {"format": "mxfp4", "scale_rounding": "rceil"},
        changed(scale_rounding="floor"),
        "scale_rounding",
    ),
]


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
@pytest.mark.parametrize(("op", "inputs", "attrs", "twin", "cause"), TWINS)
def test_a_twin_fails_with_its_cause(op, inputs, attrs, twin, cause, dtype):
    case = {"op": op, "inputs": inputs, "attrs": attrs, "dtype": dtype, "order": 0}
    opcheck.check(getattr(right, op), framework="torch", **case)
    assert causes(failure(twin_of(op, twin), framework="torch", **case))[:1] == [cause]


def flipped_at(place, bit):
    def change(tensor):
        bits = tensor.clone().view(getattr(torch, f"int{8 * tensor.element_size()}"))
        bits.view(-1)[place % bits.numel()] ^= bit
        return bits.view(tensor.dtype)

    return change


@pytest.mark.parametrize(
    ("format", "w"),
    [("fp8", [256, 4096]), ("int8", [256, 4096]), ("mxfp4", [256, 4096]), ("gptq", [512, 256])],
)
def test_one_wrong_code_or_scale_in_a_large_weight_is_found(format, w):
    attrs = {"format": format} | ({"block": 128} if format in ("fp8", "int8") else {})
    case = {"op": "scaled_matmul", "inputs": {"x": [16, 4096], "w": w}, "attrs": attrs}
    case |= {"dtype": "bf16", "order": 0, "framework": "torch"}
    opcheck.check(right.scaled_matmul, **case)
    failure(twin_of("scaled_matmul", changed(w=flipped_at(77_777, 1))), **case)
    sixteenth = {"fp8": 1 << 19, "int8": 1 << 19, "mxfp4": 1, "gptq": 8}[format]
    failure(twin_of("scaled_matmul", changed(w_scale=flipped_at(5_555, sixteenth))), **case)


@pytest.mark.parametrize(
    ("format", "w", "dtype", "place"),
    [("q8_0", [256, 4096], "f32", 77_777), ("awq", [4096, 32], "bf16", 1_000_003 % (4096 * 32))],
)
def test_one_wrong_code_is_found_behind_a_quantiser_and_among_large_terms(format, w, dtype, place):
    case = {"op": "scaled_matmul", "inputs": {"x": [16, 4096], "w": w}, "attrs": {"format": format}}
    case |= {"dtype": dtype, "order": 0, "framework": "torch"}
    notes = opcheck.check(right.scaled_matmul, **case)["cases"][0].get("notes", [])
    # A large case may pass the tighter, rough budget. No other note may say that it got less.
    assert [note for note in notes if "tighter error budget" not in note] == []
    failure(twin_of("scaled_matmul", changed(w=flipped_at(place, 1))), **case)


def rowwise(x, w, to_codes, qmax):
    scale = x.float().abs().amax(-1, keepdim=True) / qmax
    return (to_codes(x.float() / scale).float() @ w.float().T * scale).to(x.dtype)


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    ("codes", "qmax", "sound", "wrong", "cause"),
    [
        ("round(x / s)", 127, torch.round, torch.trunc, "truncation"),
        (
            "round_to(x / s, f8e4m3fn)",
            448,
            lambda x: x.to(E4M3),
            lambda x: x.to(E5M2),
            "other_format",
        ),
        ("round_to(x / s, f8e4m3fn)", 448, lambda x: x.to(E4M3), lambda x: x, "other_format"),
    ],
)
def test_quantising_inside_a_bf16_op_is_part_of_it(codes, qmax, sound, wrong, cause, traced):
    def kernel(to_codes):
        return lambda x, w: rowwise(x, w, to_codes, qmax)

    case = {"inputs": {"x": [16, 64], "w": [32, 64]}, "dtype": "bf16", "order": 0}
    case["framework"] = "torch"
    if traced:
        case["reference"] = kernel(sound)
    else:
        case["define"] = [f"s = max(abs(x), -1, True) / {qmax}", f"out = {codes} @ w.T * s"]
    opcheck.check(kernel(sound), **case)
    assert causes(failure(kernel(wrong), **case)) == [cause]


def nudged(function, factor):
    """The same rounding, of a quotient that is off by about one rounding."""
    return lambda x, s: function(x.double() / s * factor)


def test_a_code_at_a_boundary_may_go_to_either_neighbour_and_no_further():
    s = torch.tensor([0.3])
    x = torch.tensor([2.5, 3.2, -0.5, 1.5, 0.9, 6.5]) * s
    case = {"inputs": {"x": x, "s": s}, "out_dtype": "u8", "framework": "torch"}
    case["define"] = "out = view(round_to(x / s, i4), u8)"

    def packed(steps, more=0):
        codes = (steps.round().long() + torch.tensor(more)) & 15
        return (codes[::2] | codes[1::2] << 4).byte()

    for factor in (1 - 1e-7, 1 + 1e-7):
        opcheck.check(nudged(packed, factor), **case)
    # Beyond the neighbour; and a code that is in no doubt, in a byte with one that is.
    for more in ([1, 0, 0, 0, 0, 0], [0, 0, 0, 0, -1, 0]):
        failure(nudged(functools.partial(packed, more=more), 1 + 1e-7), **case)


def test_an_exact_tie_follows_the_rule():
    case = {"inputs": {"x": torch.arange(-9, 9) / 8, "s": torch.tensor([0.25])}, "out_dtype": "i8"}
    even = lambda x, s: (x / s).round().char()  # noqa: E731
    away = lambda x, s: (x / s + x.sign() / 2).trunc().char()  # noqa: E731
    for rule, sound, wrong in (("nearest", even, away), ("nearest_away", away, even)):
        define = f"out = round_to(x / s, i8, '{rule}')"
        opcheck.check(sound, define=define, **case)
        assert causes(failure(wrong, define=define, **case)) == ["other_rounding"]


def test_overflow_saturates_only_where_that_is_stated():
    case = {"inputs": {"x": jnp.array([1.0, 500, -1e4])}, "out_dtype": "f8e4m3fn", "order": 0}
    plain = lambda x: x.astype(jnp.float8_e4m3fn)  # noqa: E731
    clamped = lambda x: plain(x.clip(-448, 448))  # noqa: E731
    for rule, sound, wrong in (("nonfinite", plain, clamped), ("saturate", clamped, plain)):
        define = f"out = round_to(x, f8e4m3fn, overflow='{rule}')"
        opcheck.check(sound, define=define, **case)
        failure(wrong, define=define, **case)


def test_codes_must_follow_the_scale_that_the_kernel_chose():
    x = torch.randn(4, 32, generator=torch.Generator().manual_seed(0))
    x[:, 0] = 7  # 7 / 448 is a power of two, so that a rounded reciprocal may tip the scale
    case = {"op": "quantize", "inputs": {"x": x}, "attrs": {"format": "mxfp8"}, "order": 0}
    case["attrs"]["scale_rounding"] = "rceil"

    def kernel(divided, returned):
        def quantize(x):
            exact = (x.abs().amax(1, keepdim=True).double() / 448).log2().ceil().exp2().float()
            return (x / (divided * exact)).to(E4M3), (returned * exact).to(torch.float8_e8m0fnu)

        return quantize

    for factor in (1, 2):
        opcheck.check(kernel(factor, factor), **case)
    for factors in ((1, 2), (2, 1), (4, 4)):
        failure(kernel(*factors), **case)


def test_a_straight_through_gradient_can_be_stated():
    def fake_quantise(slope):
        def kernel(x):
            return slope * x + ((x * 8).round() / 8 - slope * x).detach()

        return kernel

    case = {"define": "out = straight_through(x, round(x * 8) / 8)", "inputs": {"x": [40]}}
    case |= {"order": 1, "framework": "torch", "dtype": "f32"}
    opcheck.check(fake_quantise(1), **case)
    result = failure(fake_quantise(0.5), **case)
    assert {k["tensor"] for k in result["checks"] if k["status"] == "failed"} == {"dx"}


def exponent_in_torch(x):
    return ((x.view(torch.int32) >> 23) & 255).to(torch.uint8)


def nibbles_in_jax(words):
    return jax.lax.bitcast_convert_type(words, jnp.int4).astype(jnp.float32)


def test_bit_casts_are_traced():
    x = torch.randn(5, 8)
    opcheck.check(exponent_in_torch, reference=exponent_in_torch, inputs=(x,))
    failure(lambda x: exponent_in_torch(x * 1.2), reference=exponent_in_torch, inputs=(x,))
    words = jnp.arange(-60, 60, 5, dtype=jnp.int8)
    opcheck.check(nibbles_in_jax, reference=nibbles_in_jax, inputs=(words,))
    failure(lambda w: nibbles_in_jax(w)[:, ::-1], reference=nibbles_in_jax, inputs=(words,))


def test_jax_gets_and_gives_4_bit_tensors():
    case = {"inputs": {"x": {"shape": [3, 5], "dtype": "i4"}}, "out_dtype": "f4e2m1"}
    case |= {"define": "out = x * 0.7", "framework": "jax"}
    opcheck.check(lambda x: (x.astype("f4") * 0.7).astype(jnp.float4_e2m1fn), **case)
    failure(lambda x: (x.astype("f4") * 0.8).astype(jnp.float4_e2m1fn), **case)


def test_hunt_finds_what_only_special_blocks_show():
    def whole_blocks_only(function, call):
        x = call["x"].clone()
        x[:, x.shape[1] // 32 * 32 :] = 0
        return changed(x=x)(function, call)

    def least_scale(function, call):
        return changed(min_scale=2.0**-16)(function, call)

    case = {"op": "quantize", "inputs": {"x": [4, 64]}, "attrs": {"format": "mxfp8"}}
    case |= {"framework": "torch", "trials": 60}
    opcheck.hunt(right.quantize, **case)
    case["inputs"] = {"x": {"shape": [4, 64], "fill": "normal"}}
    for twin in (whole_blocks_only, least_scale):
        opcheck.check(twin_of("quantize", twin), **{k: v for k, v in case.items() if k != "trials"})
        with pytest.raises(AssertionError, match="FAIL"):
            opcheck.hunt(twin_of("quantize", twin), **case)


def test_the_conformance_suite_passes_on_pytorch(request):
    program = request.getfixturevalue("opcheck")
    cases = program.cases("run", program.conformance / "quantised.json", "--impl", "torch")
    assert {c["status"] for c in cases} == {"passed"}
