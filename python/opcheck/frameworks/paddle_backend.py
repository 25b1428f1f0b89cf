"""Paddle. Tensors are copied in and out."""

from collections.abc import Sequence
from typing import Any

import paddle

from opcheck.calling import Unsupported
from opcheck.frameworks.base import LONG_NAMES, Place, TapeFramework
from opcheck.frameworks.numpy_backend import read_wide, write_wide


class Backend(TapeFramework):
    has_mutable_copies = True

    def prepare(self) -> None:
        count = paddle.device.cuda.device_count() if self.on_gpu else 1
        if count == 0:
            raise Unsupported("Paddle sees no CUDA device")
        paddle.set_device(f"gpu:{self.place % count}" if self.on_gpu else "cpu")
        if self.compiled:
            run = self.kernel.run

            def op(slots: Sequence[Any]) -> list[Any]:  # to_static takes no method of ours.
                return run(slots)

            self.op = paddle.jit.to_static(op)

    def held_parameters(self) -> list[Any]:
        return [each for each in self.kernel.tensors() if getattr(each, "trainable", False)]

    def read(self, place: Place) -> Any:
        tensor = paddle.to_tensor(read_wide(place))
        return tensor.astype(LONG_NAMES["bf16"]) if place.dtype == "bf16" else tensor

    def write(self, value: Any, place: Place) -> None:
        if value is not None and place.dtype == "bf16":
            value = value.astype("float32")
        write_wide(0 if value is None else value.numpy(), place)

    def track(self, tensor: Any) -> None:
        tensor.stop_gradient = False

    def is_tracked(self, tensor: Any) -> bool:
        return not tensor.stop_gradient

    def grad(
        self, outputs: list[Any], cotangents: list[Any], inputs: list[Any], again: bool
    ) -> Sequence[Any]:
        if self.compiled and again:
            raise Unsupported("to_static has no double backward")
        # Paddle refuses one tensor twice among the outputs.
        distinct = [y.clone() for y in outputs]
        return list(
            paddle.grad(
                distinct,
                inputs,
                cotangents,
                retain_graph=True,
                create_graph=again,
                allow_unused=True,
            )
        )
