"""Records one call of a PyTorch model: the tensors between its modules, and their gradients."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from opcheck.models.boundaries import Boundary, Watch
from opcheck.models.store import Store


@dataclass
class Recorded:
    """By their numbers in the store."""

    value: int
    gradient: int | None = None


class Recorder:
    def __init__(self, paths: dict[Any, str], store: Store, order: int) -> None:
        self._store = store
        self._order = order
        self._watch = Watch(paths, self._see)
        self._views: list[tuple[Recorded, Any, int]] = []  # each with its version at the time
        self._copies: list[Any] = []  # from compiled code, which cannot reach the store
        self._compiled: Any = None

    @property
    def saw_compiled_code(self) -> bool:
        return bool(self._copies)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Spans the forward and the backward pass, and the call of `finish`."""
        with contextlib.ExitStack() as stack:
            if "torch._dynamo" in sys.modules:
                from opcheck.models import compiled

                self._compiled = compiled
                stack.enter_context(compiled.compiling_anew())
            yield

    @contextlib.contextmanager
    def forward_pass(self) -> Iterator[None]:
        with self._watch.hooked():
            yield
        # After a write, the uses of a view bypass its hook, which then sees only a part.
        self._views = [x for x in self._views if x[1]._version == x[2]]

    def _see(self, tensor: Any) -> tuple[Any, Any]:
        has_gradient = self._order > 0 and tensor.requires_grad and torch.is_grad_enabled()
        if torch.compiler.is_compiling():
            number = len(self._copies)
            self._copies.append(tensor.detach().clone())
            return self._compiled.Tap.apply(tensor, number) if has_gradient else tensor, number
        recorded = Recorded(self._store.add_copy(tensor))
        if not has_gradient:
            return tensor, recorded
        # The gradient of a view of its own is that of this module's uses alone.
        view = tensor.view_as(tensor)
        view.register_hook(lambda gradient: self._keep(recorded, gradient))
        self._views.append((recorded, view, view._version))
        return view, recorded

    def _keep(self, recorded: Recorded, gradient: Any) -> None:
        if gradient is not None:
            recorded.gradient = self._store.add_copy(gradient.to_dense())

    def finish(self) -> dict[Boundary, Recorded]:
        store = self._store
        whole = {id(recorded) for recorded, _, _ in self._views}
        found = self._watch.notes()
        for boundary, note in found.items():
            if isinstance(note, Recorded):
                found[boundary] = Recorded(note.value, note.gradient if id(note) in whole else None)
                continue
            gradient = self._compiled.gradients.get(note)
            found[boundary] = Recorded(
                store.add_copy(self._copies[note]),
                None if gradient is None else store.add_copy(gradient),
            )
        self._views.clear()
        return found


def with_calls_joined(
    recorded: dict[Boundary, Recorded], shapes: dict[Boundary, Any], store: Store
) -> dict[Boundary, Recorded]:
    """A model that decodes token by token calls each module many times, where a reference that gets
    all tokens calls it once. `shapes` are those of the reference's tensors."""
    calls: dict[Boundary, list[Boundary]] = {}
    for each in recorded:
        calls.setdefault(each._replace(call=1), []).append(each)
    joined = dict(recorded)
    for first, every in calls.items():
        if len(every) < 2 or first not in shapes or first._replace(call=2) in shapes:
            continue
        parts, whole = [store[recorded[each].value] for each in every], shapes[first]
        if any(x.dim() != len(whole) for x in parts):
            continue
        axes = {i for x in parts for i, size in enumerate(whole) if x.shape[i] != size}
        if len(axes) == 1 and sum(x.shape[min(axes)] for x in parts) == whole[min(axes)]:
            for each in every[1:]:
                del joined[each]
            joined[first] = Recorded(store.add_copy(torch.cat(parts, min(axes))))
    return joined
