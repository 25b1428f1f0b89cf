"""The quantised formats in PyTorch, as kernels write them: in f32, and with shifts."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

# Of each kind of code: its fraction bits, its least exponent and its largest number.
_FLOATS = {
    "e4m3": (3, -6, 448.0),
    "e5m2": (2, -14, 57344.0),
    "e2m3": (3, 0, 7.5),
    "e3m2": (2, -2, 28.0),
    "e2m1": (1, 0, 6.0),
}
_NATIVE = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2, "int8": torch.int8}
_CODES = {"fp8": "e4m3", "mxfp8": "e4m3", "mxfp4": "e2m1", "nvfp4": "e2m1", "q8_0": "int8"}
_SCALES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "f8e4m3fn": "float8_e4m3fn"}
_AWQ = [0, 2, 4, 6, 1, 3, 5, 7]


def _whole(x: Tensor, rounding: str) -> Tensor:
    if rounding == "nearest_away":
        return torch.where(x.frac().abs() == 0.5, x.trunc() + x.sign(), x.round())
    names = {"nearest": "round", "toward_zero": "trunc", "down": "floor", "up": "ceil"}
    return getattr(x, names[rounding])()


def _numbers(kind: str, device: Any) -> Tensor:
    """Of each code without a sign."""
    bits, least, _ = _FLOATS[kind]
    codes = torch.arange(8 if kind == "e2m1" else 32, device=device)
    field = ((codes >> bits) - 1).clamp(min=0)
    return (codes - (field << bits)) * 2.0 ** (field + least - bits)


def _packed(codes: Tensor, order: list[int]) -> Tensor:
    shifts = 4 * torch.arange(len(order), device=codes.device)
    words = (codes.long().unflatten(-1, (-1, len(order)))[..., order] << shifts).sum(-1)
    return words.to(torch.uint8 if len(order) == 2 else torch.int32)


def _unpacked(words: Tensor, order: list[int]) -> Tensor:
    shifts = 4 * torch.tensor(order, device=words.device).argsort()
    return ((words.long()[..., None] >> shifts) & 15).flatten(-2)


@dataclass
class Format:
    name: str
    block: list[float]

    @property
    def kind(self) -> str:
        return _CODES.get(self.name, self.name.rsplit("_", 1)[-1])

    @property
    def has_zeros(self) -> bool:
        return self.name in ("int4", "gptq", "awq")

    def _sides(self, shape: Any) -> list[int]:
        whole = math.prod(shape[:-1]), shape[-1]
        return [
            max(1, n if b < 0 else min(n, int(b))) for b, n in zip(self.block, whole, strict=True)
        ]

    def tiles(self, x: Tensor) -> Tensor:
        """[down, across, the elements of a block]"""
        height, width = self._sides(x.shape)
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        rows = torch.nn.functional.pad(rows, (0, -rows.shape[1] % width, 0, -len(rows) % height))
        shape = len(rows) // height, height, rows.shape[1] // width, width
        return rows.reshape(shape).transpose(1, 2).flatten(2)

    def spread(self, grid: Tensor, shape: Any) -> Tensor:
        height, width = self._sides(shape)
        rows = math.prod(shape[:-1])
        grid = grid.float().reshape(-(-rows // height), -(-shape[-1] // width))
        each = grid.repeat_interleave(height, 0).repeat_interleave(width, 1)
        return each[:rows, : shape[-1]].reshape(shape)

    def encode(self, x: Tensor, rounding: str) -> Tensor:
        if self.kind == "int8":
            return _whole(x, rounding).clamp(-128, 127).to(torch.int8)
        bits, least, largest = _FLOATS[self.kind]
        spacing = 2.0 ** ((torch.frexp(x)[1] - 1).clamp(min=least) - bits)
        x = (_whole(x / spacing, rounding) * spacing).clamp(-largest, largest)
        if self.kind in _NATIVE:
            return x.to(_NATIVE[self.kind])
        numbers = _numbers(self.kind, x.device)
        codes = torch.searchsorted(numbers, x.abs().contiguous()) + len(numbers) * x.signbit()
        return _packed(codes, [0, 1]) if self.kind == "e2m1" else codes.to(torch.uint8)

    def decode(self, codes: Tensor) -> Tensor:
        if self.kind in _NATIVE:
            return codes.float()
        if self.name == "q4_0":
            blocks = codes.unflatten(-1, (-1, 16))
            return torch.cat([blocks & 15, blocks >> 4], -1).flatten(-2) - 8.0
        if self.name == "gptq":
            return _unpacked(codes.T, [*range(8)]).float()
        if self.has_zeros:
            return self.decode_zeros(codes).float()
        numbers = _numbers(self.kind, codes.device)
        places = _unpacked(codes, [0, 1]) if self.kind == "e2m1" else codes.long()
        return torch.cat([numbers, -numbers])[places]

    def encode_zeros(self, zeros: Tensor) -> Tensor:
        if self.name == "int4":
            return _packed(zeros, [0, 1])
        return _packed(zeros.T, _AWQ if self.name == "awq" else [*range(8)])

    def decode_zeros(self, zeros: Tensor) -> Tensor:
        if self.name == "int4":
            return _unpacked(zeros, [0, 1])
        return _unpacked(zeros, _AWQ if self.name == "awq" else [*range(8)]).T


def dequantize(
    form: Format, codes: Tensor, scale: Tensor, zeros: Any, tensor_scale: Any, zero_offset: int
) -> Tensor:
    steps = form.decode(codes)
    if zeros is not None:
        steps = steps - form.spread((form.decode_zeros(zeros) + zero_offset) % 16, steps.shape)
    numbers = steps * form.spread(scale.T if form.name in ("gptq", "awq") else scale, steps.shape)
    return numbers if tensor_scale is None else numbers * tensor_scale


def _power_of_two(largest: Tensor, qmax: float, unit: float, rule: str, least: float) -> Tensor:
    top = 2.0 ** math.floor(math.log2(qmax)) * (1 - unit / 2 if rule == "even" else 1)
    share = (largest / (qmax if rule == "rceil" else top)).clamp(min=max(least, 2.0**-127))
    fraction, exponent = torch.frexp(share)
    return 2.0 ** (exponent - 1 + (rule.endswith("ceil") & (fraction > 0.5))).double()


def _scale_dtype(form: Format, x: Tensor, stated: str | None) -> Any:
    if stated is not None or form.name.startswith("mx"):
        return getattr(torch, _SCALES.get(stated or "", "float8_e8m0fnu"))
    if form.has_zeros and x.element_size() == 2:
        return x.dtype
    known = {"nvfp4": torch.float8_e4m3fn, "q8_0": torch.float16, "q4_0": torch.float16}
    return known.get(form.name, torch.float32)


def quantize(form: Format, x: Tensor, given: Any, tensor_scale: Any, how: dict[str, Any]) -> Any:
    dtype, x = _scale_dtype(form, x, how["scale_dtype"]), x.detach().float()
    rounding = how["rounding"] or ("nearest_away" if form.name == "q8_0" else "nearest")
    bits, _, qmax = _FLOATS.get(form.kind, (52, 0, 15.0 if form.has_zeros else 127.0))
    qmax, tiles = how["qmax"] or qmax, form.tiles(x)
    whole = 1 if tensor_scale is None else tensor_scale

    def steps(scale: Tensor) -> Tensor:
        each = form.spread(scale.float() * whole, x.shape)
        return torch.where(each == 0, 0, x / each)

    def shaped(grid: Tensor) -> Tensor:
        return grid.reshape(*x.shape[:-1], grid.shape[1]) if form.block[0] == 1 else grid

    if given is not None:
        return form.encode(steps(given), rounding)
    if form.name == "q4_0":
        scale = tiles.gather(2, tiles.abs().argmax(2, keepdim=True))[..., 0] / -8
        codes = _whole(steps(scale) + 8, rounding) if how["rounding"] else steps(scale) + 8.5
        low, high = codes.clamp(0, 15).to(torch.uint8).unflatten(-1, (-1, 2, 16)).unbind(-2)
        return (low | high << 4).flatten(-2), shaped(scale).to(dtype)
    if form.has_zeros:
        below = (-tiles).amax(2).clamp(min=0)
        span = (tiles.amax(2).clamp(min=0) + below).clamp(min=how["min_amax"])
        scale = (span / qmax).clamp(min=how["min_scale"]).to(dtype)
        zeros = torch.where(scale == 0, 0, below / scale.float()).round().clamp(0, 15)
        codes = (_whole(steps(scale), rounding) + form.spread(zeros, x.shape)).clamp(0, 15)
        zeros = (zeros - how["zero_offset"]) % 16
        if form.name == "int4":
            return form.encode_zeros(codes), shaped(scale), form.encode_zeros(shaped(zeros))
        words = _packed(codes, [*range(8)]).T if form.name == "gptq" else form.encode_zeros(codes)
        return words, scale.T, form.encode_zeros(zeros)
    largest = tiles.abs().amax(2).clamp(min=how["min_amax"])
    if form.name.startswith("mx") or how["scale_rounding"]:
        rule = how["scale_rounding"] or "floor"
        exact = _power_of_two(largest, qmax, 2.0 ** (-bits - 1), rule, how["min_scale"]).float()
    else:
        exact = (largest / qmax / whole).clamp(min=how["min_scale"])
    scale = (exact.clamp(max=448) if dtype == torch.float8_e4m3fn else exact).to(dtype)
    return form.encode(steps(exact if form.name == "q8_0" else scale), rounding), shaped(scale)
