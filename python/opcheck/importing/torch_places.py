"""Finds the module and the line of the user's code that a PyTorch op is called from."""

import os
import sys
from types import CodeType, FrameType
from typing import Any

import torch

from opcheck.importing.script import SourcePlace, is_users

_LIBRARIES = [os.path.dirname(torch.__file__)]


class Locator:
    def __init__(self, outermost: CodeType, paths: dict[Any, str]) -> None:
        """The frames of `outermost`, and those that called it, are not looked at. `paths` are those
        of the modules that are known beforehand."""
        self._known = {id(module): path for module, path in paths.items()}
        self._outermost = outermost
        self._paths: dict[int, tuple[Any, dict[int, str]]] = {}  # of each model's modules

    def __call__(self) -> SourcePlace:
        modules = []
        file, line = "", 0
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_code is not self._outermost:
            if frame.f_code.co_name in ("_call_impl", "forward"):
                modules.append(frame.f_locals.get("self"))
            if not file and is_users(frame.f_code.co_filename, _LIBRARIES):
                file, line = os.path.basename(frame.f_code.co_filename), frame.f_lineno
            frame = frame.f_back
        modules = [each for each in modules if isinstance(each, torch.nn.Module)]
        return SourcePlace(self._path(modules) if modules else "", file, line)

    def _path(self, modules: list[Any]) -> str:
        """Of the innermost module that is part of the outermost one."""
        model = modules[-1]
        if id(model) in self._known:
            # A module that several layers share counts as part of the one that calls it.
            path = ""
            for each in reversed(modules):
                own = self._known.get(id(each), "")
                path = own if not path or own.startswith(f"{path}.") else path
            return path
        if id(model) not in self._paths:
            self._paths[id(model)] = model, {id(x): name for name, x in model.named_modules()}
        paths = self._paths[id(model)][1]
        return next(paths[id(each)] for each in modules if id(each) in paths)
