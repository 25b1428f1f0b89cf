"""The tensors that the program may ask for. It reads one at a time, so none is held twice."""

import ctypes
from pathlib import Path
from typing import IO, Any

import torch

from opcheck.frameworks.base import SHORT_NAMES
from opcheck.holdings import is_number
from opcheck.spec import dtype_name


def can_be_stored(thing: Any) -> bool:
    is_dense = isinstance(thing, torch.Tensor) and thing.layout == torch.strided
    return is_dense and dtype_name(thing.dtype) in SHORT_NAMES


def storable(values: dict[str, Any]) -> dict[str, Any]:
    """The tensors that can be stored, and a tensor for each Python number."""
    numbers = {
        name: torch.tensor(x, dtype=torch.float64 if isinstance(x, float) else None, device="cpu")
        for name, x in values.items()
        if is_number(x)
    }
    return {name: x for name, x in (values | numbers).items() if can_be_stored(x)}


def write_elements(tensor: Any, file: IO[bytes]) -> None:
    """In row-major order."""
    dense = tensor.cpu().resolve_conj().resolve_neg().contiguous()
    file.write((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr()))


class Store:
    def __init__(self) -> None:
        self._tensors: list[Any] = []
        self._by_summary: dict[Any, list[int]] = {}

    def __getitem__(self, number: int) -> Any:
        return self._tensors[number]

    def add(self, tensor: Any) -> int:
        """For a tensor that nothing will change. Gives its number."""
        self._tensors.append(tensor.detach())
        return len(self._tensors) - 1

    def add_copy(self, tensor: Any) -> int:
        """Equal tensors get one number, as a module's result and the next one's argument do."""
        tensor = tensor.detach().cpu()
        step = tensor.numel() // 16 | 1
        summary = tensor.shape, tensor.dtype, str(tensor.reshape(-1)[::step].tolist())
        alike = self._by_summary.setdefault(summary, [])
        for number in alike:
            if torch.equal(self._tensors[number], tensor):
                return number
        alike.append(self.add(tensor.clone(memory_format=torch.contiguous_format)))
        return alike[-1]

    def forms(self) -> list[dict[str, Any]]:
        return [
            {"shape": list(x.shape), "dtype": SHORT_NAMES[dtype_name(x.dtype)]}
            for x in self._tensors
        ]

    def write(self, number: int, file: Path) -> None:
        with file.open("wb") as out:
            write_elements(self._tensors[number], out)
