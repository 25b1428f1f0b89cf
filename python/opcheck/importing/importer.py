"""What a framework must offer to give references."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from opcheck.importing.script import Trace

# From the tensors of the input slots to the results, by name.
Flat = Callable[[Sequence[Any]], dict[str, Any]]


@dataclass
class Held:
    """A tensor that a module holds."""

    name: str  # as the module calls it
    tensor: Any
    is_parameter: bool


@dataclass
class Probe:
    """What one run of a function showed."""

    steps: int = 0
    largest: int = 0  # elements in a tensor
    overruns: int = 0  # slices that were cut short at the end of an axis


class Importer(ABC):
    @abstractmethod
    def trace(
        self, function: Flat, names: Sequence[str], tensors: Sequence[Any], taken: Sequence[str]
    ) -> Trace:
        """`names` stand for `tensors` in the text, and `taken` are all the names in use.

        An input that the function changes is a further result, NAME_after, in its place."""

    def probe(
        self,
        function: Flat,
        names: Sequence[str],
        tensors: Sequence[Any],
        taken: Sequence[str],
        most_steps: int,
    ) -> Probe:
        """Raises if the function refuses the tensors. It may stop after `most_steps`."""
        return Probe(len(self.trace(function, names, tensors, taken).statements))

    @abstractmethod
    def to_bytes(self, tensor: Any) -> bytes:
        """Dense and row-major."""

    @abstractmethod
    def from_bytes(self, data: bytes, dtype: str, shape: Sequence[int]) -> Any:
        """A new tensor. `dtype` is NumPy's name."""

    def scope(self, is_wide: bool) -> contextlib.AbstractContextManager[Any]:
        """In which tensors are made and the function is run. `is_wide` if any is f64."""
        return contextlib.nullcontext()

    def is_module(self, thing: Any) -> bool:
        return False

    def held_by(self, module: Any) -> list[Held]:
        return []

    def holding(
        self, modules: Sequence[Any], tensors: dict[int, Any]
    ) -> contextlib.AbstractContextManager[Any]:
        """Meanwhile the modules hold `tensors`, which are keyed by the id of what they replace."""
        return contextlib.nullcontext()
