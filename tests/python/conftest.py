"""Takes the package from the build tree, unless one is installed."""

import importlib.util
import os
import sys
from pathlib import Path

if importlib.util.find_spec("opcheck") is None:
    build = os.environ.get("OPCHECK_BUILD", Path(__file__).resolve().parents[2] / "build")
    sys.path.append(str(Path(build, "lib/opcheck/python")))
