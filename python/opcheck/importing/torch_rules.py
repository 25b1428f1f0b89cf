"""The text of PyTorch's ops, by their names in ATen. A rule gives a formula for each result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from opcheck.frameworks.base import SHORT_NAMES
from opcheck.importing.formulas import logit, power, times_logarithm
from opcheck.importing.script import FLOATS, INEXACT, Script, Value, literal, operand
from opcheck.spec import dtype_name


class Call:
    """One op's arguments, by the names in its schema. Tensors are given as text."""

    def __init__(self, script: Script, arguments: dict[str, Any], real: dict[str, Any]) -> None:
        self.script = script
        self.arguments = arguments
        self.real = real
        self.used: list[Value] = []  # what the result is computed from
        # Of the first result.
        self.shape: tuple[int, ...] = ()
        self.dtype = ""

    def __getitem__(self, key: str | int) -> Any:
        """As it was given, or None if this overload lacks it."""
        if isinstance(key, int):
            return list(self.arguments.values())[key]
        return self.arguments.get(key)

    def __call__(self, key: Any, dtype: str | None = None) -> str:
        """An argument in the result's dtype, or in `dtype`; "" keeps its own."""
        given = key if isinstance(key, Value) else self[key]
        if isinstance(given, Value):
            given = self.script.cast(given, self.dtype if dtype is None else dtype or given.dtype)
            self.used.append(given)
        elif isinstance(given, bool) and (dtype or self.dtype) != "bool":
            given = int(given)
        return operand(given)

    def lift_scalars(self) -> bool:
        """PyTorch gives a scalar an axis 0. Says whether the arguments now have one."""
        first = self[0] if self.arguments else None
        if not (
            isinstance(first, Value) and not first.shape and {"dim", "dims"} & set(self.arguments)
        ):
            return False
        for key, each in self.arguments.items():
            if isinstance(each, Value) and not each.shape:
                lifted = self.script.name(f"reshape({each}, [1])")
                self.arguments[key] = replace(each, text=lifted, shape=(1,))
        return True

    def axes(self) -> str:
        """The axes and keepdims of a reduction."""
        return f"{literal(None if self['dim'] == [] else self['dim'])}, {bool(self['keepdim'])}"

    def common_dtype(self) -> str:
        real = list(self.real.values())
        dtype = SHORT_NAMES[dtype_name(torch.result_type(real[0], real[1]))]
        # Comparing converts nothing that is a float already.
        return "" if dtype in FLOATS else dtype


Rule = Callable[[Call], Any]


def _template(formula: str, dtype: str | None = None) -> Rule:
    """{0}, {1}, ... are the arguments, in the result's dtype unless `dtype` says."""
    return lambda c: formula.format(
        *(c(i, dtype) if f"{{{i}}}" in formula else "" for i in range(len(c.arguments)))
    )


def _scaled(c: Call, key: str, factor: str) -> str:
    return c(key) if c[factor] in (1, None) else f"{c(factor)} * {c(key)}"


def _add(c: Call) -> str:
    return f"{c(0)} {'|' if c.dtype == 'bool' else '+'} {_scaled(c, 'other', 'alpha')}"


def _divide(c: Call) -> str:
    a, b = c(0), c(1)
    if c["rounding_mode"] == "trunc" and c.dtype not in FLOATS:
        return f"sign({a}) * sign({b}) * (abs({a}) // abs({b}))"
    forms = {None: f"{a} / {b}", "floor": f"{a} // {b}", "trunc": f"trunc({a} / {b})"}
    return forms[c["rounding_mode"]]


def _comparison(symbol: str) -> Rule:
    def rule(c: Call) -> str:
        dtype = c.common_dtype()
        other = c[1]
        # PyTorch compares with the number as the tensor's dtype holds it.
        if isinstance(other, int | float) and c.real["self"].is_floating_point():
            held = torch.tensor(float(other), dtype=c.real["self"].dtype).item()
            return f"{c(0, '')} {symbol} {operand(held)}"
        return f"{c(0, dtype)} {symbol} {c(1, dtype)}"

    return rule


def _clamp(c: Call) -> str:
    text = c(0) if c["min"] is None else f"maximum({c(0)}, {c('min')})"
    return text if c["max"] is None else f"minimum({text}, {c('max')})"


def _round(c: Call) -> str:
    scale = 10.0 ** (c["decimals"] or 0)
    return f"round({c(0)})" if scale == 1 else f"round({c(0)} * {scale}) / {scale}"


def _softplus(c: Call) -> str:
    z = c(0) if c["beta"] == 1 else f"({c(0)} * {c('beta')})"
    return f"where({z} > {c('threshold')}, {c(0)}, softplus({z}) / {c('beta')})"


def _lerp(c: Call) -> Any:
    """From the nearer end, as PyTorch does."""
    weight = c["weight"]
    if isinstance(weight, Value):
        return NotImplemented
    start, end, share = (c(0), c(1), weight) if weight < 0.5 else (c(1), c(0), 1 - weight)
    return f"{start} + {operand(float(share))} * ({end} - {start})"


def _power(c: Call) -> str:
    return power(c(0), c(1), isinstance(c[1], Value) and c[1].differentiable)


def _entropy(c: Call) -> str:
    terms = c.script.name(f"-{times_logarithm(c(0), c(0), 'log')}")
    return f"where({c(0)} < 0, straight_through({terms}, {c(0)} * inf), {terms})"


def _angle(c: Call) -> str:
    """PyTorch gives the origin no gradient."""
    a, b = c(0), c(1)
    angle = c.script.name(f"arctan2({a}, {b})")
    return f"where(({a} == 0) & ({b} == 0), stop_gradient({angle}), {angle})"


def _deviation(c: Call) -> str:
    """PyTorch gives a deviation of zero no gradient."""
    variance = c.script.name(_variance(c))
    return f"where({variance} == 0, 0, sqrt({variance}))"


def _fake_quantised(c: Call) -> list[str]:
    """The gradient passes straight through, except where the value is clipped."""
    x, scale, zero = c(0), c("scale"), c("zero_point")
    if c["axis"] is not None:
        shape = [-1] + [1] * (len(c.shape) - 1 - c["axis"] % len(c.shape))
        scale, zero = (f"reshape({each}, {shape})" for each in (scale, zero))
    code = c.script.name(f"round({x} * (1 / {scale})) + {zero}")
    kept = c.script.name(f"clip({code}, {c('quant_min')}, {c('quant_max')})")
    fits = c.script.name(f"({code} >= {c('quant_min')}) & ({code} <= {c('quant_max')})")
    value = f"stop_gradient(({kept} - {zero}) * {scale})"
    return [f"straight_through(where({fits}, {x}, 0), {value})", fits]


def _filled(number: Callable[[Call], Any]) -> Rule:
    def rule(c: Call) -> Any:
        value = number(c)
        if isinstance(value, Value):
            return f"broadcast_to({c(value)}, {literal(c.shape)})"
        return c.script.full(c.shape, value if c.dtype in INEXACT else int(value), c.dtype)

    return rule


def _arange(c: Call) -> str:
    start, step = c["start"] or 0, 1 if c["step"] is None else c["step"]
    count = f"cast(arange({c.shape[0]}), {c.dtype})"
    return count if (start, step) == (0, 1) else f"{count} * {operand(step)} + {operand(start)}"


def _reduction(function: str, dtype: str | None = None) -> Rule:
    return lambda c: f"{function}({c(0, dtype)}, {c.axes()})"


def _extreme(function: str) -> Rule:
    def rule(c: Call) -> Any:
        if c["other"] is not None:
            return f"{function}imum({c(0)}, {c(1)})"
        values = f"{function}({c(0)}, {c.axes()})"
        return values if c["dim"] is None else [values, f"arg{function}({c(0)}, {c.axes()})"]

    return rule


def _variance(c: Call) -> str:
    count = math.prod(c[0].shape) // max(math.prod(c.shape), 1)
    correction = c["correction"] if c["correction"] is not None else c["unbiased"] is not False
    share = count / (count - correction) if count > correction else math.nan
    return f"var({c(0)}, {c.axes()})" + (f" * {share}" if correction else "")


def _running_extreme(function: str) -> Rule:
    """Of equal elements, the last one gives the index."""

    def rule(c: Call) -> list[str]:
        x, axis = c(0), c["dim"] % len(c[0].shape)
        places = f"reshape(arange({c[0].shape[axis]}), {[-1] + [1] * (len(c[0].shape) - 1 - axis)})"
        is_record = f"({x} == {function}({x}, {axis})) | isnan({x})"
        indices = c.script.name(f"cummax(where({is_record}, {places}, 0), {axis})")
        return [f"{function}({x}, {axis})", indices]

    return rule


def _sort(c: Call) -> list[str]:
    rest = f"{c['dim']}, {c['descending']}, {bool(c['stable'])}"
    return [f"sort({c(0)}, {rest})", f"argsort({c(0)}, {rest})"]


def _pair(c: Call, formula: str) -> list[str]:
    both = c.script.name(formula)
    return [f"{both}[0]", f"{both}[1]"]


def _cat(c: Call) -> Any:
    # An empty vector joins anything.
    parts = [c(each) for each in c[0] if each.shape != (0,)]
    return f"concat([{', '.join(parts)}], {c['dim']})" if parts else c.script.full((0,), 0, c.dtype)


def _product(formula: str) -> Rule:
    def rule(c: Call) -> str:
        product = formula.format(c(1), c(2))
        product = product if c["alpha"] == 1 else f"{c('alpha')} * ({product})"
        return product if c["beta"] == 0 else f"{product} + {_scaled(c, 'self', 'beta')}"

    return rule


def _subscripts(c: Call) -> str:
    return ", ".join(":" if each is None else c(each, "") for each in c["indices"])


def _numbered(shape: Sequence[int]) -> str:
    return f"reshape(arange({math.prod(shape)}), {literal(shape)})"


def _corner(text: str, shape: Sequence[int], index: Sequence[int], but: int | None = None) -> str:
    """An index may be smaller than the tensors that go with it."""
    cuts = [":" if i == but or n == shape[i] else f":{n}" for i, n in enumerate(index)]
    return text if set(cuts) <= {":"} else f"{text}[{', '.join(cuts)}]"


def _gather(c: Call) -> Any:
    if 0 in c.shape:
        return c.script.full(c.shape, 0, c.dtype)
    axis = c["dim"] % len(c[0].shape)
    return f"gather({_corner(c(0), c[0].shape, c['index'].shape, axis)}, {axis}, {c('index', '')})"


def _scatter(function: str) -> Rule:
    def rule(c: Call) -> Any:
        shape, index = c[0].shape, c["index"]
        chosen = {"add": "scatter_add", None: function}.get(c["reduce"])
        if chosen is None:
            return NotImplemented
        if 0 in index.shape:
            return c(0)
        axis = c["dim"] % len(shape)
        values = c("value") if c["src"] is None else _corner(c("src"), c["src"].shape, index.shape)
        cut = _corner(_numbered(shape), shape, index.shape, axis)
        if cut == _numbered(shape):
            return f"{chosen}({c(0)}, {axis}, {c(index, '')}, {values})"
        places = f"gather({cut}, {axis}, {c(index, '')})"
        if chosen == "scatter_max":
            flat = (
                f"scatter_max(reshape({c(0)}, -1), 0, reshape({places}, -1), reshape({values}, -1))"
            )
            return f"reshape({flat}, {literal(shape)})"
        return f"put({c(0)}, {places}, {values}, {chosen == 'scatter_add'})"

    return rule


def _scatter_maximum(c: Call) -> Any:
    is_plain = c["reduce"] == "amax" and c["include_self"]
    c.arguments["reduce"] = None
    return _scatter("scatter_max")(c) if is_plain else NotImplemented


def _index_put(c: Call) -> str:
    # NumPy would not drop a value's leading axes of size 1.
    shape = c["values"].shape
    lead = next((i for i, size in enumerate(shape) if size != 1), len(shape))
    values = f"reshape({c('values')}, {literal(shape[lead:])})" if lead else c("values")
    return f"put({c(0)}, {_numbered(c.shape)}[{_subscripts(c)}], {values}, {c['accumulate']})"


def _embedding(c: Call) -> Any:
    ids = c("indices", "")
    rows = c.script.name(f"take({c('weight')}, {ids}, 0)")
    if c["scale_grad_by_freq"]:
        flat = f"reshape({ids}, -1)"
        counts = f"index_add(full([{c['weight'].shape[0]}], 0), 0, {flat}, ones_like({flat}))"
        share = f"{rows} / cast(take({counts}, {ids}, 0), {c.dtype})[..., None]"
        rows = c.script.name(f"straight_through({share}, {rows})")
    if c["padding_idx"] < 0:
        return rows
    return f"where(({ids} == {c['padding_idx']})[..., None], stop_gradient({rows}), {rows})"


def _pad(mode: str) -> Rule:
    def rule(c: Call) -> str:
        widths = list(c[1]) + [0] * (2 * len(c.shape) - len(c[1]))
        pairs = [widths[i : i + 2] for i in range(0, len(widths), 2)][::-1]
        return f"pad({c(0)}, {literal(pairs)}, '{mode}', {c('value') if c['value'] else 0})"

    return rule


def _per_axis(sizes: Sequence[int], count: int) -> str:
    return literal(list(sizes) * (count // len(sizes)))


def _convolution(c: Call) -> str:
    keys = ["stride", "padding", "dilation"] + ["output_padding"] * c["transposed"]
    rest = ", ".join(f"{key}={_per_axis(c[key], len(c.shape) - 2)}" for key in keys)
    function = "conv_transpose" if c["transposed"] else "conv"
    return f"{function}({c(0)}, {c(1)}, {c('bias')}, {rest}, groups={c['groups']})"


def _pool(function: str, count: int, with_indices: bool = False) -> Rule:
    def rule(c: Call) -> Any:
        sizes = {key: c[key] for key in ("kernel_size", "stride", "padding", "dilation") if c[key]}
        rest = "".join(f", {key}={_per_axis(each, count)}" for key, each in sizes.items())
        rest += f", ceil_mode={c['ceil_mode']}"
        if with_indices:
            return _pair(c, f"max_pool({c(0)}{rest}, return_indices=True)")
        if function == "max_pool":
            return f"max_pool({c(0)}{rest})"
        mean = f"avg_pool({c(0)}{rest}, count_include_pad={c['count_include_pad']})"
        if c["divisor_override"] is None:
            return mean
        if c["ceil_mode"] or not c["count_include_pad"]:
            return NotImplemented
        size = math.prod(list(c["kernel_size"]) * (count // len(c["kernel_size"])))
        return f"{mean} * {size / c['divisor_override']}"

    return rule


def _adaptive(kind: str, count: int) -> Rule:
    def rule(c: Call) -> Any:
        start = f"adaptive_{kind}_pool({c(0)}, {literal(c.shape[-count:])}"
        return _pair(c, f"{start}, True)") if kind == "max" else f"{start})"

    return rule


def _upsample(mode: str, count: int) -> Rule:
    def rule(c: Call) -> str:
        scales = c["scale_factors"] or [
            x for key, x in c.arguments.items() if key.startswith("scales")
        ]
        rest = f"{c['align_corners']}, {literal(scales or None)}"
        return f"interpolate({c(0)}, {literal(c.shape[-count:])}, '{mode}', {rest})"

    return rule


_FUNCTIONS = """exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh asin acos atan asinh
    acosh atanh erf erfc sigmoid sqrt rsqrt reciprocal abs floor ceil trunc relu silu"""
_SPECIAL = {name: name for name in ("lgamma", "digamma", "erfinv", "i0")}
_SPECIAL |= {f"special_{x}": x for x in ("i0e", "i1", "i1e", "erfcx", "ndtri", "log_ndtr")}
_SPECIAL |= {f"special_bessel_{x}": x for x in ("j0", "j1", "y0", "y1")}
_SPECIAL |= {f"special_modified_bessel_{x}": x for x in ("i0", "i1", "k0", "k1")}
_SPECIAL |= {f"special_scaled_modified_bessel_{x}": f"{x}e" for x in ("k0", "k1")}
_FORMULAS = {
    **{name: f"{function}({{0}})" for name, function in _SPECIAL.items()},
    "polygamma": "polygamma({0}, {1})",
    "igamma": "gammainc({0}, {1})",
    "igammac": "gammaincc({0}, {1})",
    "special_zeta": "zeta({0}, {1})",
    "angle": "where({0} < 0, pi, where(isnan({0}), {0}, 0))",
    "fmax": "where(isnan({1}), {0}, where(isnan({0}), {1}, maximum({0}, {1})))",
    "fmin": "where(isnan({1}), {0}, where(isnan({0}), {1}, minimum({0}, {1})))",
    "neg": "-{0}",
    "clone": "{0}",
    "lift_fresh_copy": "{0}",
    "mul": "{0} * {1}",
    "remainder": "{0} % {1}",
    "floor_divide": "{0} // {1}",
    "fmod": "fmod({0}, {1})",
    "hypot": "hypot({0}, {1})",
    "logaddexp": "logaddexp({0}, {1})",
    "maximum": "maximum({0}, {1})",
    "minimum": "minimum({0}, {1})",
    "mish": "{0} * tanh(softplus({0}))",
    "log_sigmoid": "-softplus(-{0})",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "bitwise_not": "~{0}",
    "logical_and": "{0} & {1}",
    "logical_or": "{0} | {1}",
    "logical_xor": "{0} ^ {1}",
    "logical_not": "~{0}",
    **dict.fromkeys(["bitwise_left_shift", "__lshift__"], "{0} << {1}"),
    **dict.fromkeys(["bitwise_right_shift", "__rshift__"], "{0} >> {1}"),
    **dict.fromkeys(["mm", "bmm", "mv", "dot", "vdot"], "{0} @ {1}"),
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_BLANKS = ("zeros", "empty", "zeros_like", "empty_like", "new_zeros", "new_empty", "zero")
_BLANKS_TOO = ("empty_strided", "new_empty_strided", "empty_permuted", "_efficientzerotensor")

RULES: dict[str, Rule] = {
    **{name: _template(f"{name}({{0}})") for name in _FUNCTIONS.split()},
    **{name: _template(formula) for name, formula in _FORMULAS.items()},
    **{name: _template(f"{name}({{0}})", "") for name in ("isnan", "isinf", "isfinite")},
    **{name: _comparison(symbol) for name, symbol in _COMPARISONS.items()},
    "signbit": _template("({0} < 0) | (1 / {0} < 0)", ""),
    "_to_copy": lambda c: c.script.cast(c[0], c.dtype),
    **dict.fromkeys(["sign", "sgn"], lambda c: f"cast(sign({c(0)}), {c.dtype})"),
    "add": _add,
    "sub": lambda c: f"{c(0)} - {_scaled(c, 'other', 'alpha')}",
    "rsub": lambda c: f"{c(1)} - {_scaled(c, 'self', 'alpha')}",
    "div": _divide,
    "pow": _power,
    "atan2": _angle,
    "lerp": _lerp,
    "logit": lambda c: logit(c(0)) if c["eps"] is None else NotImplemented,
    "special_entr": _entropy,
    **{f"fake_quantize_per_{x}_affine_cachemask": _fake_quantised for x in ("tensor", "channel")},
    **dict.fromkeys(["clamp", "clamp_min", "clamp_max"], _clamp),
    "round": _round,
    "where": lambda c: (
        f"where({c(0, 'bool')}, {c(1)}, {c(2)})" if len(c.arguments) > 1 else NotImplemented
    ),
    "masked_fill": lambda c: f"where({c('mask', 'bool')}, {c('value')}, {c(0)})",
    "gelu": lambda c: f"gelu({c(0)}, {literal(c['approximate'])})",
    "softplus": _softplus,
    # Constants.
    **dict.fromkeys([*_BLANKS, *_BLANKS_TOO], _filled(lambda c: 0)),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], _filled(lambda c: 1)),
    **dict.fromkeys(["full", "full_like", "new_full"], _filled(lambda c: c["fill_value"])),
    "fill": _filled(lambda c: c["value"]),
    "scalar_tensor": _filled(lambda c: c[0]),
    "arange": _arange,
    "eye": lambda c: f"cast(eye({c.shape[0]}, {c.shape[1]}), {c.dtype})",
    # Along axes.
    **{name: _reduction(name) for name in ("sum", "mean", "prod", "amax", "amin", "logsumexp")},
    **{name: _reduction(name, "") for name in ("any", "all", "argmax", "argmin")},
    "max": _extreme("max"),
    "min": _extreme("min"),
    "var": _variance,
    "std": _deviation,
    "_softmax": lambda c: f"softmax({c(0)}, {c['dim']})",
    "_log_softmax": lambda c: f"log_softmax({c(0)}, {c['dim']})",
    **{name: _template(f"{name}({{0}}, {{1}})") for name in ("cumsum", "cumprod", "logcumsumexp")},
    **{name: _running_extreme(name) for name in ("cummax", "cummin")},
    "sort": _sort,
    "topk": lambda c: _pair(c, f"topk({c(0)}, {c['k']}, {c['dim']}, {c['largest']})"),
    # Products.
    **dict.fromkeys(["addmm", "baddbmm", "addmv"], _product("{} @ {}")),
    "addbmm": _product("einsum('bik,bkj->ij', {}, {})"),
    "convolution": _convolution,
    # Moves.
    "cat": _cat,
    "stack": lambda c: f"stack([{', '.join(map(c, c[0]))}], {c['dim']})",
    "flip": lambda c: f"flip({c(0)}, {literal(c['dims'])})",
    "roll": lambda c: f"roll({c(0)}, {literal(c['shifts'])}, {literal(c['dims'] or None)})",
    "repeat": lambda c: f"tile({c(0)}, {literal(c['repeats'])})",
    **{name: _template(f"{name}({{0}}, {{1}})") for name in ("tril", "triu")},
    "constant_pad_nd": _pad("constant"),
    **{f"reflection_pad{n}d": _pad("reflect") for n in (1, 2, 3)},
    **{f"replication_pad{n}d": _pad("edge") for n in (1, 2, 3)},
    "_pad_circular": _pad("wrap"),
    # Indices.
    **dict.fromkeys(["index", "_unsafe_index"], lambda c: f"{c(0)}[{_subscripts(c)}]"),
    **dict.fromkeys(["index_put", "_unsafe_index_put"], _index_put),
    "index_select": lambda c: f"take({c(0)}, reshape({c('index', '')}, -1), {c['dim']})",
    "index_add": lambda c: (
        f"index_add({c(0)}, {c['dim']}, {c('index', '')}, {_scaled(c, 'source', 'alpha')})"
    ),
    "index_copy": lambda c: f"index_copy({c(0)}, {c['dim']}, {c('index', '')}, {c('source')})",
    "index_fill": lambda c: f"index_copy({c(0)}, {c['dim']}, {c('index', '')}, {c('value')})",
    "take": lambda c: f"take({c(0)}, {c('index', '')})",
    "put": lambda c: (
        f"put({c(0)}, reshape({c('index', '')}, -1), reshape({c('source')}, -1), {c['accumulate']})"
    ),
    "gather": _gather,
    "scatter": _scatter("scatter"),
    "scatter_add": _scatter("scatter_add"),
    "scatter_reduce": _scatter_maximum,
    "embedding": _embedding,
    "one_hot": lambda c: f"cast(one_hot({c(0)}, {c.shape[-1]}), i64)",
    # Windows.
    **{f"max_pool{n}d": _pool("max_pool", n) for n in (1, 2, 3)},
    **{f"max_pool{n}d_with_indices": _pool("max_pool", n, True) for n in (1, 2, 3)},
    **{f"avg_pool{n}d": _pool("avg_pool", n) for n in (1, 2, 3)},
    **{f"adaptive_avg_pool{n}d": _adaptive("avg", n) for n in (1, 2, 3)},
    **{f"adaptive_max_pool{n}d": _adaptive("max", n) for n in (1, 2, 3)},
    "upsample_linear1d": _upsample("linear", 1),
    "upsample_bilinear2d": _upsample("linear", 2),
    "upsample_trilinear3d": _upsample("linear", 3),
    "upsample_bicubic2d": _upsample("cubic", 2),
}
