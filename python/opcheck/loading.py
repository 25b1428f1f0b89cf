"""The user's files, and the user's part of a traceback."""

import importlib.util
import sys
import traceback
from pathlib import Path
from typing import Any

_loaded: dict[str, Any] = {}


def load_file(file: str) -> Any:
    if file not in _loaded:
        # Last, so that a kernel's folder cannot hide a library.
        sys.path.append(str(Path(file).parent))
        name = "opcheck_user" + "_" * len(_loaded)
        spec = importlib.util.spec_from_file_location(name, file)
        if spec is None or spec.loader is None:
            raise ImportError(f"{file} is not a Python file")
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        _loaded[file] = module
    return _loaded[file]


def users_traceback(error: BaseException) -> str:
    ours = (str(Path(__file__).parent), "<frozen")
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(ours)
    ]
    lines = [*traceback.format_exception_only(error), *traceback.format_list(frames[-12:])]
    return "".join(lines).rstrip()
