"""Serves kernel calls for a Python function. checker/worker/protocol.h gives the protocol."""

import importlib.util
import json
import mmap
import re
import socket
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from opcheck import frameworks
from opcheck.calling import Unsupported, WrongResult, as_op
from opcheck.frameworks.base import Framework, Place

_SOCKET = 3
_ARENA = 4
# How the frameworks say that they cannot differentiate something.
_NO_DERIVATIVE = re.compile(
    r"not implemented|differentiate twice|double backward|do(es)? not support (JVP|autodiff)"
    r"|no autograd formula|[Dd]ifferentiation rule|TracerArrayConversionError|doesn't have any grad"
    r"|must implement either the backward|Linearization failed|cannot be differentiated"
)


def _load_function(file: str, name: str) -> Any:
    path = Path(file)
    module = sys.modules.get("opcheck_user")
    if module is None:
        # Last, so that a kernel's folder cannot hide a library.
        sys.path.append(str(path.parent))
        spec = importlib.util.spec_from_file_location("opcheck_user", path)
        if spec is None or spec.loader is None:
            raise ImportError(f"{file} is not a Python file")
        module = sys.modules["opcheck_user"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return getattr(module, name, None)


def _users_traceback(error: BaseException) -> str:
    ours = (str(Path(__file__).parent), "<frozen")
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(ours)
    ]
    lines = [*traceback.format_exception_only(error), *traceback.format_list(frames[-12:])]
    return "".join(lines).rstrip()


class Server:
    """Serves one implementation: `function`, or else the one that each request names."""

    def __init__(
        self, arena: int, framework: str = "", function: Callable[..., Any] | None = None
    ) -> None:
        self._arena = arena
        self._memory: mmap.mmap | None = None
        self._name = framework
        self._function = function
        self._framework: Framework | None = None
        self._is_own = False

    def serve(self, channel: socket.socket) -> None:
        with channel.makefile("rb") as requests:
            while header := requests.read(4):
                request = json.loads(requests.read(int.from_bytes(header, "little")))
                reply = self._open(request["open"]) if "open" in request else self._call(request)
                data = json.dumps(reply).encode()
                channel.sendall(len(data).to_bytes(4, "little") + data)

    def _open(self, request: dict[str, Any]) -> dict[str, Any]:
        name = self._name or request["name"]
        case = json.loads(request["spec"])["cases"][0]
        try:
            backend = frameworks.load(name)
        except ImportError as error:
            return {"highest_order": -1, "reason": f"{sys.executable} has no {name}: {error}"}
        function = self._function
        self._is_own = function is None and not request["file"]
        if self._is_own:
            function = (
                frameworks.own_op(name, case["op"]) if '"ops"' not in request["spec"] else None
            )
            if function is None:
                return {"highest_order": -1, "reason": f"{name} has no op {case['op']}"}
        elif function is None:
            wanted = request["function"] or case["op"]
            try:
                function = _load_function(request["file"], wanted)
            except Exception as error:
                return {"error": f"cannot load {request['label']}: {_users_traceback(error)}"}
            if not callable(function):
                hint = f"Name one, as in {name}:{Path(request['file']).name}:FUNCTION."
                return {"error": f"{request['file']} has no function {wanted}. {hint}"}
        try:
            function = backend.compile_source(function) if request["compiled"] else function
            self._framework = backend(
                as_op(function, request, case["attrs"]), request, self._is_own
            )
        except Unsupported as error:
            return {"highest_order": -1, "reason": str(error)}
        return {"highest_order": backend.highest_order, "reason": f"{name} has no autodiff"}

    def _call(self, request: dict[str, Any]) -> dict[str, str]:
        assert self._framework is not None
        if self._memory is None or len(self._memory) != request["arena"]:
            self._memory = mmap.mmap(self._arena, request["arena"])
        memory = self._memory
        inputs, outputs = (
            [None if each[0] is None else Place(memory, *each) for each in request[key]]
            for key in ("inputs", "outputs")
        )
        try:
            self._framework.call(request["call"], inputs, outputs)
        except Exception as error:
            return self._refusal(error, request["call"])
        return {"status": "done", "message": ""}

    def _refusal(self, error: Exception, order: int) -> dict[str, str]:
        text = f"{type(error).__name__}: {error}"
        lacks = isinstance(error, Unsupported | NotImplementedError)
        lacks = lacks or (order > 0 and _NO_DERIVATIVE.search(text) is not None)
        # A framework that refuses loudly has given no wrong result.
        if lacks or (self._is_own and not isinstance(error, AssertionError)):
            reason = " ".join(str(error).split())[:300] or type(error).__name__
            return {"status": "unsupported", "message": reason}
        message = str(error) if isinstance(error, WrongResult) else _users_traceback(error)
        return {"status": "error", "message": message}


def main() -> None:
    Server(_ARENA).serve(socket.socket(fileno=_SOCKET))
