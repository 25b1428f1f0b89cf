"""The text of JAX's primitives. A rule gives a formula for each result."""

import itertools
import math
import string
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from opcheck.importing.formulas import logit, power, times_logarithm
from opcheck.importing.script import COMPLEX, FLOATS, INEXACT, Script, Value

_BITS = {"i8": 8, "u8": 8, "i16": 16, "i32": 32}
_RANGES = {"i4": (-8, 7), "u4": (0, 15), "i8": (-128, 127), "u8": (0, 255), "i16": (-32768, 32767)}


@dataclass
class Call:
    """One equation."""

    script: Script
    arguments: Sequence[Value]
    params: dict[str, Any]
    # Of the first result.
    shape: tuple[int, ...]
    dtype: str
    number: Callable[[Value], Any]  # that which fills a constant, or None

    def __getitem__(self, key: str) -> Any:
        return self.params.get(key)


Rule = Callable[[Call], Any]


def integers(numbers: Iterable[Any]) -> list[int]:
    return [int(each) for each in numbers]


def template(formula: str) -> Rule:
    """{0}, {1}, ... are the arguments, and a name is a parameter."""
    return lambda c: formula.format(*c.arguments, **c.params)


def _arithmetic(formula: str) -> Rule:
    """The arguments take the result's dtype."""
    return lambda c: formula.format(*(c.script.cast(x, c.dtype) for x in c.arguments))


def _quotient(c: Call) -> str:
    a, b = c.arguments
    return f"{a} // {b} + cast(({a} % {b} != 0) & (({a} < 0) != ({b} < 0)), {c.dtype})"


def _divide(c: Call) -> str:
    return "{} / {}".format(*c.arguments) if c.dtype in INEXACT else _quotient(c)


def _remainder(c: Call) -> str:
    a, b = c.arguments
    return f"fmod({a}, {b})" if c.dtype in FLOATS else f"{a} - ({_quotient(c)}) * {b}"


def _extreme(function: str, neutral: float) -> Rule:
    def rule(c: Call) -> Any:
        a, b = c.arguments
        for x, other in ((a, b), (b, a)):
            if x.shape == c.shape and other.weak and c.number(other) == neutral:
                return x
        return f"{function}({a}, {b})"

    return rule


def _power(c: Call) -> str:
    if c.dtype in COMPLEX:
        return "{} ** {}".format(*c.arguments)
    base, exponent = (c.script.cast(x, c.dtype) for x in c.arguments)
    return power(str(base), str(exponent), exponent.differentiable)


def _round(c: Call) -> str:
    x = c.arguments[0]
    if c["rounding_method"].name == "TO_NEAREST_EVEN":
        return f"round({x})"
    return f"trunc({x}) + where(abs({x} - trunc({x})) >= 0.5, sign({x}), 0)"


def _shift_in_zeros(c: Call) -> Any:
    a, b = c.arguments
    if c.dtype not in _BITS:
        return NotImplemented
    return f"(cast({a}, i64) & {2 ** _BITS[c.dtype] - 1}) >> {b}"


def _select(c: Call) -> Any:
    which, *cases = c.arguments
    if (number := c.number(which)) is not None:
        return cases[number]
    if which.dtype == "bool":
        # A guard is recognised when its constant comes first.
        if cases[0].weak:
            return f"where(~{which}, {cases[0]}, {cases[-1]})"
        return f"where({which}, {cases[-1]}, {cases[0]})"
    text = str(cases[0])
    for i, case in enumerate(cases[1:], 1):
        text = f"where({which} >= {i}, {case}, {text})"
    return text


def _convert(c: Call) -> Any:
    x = c.arguments[0]
    if x.dtype in FLOATS and c.dtype in _RANGES:
        return "clip({}, {}, {})".format(x, *_RANGES[c.dtype])
    return c.script.cast(x, c.dtype)


def _bit_cast(c: Call) -> Any:
    x = c.script.strong(c.arguments[0])
    formula = f"reshape(view(reshape({x}, [-1]), {c.dtype}), {list(c.shape)})"
    return Value(c.script.name(formula), c.shape, c.dtype, x.varies)


def _reduce_precision(c: Call) -> Any:
    formats = {(8, 23): "f32", (5, 10): "f16", (8, 7): "bf16", (5, 2): "f8e5m2"}
    dtype = formats.get((c["exponent_bits"], c["mantissa_bits"]))
    return f"cast(round_to({c.arguments[0]}, {dtype}), {c.dtype})" if dtype else NotImplemented


def _reduction(function: str) -> Rule:
    def rule(c: Call) -> Any:
        if function in ("any", "all") and c.dtype != "bool":
            return NotImplemented
        axes = integers(c["axes"])
        return f"{function}({c.arguments[0]}, {axes[0] if len(axes) == 1 else axes})"

    return rule


def _running(function: str) -> Rule:
    def rule(c: Call) -> str:
        x, axis = c.script.strong(c.arguments[0]), c["axis"]
        if c["reverse"]:
            return f"flip({function}(flip({x}, {axis}), {axis}), {axis})"
        return f"{function}({x}, {axis})"

    return rule


def _sort(c: Call) -> list[str]:
    axis, stable = c["dimension"], bool(c["is_stable"] or c["num_keys"] > 1)
    last, *others = c.arguments[: c["num_keys"]][::-1]
    order = c.script.name(f"argsort({last}, {axis}, False, {stable})")
    for key in others:
        within = f"argsort(gather({key}, {axis}, {order}), {axis}, False, True)"
        order = c.script.name(f"gather({order}, {axis}, {within})")
    results = [f"gather({x}, {axis}, {order})" for x in c.arguments]
    return results if others else [f"sort({last}, {axis}, False, {stable})", *results[1:]]


def _top_k(c: Call) -> list[str]:
    both = c.script.name(f"topk({c.arguments[0]}, {c['k']}, {c.params.get('axis', -1)})")
    return [f"{both}[0]", f"{both}[1]"]


def _factors(c: Call) -> list[Value]:
    """They are widened to the result's dtype, but never narrowed."""
    wider = FLOATS[: FLOATS.index(c.dtype)] if c.dtype in FLOATS else ()
    return [x if x.dtype in wider else c.script.cast(x, c.dtype) for x in c.arguments]


def _dot(c: Call) -> str:
    a, b = _factors(c)
    summed, batch = c["dimension_numbers"]
    left = string.ascii_lowercase[: len(a.shape)]
    shared = {j: left[i] for pairs in (summed, batch) for i, j in zip(*pairs, strict=True)}
    right = "".join(shared.get(j, string.ascii_uppercase[j]) for j in range(len(b.shape)))
    result = [left[i] for i in batch[0]] + [x for x in left + right if x not in shared.values()]
    return f"cast(einsum('{left},{right}->{''.join(result)}', {a}, {b}), {c.dtype})"


def _transposed(x: Any, order: Iterable[int]) -> str:
    axes = integers(order)
    return str(x) if axes == sorted(axes) else f"transpose({x}, {axes})"


def _padded(x: Any, shape: Sequence[int], widths: Iterable[Sequence[int]], filling: Any) -> str:
    """`widths` are those before, after and between the elements, for each axis."""
    sizes, ends = list(shape), []
    for axis, (before, after, between) in enumerate(map(integers, widths)):
        gap = between if sizes[axis] > 1 else 0
        if gap:
            gaps = [[0, gap * (i == axis + 1)] for i in range(len(sizes) + 1)]
            sizes[axis] *= gap + 1
            spread = f"pad(expand_dims({x}, {axis + 1}), {gaps}, 'constant', {filling})"
            x = f"reshape({spread}, {sizes})[{':, ' * axis}:{-gap}]"
            sizes[axis] -= gap
        ends.append([before, after])
    return f"pad({x}, {ends}, 'constant', {filling})" if any(map(any, ends)) else str(x)


def _convolution(c: Call) -> Any:
    if c["batch_group_count"] != 1 or len(c.shape) < 3:
        return NotImplemented
    x, weight = _factors(c)
    x_order, weight_order, order = c["dimension_numbers"]
    both = [max(min(pair), 0) for pair in map(integers, c["padding"])]
    widths = [(0, 0, 0)] * 2 + [
        (before - n, after - n, dilation - 1)
        for (before, after), n, dilation in zip(c["padding"], both, c["lhs_dilation"], strict=True)
    ]
    image = _padded(_transposed(x, x_order), [x.shape[i] for i in x_order], widths, 0)
    stride, dilation = integers(c["window_strides"]), integers(c["rhs_dilation"])
    rest = f"stride={stride}, padding={both}, dilation={dilation}"
    filters = _transposed(weight, weight_order)
    result = f"conv({image}, {filters}, {rest}, groups={c['feature_group_count']})"
    return f"cast({_transposed(result, map(order.index, range(len(order))))}, {c.dtype})"


def _window(function: str, neutral: float) -> Rule:
    def rule(c: Call) -> Any:
        x = c.arguments[0]
        widths = [(*ends, n - 1) for ends, n in zip(c["padding"], c["base_dilation"], strict=True)]
        if c.dtype not in FLOATS and neutral and any(map(any, widths)):
            return NotImplemented
        text = _padded(x, x.shape, widths, neutral)
        axes: list[int] = []
        keys = ("window_dimensions", "window_strides", "window_dilation")
        for count, size, stride, dilation in zip(c.shape, *(c[key] for key in keys), strict=True):
            axis = 2 * len(axes)
            places = f"arange({count})[:, None] * {stride} + arange({size}) * {dilation}"
            is_whole = size == stride == 1
            text = (
                f"expand_dims({text}, {axis + 1})"
                if is_whole
                else f"take({text}, {places}, {axis})"
            )
            axes.append(axis + 1)
        return f"{function}({text}, {axes})"

    return rule


def _reshaped(x: Value, shape: Sequence[int]) -> str:
    return str(x) if tuple(shape) == x.shape else f"reshape({x}, {integers(shape)})"


def _reshape(c: Call) -> str:
    return f"reshape({_transposed(c.arguments[0], c['dimensions'] or ())}, {integers(c.shape)})"


def _broadcast(c: Call) -> str:
    x = c.arguments[0]
    sizes = dict(zip(c["broadcast_dimensions"], x.shape, strict=True))
    shape = tuple(sizes.get(axis, 1) for axis in range(len(c.shape)))
    text = _reshaped(x, shape)
    return text if shape == c.shape else f"broadcast_to({text}, {integers(c.shape)})"


def counted(shape: Sequence[int], axis: int) -> str:
    """0, 1, ... along one axis, fit to be broadcast to `shape`."""
    sizes = [int(size) if i == axis else 1 for i, size in enumerate(shape)]
    return f"reshape(arange({shape[axis]}), {sizes})"


def _slice(c: Call) -> str:
    strides = c["strides"] or [1] * len(c.shape)
    cuts = zip(c["start_indices"], c["limit_indices"], strides, strict=True)
    subscripts = ", ".join(f"{start}:{stop}:{step}" for start, stop, step in cuts)
    return f"{c.arguments[0]}[{subscripts or '...'}]"


def _split(c: Call) -> list[str]:
    cuts = itertools.pairwise([0, *itertools.accumulate(c["sizes"])])
    return [f"{c.arguments[0]}[{':, ' * c['axis']}{start}:{stop}]" for start, stop in cuts]


def _unstack(c: Call) -> list[str]:
    x = c.arguments[0]
    return [f"{x}[{':, ' * c['axis']}{i}]" for i in range(x.shape[c["axis"]])]


def _joined(function: str, axis: str) -> Rule:
    return lambda c: f"{function}([{', '.join(map(str, c.arguments))}], {c[axis]})"


def _logaddexp(c: Call) -> str:
    a, b = c.arguments
    return f"softplus({a})" if c.number(b) == 0 else f"logaddexp({a}, {b})"


# JAX's functions whose steps have singular points that only their custom_jvp settles.
OWN_DERIVATIVES: dict[str, Rule] = {
    "relu": template("relu({0})"),
    "logaddexp": _logaddexp,
    "xlogy": lambda c: times_logarithm(c.arguments[0], c.arguments[1], "log"),
    "xlog1py": lambda c: times_logarithm(c.arguments[0], c.arguments[1], "log1p"),
    "_xlogx": lambda c: times_logarithm(c.arguments[0], c.arguments[0], "log"),
    "logit": lambda c: logit(c.arguments[0]),
    "logaddexp2": template("logaddexp({0} * log(2.0), {1} * log(2.0)) / log(2.0)"),
}

_FUNCTIONS = """exp exp2 expm1 log log2 log1p sin cos tan sinh cosh tanh asin acos atan asinh acosh
    atanh erf erfc sqrt rsqrt cbrt square abs floor ceil"""
_OPERATORS = {
    "add": "+",
    "add_any": "+",
    "sub": "-",
    "mul": "*",
    "and": "&",
    "or": "|",
}
_OPERATORS |= {"xor": "^", "shift_left": "<<", "shift_right_arithmetic": ">>"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

RULES: dict[str, Rule] = {
    **{name: template(f"{name}({{0}})") for name in _FUNCTIONS.split()},
    **{name: _arithmetic(f"{{}} {symbol} {{}}") for name, symbol in _OPERATORS.items()},
    **{name: template(f"{{}} {symbol} {{}}") for name, symbol in _COMPARISONS.items()},
    "neg": template("-{0}"),
    "not": template("~{0}"),
    "logistic": template("sigmoid({0})"),
    "sign": lambda c: f"cast(sign({c.arguments[0]}), {c.dtype})",
    "pow": _power,
    "atan2": template("arctan2({0}, {1})"),
    "is_finite": template("isfinite({0})"),
    "integer_pow": template("{0} ** ({y})"),
    "clamp": template("clip({1}, {0}, {2})"),
    "div": _divide,
    "rem": _remainder,
    "max": _extreme("maximum", -math.inf),
    "min": _extreme("minimum", math.inf),
    "round": _round,
    "shift_right_logical": _shift_in_zeros,
    "select_n": _select,
    "convert_element_type": _convert,
    "bitcast_convert_type": _bit_cast,
    "reduce_precision": _reduce_precision,
    "stop_gradient": lambda c: c.script.detached(c.arguments[0]),
    "iota": lambda c: f"broadcast_to({counted(c.shape, c['dimension'])}, {integers(c.shape)})",
    # Along axes.
    **{f"reduce_{name}": _reduction(name) for name in ("sum", "prod", "max", "min")},
    **{name: _reduction(name) for name in ("argmax", "argmin")},
    "reduce_or": _reduction("any"),
    "reduce_and": _reduction("all"),
    **{name: _running(name) for name in ("cumsum", "cumprod", "cummax", "cummin")},
    "cumlogsumexp": _running("logcumsumexp"),
    "sort": _sort,
    "top_k": _top_k,
    # Products and windows.
    "dot_general": _dot,
    "conv_general_dilated": _convolution,
    "reduce_window_sum": _window("sum", 0),
    "reduce_window_max": _window("max", -math.inf),
    "reduce_window_min": _window("min", math.inf),
    # Moves.
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda c: _reshaped(c.arguments[0], c.shape),
    "transpose": lambda c: _transposed(c.arguments[0], c["permutation"]),
    "rev": lambda c: f"flip({c.arguments[0]}, {integers(c['dimensions'])})",
    "tile": lambda c: f"tile({c.arguments[0]}, {integers(c['reps'])})",
    "pad": lambda c: _padded(
        c.arguments[0], c.arguments[0].shape, c["padding_config"], c.arguments[1]
    ),
    "slice": _slice,
    "split": _split,
    "unstack": _unstack,
    "concatenate": _joined("concat", "dimension"),
    "stack": _joined("stack", "axis"),
}
