"""References from a framework. An importer runs the user's function once, and writes down each
step as `define` text. Derivatives, budgets and verdicts all come from that text, in the program."""

import importlib

from opcheck.calling import Unsupported
from opcheck.importing.importer import Importer
from opcheck.importing.script import CannotImport
from opcheck.versions import require_supported

NAMES = ("torch", "jax")


def load(framework: str) -> Importer:
    if framework not in NAMES:
        raise CannotImport(f"a reference must be PyTorch or JAX code, but this is {framework}")
    try:
        require_supported(framework)
    except Unsupported as error:
        raise CannotImport(str(error)) from None
    importer: Importer = importlib.import_module(f"{__name__}.{framework}_importer").Importer()
    return importer
