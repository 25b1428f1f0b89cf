"""Which value each tensor has now. The text has no memory, so a write through a view makes a new
value of its base, and other views are taken anew from that."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.utils.weak import WeakIdKeyDictionary

from opcheck.importing.script import COMPLEX, CannotImport, Script, Value, literal

View = Callable[[Value], Value]


@dataclass
class Cell:
    """A tensor that owns its memory, as it was made."""

    value: Value
    strides: tuple[int, ...]
    offset: int
    version: int = 0
    is_written: bool = False


@dataclass
class Place:
    cell: Cell
    views: tuple[View, ...] = ()
    is_detached: bool = False
    is_reshape: bool = True  # it has all of the cell's elements, in their order
    known: tuple[int, Value] | None = None  # its value at a version of the cell


class Memory:
    def __init__(self, script: Script) -> None:
        self._script = script
        # No tensor is kept alive, so a trace takes no more memory than a call.
        self._places = WeakIdKeyDictionary()
        self._cells = WeakIdKeyDictionary()  # by storage

    def place_of(self, tensor: Any) -> Place | None:
        place: Place | None = self._places.get(tensor)
        if place is not None:
            return place
        cell = self._cells.get(tensor.untyped_storage())
        if cell is None:
            return None
        return self.add_strided(tensor, cell, is_detached=True)

    def add(self, tensor: Any, value: Value, owns_storage: bool = True) -> Place:
        cell = Cell(value, tensor.stride(), tensor.storage_offset())
        if owns_storage:
            self._cells[tensor.untyped_storage()] = cell
        return self._keep(tensor, Place(cell))

    def add_view(
        self, tensor: Any, of: Place, view: View, is_reshape: bool, detaches: bool
    ) -> Value:
        place = Place(
            of.cell, (*of.views, view), of.is_detached or detaches, of.is_reshape and is_reshape
        )
        place.known = of.cell.version, view(self._undetached(of))
        self._keep(tensor, place)
        return place.known[1]

    def add_strided(self, tensor: Any, cell: Cell, is_detached: bool) -> Place:
        """A view that only its strides describe."""
        shape = tuple(tensor.shape)
        order = sorted(range(len(cell.strides)), key=lambda axis: -cell.strides[axis])
        terms = [f"full({literal(shape)}, {tensor.storage_offset() - cell.offset})"]
        for axis, (size, stride) in enumerate(zip(shape, tensor.stride(), strict=True)):
            terms.append(
                f"reshape(arange({size}), {[size] + [1] * (len(shape) - axis - 1)}) * {stride}"
            )

        def view(x: Value) -> Value:
            formula = f"take(transpose({x}, {order}), {' + '.join(terms)})"
            return self._script.step(formula, shape, x.dtype, [x])

        return self._keep(tensor, Place(cell, (view,), is_detached, False))

    def _keep(self, tensor: Any, place: Place) -> Place:
        self._places[tensor] = place
        return place

    def _undetached(self, place: Place) -> Value:
        if place.known is None or place.known[0] != place.cell.version:
            place.known = place.cell.version, self._viewed(place, place.cell.value)
        return place.known[1]

    @staticmethod
    def _viewed(place: Place, x: Value) -> Value:
        for view in place.views:
            x = view(x)
        return x

    def read(self, place: Place) -> Value:
        value = self._undetached(place)
        return self._script.detached(value) if place.is_detached else value

    def is_written(self, tensor: Any) -> bool:
        return tensor in self._places and self._places[tensor].cell.is_written

    def rename(self, place: Place, new: Value) -> None:
        """The same values, with another gradient."""
        was_written = place.cell.is_written
        self.write(place, new, True)
        place.cell.is_written = was_written

    def write(self, place: Place, new: Value, is_recorded: bool) -> None:
        """A write that autograd does not record changes the values, and keeps their gradient."""
        script, base, old = self._script, place.cell.value, self._undetached(place)
        if (old.dtype in COMPLEX) != (base.dtype in COMPLEX):
            raise CannotImport(
                "a write to the parts of a complex tensor cannot be imported. Use torch.complex"
            )
        if place.is_detached or not is_recorded:
            new = script.detached(new)
            if old.differentiable:
                formula = f"{new} + ({old} - stop_gradient({old}))"
                new = script.step(formula, old.shape, old.dtype, [new, old])
        if new.shape == base.shape and place.is_reshape:
            whole = new
        elif place.is_reshape:
            whole = script.step(
                f"reshape({new}, {literal(base.shape)})", base.shape, new.dtype, [new]
            )
        else:
            numbers = f"reshape(arange({math.prod(base.shape)}), {literal(base.shape)})"
            places = self._viewed(place, script.step(numbers, base.shape, "i64", []))
            formula = f"put({base}, {places}, {new})"
            whole = script.step(formula, base.shape, base.dtype, [base, places, new])
        place.cell.value = whole
        place.cell.version += 1
        place.cell.is_written = True
        place.known = place.cell.version, new
