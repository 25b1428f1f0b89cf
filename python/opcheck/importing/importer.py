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


class Importer(ABC):
    @abstractmethod
    def trace(
        self, function: Flat, names: Sequence[str], tensors: Sequence[Any], taken: Sequence[str]
    ) -> Trace:
        """`names` stand for `tensors` in the text, and `taken` are all the names in use.

        An input that the function changes is a further result, NAME_after, in its place."""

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
