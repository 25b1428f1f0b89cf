"""Serves kernel calls for a Python function. checker/worker/protocol.h gives the protocol."""

import contextlib
import functools
import gc
import json
import mmap
import os
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opcheck import frameworks
from opcheck.calling import Kernel, Unavailable, Unsupported, parameters_of, ruled_out
from opcheck.emulation.launching import Session, collecting
from opcheck.emulation.switch import emulate_cuda
from opcheck.frameworks.base import LONG_NAMES, Framework, Place
from opcheck.importing.kernel import KernelOfReference
from opcheck.importing.reference import Reference
from opcheck.importing.script import CannotImport
from opcheck.importing.service import References
from opcheck.isolation import isolated, turns
from opcheck.loading import load_file, users_traceback
from opcheck.refusals import EMULATION_HINT, NEEDS_GPU, reply_on_gpu, reply_to
from opcheck.seeds import Generators, shared_seed
from opcheck.triton_patches.interpreter import Choices

_SOCKET = 3
_ARENA = 4

Answer = Callable[[dict[str, Any]], dict[str, Any]]


class _NoFunction(Exception):
    pass


def serve(channel: socket.socket, answer: Answer) -> None:
    with channel.makefile("rb") as requests:
        while header := requests.read(4):
            request = json.loads(requests.read(int.from_bytes(header, "little")))
            data = json.dumps(answer(request)).encode()
            channel.sendall(len(data).to_bytes(4, "little") + data)


def is_about_layers(request: dict[str, Any]) -> bool:
    """Such a question goes to the process that has the kernel, as well as the reference."""
    return str(request.get("ask")).startswith("model_")


@functools.cache
def _load_for_good(name: str) -> type[Framework]:
    """Searching a framework for garbage takes a fifth of its import, and it never becomes any."""
    gc.disable()
    try:
        return frameworks.load(name)
    finally:
        gc.freeze()
        gc.enable()


def _told_dtype(function: Any, backend: type[Framework], request: dict[str, Any]) -> dict[str, Any]:
    """Codes do not show what dtype their product should have, so a function may ask for it."""
    names = [each.name for each in parameters_of(function) or []]
    if not request["has_formats"] or "out_dtype" not in names:
        return {}
    return {"out_dtype": backend.dtype_named(LONG_NAMES[request["outputs"][0]["dtype"]])}


@dataclass
class Given:
    """What the caller of `check` has said."""

    framework: str = ""
    function: Callable[..., Any] | None = None
    reference: Reference | None = None
    gpu: int | None = None  # the one that the examples lie on
    is_trained: bool = False  # an example requires a gradient
    exempt: tuple[str, ...] = ()  # the kernel's own parameters that need no gradient
    model: Any = None  # of `compare`: a model, or a dict of what one recorded


class Server:
    """Serves one implementation: the given function, or else the one that each request names."""

    def __init__(self, arena: int, given: Given) -> None:
        self._given = given
        self._references = References(given.reference)
        self._arena = arena
        self._memory: mmap.mmap | None = None
        self._name = given.framework
        self._function = given.function
        self._framework: Framework | None = None
        self._is_own = False
        self._models: Any = None
        self._generators: Generators | None = None
        self._emulation = contextlib.ExitStack()

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        with turns.lock:
            if is_about_layers(request):
                return self._answer_about_layers(request)
            if "ask" in request:
                return self._references.answer(request)
            if "open" in request:
                return self._open(request["open"])
            with isolated() as effects:
                reply = self._emulate(request) if "emulation" in request else self._call(request)
        return reply | {"contaminated": True} if effects.contaminated else reply

    def _answer_about_layers(self, request: dict[str, Any]) -> dict[str, Any]:
        if request["ask"] == "model_progress":
            print(f"opcheck: {request['text']}", file=sys.stderr, flush=True)
            return {}
        if request["ask"] == "model_close":
            self._models = None
            return {}
        if self._models is None:
            try:
                frameworks.load("torch")
            except (ImportError, Unsupported) as error:
                return {"error": f"{sys.executable} has no usable torch: {error}"}
            from opcheck.models.service import Models

            self._models = Models(self._given.reference, self._given.model)
        with isolated():
            kernel = self._framework and self._framework.kernel
            answer: dict[str, Any] = self._models.answer(request, kernel)
        return answer

    def close(self) -> None:
        with turns.lock:
            if self._framework is not None:
                self._framework.kernel.close()
            self._emulation.close()

    def _open(self, request: dict[str, Any]) -> dict[str, Any]:
        self.close()
        name = self._name or request["name"]
        if self._given.gpu is not None:
            request["place"] = self._given.gpu
        case = json.loads(request["spec"])["cases"][0]
        if request["device"] == "emulated" and self._function is None:
            os.environ.pop("TRITON_INTERPRET", None)
        try:
            # A caller's process is not ours to change.
            backend = _load_for_good(name) if self._function is None else frameworks.load(name)
        except ImportError as error:
            return {"highest_order": -1, "reason": f"{sys.executable} has no {name}: {error}"}
        except Unsupported as error:
            return {"error": f"{error}."}
        self._is_own = self._function is None and not request["file"]
        source = request["reference"]
        if source is not None and source["framework"] not in (name, "caller"):
            source = None
        try:
            if request["device"] == "emulated":
                self._start_emulation(name, backend)
            function = self._find(name, request, case["op"], source)
            limits = {} if self._is_own else ruled_out(function, request["inputs"], case)
            function = backend.compile_source(function) if request["compiled"] else function
            attributes = case["attrs"] | _told_dtype(function, backend, request)
            if source is None:
                kernel = Kernel(function, request, attributes)
            else:
                reference = self._references.find(source)
                kernel = KernelOfReference(reference, function, request, case, attributes)
            kernel.exempt = self._given.exempt
            self._framework = backend(kernel, request, self._is_own)
            if request["file"]:
                load_file(request["file"])  # for what it imports when it is called
        except Unsupported as error:
            return {"highest_order": -1, "reason": str(error)}
        except Unavailable as error:
            return {"highest_order": -1, "reason": str(error), "is_unavailable": True}
        except (CannotImport, _NoFunction) as error:
            return {"error": f"{error}."}
        except Exception as error:
            if NEEDS_GPU.search(str(error)):
                return {"highest_order": -1, "reason": f"it needs a GPU to load. {EMULATION_HINT}"}
            return {"error": f"cannot load {request['label']}: {users_traceback(error)}"}
        return {
            "highest_order": backend.highest_order,
            "reason": f"{name} has no autodiff",
            "sees_strides": backend.sees_strides,
            "has_guards": backend.has_guards,
            "unguarded": self._framework.unguarded,
            "has_training_mode": backend.has_training_mode and not self._is_own,
            "has_no_grad_mode": backend.has_no_grad_mode and not self._is_own,
            "is_trained": self._given.is_trained,
            **limits,
            **kernel.support,
        }

    def _start_emulation(self, name: str, backend: type[Framework]) -> None:
        if self._is_own or not backend.can_be_emulated:
            raise Unsupported(f"the emulator runs Triton's kernels, and not {name}'s own")
        self._emulation = emulate_cuda()

    def _emulate(self, request: dict[str, Any]) -> dict[str, Any]:
        session = Session(**request["emulation"], configuration=request["configuration"])
        with collecting(session):
            reply = self._call(request)
        if reply["status"] == "done":
            notes = [reply["message"], session.note()]
            reply["message"] = "; ".join(filter(None, notes))
        return reply | session.reply()

    def _find(self, name: str, request: dict[str, Any], op: str, source: Any) -> Any:
        if self._function is not None:
            return self._function
        if self._is_own and source is not None:
            return self._references.find(source).function
        if self._is_own:
            function = frameworks.own_op(name, op) if '"ops"' not in request["spec"] else None
            if function is None:
                raise Unsupported(f"{name} has no op {op}")
            return function
        module = load_file(request["file"])
        is_solution = source is not None and hasattr(module, "ModelNew")
        wanted = request["function"] or ("ModelNew" if is_solution else op)
        function = getattr(module, wanted, None)
        if not callable(function):
            hint = f"Name one, as in {name}:{Path(request['file']).name}:FUNCTION"
            raise _NoFunction(f"{request['file']} has no function {wanted}. {hint}")
        return function if source is None else self._references.solution(source, function)

    def _drawing(self, draws: dict[str, Any] | None) -> contextlib.AbstractContextManager[None]:
        """`draws` is as checker/worker/harness.h has it, for a random op."""
        assert self._framework is not None
        kernel = self._framework.kernel
        if draws is None:
            kernel.seed = None
            return contextlib.nullcontext()
        kernel.seed = shared_seed(draws["seed"]) if draws["kind"] == "shared" else draws["seed"]
        if draws["kind"] == "next" and self._generators is not None:
            return self._generators.running(None)
        self._generators = Generators(kernel.generators())
        return self._generators.running(kernel.seed)

    def _call(self, request: dict[str, Any]) -> dict[str, Any]:
        assert self._framework is not None
        if self._memory is None or len(self._memory) != request["arena"]:
            self._memory = mmap.mmap(self._arena, request["arena"])
        memory = self._memory
        framework = self._framework
        inputs, outputs, saved, framework.between = (
            [None if each[0] is None else Place(memory, *each) for each in request[key]]
            for key in ("inputs", "outputs", "saved", "between")
        )
        framework.used = request["used"]
        framework.choices = choices = Choices(request["configuration"], request["reads_past"])
        framework.trained, framework.is_no_grad = request.get("trained"), "no_grad" in request
        try:
            with self._drawing(request.get("draws")):
                framework.call(
                    request["call"], inputs, outputs, saved if "draws" in request else []
                )
        except Exception as error:
            reply = reply_on_gpu(error, framework.lasting_error()) if framework.on_gpu else None
            reply = reply or reply_to(error, request["call"], self._is_own)
            return reply | {"dtypes": framework.result_dtypes, "chosen": choices.chosen}
        return {
            "status": "done",
            "message": framework.note(),
            "configurations": choices.configurations,
            "chosen": choices.chosen,
            "has_jvp": framework.has_own_jvp,
            "has_forward_results": framework.has_forward_results,
            "unchecked": framework.unchecked,
            "attached": [framework.outputs[i]["name"] for i in framework.attached],
        }


def main() -> None:
    serve(socket.socket(fileno=_SOCKET), Server(_ARENA, Given()).answer)
