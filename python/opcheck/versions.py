"""The oldest releases that opcheck works with. On older ones its verdicts could be wrong."""

import importlib
import re

from opcheck.calling import Unsupported

OLDEST = {"torch": ("PyTorch", (2, 7)), "jax": ("JAX", (0, 6)), "triton": ("Triton", (3, 6))}


def require_supported(package: str) -> None:
    if package not in OLDEST:
        return
    title, oldest = OLDEST[package]
    found = str(importlib.import_module(package).__version__)
    if tuple(map(int, re.findall(r"\d+", found)[:2])) < oldest:
        raise Unsupported(
            f"opcheck needs {title} {oldest[0]}.{oldest[1]} or later, but this is {found}"
        )
