"""Finds the opcheck program, which does all the judging."""

import os
import sys
from pathlib import Path


def program_path() -> Path:
    package = Path(__file__).resolve().parent
    # In a wheel it lies in the package. In a build or an installed tree, the package lies in
    # lib/opcheck/python.
    for root in (package, *package.parents[3:4]):
        if (root / "bin" / "opcheck").is_file():
            return root / "bin" / "opcheck"
    raise FileNotFoundError(f"{package} has no opcheck program. Install the package with pip.")


def main() -> None:
    """The `opcheck` command. Frameworks are looked for in the Python that it came with."""
    os.environ.setdefault("OPCHECK_PYTHON", sys.executable)
    os.execv(program_path(), ["opcheck", *sys.argv[1:]])
