"""MindSpore. Tensors are copied in and out."""

from collections.abc import Callable, Sequence
from typing import Any

import mindspore

from opcheck.calling import Unsupported
from opcheck.frameworks.base import FunctionalFramework, Place
from opcheck.frameworks.numpy_backend import read_wide, write_wide


class Backend(FunctionalFramework):
    has_mutable_copies = True

    def prepare(self) -> None:
        target = "GPU" if self.on_gpu else "CPU"
        try:
            if mindspore.get_context("device_target") != target:
                mindspore.set_device(target)
        except (RuntimeError, ValueError) as error:
            raise Unsupported(f"MindSpore cannot use the {target}: {error}") from None

    @staticmethod
    def compile_source(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled: Callable[..., Any] = mindspore.jit(function)
        return compiled

    def held_parameters(self) -> list[Any]:
        held = self.kernel.tensors()
        return [x for x in held if isinstance(x, mindspore.Parameter) and x.requires_grad]

    def read(self, place: Place) -> Any:
        if 0 in place.shape:
            raise Unsupported("MindSpore makes no empty tensor from an array")
        tensor = mindspore.Tensor(read_wide(place))
        return tensor.astype(mindspore.bfloat16) if place.dtype == "bf16" else tensor

    def write(self, value: Any, place: Place) -> None:
        if value is not None and place.dtype == "bf16":
            value = value.astype(mindspore.float32)
        write_wide(0 if value is None else value.asnumpy(), place)

    def vjp(
        self, function: Callable[..., tuple[Any, ...]], at: list[Any], cotangents: list[Any]
    ) -> Sequence[Any]:
        def weighed(*values: Any) -> Any:
            results = function(*values[: len(at)])
            terms = [(y * v).sum() for y, v in zip(results, values[len(at) :], strict=True)]
            return sum(terms[1:], terms[0])

        found = mindspore.grad(weighed, tuple(range(len(at))))(*at, *cotangents)
        return list(found) if isinstance(found, tuple) else [found]
