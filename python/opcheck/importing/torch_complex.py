"""The text of PyTorch's complex ops and FFTs."""

from opcheck.importing.script import literal
from opcheck.importing.torch_rules import Call, Rule

# Those whose usual rule serves complex tensors too. The others go by their decompositions.
TAKE_COMPLEX = frozenset(
    [
        "exp",
        "exp2",
        "expm1",
        "log",
        "log2",
        "log10",
        "log1p",
        "sin",
        "cos",
        "tan",
        "sinh",
        "cosh",
        "tanh",
        "sigmoid",
        "sqrt",
        "rsqrt",
        "reciprocal",
        "neg",
        "clone",
        "lift_fresh_copy",
        "mul",
        "div",
        "add",
        "sub",
        "rsub",
        "mm",
        "bmm",
        "mv",
        "dot",
        "addmm",
        "baddbmm",
        "addmv",
        "addbmm",
        "convolution",
        "isnan",
        "isinf",
        "isfinite",
        "_to_copy",
        "sgn",
        "where",
        "masked_fill",
        "zeros",
        "empty",
        "zeros_like",
        "empty_like",
        "new_zeros",
        "new_empty",
        "zero",
        "empty_strided",
        "new_empty_strided",
        "empty_permuted",
        "_efficientzerotensor",
        "ones",
        "ones_like",
        "new_ones",
        "full",
        "full_like",
        "new_full",
        "fill",
        "scalar_tensor",
        "eye",
        "sum",
        "mean",
        "cumsum",
        "cat",
        "stack",
        "flip",
        "roll",
        "repeat",
        "tril",
        "triu",
        "constant_pad_nd",
        "reflection_pad1d",
        "reflection_pad2d",
        "replication_pad1d",
        "replication_pad2d",
        "_pad_circular",
        "index",
        "_unsafe_index",
        "index_put",
        "_unsafe_index_put",
        "index_select",
        "index_add",
        "index_copy",
        "index_fill",
        "take",
        "put",
        "gather",
        "scatter",
        "scatter_add",
        "embedding",
        "linalg_inv_ex",
        "linalg_cholesky_ex",
        "linalg_solve_ex",
        "linalg_solve_triangular",
    ]
)


def _norm(c: Call, is_forward: bool) -> str:
    """ATen's number says by what power of the root of the length to divide."""
    return literal(
        [*("backward", "ortho", "forward")[:: 1 if is_forward else -1]][c["normalization"]]
    )


def _transform(c: Call, function: str, is_forward: bool, sizes: list[int] | None = None) -> str:
    if not c["dim"]:
        return c(0)
    return f"{function}({c(0, '')}, {literal(sizes)}, {literal(c['dim'])}, {_norm(c, is_forward)})"


def _equality(symbol: str) -> Rule:
    return lambda c: f"{c(0, '')} {symbol} {c(1, '')}"


# For calls that have a complex argument or result.
COMPLEX_RULES: dict[str, Rule] = {
    "abs": lambda c: f"abs({c(0, '')})",
    "complex": lambda c: f"complex({c(0, '')}, {c(1, '')})",
    "polar": lambda c: f"polar({c(0, '')}, {c(1, '')})",
    "pow": lambda c: f"{c(0)} ** {c(1, '')}",
    "vdot": lambda c: f"conj({c(0)}) @ {c(1)}",
    "eq": _equality("=="),
    "ne": _equality("!="),
    "_conj_physical": lambda c: f"conj({c(0)})",
    "angle": lambda c: f"angle({c(0, '')})",
    "_fft_r2c": lambda c: _transform(c, "rfftn" if c["onesided"] else "fftn", True),
    "_fft_c2c": lambda c: _transform(c, "fftn" if c["forward"] else "ifftn", c["forward"]),
    "_fft_c2r": lambda c: _transform(c, "irfftn", False, [c.shape[axis] for axis in c["dim"]]),
}
