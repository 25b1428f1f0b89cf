"""The library's formats, held against the gguf package and torchao."""

import numpy as np
import pytest
import torch

import opcheck

gguf = pytest.importorskip("gguf")
mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
nvfp4 = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
primitives = pytest.importorskip("torchao.quantization.quant_primitives")

MX = {
    "mxfp8": torch.float8_e4m3fn,
    "mxfp8_e5m2": torch.float8_e5m2,
    "mxfp6_e2m3": "fp6_e2m3",
    "mxfp6_e3m2": "fp6_e3m2",
    "mxfp4": torch.float4_e2m1fn_x2,
}
X = {"x": [24, 256]}


@pytest.mark.parametrize("name", ["q8_0", "q4_0"])
def test_ggufs_blocks(name):
    kind = gguf.GGMLQuantizationType[name.upper()]
    dtype = np.int8 if name == "q8_0" else np.uint8

    def quantize(x):
        blocks = gguf.quantize(x, kind).reshape(len(x), x.shape[1] // 32, -1)
        return blocks[..., 2:].reshape(len(x), -1).view(dtype), blocks[..., :2].view("f2")[..., 0]

    def dequantize(codes, scale):
        parts = scale[..., None].view("u1"), codes.view("u1").reshape(*scale.shape, -1)
        return gguf.dequantize(np.concatenate(parts, -1).reshape(len(codes), -1), kind)

    case = {"attrs": {"format": name}, "framework": "numpy", "sweep": {"seed": [0, 1, 2]}}
    opcheck.check(quantize, op="quantize", inputs=X, **case)
    opcheck.check(dequantize, op="dequantize", inputs={"codes": [24, 256]}, **case)


@pytest.mark.parametrize("name", MX)
def test_torchaos_mx_quantiser(name):
    def quantize(x, scale_rounding):
        mode = mx.ScaleCalculationMode[scale_rounding.upper()]
        scale, codes = mx.to_mx(x, MX[name], 32, mode)
        return codes, scale

    sweep = {"dtype": ["f32", "bf16"], "scale_rounding": ["floor", "ceil", "even", "rceil"]}
    opcheck.check(quantize, op="quantize", inputs=X, attrs={"format": name}, sweep=sweep)


@pytest.mark.parametrize("name", ["mxfp8", "mxfp4"])
def test_torchaos_mx_product(name):
    def product(x, w, w_scale):
        numbers = mx.MXTensor.to_mx(x, MX[name], 32).dequantize(x.dtype)
        return numbers @ mx.to_dtype(w, w_scale, MX[name], 32, x.dtype).T

    attrs = {"format": name, "activations": "dynamic"}
    case = {"op": "scaled_matmul", "inputs": X | {"w": [48, 256]}, "attrs": attrs, "order": 0}
    opcheck.check(product, sweep={"dtype": ["f32", "bf16"]}, **case)


def test_torchaos_mx_emulation_is_a_reference_too():
    def emulated(x):
        scale, codes = mx.to_mx(x, torch.float8_e4m3fn, 32)
        return mx.to_dtype(codes, scale, torch.float8_e4m3fn, 32, x.dtype)

    def rounds_its_scale_up(x):
        scale, codes = mx.to_mx(x, torch.float8_e4m3fn, 32, mx.ScaleCalculationMode.RCEIL)
        return mx.to_dtype(codes, scale, torch.float8_e4m3fn, 32, x.dtype)

    case = {"reference": emulated, "inputs": (torch.randn(8, 128),), "order": 0}
    opcheck.check(emulated, **case)
    with pytest.raises(AssertionError, match="FAIL"):
        opcheck.check(rounds_its_scale_up, **case)


def test_torchaos_nvfp4_quantiser():
    def quantize(x, _, tensor_scale):
        scale, codes = nvfp4.nvfp4_quantize(x, 16, tensor_scale)
        return codes, scale

    attrs = {"format": "nvfp4", "min_scale": 2**-6}
    for inputs in (X, X | {"tensor_scale": {}}):
        opcheck.check(quantize, op="quantize", inputs=inputs, attrs=attrs, framework="torch")


def test_torchaos_affine_quantisers():
    def affine(x, mapping, block, dtype, low, high):
        scale, zeros = primitives.choose_qparams_affine(x, mapping, block, dtype, low, high, 1e-9)
        return primitives.quantize_affine(x, block, scale, zeros, dtype, low, high), scale, zeros

    def int8(x):
        codes, scale, _ = affine(
            x, primitives.MappingType.SYMMETRIC, (1, 256), torch.int8, -128, 127
        )
        return codes, scale[:, None]

    def int4(x):
        codes, scale, zeros = affine(
            x, primitives.MappingType.ASYMMETRIC, (1, 64), torch.uint8, 0, 15
        )
        packed = [(each[:, ::2] | each[:, 1::2] << 4).byte() for each in (codes, zeros)]
        return packed[0], scale, packed[1]

    case = {"op": "quantize", "inputs": X, "framework": "torch"}
    opcheck.check(int8, attrs={"format": "int8", "qmax": 127.5, "min_scale": 1e-9}, **case)
    opcheck.check(int4, attrs={"format": "int4", "block": 64, "min_scale": 1e-9}, **case)
