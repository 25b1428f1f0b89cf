"""The random numbers that a reference draws while it is traced."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from opcheck.importing.script import Script, Value, literal


@dataclass
class Draw:
    kind: str  # "uniform" or "normal"
    values: Any
    origin: bytes  # the state of its generator, or its key


class Draws:
    def __init__(self, constant: Collection[int] = ()) -> None:
        """`constant` are the numbers of the draws that no seed of ours changes, since the
        reference seeds them itself."""
        self.made: list[Draw] = []
        self.constant = constant

    def add(self, draw: Draw) -> int:
        """Gives its number. A key that is used twice gives the same draw twice."""
        for number, each in enumerate(self.made):
            is_alike = (each.kind, each.values.shape) == (draw.kind, draw.values.shape)
            if is_alike and each.origin == draw.origin:
                return number
        self.made.append(draw)
        return len(self.made) - 1

    def value_of(self, draw: Draw, script: Script) -> Value:
        number, shape = self.add(draw), tuple(draw.values.shape)
        if number in self.constant:
            return script.constant(draw.values.reshape(-1).tolist(), shape, "f32")
        name = script.name(f"random_{draw.kind}({literal(shape)}, {number})")
        return Value(name, shape, "f32", varies=True)

    def unchanged_in(self, other: "Draws") -> set[int]:
        pairs = enumerate(zip(self.made, other.made, strict=False))
        return {number for number, (a, b) in pairs if a.origin == b.origin}
