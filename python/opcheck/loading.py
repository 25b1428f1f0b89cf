"""The user's files, and the user's part of a traceback."""

import importlib.machinery
import importlib.util
import os
import re
import sys
import traceback
from pathlib import Path
from types import CodeType
from typing import Any


def path_of(text: str) -> Path:
    """Undoes path_text of specs/case.h."""
    return Path(re.sub("[\U0010ff80-\U0010ffff]", lambda m: chr(ord(m[0]) - 0x102300), text))


class _FreshLoader(importlib.machinery.SourceFileLoader):
    """Cached bytecode would hide an edit that keeps a file's size and its second."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


def _lies_in(module: Any, folder: Path) -> bool:
    places = [*getattr(module, "__path__", ()), getattr(module, "__file__", None) or "/"]
    return any(Path(each).parent == folder for each in places)


class _Files:
    """Each file sees its neighbours as `python FILE` would, also where another folder has modules
    of the same names."""

    def __init__(self) -> None:
        self._loaded: dict[Path, Any] = {}
        self._folder: Path | None = None
        self._set_aside: dict[Path, dict[str, Any]] = {}  # by each folder that was entered

    def load(self, file: Path) -> Any:
        self._enter(file.resolve().parent)
        if file not in self._loaded:
            name = f"opcheck_user_{len(self._loaded)}"
            loader = _FreshLoader(name, str(file))
            spec = importlib.util.spec_from_file_location(name, file, loader=loader)
            assert spec is not None
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            loader.exec_module(module)
            self._loaded[file] = module
        return self._loaded[file]

    def _enter(self, folder: Path) -> None:
        if folder == self._folder:
            return
        if self._folder is None:
            sys.path_hooks.insert(0, self._finder)
        self._folder = folder
        sys.path[:] = [str(folder), *(each for each in sys.path if each != str(folder))]
        sys.path_importer_cache.pop(str(folder), None)
        own = self._set_aside.pop(folder, {})
        names = {each.removesuffix(".py") for each in os.listdir(folder)}
        for other, modules in self._set_aside.items():
            hidden = {name for name in names if _lies_in(sys.modules.get(name), other)}
            for name in [each for each in sys.modules if each.split(".")[0] in hidden]:
                modules[name] = sys.modules.pop(name)
        sys.modules.update(own)
        self._set_aside[folder] = {}

    def _finder(self, path: str) -> Any:
        inside = any(Path(path).is_relative_to(each) for each in self._set_aside)
        if not inside or "site-packages" in path or not os.path.isdir(path):
            raise ImportError
        machinery = importlib.machinery
        return machinery.FileFinder(
            path,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (_FreshLoader, machinery.SOURCE_SUFFIXES),
        )


_files = _Files()


def load_file(file: str) -> Any:
    """Until another is asked for, imports find this file's neighbours."""
    return _files.load(path_of(file))


def users_traceback(error: BaseException) -> str:
    ours = (str(Path(__file__).parent), "<frozen")
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(ours)
    ]
    lines = [*traceback.format_exception_only(error), *traceback.format_list(frames[-12:])]
    return "".join(lines).rstrip().encode(errors="backslashreplace").decode()
