"""The text of JAX's primitives that read and write by index."""

import math
from collections.abc import Sequence
from typing import Any

from opcheck.importing.jax_rules import Call, Rule, counted, integers
from opcheck.importing.script import FLOATS, operand


def _places(
    c: Call,
    shape: Sequence[int],
    along: dict[int, int],
    starts: dict[int, str],
    sizes: Sequence[int],
) -> tuple[str, str]:
    """Where windows of `sizes` lie in the flattened first argument, and whether they fit in it.

    The places have `shape`. An axis of the argument runs `along` one of theirs, from its start."""
    whole = c.arguments[0].shape
    terms, fits = ["0"], []
    for axis, length in enumerate(whole):
        stride = math.prod(whole[axis + 1 :])
        if axis in starts:
            start = c.script.name(f"cast({starts[axis]}, i64)")
            moved = c.script.name(f"clip({start}, 0, {length - sizes[axis]})")
            terms.append(f"{moved} * {stride}")
            fits.append(f"({moved} == {start})")
        if axis in along:
            terms.append(f"{counted(shape, along[axis])} * {stride}")
    places = f"broadcast_to({' + '.join(terms[1:] or terms)}, {integers(shape)})"
    return c.script.name(places), " & ".join(fits) or "True"


def _indexed(c: Call, shape: Sequence[int], sizes: Sequence[int] | None) -> tuple[str, str]:
    """The same for a gather, or for a scatter, whose updates give the sizes."""
    x, indices = c.arguments[:2]
    window, dropped, indexed, batch, batch_of_indices = c["dimension_numbers"]
    kept = [axis for axis in range(len(x.shape)) if axis not in (*dropped, *batch)]
    along = dict(zip(kept, window, strict=True))
    sizes = sizes or [shape[along[axis]] if axis in along else 1 for axis in range(len(x.shape))]
    others = [axis for axis in range(len(shape)) if axis not in window]
    along |= {axis: others[i] for axis, i in zip(batch, batch_of_indices, strict=True)}
    lifted = [1 if axis in window else int(size) for axis, size in enumerate(shape)]
    starts = {axis: f"reshape({indices}[..., {i}], {lifted})" for i, axis in enumerate(indexed)}
    return _places(c, shape, along, starts, sizes)


def _gather(c: Call) -> str:
    places, fits = _indexed(c, c.shape, c["slice_sizes"])
    taken = f"take({c.arguments[0]}, {places})"
    if c["mode"].name != "FILL_OR_DROP":
        return taken
    return f"where({fits}, {taken}, {operand(c['fill_value'])})"


def _scatter(function: str, sign: str = "", outer_sign: str = "") -> Rule:
    def rule(c: Call) -> Any:
        x, _, updates = (c.script.strong(each) for each in c.arguments)
        if outer_sign and c.dtype not in FLOATS:
            return NotImplemented
        places, fits = _indexed(c, updates.shape, None)
        size, spare = math.prod(x.shape), 0
        if c["mode"].name != "CLIP":
            # What does not fit goes to spare places behind the end.
            spare = math.prod(updates.shape)
            behind = f"reshape(arange({spare}), {integers(updates.shape)}) + {size}"
            places = f"where({fits}, {places}, {behind})"
        flat = (
            f"{function}(pad(reshape({outer_sign}{x}, -1), [0, {spare}]), 0, "
            f"reshape({places}, -1), reshape({sign}{updates}, -1))"
        )
        return f"{outer_sign}reshape({flat}[:{size}], {integers(c.shape)})"

    return rule


def _dynamic_slice(c: Call) -> str:
    x, *starts = c.arguments
    text = str(x)
    for axis, (start, size) in enumerate(zip(starts, c.shape, strict=True)):
        last = x.shape[axis] - size
        if last and (number := c.number(start)) is not None:
            first = min(max(number, 0), last)
            text += f"[{':, ' * axis}{first}:{first + size}]"
        elif last:
            first_text = f"clip(cast({start}, i64), 0, {last})"
            text = f"take({text}, {first_text} + arange({size}), {axis})"
    return text


def _dynamic_update(c: Call) -> str:
    x, update, *starts = c.arguments
    along = {axis: axis for axis in range(len(starts))}
    places, _ = _places(c, update.shape, along, dict(enumerate(map(str, starts))), update.shape)
    return f"put({c.script.strong(x)}, {places}, {update})"


RULES: dict[str, Rule] = {
    "gather": _gather,
    "scatter": _scatter("scatter"),
    "scatter-add": _scatter("scatter_add"),
    "scatter-sub": _scatter("scatter_add", "-"),
    "scatter-max": _scatter("scatter_max"),
    "scatter-min": _scatter("scatter_max", "-", "-"),
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update,
}
