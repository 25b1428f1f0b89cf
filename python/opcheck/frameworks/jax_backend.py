"""JAX. Its arrays are immutable and dense, so they are copied in and out."""

import contextlib
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

# Several workers may share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np

from opcheck.calling import Unavailable, Unsupported
from opcheck.frameworks.base import FunctionalFramework, Place, Places
from opcheck.frameworks.numpy_backend import store, view
from opcheck.spec import is_inexact

enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64
_FAILS_TO_OPEN = re.compile("failed to initialize|Unable to initialize")
_NO_DEVICE = re.compile("No visible GPU|NO_DEVICE|no CUDA-capable|no supported devices")


def conjugates(arrays: Sequence[Any]) -> list[Any]:
    """JAX's gradients and cotangents are the conjugates of opcheck's, which are PyTorch's."""
    return [x.conj() if np.iscomplexobj(x) else x for x in arrays]


class Backend(FunctionalFramework):
    has_training_mode = True

    def prepare(self) -> None:
        try:
            devices = jax.devices("gpu" if self.on_gpu else "cpu")
        except RuntimeError as error:
            if _FAILS_TO_OPEN.search(str(error)) and not _NO_DEVICE.search(str(error)):
                raise Unavailable(f"the GPU fails to open: {error}") from None
            raise Unsupported("JAX sees no CUDA device") from None
        if self.compiled and jax.config.jax_disable_jit:
            raise Unsupported("jax.jit is disabled, so the function would run eagerly")
        self.device = devices[self.place % len(devices)]
        self.jitted = jax.jit(
            lambda order, inputs, varied: self.level(order, inputs, list(varied)),
            static_argnums=(0, 2),
        )

    def call(self, order: int, inputs: Places, outputs: Places, forward: Places) -> None:
        is_wide = any(place and place.dtype in ("f64", "c128") for place in inputs + outputs)
        # On a GPU, JAX's own default is TF32. The case decides in its place.
        chosen = jax.config.jax_default_matmul_precision
        precision = chosen or ("tensorfloat32" if self.tf32 else "float32")
        with (
            enable_x64(is_wide),
            jax.default_device(self.device),
            jax.default_matmul_precision(precision),
        ):
            super().call(order, inputs, outputs, forward)

    def evaluate(self, order: int, inputs: list[Any], varied: list[int]) -> list[Any]:
        if order == 0 and varied:
            return self._trained(inputs, varied)
        if self.compiled and self.kernel.seed is not None:
            raise Unsupported('a random kernel gets a new key for each call, so leave out "mode"')
        if self.compiled:
            return list(self.jitted(order, inputs, tuple(varied)))
        return self.level(order, inputs, varied)

    def _trained(self, inputs: list[Any], varied: list[int]) -> list[Any]:
        """Under differentiation, the results come from the forward rule of each custom_vjp."""

        def op(*values: Any) -> list[Any]:
            moved = dict(zip(varied, values, strict=True))
            return self.op([moved.get(i, each) for i, each in enumerate(inputs)])

        results, pull_back = jax.vjp(
            jax.jit(op) if self.compiled else op, *(inputs[i] for i in varied)
        )
        blanks = [
            np.zeros(y.shape, y.dtype if is_inexact(y.dtype) else jax.dtypes.float0)
            for y in results
        ]
        for i in self.kernel.detached:
            with contextlib.suppress(Exception):  # Then no gradient can flow through it unnoticed.
                gradients = pull_back([*blanks[:i], abs(results[i]) + 1, *blanks[i + 1 :]])
                self.attached += [i] * any(bool((abs(each) > 0).any()) for each in gradients)
        return list(results)

    def read(self, place: Place) -> Any:
        return jax.device_put(view(place).copy(), self.device)

    def write(self, value: Any, place: Place) -> None:
        store(0 if value is None else np.asarray(value), place)

    def vjp(
        self, function: Callable[..., tuple[Any, ...]], at: list[Any], cotangents: list[Any]
    ) -> Sequence[Any]:
        results, pull_back = jax.vjp(function, *at)
        self.primals = () if self.compiled else results
        return conjugates(pull_back(tuple(conjugates(cotangents))))

    def jvp(
        self, function: Callable[..., tuple[Any, ...]], at: list[Any], along: list[Any], depth: int
    ) -> Sequence[Any]:
        return list(jax.jvp(function, at, along)[1])
