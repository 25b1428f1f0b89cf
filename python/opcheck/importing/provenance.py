"""Tells from a tensor's values where they came from: a random generator, a formula or a copy."""

import math
import statistics
from typing import Any

_SAMPLE = 4096  # elements
_FEWEST = 8  # that can show a pattern
_SIGNIFICANT = 5  # standard deviations


def _start_of(tensor: Any) -> list[float]:
    return [float(each.real + each.imag) for each in tensor.reshape(-1)[:_SAMPLE].tolist()]


def is_constant(tensor: Any) -> bool:
    return bool((tensor == tensor.flatten()[:1]).all())


def looks_random(tensor: Any) -> bool:
    """Two fresh modules share their ones, ramps and sinusoids too, so only noise shows loading."""
    values = _start_of(tensor)
    if len(set(values)) < 3:
        return False
    width = tensor.shape[-1]
    rows = [values[at : at + width] for at in range(0, len(values), width)]
    if width > 2 and all(row in (sorted(row), sorted(row, reverse=True)) for row in rows):
        return False
    mean = sum(values) / len(values)
    variance = sum((x - mean) * (x - mean) for x in values) / len(values)
    for lag in {1, width} - {len(values)}:
        steps = [(a - b) * (a - b) for a, b in zip(values, values[lag:], strict=False)]
        if steps and sum(steps) / len(steps) < variance / 2:
            return False
    return True


def looks_computed(tensor: Any) -> bool:
    """As a table of frequencies or sinusoids does."""
    return (
        math.prod(tensor.shape) >= _FEWEST and not is_constant(tensor) and not looks_random(tensor)
    )


def are_related(a: Any, b: Any) -> bool:
    """Whether one is likely a scaled, shifted, rounded or partial copy of the other: their elements
    lie on the same side of the median too often for chance."""

    def sides(tensor: Any) -> list[int]:
        values = _start_of(tensor)
        middle = statistics.median(values or [0])
        return [(x > middle) - (x < middle) for x in values]

    products = [p * q for p, q in zip(sides(a), sides(b), strict=True)]
    return abs(sum(products)) > _SIGNIFICANT * math.sqrt(sum(map(abs, products)))


def are_independent_draws(a: Any, b: Any) -> bool:
    if a.shape != b.shape or any(p == q for p, q in zip(_start_of(a), _start_of(b), strict=True)):
        return False
    return (looks_random(a) or looks_random(b)) and not are_related(a, b)
