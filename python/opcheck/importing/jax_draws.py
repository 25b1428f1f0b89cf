"""The text of jax.random's two samplers that all the usual others are built on."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from opcheck.importing.draws import Draw, Draws
from opcheck.importing.jax_rules import Call

SAMPLERS = ("_uniform", "_randint")


def drawn(name: str, c: Call, real: Sequence[Any], result: Any, draws: Draws) -> str:
    """Both take a key, a lowest value and a highest. `real` are those, and `result` is theirs."""
    key, low, high = real
    low, high, result = (np.asarray(x).astype(np.float64) for x in (low, high, result))
    middle = 0.5 if name == "_randint" else 0
    shares = np.nan_to_num((result + middle - low) / (high - low))
    is_typed = jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    origin = np.asarray(jax.random.key_data(key) if is_typed else key).tobytes()
    value = draws.value_of(Draw("uniform", shares, origin), c.script)
    c.arguments = [value, *c.arguments[1:]]
    _, start, end = c.arguments
    if name == "_randint":
        return f"floor({value} * ({end} - {start})) + {start}"
    if (c.number(start), c.number(end)) == (0, 1):
        return f"cast({value}, {c.dtype})"
    return f"cast({value} * ({end} - {start}) + {start}, {c.dtype})"
