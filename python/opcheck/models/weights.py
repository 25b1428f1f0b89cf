"""Finds the model's counterpart of each of the reference's parameters and buffers."""

import collections
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from opcheck.importing.held import Held
from opcheck.spec import is_inexact


@dataclass
class Weight:
    held: Held
    # Takes the reference's part out of the model's tensor, or out of its gradient.
    part: Callable[[Any], Any] = lambda whole: whole
    difference: str = ""  # empty if the two are equal, as far as their dtypes can be
    is_damaged: bool = False  # some elements are equal, so it is no other form of the same weight


def _widened(x: Any) -> Any:
    return x if x.is_complex() or x.dtype == torch.float64 else x.float()


def _differs(a: Any, b: Any, is_parameter: bool) -> Any:
    """By element. Two programs that compute a buffer may differ in its last bit."""
    b = b.to(a.device)
    are_floats = is_inexact(a.dtype) and is_inexact(b.dtype)
    if not are_floats or (a.dtype == b.dtype and is_parameter):
        return (a != b) & ((a == a) | (b == b))
    formats = torch.finfo(a.dtype), torch.finfo(b.dtype)
    relative = sum(each.eps for each in formats) / 2
    least = max(each.smallest_normal * each.eps for each in formats)
    a, b = _widened(a), _widened(b)
    wide = torch.promote_types(a.dtype, b.dtype)
    return ~torch.isclose(a.to(wide), b.to(wide), relative, least, equal_nan=True)


def _are_equal(a: Any, b: Any, is_parameter: bool = True) -> bool:
    """Part by part, so that a difference ends it early and a large weight takes little memory."""
    if a.shape != b.shape:
        return False
    a, b = torch.atleast_1d(a, b)
    rows = max(2**20 * len(a) // max(a.numel(), 1), 1)
    parts = [(a[:1], b[:1]), *zip(a.split(rows), b.split(rows), strict=True)]
    return not any(bool(_differs(x, y, is_parameter).any()) for x, y in parts)


def _part_of(ours: Any, theirs: Any) -> Callable[[Any], Any] | None:
    """For a weight that is renamed, transposed, or joined with others as q, k and v often are."""
    if ours.dim() != theirs.dim() or ours.numel() == 0 or ours.dim() == 0:
        return None
    for turn in [torch.t, torch.detach][ours.dim() != 2 :]:
        whole = turn(theirs)
        axes = [i for i in range(ours.dim()) if whole.shape[i] != ours.shape[i]] or [0]
        axis, size = axes[0], ours.shape[axes[0]]
        if len(axes) > 1 or whole.shape[axis] < size:
            continue
        firsts = whole[tuple(slice(None) if i == axis else 0 for i in range(ours.dim()))]
        firsts = firsts[: len(firsts) - size + 1]
        corner = ours[(0,) * ours.dim()].expand(firsts.shape)
        for start in (~_differs(corner, firsts, True)).nonzero().flatten().tolist():
            if _are_equal(ours, whole.narrow(axis, start, size)):
                return lambda x, turn=turn, at=(axis, start, size): turn(x).narrow(*at)  # type: ignore[misc]
    return None


def _compared(ours: Held, theirs: Held) -> Weight:
    a, b = ours.tensor, theirs.tensor
    if _are_equal(a, b, ours.is_parameter):
        return Weight(theirs)
    start = f"the model's {'parameter' if ours.is_parameter else 'buffer'} {theirs.name}"
    if a.dim() == 2 and _are_equal(a, b.T):
        return Weight(theirs, difference=f"{start} is the reference's, transposed.")
    if not (a.is_complex() or b.is_complex()) and _are_equal(
        a.flatten().sort().values, b.flatten().sort().values
    ):
        return Weight(theirs, difference=f"{start} holds the reference's values in another order.")
    differs = _differs(a, b, ours.is_parameter)
    largest = float((_widened(a) - _widened(b.to(a.device)))[differs].abs().max())
    return Weight(
        theirs,
        difference=f"{start} differs from the reference's in {int(differs.sum()):,} of "
        f"{a.numel():,} elements, by up to {largest:.3g}.",
        is_damaged=ours.is_parameter and 2 * int(differs.sum()) < int((a != 0).sum()),
    )


def _prefixes(name: str) -> list[str]:
    parts = name.split(".")[:-1]
    return ["".join(f"{x}." for x in parts[:count]) for count in range(min(len(parts), 3) + 1)]


def _by_name(ours: Sequence[Held], theirs: Sequence[Held]) -> dict[Held, Held]:
    """Either model may lie inside a wrapper, whose name then starts all of its names."""
    rests = collections.defaultdict(list)
    for other in theirs:
        for name in {place.name for place in other.places}:
            for prefix in _prefixes(name):
                rests[name.removeprefix(prefix), other.tensor.shape].append((prefix, other))
    found: dict[tuple[str, str], dict[Held, Held]] = collections.defaultdict(dict)
    for held in ours:
        for prefix in _prefixes(held.name):
            for its, other in rests[held.name.removeprefix(prefix), held.tensor.shape]:
                if not (prefix and its):
                    found[prefix, its][held] = other
    return max(found.values(), key=len, default={})


def paired_weights(ours: dict[str, Held], theirs: Sequence[Held]) -> dict[str, Weight]:
    """`ours` are the reference's, by input."""
    with torch.no_grad():
        named = _by_name(list(ours.values()), theirs)
        found = {key: _compared(x, named[x]) for key, x in ours.items() if x in named}
        taken = {each.held for each in found.values() if not each.difference}
        others = [each for each in theirs if each not in taken]
        for key, held in ours.items():
            if key in found or held.tensor.numel() == 0:
                continue
            # Weights that are all ones or zeros can be told apart only by their order.
            is_blank = bool((held.tensor == held.tensor.flatten()[0]).all())
            for other in others:
                if is_blank and (other.is_parameter, other.tensor.shape) != (
                    held.is_parameter,
                    held.tensor.shape,
                ):
                    continue
                if (part := _part_of(held.tensor, other.tensor)) is not None:
                    found[key] = Weight(other, part)
                    others = [each for each in others if not (is_blank and each is other)]
                    break
    return found
