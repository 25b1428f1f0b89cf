"""The tensors that a reference or a kernel holds, beside those that it is called with."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from opcheck.calling import call
from opcheck.frameworks.base import SHORT_NAMES
from opcheck.holdings import Holdings, Leaf, Path, Snapshot, holdings_of, is_number
from opcheck.importing.importer import Importer
from opcheck.importing.nests import replaced
from opcheck.spec import dtype_name


@dataclass(eq=False)
class Held:
    name: str  # as its module calls it
    tensor: Any
    places: list[Leaf]  # several if it is tied; none if it was only seen in use
    is_parameter: bool
    is_trained: bool
    is_written: bool = False  # by a call, as far as is known

    @property
    def in_argument(self) -> bool:
        return any(place.in_argument for place in self.places)

    @property
    def is_owned(self) -> bool:
        return any(place.is_owned for place in self.places)

    @property
    def can_be_rebound(self) -> bool:
        return bool(self.places) and all(place.store is not None for place in self.places)

    def rebind(self, stack: contextlib.ExitStack, tensor: Any) -> None:
        """Puts another tensor in its places, until the stack closes."""
        for place in self.places:
            if place.store is not None:
                stack.callback(_put, place, self.tensor)
                _put(place, tensor)


def _put(place: Leaf, tensor: Any) -> None:
    # The function may have taken the place itself away.
    with contextlib.suppress(IndexError):
        place.store[place.key] = tensor


class State:
    """What a function holds at the start of a check."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Mapping[str, Any],
        given: Iterable[Path],
        importer: Importer,
    ) -> None:
        """`given` are the paths of the arguments that are inputs already."""
        self.function = function
        self.arguments = arguments
        self.given = set(given)
        self.importer = importer
        found = self.holdings(arguments)
        self.modules = found.modules
        self.snapshot = Snapshot(found.stores)
        self.restore_arguments = Snapshot(found.argument_stores).restore
        self.labels = {leaf.label for leaf in found.leaves if leaf.is_owned}
        self.tensors = self._tensors_in(found)
        # Each is a view of a parameter, with the function that takes it.
        self.views: list[tuple[Held, Held, Callable[[Any], Any]]] = []
        self._used: set[int] | None = None  # the ids of the tensors that a call reads

    def holdings(self, arguments: Mapping[str, Any], with_function: bool = True) -> Holdings:
        is_root = with_function and self.importer.holds_state(self.function)
        return holdings_of(self.function if is_root else None, arguments, self.importer.is_tensor)

    def _tensors_in(self, found: Holdings) -> list[Held]:
        tensors: dict[int, Held] = {}
        for leaf in found.leaves:
            if is_number(leaf.value) or (leaf.in_argument and leaf.path in self.given):
                continue
            if id(leaf.value) not in tensors:
                tensors[id(leaf.value)] = self._held(leaf.name, leaf.value, leaf.is_parameter)
            tensors[id(leaf.value)].places.append(leaf)
        return list(tensors.values())

    def _held(self, name: str, tensor: Any, is_parameter: bool) -> Held:
        is_trained = self.importer.is_trained(tensor)
        return Held(name, tensor, [], is_parameter or is_trained, is_trained)

    def can_be_input(self, held: Held) -> bool:
        tensor = held.tensor
        return self.importer.has_values(tensor) and dtype_name(tensor.dtype) in SHORT_NAMES

    @contextlib.contextmanager
    def restored_afterwards(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for held in self.tensors:
                held.rebind(stack, held.tensor)
                if held.is_written or (not held.is_parameter and held.is_owned):
                    stack.callback(self.importer.saved(held.tensor))
            stack.callback(self.snapshot.restore)
            yield

    def call_on(
        self,
        positional: dict[str, Any],
        keywords: dict[str, Any],
        tensors: dict[Path, Any],
        attributes: dict[str, Any],
    ) -> Callable[[], Any]:
        named = replaced(keywords, tensors) | {k: x for k, x in attributes.items() if x is not None}
        return lambda: call(self.function, list(replaced(positional, tensors).values()), named)

    def watch_a_call(
        self,
        positional: dict[str, Any],
        keywords: dict[str, Any],
        examples: dict[Path, Any],
        attributes: dict[str, Any],
    ) -> None:
        """Finds the tensors that the function really uses, wherever it has them from."""
        importer = self.importer
        copies = {path: importer.copy(each) for path, each in examples.items()}
        by_id = {id(held.tensor): held for held in self.tensors}
        before = {id(x.tensor): importer.copy(x.tensor) for x in self.tensors if _is_buffer(x)}

        def run() -> None:
            self.call_on(positional, keywords, copies, attributes)()
            now = {leaf.path: leaf.value for leaf in self.holdings(self.arguments).leaves}
            for key, held in by_id.items():
                is_rebound = any(now.get(x.path) is not held.tensor for x in held.places)
                # batch_norm does not declare that it writes to its running statistics.
                is_changed = key in before and self.can_be_input(held)
                held.is_written = is_rebound or (
                    is_changed and not importer.equal(before[key], held.tensor)
                )

        try:
            with self.restored_afterwards(), importer.scope(False):
                found = importer.tensors_used(run)
        except Exception:
            return  # It may need another dtype. If it is broken, its trace will say so.
        if found is None:
            return
        self._used = {id(each) for each in found[0]}
        for kind, tensors in zip(("parameter", "state"), found, strict=True):
            for tensor in tensors:
                if any(tensor is each for each in copies.values()):
                    continue
                if id(tensor) not in by_id and (kind == "state" or importer.is_trained(tensor)):
                    by_id[id(tensor)] = self._held(f"{kind}{len(by_id)}", tensor, False)
                    self.tensors.append(by_id[id(tensor)])
                if kind == "state":
                    by_id[id(tensor)].is_written = True

    def inputs(self) -> list[Held]:
        """Of a reference. Any other tensor that it reads is a constant in its trace."""
        used = self._used

        def is_input(held: Held) -> bool:
            if any(place.in_module or place.in_argument for place in held.places):
                return True
            is_used = used is None or id(held.tensor) in used
            return held.is_written or (held.is_parameter and is_used)

        inputs = [held for held in self.tensors if self.can_be_input(held) and is_input(held)]
        self.views = self.views_among(inputs)
        views = {id(view) for view, _, _ in self.views}
        return [held for held in inputs if id(held) not in views]

    def views_among(self, tensors: list[Held]) -> list[tuple[Held, Held, Callable[[Any], Any]]]:
        bases = [held for held in tensors if any(place.is_parameter for place in held.places)]
        return [
            (held, base, view)
            for held in tensors
            if held.can_be_rebound and not any(place.is_parameter for place in held.places)
            for base in bases
            if (view := self.importer.view_of(held.tensor, base.tensor)) is not None
        ]


def _is_buffer(held: Held) -> bool:
    return held.is_owned and not held.is_parameter
