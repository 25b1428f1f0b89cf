"""Calls a reference or a kernel on one flat list of tensors, and observes all that it does."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from opcheck import calling
from opcheck.holdings import Leaf, Path, is_number
from opcheck.importing.counterparts import Counterpart
from opcheck.importing.held import State
from opcheck.importing.importer import Seen
from opcheck.importing.nests import identifier, later_name, leaves, named_results, replaced
from opcheck.importing.reference import Reference
from opcheck.seeds import Generators, is_jax_key, reseeded
from opcheck.spec import dtype_name


def _is_same(before: Any, after: Any) -> bool:
    return before is after or (is_number(before) and is_number(after) and bool(before == after))


class Binding:
    def __init__(
        self,
        reference: Reference,
        state: State,
        pairs: dict[str, Counterpart],
        counts: Sequence[int],
        attributes: dict[str, Any],
    ) -> None:
        """`pairs` are the tensors of `state` that stand for inputs, and `counts` says how many
        slots each input has."""
        self.call: Callable[..., Any] = calling.call
        self.observes_modules = True  # else only the arguments, which is quicker
        self.seed: int | None = None  # in place of the seeds and keys among the arguments
        self.in_arguments: set[str] = set()  # the names in Seen.state that lie in an argument
        self.labels: dict[str, Path] = {}  # of all those names
        self._reference = reference
        self._importer = reference.importer
        self._state = state
        self._pairs = pairs
        self._attributes = {name: x for name, x in attributes.items() if x is not None}
        self.slots: dict[str, int | range] = {}  # by input
        at = 0
        for declared, count in zip(reference.inputs, counts, strict=True):
            is_list = declared.endswith("...")
            self.slots[declared.rstrip("?.")] = range(at, at + count) if is_list else at
            at += count
        self._inputs_at = {path: name for name, path in reference.paths.items()}
        for name, pair in pairs.items():
            self._inputs_at |= {place.path: name for place in pair.held.places[:1]}
        self._stack = contextlib.ExitStack()  # of the innermost `lending`

    def keeps_own_dtype(self, name: str, tensor: Any) -> bool:
        """Whether the values for this input are converted to the dtype that its holder has."""
        return False

    def _is_rebound(self, name: str, tensor: Any) -> bool:
        return self._pairs[name].order is not None or self.keeps_own_dtype(name, tensor)

    @contextlib.contextmanager
    def lending(self, tensors: Sequence[Any]) -> Iterator[list[Any]]:
        """Meanwhile the function's own tensors have these values. Gives the slots to call it on."""
        slots = list(tensors)
        keeps_views = self._state is not self._reference.state
        outer = self._stack
        with contextlib.ExitStack() as self._stack:
            self._stack.callback(setattr, self, "_stack", outer)
            for name, pair in self._pairs.items():
                at = self.slots[name]
                assert isinstance(at, int)
                if not self._is_rebound(name, slots[at]):
                    lent = self._importer.lent(pair.held.tensor, slots[at], keeps_views)
                    slots[at] = self._stack.enter_context(lent)
            yield slots

    def _values(self, slots: Sequence[Any]) -> dict[str, Any]:
        return {
            name: slots[at] if isinstance(at, int) else [slots[i] for i in at]
            for name, at in self.slots.items()
        }

    def _rebind(self, values: dict[str, Any]) -> None:
        importer = self._importer
        for name, pair in self._pairs.items():
            tensor = values[name]
            if self.keeps_own_dtype(name, tensor):
                tensor = importer.converted(tensor, dtype_name(pair.held.tensor.dtype))
            if pair.order is not None:
                tensor = importer.permuted(tensor, pair.order)
            pair.held.rebind(self._stack, tensor)
            for held, base, view in self._state.views:
                if base is pair.held:
                    held.rebind(self._stack, view(tensor))

    def _state_of(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """By name. A tensor that is held in several places stands here once."""
        state = {name: x.held.tensor for name, x in self._pairs.items() if not x.held.places}
        skipped = {x.path for held, _, _ in self._state.views for x in held.places}
        skipped |= {x.path for pair in self._pairs.values() for x in pair.held.places[1:]}
        leaves = self._state.holdings(arguments, self.observes_modules).leaves
        inputs: list[Leaf] = [leaf for leaf in leaves if leaf.path in self._inputs_at]
        others = [x for x in leaves if x.path not in self._inputs_at and x.path not in skipped]
        for leaf in [*inputs, *(x for x in others if x.is_owned)]:
            name = self._inputs_at.get(leaf.path) or identifier(leaf.label, state)
            state[name], self.labels[name] = leaf.value, leaf.label
            if leaf.in_argument:
                self.in_arguments.add(name)
        return state

    def _call_once(self, values: dict[str, Any]) -> Seen:
        reference = self._reference
        placed = {path: values[name] for name, path in reference.paths.items()}
        attributes = {k: x for k, x in self._attributes.items() if k not in reference.scalars}
        for name in self._attributes.keys() & reference.scalars:
            placed[name,] = type(reference.arguments()[name])(self._attributes[name])
        if self.seed is not None:
            others = leaves(reference.arguments(), lambda x: type(x) is int or is_jax_key(x))
            placed = {path: reseeded(path[-1], x, self.seed) for path, x in others} | placed
            attributes = {name: reseeded(name, x, self.seed) for name, x in attributes.items()}
        positional = replaced(reference.positional, placed)
        keywords = replaced(reference.keywords, placed)
        arguments = positional | keywords
        before = self._state_of(arguments)
        result = self.call(self._state.function, list(positional.values()), keywords | attributes)
        results = named_results(result, reference.names(), self._importer.is_tensor)
        state = self._state_of(arguments)
        rebound = {name for name, x in state.items() if not _is_same(before.get(name), x)}
        # What is taken out of an argument has no value to compare, so the rest are counted.
        for root in arguments:
            own = [name for name in before | state if name in self.in_arguments]
            own = [name for name in own if self.labels[name][0] == root]
            count = identifier((root, "entries"), state)
            self.in_arguments.add(count)
            self.labels[count] = (root,)
            rebound |= {count} if any(name not in state for name in own) else set()
            state[count] = sum(name in state for name in own)
        return Seen(results, state, rebound)

    def other_arguments(self, slots: Sequence[Any]) -> list[Any]:
        """The slots with copies of the arguments, of which the first float has other values."""
        others = self.with_copies(slots)
        for name in self._reference.paths:
            at = self.slots[name]
            x = others[at] if isinstance(at, int) else None
            if isinstance(at, int) and x is not None and "float" in dtype_name(x.dtype):
                axis = next((i for i, size in enumerate(x.shape) if size > 1), None)
                if axis is not None:
                    x = x[(slice(None),) * axis + ([*range(1, x.shape[axis]), 0],)]
                others[at] = x / 2
                break
        return others

    def with_copies(self, slots: Sequence[Any]) -> list[Any]:
        held = {self.slots[name] for name in self._reference.held}
        copy = self._importer.copy
        return [x if i in held or x is None else copy(x) for i, x in enumerate(slots)]

    def calls(self, slots: Sequence[Any], count: int) -> Iterator[Seen]:
        """Up to three in a row: on these arguments, on others, and on these again."""
        later = [self.other_arguments(slots), self.with_copies(slots)] if count > 1 else []
        self._rebind(self._values(slots))
        for each in [slots, *later][:count]:
            yield self._call_once(self._values(each))

    def observe(self, slots: Sequence[Any], count: int = 1, omitted: Collection[str] = ()) -> Seen:
        """The results of `count` calls, the arguments after the first, the rest after the last."""
        whole = Seen({})
        for number, seen in enumerate(self.calls(slots, count), 1):
            for name, value in seen.results.items():
                # A later call may write to what this one has returned.
                value = value if count == 1 or is_number(value) else self._importer.copy(value)
                whole.results[name if number == 1 else later_name(name, number)] = value
            for name, value in seen.state.items():
                is_nested = name in self._reference.paths
                if name not in omitted and (number == 1 or not is_nested):
                    whole.state[name] = value
                    whole.rebound |= seen.rebound & {name}
        return whole


class ReferenceBinding(Binding):
    """Each run starts from the state that the user's modules had, and leaves them in it."""

    def __init__(
        self, reference: Reference, counts: Sequence[int], attributes: dict[str, Any]
    ) -> None:
        pairs = {name: Counterpart(held) for name, held in reference.held.items()}
        super().__init__(reference, reference.state, pairs, counts, attributes)

    @contextlib.contextmanager
    def lending(self, tensors: Sequence[Any]) -> Iterator[list[Any]]:
        self._state.snapshot.restore()
        try:
            with (
                Generators(self._reference.generators()).running(self.seed),
                super().lending(tensors) as slots,
            ):
                yield slots
        finally:
            self._state.snapshot.restore()
