"""What importing a reference needs to know about JAX's arrays and functions."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from opcheck.frameworks.jax_backend import conjugates, enable_x64
from opcheck.importing import importer
from opcheck.importing.draws import Draws
from opcheck.importing.importer import Flat
from opcheck.importing.jax_tracer import Tracer, dtype_of
from opcheck.importing.script import INEXACT, Trace


class Importer(importer.Importer):
    def trace(
        self,
        function: Flat,
        names: Sequence[str],
        tensors: Sequence[Any],
        taken: Sequence[str],
        draws: Draws,
    ) -> Trace:
        return Tracer(taken, draws=draws).run(function, names, tensors)

    def to_bytes(self, tensor: Any) -> bytes:
        return bytes(np.asarray(tensor).tobytes())

    def from_bytes(self, data: bytes, dtype: str, shape: Sequence[int]) -> Any:
        return jax.numpy.array(np.frombuffer(data, jax.numpy.dtype(dtype)).reshape(shape))

    def from_number(self, number: float, dtype: str) -> Any:
        return jax.numpy.asarray(number, jax.dtypes.canonicalize_dtype(jax.numpy.dtype(dtype)))

    def gradients(
        self,
        function: Callable[[Sequence[Any]], list[Any]],
        tensors: Sequence[Any],
        wanted: Sequence[int],
        cotangents: Sequence[Any],
    ) -> list[Any]:
        def of_wanted(*values: Any) -> list[Any]:
            moved = dict(zip(wanted, values, strict=True))
            return function([moved.get(i, each) for i, each in enumerate(tensors)])

        results, pull_back = jax.vjp(of_wanted, *(tensors[i] for i in wanted))
        seeds = [v.astype(y.dtype) for y, v in zip(results, cotangents, strict=True)]
        return conjugates(pull_back(conjugates(seeds)))

    @contextlib.contextmanager
    def scope(self, is_wide: bool) -> Iterator[None]:
        # On a GPU, products of f32 would be made in TF32.
        with enable_x64(is_wide), jax.default_matmul_precision("highest"):
            yield

    def is_tensor(self, thing: Any) -> bool:
        return isinstance(thing, jax.Array)

    def converted(self, tensor: Any, dtype: str) -> Any:
        return tensor.astype(jax.dtypes.canonicalize_dtype(jax.numpy.dtype(dtype)))

    def permuted(self, tensor: Any, order: Sequence[int]) -> Any:
        return tensor.transpose(order)

    def sorted(self, tensor: Any) -> Any:
        return jax.numpy.sort(tensor.ravel())

    def is_trained(self, tensor: Any) -> bool:
        return dtype_of(tensor) in INEXACT

    def holds_state(self, function: Any) -> bool:
        """A jitted function keeps the arrays of its closure for good. A pytree passes them in."""
        owner = getattr(function, "__self__", function)
        return not any(each is owner for each in jax.tree.leaves(owner))
