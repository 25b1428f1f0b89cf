"""The text of PyTorch's ops that give views."""

from collections.abc import Callable, Sequence

from opcheck.importing.script import COMPLEX, CannotImport, Value, literal
from opcheck.importing.torch_rules import Call


def _along(x: Value, axis: int, subscript: str) -> str:
    return f"{x}[{':, ' * (axis % len(x.shape))}{subscript}]"


def _slice(c: Call, x: Value, shape: Sequence[int], _: int) -> str:
    start, stop, step = slice(c["start"], c["end"], c["step"]).indices(x.shape[c["dim"]])
    subscript = f"{start}:{stop}" + f":{step}" * (step != 1)
    return str(x) if tuple(shape) == x.shape else _along(x, c["dim"], subscript)


def _split(c: Call, x: Value, shape: Sequence[int], index: int) -> str:
    start = sum(c[1][:index]) if isinstance(c[1], list) else index * c[1]
    return _along(x, c["dim"], f"{start}:{start + shape[c['dim']]}")


def _diagonal(c: Call, x: Value, shape: Sequence[int], _: int) -> str:
    pair = [c["dim1"] % len(x.shape), c["dim2"] % len(x.shape)]
    order = [axis for axis in range(len(x.shape)) if axis not in pair] + pair
    rows, columns = (f"arange({shape[-1]}) + {max(sign * c['offset'], 0)}" for sign in (-1, 1))
    return f"transpose({x}, {order})[..., {rows}, {columns}]"


def _unfold(c: Call, x: Value, shape: Sequence[int], _: int) -> str:
    if not x.shape:
        return f"reshape({x}, [1])[:{c['size']}]"
    axis = c["dimension"] % len(x.shape)
    places = f"arange({shape[axis]})[:, None] * {c['step']} + arange({c['size']})"
    order = [i for i in range(len(shape)) if i != axis + 1] + [axis + 1]
    return f"transpose(take({x}, {places}, {axis}), {order})"


def bit_cast(c: Call) -> Value:
    """It is imported as a copy, so a write through it does not reach the tensor that it views."""
    x = c.script.strong(c[0])
    if x.dtype in COMPLEX or c.dtype in COMPLEX:
        raise CannotImport("use view_as_real or view_as_complex to view a complex tensor")
    return Value(c.script.name(f"view({x}, {c.dtype})"), c.shape, c.dtype, x.varies)


def _reshape(c: Call, x: Value, shape: Sequence[int], _: int) -> str:
    return str(x) if tuple(shape) == x.shape else f"reshape({x}, {literal(shape)})"


RESHAPES = (
    "view",
    "_unsafe_view",
    "_reshape_alias",
    "squeeze",
    "unsqueeze",
    "alias",
    "detach",
    "lift_fresh",
)
# From the call, the tensor that is viewed, and a result's shape and number.
VIEWS: dict[str, Callable[[Call, Value, Sequence[int], int], str]] = {
    **dict.fromkeys(RESHAPES, _reshape),
    "expand": lambda c, x, shape, _: (
        str(x) if tuple(shape) == x.shape else f"broadcast_to({x}, {literal(shape)})"
    ),
    "permute": lambda c, x, *_: f"transpose({x}, {literal(c['dims'])})",
    "t": lambda c, x, *_: f"{x}.T",
    "transpose": lambda c, x, *_: f"swapaxes({x}, {c['dim0']}, {c['dim1']})" if x.shape else str(x),
    "slice": _slice,
    "select": lambda c, x, *_: _along(x, c["dim"], c["index"]),
    "unbind": lambda c, x, _, index: _along(x, c["dim"], str(index)),
    **dict.fromkeys(
        ["split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes"], _split
    ),
    **{name: lambda c, x, *_, f=name: f"{f}({x})" for name in ("view_as_real", "view_as_complex")},
    "_conj": lambda c, x, *_: f"conj({x})",
    "_neg_view": lambda c, x, *_: f"-{x}",
    "diagonal": _diagonal,
    "unfold": _unfold,
}
