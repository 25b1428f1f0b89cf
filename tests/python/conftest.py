"""Takes the package from the build tree, unless one is installed."""

import importlib.util
import os
import sys
from pathlib import Path

# Tests run side by side, and idle threads that spin would take the other tests' cores.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

if importlib.util.find_spec("opcheck") is None:
    build = os.environ.get("OPCHECK_BUILD", Path(__file__).resolve().parents[2] / "build")
    sys.path.append(str(Path(build, "lib/opcheck/python")))
