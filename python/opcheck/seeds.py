"""The places from which a call gets its random numbers: PyTorch's generators, JAX's keys, and a
whole number named `seed`."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

# Keeps the seeds of a reference's runs apart from those that people choose.
_FIRST_SHARED_SEED = 1_905_000_000


def shared_seed(number: int) -> int | None:
    """For a reference and a kernel that are to draw alike. Number 0 changes nothing."""
    return _FIRST_SHARED_SEED + number if number else None


def is_jax_key(thing: Any) -> bool:
    jax = sys.modules.get("jax")
    if jax is None or not isinstance(thing, jax.Array):
        return False
    is_raw = thing.dtype == "uint32" and thing.shape == (2,)
    return bool(is_raw or jax.dtypes.issubdtype(thing.dtype, jax.dtypes.prng_key))


def reseeded(name: Any, argument: Any, seed: int) -> Any:
    """Any other argument than a key or a seed stays as it is."""
    if name == "seed" and type(argument) is int:
        return seed
    if not is_jax_key(argument):
        return argument
    jax = sys.modules["jax"]
    if argument.dtype == "uint32" or not argument.shape:
        return jax.random.fold_in(argument, seed)
    keys = jax.vmap(lambda key: jax.random.fold_in(key, seed))(argument.ravel())
    return keys.reshape(argument.shape)


def is_generator(thing: Any) -> bool:
    return "torch" in sys.modules and isinstance(thing, sys.modules["torch"].Generator)


class Generators:
    """PyTorch's own generators and some others, with states that are kept apart from the user's."""

    def __init__(self, others: list[Any]) -> None:
        torch = sys.modules.get("torch")
        own = [torch.default_generator, *torch.cuda.default_generators] if torch else []
        self._generators = [*own, *others]
        self._states: list[Any] = []

    @contextlib.contextmanager
    def running(self, seed: int | None) -> Iterator[None]:
        """From the seed, or without one from where the last run left them."""
        users = [each.get_state() for each in self._generators]
        if seed is not None:
            for place, each in enumerate(self._generators):
                each.manual_seed(seed + place)
        else:
            for each, state in zip(self._generators, self._states, strict=False):
                each.set_state(state)
        try:
            yield
        finally:
            self._states = [each.get_state() for each in self._generators]
            for each, state in zip(self._generators, users, strict=True):
                each.set_state(state)
