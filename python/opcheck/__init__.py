"""Tells you whether a tensor function is right, to its third derivative.

def test_rms_norm():
    opcheck.check(my_rms_norm, reference=torch_rms_norm, inputs=(x, weight))
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opcheck.api import check, hunt
    from opcheck.asserting import assert_close, record
    from opcheck.comparing import compare
    from opcheck.emulation.switch import emulate_cuda
    from opcheck.running import NotVerified, Skipped, SpecError, UnverifiedWarning

__all__ = [
    "NotVerified",
    "Skipped",
    "SpecError",
    "UnverifiedWarning",
    "assert_close",
    "check",
    "compare",
    "emulate_cuda",
    "hunt",
    "record",
]

_MODULES = {
    "check": "api",
    "hunt": "api",
    "assert_close": "asserting",
    "record": "asserting",
    "compare": "comparing",
    "emulate_cuda": "emulation.switch",
}


def __getattr__(name: str) -> Any:
    """Every run of pytest imports this package, so its modules wait until they are used."""
    if name not in __all__:
        raise AttributeError(f"module 'opcheck' has no attribute {name!r}")
    return getattr(importlib.import_module(f"opcheck.{_MODULES.get(name, 'running')}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
