"""Pairs the tensors that a kernel holds with the reference's, and says which may be replaced.

Two modules that were initialised at random can be compared only if one gets the other's
parameters. But where the user has loaded the weights, the loading is part of what is checked, and
so is each table that the kernel builds for itself. Those keep their values.
"""

import collections
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from opcheck.importing.held import Held, State
from opcheck.importing.importer import Importer
from opcheck.importing.provenance import (
    are_independent_draws,
    are_related,
    is_constant,
    looks_computed,
    looks_random,
)
from opcheck.spec import dtype_name

_FLOATS = ("float64", "float32", "float16", "bfloat16")


@dataclass
class Counterpart:
    held: Held
    order: tuple[int, ...] | None = None  # the permutation of the reference's axes that it has


@dataclass
class Match:
    state: State  # the kernel's
    # By input: the kernel's tensor that gets its values in each call.
    pairs: dict[str, Counterpart] = field(default_factory=dict)
    replaced: list[str] = field(default_factory=list)  # those that had other values
    differences: list[str] = field(default_factory=list)  # a sentence for each that stays different
    was_loaded_wrongly: bool = False
    dtypes: tuple[str, str] | None = None  # the reference's and the kernel's, if they differ
    converted: set[str] = field(default_factory=set)  # buffers that it has in that other dtype
    keeps_dtypes: bool = True  # false if the case states one


def _size(tensor: Any) -> int:
    return math.prod(tensor.shape)


def _real_part(tensor: Any) -> Any:
    return tensor.real if "complex" in dtype_name(tensor.dtype) else tensor


def is_table(held: Held) -> bool:
    """Whether it is a buffer in all but name."""
    return not held.is_trained and looks_computed(held.tensor)


class _Matcher:
    def __init__(self, ours: dict[str, Held], theirs: State, fixed: Sequence[str]) -> None:
        self._importer: Importer = theirs.importer
        self._fixed = fixed
        self._all = ours
        self.match = Match(theirs)
        own = {id(held.tensor): held for held in theirs.tensors}
        shared = {id(held.tensor) for held in ours.values()}
        self._ours = {}
        for name, held in ours.items():
            if id(held.tensor) in own:
                self.match.pairs[name] = Counterpart(own[id(held.tensor)])
            else:
                self._ours[name] = held
        self._theirs = [
            held
            for held in theirs.tensors
            if id(held.tensor) not in shared
            and (theirs.can_be_input(held) or getattr(held.tensor, "is_meta", False))
        ]

    def run(self) -> Match:
        self._pair_parameters()
        self._pair_buffers()
        # The kernel may reach these in the same hidden way as the reference does.
        for name, held in self._ours.items():
            if not held.places:
                self.match.pairs[name] = Counterpart(held)
        return self.match

    def _take(self, fits: Callable[[Held, Held], bool], are_parameters: bool) -> dict[str, Held]:
        """Pairs them in order, and takes the pairs out of those that are left."""
        found = {}
        for name, held in list(self._ours.items()):
            if held.is_parameter != are_parameters:
                continue
            other = next((each for each in self._theirs if fits(held, each)), None)
            if other is not None:
                found[name] = other
                self._theirs.remove(other)
                del self._ours[name]
        return found

    def _equal(self, a: Any, b: Any) -> bool:
        """Up to their dtypes."""
        importer = self._importer
        if a.shape != b.shape or not importer.has_values(b):
            return False
        kinds = dtype_name(a.dtype), dtype_name(b.dtype)
        if kinds[0] == kinds[1] or not set(kinds) <= set(_FLOATS):
            return kinds[0] == kinds[1] and importer.equal(a, b)
        return importer.equal(importer.converted(a, kinds[1]), b) or importer.equal(
            a, importer.converted(b, kinds[0])
        )

    def _summary(self, tensor: Any) -> Any:
        """Equal for tensors that hold the same values in any order."""
        tensor = _real_part(tensor)
        if not self._importer.has_values(tensor) or dtype_name(tensor.dtype) not in _FLOATS:
            return None
        return _size(tensor) and (_size(tensor), float(tensor.min()), float(tensor.max()))

    def _pair_by_value(self) -> dict[str, Held]:
        """Those that hold the same noise, in any order. Among equals, the name decides."""
        importer = self._importer
        with importer.without_gradients():
            ours = [held for held in self._ours.values() if held.is_parameter]
            noisy = {id(held) for held in ours if looks_random(held.tensor)}
            summaries = {id(x): self._summary(x.tensor) for x in [*ours, *self._theirs]}

        def holds_the_same(held: Held, other: Held) -> bool:
            a, b = summaries[id(held)], summaries[id(other)]
            if id(held) not in noisy or not a or not b or a[0] != b[0]:
                return False
            if any(abs(p - q) > abs(p) / 64 + 1e-7 for p, q in zip(a[1:], b[1:], strict=True)):
                return False
            return self._equal(held.tensor, other.tensor) or self._equal(
                *(importer.sorted(_real_part(each.tensor)) for each in (held, other))
            )

        named = self._take(lambda a, b: a.name == b.name and holds_the_same(a, b), True)
        return named | self._take(lambda a, b: b.is_parameter and holds_the_same(a, b), True)

    def _order_of(self, ours: Any, theirs: Any) -> tuple[int, ...] | None:
        rank = len(ours.shape)
        for order in itertools.permutations(range(rank)) if rank <= 5 else ():
            fits = tuple(ours.shape[axis] for axis in order) == tuple(theirs.shape)
            if fits and self._equal(self._importer.permuted(ours, order), theirs):
                return order
        return None

    def _pair_parameters(self) -> None:
        match = self.match
        loaded = self._pair_by_value()
        named = self._take(lambda a, b: a.name == b.name and a.tensor.shape == b.tensor.shape, True)
        others = self._take(lambda a, b: b.is_parameter and a.tensor.shape == b.tensor.shape, True)
        self._note_dtypes(loaded | named | others)
        for name, other in loaded.items():
            self._pair_loaded(name, other)
        rest = named | others
        equal = [name for name, x in rest.items() if self._equal(self._all[name].tensor, x.tensor)]
        varied = [name for name in equal if not is_constant(self._all[name].tensor)]
        related = [
            name for name in named if name not in equal and self._is_derived(name, rest[name])
        ]
        is_loaded = bool(loaded or related) or len(varied) > len(rest) - len(equal)
        # A kernel that lacks some parameters may have folded them into the others.
        is_same_design = not any(each.is_parameter for each in self._ours.values())
        for name, other in rest.items():
            held = self._all[name]
            kinds = {dtype_name(held.tensor.dtype), dtype_name(other.tensor.dtype)}
            is_alike = len(kinds) == 1 or kinds <= set(_FLOATS)
            is_blank = not self._importer.has_values(other.tensor)
            is_own = not is_blank and (
                not is_alike
                or bool({name, "parameters"} & {*self._fixed})
                or (is_table(held) and is_table(other))
            )
            if name in equal or is_blank or not (is_own or is_loaded):
                match.pairs[name] = Counterpart(other)
                match.replaced += [name] * (name not in equal)
                continue
            match.differences.append(self._difference("parameter", held, other))
            # A port may convert all elements of a weight, as to w - 1. Its results will tell.
            is_converted = name in related and self._all_differ(held.tensor, other.tensor)
            if name in named and is_same_design and not is_own and not is_converted:
                match.was_loaded_wrongly = True

    def _is_derived(self, name: str, other: Held) -> bool:
        a, b = self._all[name].tensor, other.tensor
        return self._importer.has_values(b) and looks_random(a) and are_related(a, b)

    def _all_differ(self, a: Any, b: Any) -> bool:
        return not bool(((a == self._importer.placed_like(b, a)) & (a != 0)).any())

    def _pair_loaded(self, name: str, other: Held) -> None:
        held, match = self._all[name], self.match
        if other.name != held.name and any(x.name == other.name for x in self._all.values()):
            match.differences.append(
                f"the kernel's {other.name} holds the values of the reference's {held.name}."
            )
        if self._equal(held.tensor, other.tensor):
            match.pairs[name] = Counterpart(other)
            return
        order = self._order_of(held.tensor, other.tensor) if other.can_be_rebound else None
        if order is not None:
            match.pairs[name] = Counterpart(other, order)
        if held.tensor.shape == other.tensor.shape or order is None:
            how = "transposed" if order else "in another order"
            match.differences.append(
                f"the kernel's {other.name} holds the reference's {held.name} {how}."
            )

    def _note_dtypes(self, pairs: dict[str, Held]) -> None:
        """Those that most of the paired elements have."""
        counts: collections.Counter[tuple[str, str]] = collections.Counter()
        for name, other in pairs.items():
            kinds = dtype_name(self._all[name].tensor.dtype), dtype_name(other.tensor.dtype)
            if set(kinds) <= set(_FLOATS):
                counts[kinds] += _size(other.tensor)
        for kinds, _ in counts.most_common(1):
            self.match.dtypes = kinds if kinds[0] != kinds[1] else None

    def _is_same_table(self, held: Held, other: Held) -> bool:
        """A table in a narrower dtype is the same only if the whole module was converted."""
        a, b = held.tensor, other.tensor
        if not self._importer.has_values(b):
            return bool(a.shape == b.shape)
        if (dtype_name(a.dtype), dtype_name(b.dtype)) == self.match.dtypes:
            return self._equal(a, b)
        return bool(a.dtype == b.dtype) and self._importer.equal(a, b)

    def _is_initialised_at_random(self, held: Held, other: Held) -> bool:
        """As the vectors of a spectral norm are."""
        a, b = held.tensor, other.tensor
        are_floats = {dtype_name(a.dtype), dtype_name(b.dtype)} <= set(_FLOATS)
        return are_floats and self._importer.has_values(b) and are_independent_draws(a, b)

    def _pair_buffers(self) -> None:
        match = self.match
        is_fresh = bool(match.replaced)
        named = self._take(lambda a, b: a.name == b.name, False)
        # State that a call updates may have another name.
        others = self._take(
            lambda a, b: a.is_written and not b.is_parameter and self._is_same_table(a, b), False
        )
        for name, other in (named | others).items():
            held = self._all[name]
            if self._is_same_table(held, other):
                match.pairs[name] = Counterpart(other)
                if held.tensor.dtype != other.tensor.dtype:
                    match.converted.add(name)
            elif is_fresh and self._is_initialised_at_random(held, other):
                match.pairs[name] = Counterpart(other)
                match.replaced.append(name)
            elif not self._importer.equal(held.tensor, other.tensor):
                match.differences.append(self._difference("buffer", held, other))

    def _difference(self, kind: str, held: Held, other: Held) -> str:
        a, b = held.tensor, other.tensor
        whose = "" if other.name == held.name else f" {held.name}"
        start = f"the kernel's {kind} {other.name} differs from the reference's{whose}"
        if a.shape != b.shape or _size(a) == 0:
            return f"{start}: its shape is {list(b.shape)}, not {list(a.shape)}."
        importer = self._importer
        with importer.without_gradients():
            is_complex = any("complex" in dtype_name(x.dtype) for x in (a, b))
            dtype = "complex64" if is_complex else "float32"
            a, b = (importer.converted(importer.placed_like(x, a), dtype) for x in (a, b))
            gaps = abs(a - b)[a != b]
            largest = float(gaps.max()) if _size(gaps) else 0.0
        return f"{start} in {_size(gaps):,} of {_size(a):,} elements, by up to {largest:.3g}."


def matched(
    ours: dict[str, Held],
    reference: State,
    kernel: Callable[..., Any],
    fixed: Sequence[str],
    has_dtype: bool,
) -> Match:
    """`ours` are the reference's tensors, by input."""
    state = State(kernel, reference.arguments, reference.given, reference.importer)
    match = _Matcher(ours, state, fixed).run()
    if has_dtype:
        match.dtypes, match.keeps_dtypes = None, False
    missing = [
        held.name
        for name, held in ours.items()
        if held.is_parameter and name not in match.pairs and not match.differences
    ]
    if missing and any(ours[name].is_parameter for name in match.replaced):
        match.differences.append(
            f"the kernel has no parameter for the reference's {', '.join(missing[:8])}, by name or "
            "by order and shape."
        )
    return match
