"""The text of JAX's complex, FFT, linear algebra and special primitives."""

from typing import Any

from opcheck.importing.jax_rules import Call, Rule, integers, template

# The primitives whose rules serve complex arrays too.
TAKE_COMPLEX = frozenset(
    [
        "exp",
        "exp2",
        "expm1",
        "log",
        "log1p",
        "sin",
        "cos",
        "tan",
        "sinh",
        "cosh",
        "tanh",
        "sqrt",
        "rsqrt",
        "square",
        "abs",
        "add",
        "add_any",
        "sub",
        "mul",
        "div",
        "eq",
        "ne",
        "neg",
        "logistic",
        "sign",
        "integer_pow",
        "pow",
        "select_n",
        "convert_element_type",
        "stop_gradient",
        "reduce_sum",
        "cumsum",
        "dot_general",
        "conv_general_dilated",
        "broadcast_in_dim",
        "reshape",
        "squeeze",
        "transpose",
        "rev",
        "tile",
        "pad",
        "slice",
        "split",
        "unstack",
        "concatenate",
        "stack",
        "gather",
        "scatter",
        "scatter-add",
        "dynamic_slice",
        "dynamic_update_slice",
        "complex",
        "real",
        "imag",
        "conj",
        "fft",
        "cholesky",
        "triangular_solve",
        "atan2",
    ]
)


def _parts(c: Call, formula: str, count: int) -> list[str]:
    whole = c.script.name(formula)
    return [f"{whole}[{i}]" for i in range(count)]


def _fft(c: Call) -> str:
    function = ("fftn", "ifftn", "rfftn", "irfftn")[int(c["fft_type"])]
    return f"{function}({c.arguments[0]}, {integers(c['fft_lengths'])})"


def _triangular_solve(c: Call) -> str:
    a, b = map(str, c.arguments)
    is_turned = c["transpose_a"] == c["left_side"]
    a = (f"conj({a})" if c["conjugate_a"] else a) + ".mT" * is_turned
    turn = "" if c["left_side"] else ".mT"
    return (
        f"solve_triangular({a}, {b}{turn}, {c['lower'] != is_turned}, {c['unit_diagonal']}){turn}"
    )


def _lu(c: Call) -> list[str]:
    both, swaps = _parts(c, f"lu_factor({c.arguments[0]})", 2)
    return [both, swaps, f"row_order({swaps}, {c.shape[-2]})"]


def _qr(c: Call) -> Any:
    mode = "complete" if c["full_matrices"] else "reduced"
    return NotImplemented if c["pivoting"] else _parts(c, f"qr({c.arguments[0]}, '{mode}')", 2)


def _eigh(c: Call) -> Any:
    if c["subset_by_index"] not in (None, (0, c.shape[-1])):
        return NotImplemented
    return _parts(c, f"eigh({c.arguments[0]}{'' if c['lower'] else '.mT'})", 2)[::-1]


def _svd(c: Call) -> Any:
    if c["subset_by_index"] not in (None, (0, c.shape[-1])):
        return NotImplemented
    if not c["compute_uv"]:
        return f"svdvals({c.arguments[0]})"
    u, values, vh = _parts(c, f"svd({c.arguments[0]}, {c['full_matrices']})", 3)
    return [values, u, vh]


def _polygamma(c: Call) -> Any:
    order = c.number(c.arguments[0])
    return NotImplemented if order is None else f"polygamma({int(order)}, {c.arguments[1]})"


def _solve(c: Call) -> str:
    a, b = (c.script.cast(x, c.dtype) for x in c.arguments)
    if len(b.shape) == 1 or len(c.shape) < len(a.shape):
        return f"solve({a}, {b}[..., None])[..., 0]"
    return f"solve({a}, {b})"


_NAMES = {"lgamma": "lgamma", "digamma": "digamma", "erf_inv": "erfinv", "cholesky": "cholesky"}
_NAMES |= {"bessel_i0e": "i0e", "bessel_i1e": "i1e", "real": "real", "imag": "imag", "conj": "conj"}

RULES: dict[str, Rule] = {
    **{name: template(f"{function}({{0}})") for name, function in _NAMES.items()},
    "igamma": template("gammainc({0}, {1})"),
    "igammac": template("gammaincc({0}, {1})"),
    "zeta": template("zeta({0}, {1})"),
    "polygamma": _polygamma,
    "complex": template("complex({0}, {1})"),
    "fft": _fft,
    "triangular_solve": _triangular_solve,
    "lu": _lu,
    "lu_pivots_to_permutation": template("row_order({0}, {permutation_size})"),
    "qr": _qr,
    "eigh": _eigh,
    "svd": _svd,
}

# JAX's functions that are imported whole, since their steps hide what they are.
WHOLE_FUNCTIONS: dict[str, Rule] = {"solve": _solve, "_solve": _solve}
