"""What a framework must offer to give references."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from opcheck.importing.draws import Draws
from opcheck.importing.nests import changed_name
from opcheck.importing.script import Trace


@dataclass
class Seen:
    """All that a caller can observe of a call. Each value is a tensor or a Python number."""

    results: dict[str, Any]
    # What its arguments and its modules hold afterwards. Inputs have their own names.
    state: dict[str, Any] = field(default_factory=dict)
    rebound: set[str] = field(default_factory=set)  # the names that stand for new values there

    def by_output(self) -> dict[str, Any]:
        return {changed_name(name): x for name, x in self.state.items()} | self.results

    def outputs(
        self, inputs: dict[str, Any], is_written: Callable[[Any], bool]
    ) -> tuple[dict[str, Any], dict[str, str]]:
        """The results and the state that changed; and which of them take the place of an input."""
        outputs, in_place = dict(self.results), {}
        for name, value in self.state.items():
            if name not in self.rebound and not is_written(value):
                continue
            before = inputs.get(name)
            returned = [key for key, each in self.results.items() if each is value is before]
            key = returned[0] if returned else changed_name(name)
            outputs[key] = value
            if before is not None and _form_of(value) == _form_of(before):
                in_place[key] = name
        return outputs, in_place


def _form_of(value: Any) -> Any:
    return getattr(value, "shape", None), getattr(value, "dtype", None)


# Calls a function on the tensors of the input slots.
Flat = Callable[[Sequence[Any]], Seen]


@dataclass
class Probe:
    """What one run of a function showed."""

    steps: int = 0
    largest: int = 0  # elements in a tensor
    overruns: int = 0  # slices that were cut short at the end of an axis


class Importer(ABC):
    @abstractmethod
    def trace(
        self,
        function: Flat,
        names: Sequence[str],
        tensors: Sequence[Any],
        taken: Sequence[str],
        draws: Draws,
    ) -> Trace:
        """`names` stand for `tensors` in the text, and `taken` are all the names in use.
        `draws` gets the random numbers that the function draws."""

    def probe(
        self,
        function: Flat,
        names: Sequence[str],
        tensors: Sequence[Any],
        taken: Sequence[str],
        most_steps: int,
    ) -> Probe:
        """Raises if the function refuses the tensors. It may stop after `most_steps`."""
        return Probe(len(self.trace(function, names, tensors, taken, Draws()).statements))

    @abstractmethod
    def gradients(
        self,
        function: Callable[[Sequence[Any]], list[Any]],
        tensors: Sequence[Any],
        wanted: Sequence[int],
        cotangents: Sequence[Any],
    ) -> list[Any]:
        """By the framework's own autodiff, for the tensors at the places in `wanted`."""

    @abstractmethod
    def to_bytes(self, tensor: Any) -> bytes:
        """Dense and row-major."""

    @abstractmethod
    def from_bytes(self, data: bytes, dtype: str, shape: Sequence[int]) -> Any:
        """A new tensor. `dtype` is NumPy's name."""

    @abstractmethod
    def from_number(self, number: float, dtype: str) -> Any: ...

    @abstractmethod
    def is_tensor(self, thing: Any) -> bool:
        """Whether it is one of this framework's."""

    @abstractmethod
    def converted(self, tensor: Any, dtype: str) -> Any: ...

    @abstractmethod
    def permuted(self, tensor: Any, order: Sequence[int]) -> Any: ...

    @abstractmethod
    def sorted(self, tensor: Any) -> Any:
        """All of its elements, in one row."""

    @abstractmethod
    def is_trained(self, tensor: Any) -> bool:
        """Whether the owner of a tensor that an object holds expects a gradient for it."""

    @abstractmethod
    def holds_state(self, function: Any) -> bool:
        """Whether the tensors that the function can reach can be replaced by others."""

    def scope(self, is_wide: bool) -> contextlib.AbstractContextManager[Any]:
        """In which tensors are made and the function is run. `is_wide` if any is f64."""
        return contextlib.nullcontext()

    # The rest is for a framework whose tensors can be changed in place.

    def without_gradients(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def has_values(self, tensor: Any) -> bool:
        """Whether it is a dense tensor whose elements can be read."""
        return True

    def copy(self, tensor: Any) -> Any:
        return tensor

    def placed_like(self, tensor: Any, example: Any) -> Any:
        """On the device of the example."""
        return tensor

    def has_gpu(self) -> bool:
        """Whether there is one that tensors have to be moved to."""
        return False

    def on_gpu(self, tensor: Any) -> Any:
        return tensor

    def lent(
        self, own: Any, values: Any, keeps_views: bool
    ) -> contextlib.AbstractContextManager[Any]:
        """Gives a tensor with `values`: if it can, the user's `own`, until the context ends."""
        return contextlib.nullcontext(values)

    def saved(self, tensor: Any) -> Callable[[], None]:
        """Gives a function that puts the tensor's present values back."""
        return lambda: None

    def view_of(self, view: Any, base: Any) -> Callable[[Any], Any] | None:
        """If `view` lies in the memory of `base`: what takes that view of a tensor like `base`."""
        return None

    def tensors_used(self, call: Callable[[], Any]) -> tuple[list[Any], list[Any]] | None:
        """The tensors from before the call that it reads, and those that it writes to, which get
        their values back. None if the framework cannot tell."""
        return None

    def can_train(self, call: Callable[[], Any], tensors: Sequence[Any]) -> bool:
        """Whether the call goes through when these tensors require gradients."""
        return True

    def has_backward_hooks(self, module: Any) -> bool:
        return False

    def equal(self, a: Any, b: Any) -> bool:
        """Whether two tensors have the same values, of which NaN is one."""
        if tuple(a.shape) != tuple(b.shape):
            return False
        b = self.placed_like(b, a)
        if a.dtype != b.dtype:
            a, b = (self.converted(each, "float32") for each in (a, b))
        return bool(((a == b) | ((a != a) & (b != b))).all())
