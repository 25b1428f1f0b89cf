"""Tells you whether a tensor function is right, to its third derivative.

def test_rms_norm():
    opcheck.check(my_rms_norm, reference=torch_rms_norm, inputs=(x, weight))
"""

from opcheck.api import check, hunt
from opcheck.comparing import compare
from opcheck.running import NotVerified, Skipped, SpecError, UnverifiedWarning

__all__ = ["NotVerified", "Skipped", "SpecError", "UnverifiedWarning", "check", "compare", "hunt"]
