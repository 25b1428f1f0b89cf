"""The types of the public functions' keywords, and the error for a mistyped one."""

import difflib
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, ParamSpec, Protocol, TypeVar

from opcheck.running import SpecError


class Tensor(Protocol):
    """A tensor of any framework."""

    @property
    def shape(self) -> Any: ...


Inputs = Tensor | Sequence[Any] | Mapping[str, Any]
# A name such as "bf16", or a framework's object such as torch.bfloat16.
DType = str | object
Names = str | Sequence[str]
Order = Literal[0, 1, 2, 3]
Framework = Literal["torch", "jax", "paddle", "mindspore", "numpy"]
Aspect = Literal["shapes", "values", "layouts", "attrs", "ranks", "broadcasting", "optional"]
Layout = Literal["dense", "padded", "column_major", "unaligned", "broadcast", "huge_stride"]
Sameness = Literal["repeat", "layout", "transpose", "batch"]

P = ParamSpec("P")
R = TypeVar("R")


def suggesting_keywords(function: Callable[P, R]) -> Callable[P, R]:
    """Makes an unknown keyword a SpecError that names the nearest known one."""
    known = inspect.signature(function).parameters

    @functools.wraps(function)
    def checked(*args: P.args, **keywords: P.kwargs) -> R:
        __tracebackhide__ = True
        for name in keywords.keys() - known.keys():
            hint = "".join(
                f' Did you mean "{x}"?' for x in difflib.get_close_matches(name, known, 1)
            )
            raise SpecError(f'{function.__name__} has no keyword "{name}".{hint}')
        return function(*args, **keywords)

    return checked
