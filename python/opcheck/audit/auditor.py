"""Records code, and has the program check the comparisons that it makes."""

import contextlib
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import IO, Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from opcheck.audit.arrays import as_tensors
from opcheck.audit.comparisons import Comparison
from opcheck.audit.formula import Formula, Reading
from opcheck.audit.gradients import watching_gradients
from opcheck.audit.kernels import watching_kernels
from opcheck.audit.memory import has_memory
from opcheck.audit.program import Program, ProgramLost
from opcheck.audit.replay import require_room
from opcheck.audit.sides import NoReference, Side, references
from opcheck.audit.steps import Unchecked
from opcheck.audit.tape import Tape
from opcheck.emulation.switch import device_of
from opcheck.frameworks.base import SHORT_NAMES
from opcheck.importing.script import CannotImport
from opcheck.models.store import write_elements
from opcheck.spec import dtype_name

DEFAULT_MEMORY = 4e9

# The innermost is the one that opcheck.assert_close uses.
active: list["Auditor"] = []


@dataclass
class Test:
    id: str = ""
    repro: str = ""
    precision: Mapping[str, Any] = field(default_factory=dict)
    exempt: str = ""  # the reason
    count: int = 0  # of its comparisons so far


@dataclass
class Finding:
    request: dict[str, Any]  # without its readings
    case: dict[str, Any]  # for the report
    text: str
    is_raised: bool = False  # by opcheck.assert_close, if it is no pass

    @property
    def held(self) -> bool:
        """Whether the comparison did, as the test saw it."""
        return self.case["status"] != "failed" if self.is_raised else bool(self.request["held"])


def _callers() -> set[CodeType]:
    codes = set()
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        codes.add(frame.f_code)
        frame = frame.f_back
    return codes


def _written(tensor: Any, file: IO[bytes]) -> dict[str, Any]:
    if dtype_name(tensor.dtype) not in SHORT_NAMES:
        raise Unchecked(f"{dtype_name(tensor.dtype)} tensors cannot be imported")
    entry = {"shape": list(tensor.shape), "dtype": SHORT_NAMES[dtype_name(tensor.dtype)]}
    offset = file.seek((file.tell() + 7) // 8 * 8)
    write_elements(tensor, file)
    return entry | {"offset": offset}


def _entry_of(reading: Reading, file: IO[bytes]) -> dict[str, Any]:
    return {
        "statements": reading.statements,
        "inputs": [{"name": name} | _written(x, file) for name, x in reading.inputs.items()],
        "own": _written(reading.own, file),
        "got": _written(reading.got, file),
        "computed": [SHORT_NAMES.get(dtype_name(each), "f64") for each in reading.computed],
        "order": reading.order,
        "source": reading.source,
        "device": device_of([reading.got]),
    }


def _reason(error: Exception) -> str:
    if isinstance(error, Unchecked | CannotImport):
        return str(error)
    return f"the reference could not be replayed: {type(error).__name__}: {error}"


class Auditor:
    def __init__(self, program: Program, memory: float = DEFAULT_MEMORY, root: str = "") -> None:
        """`memory` is the limit in bytes for one check. The tape may take half as much again.
        Places are given from the folder `root`."""
        self.program = program
        self.tape = Tape(memory / 2)
        self.test = Test()
        self.findings: list[Finding] = []
        self._memory = memory
        self._root = root

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        active.append(self)
        try:
            with (
                watching_kernels(self.tape, self._memory / 2),
                watching_gradients(self.tape),
                self.tape.running(),
            ):
                yield
        finally:
            active.pop()

    def skipped(self, request: dict[str, Any], why: str) -> Finding:
        answer = self.program.ask(request | {"skipped": why})
        return Finding(request, answer["case"], answer["text"])

    def check(self, comparison: Comparison, precision: Mapping[str, Any] | None = None) -> Finding:
        """Only while it is recording."""
        test, frame = self.test, comparison.frame
        test.count += 1
        file = frame.f_code.co_filename
        is_inside = self._root and file.startswith(self._root + os.sep)
        file = os.path.relpath(file, self._root) if is_inside else os.path.basename(file)
        place = f"{file}:{frame.f_lineno}"
        request = {
            "id": f"{test.id or place}#{test.count}",
            "function": test.id.partition("[")[0] or frame.f_code.co_name,
            "place": place,
            "repro": test.repro,
            "held": None if comparison.is_ours else comparison.held,
            "tolerance": comparison.tolerance,
            "precision": {**test.precision, **(precision or {})},
            "memory": self._memory,
        }
        try:
            if test.exempt:
                raise NoReference(f"it is exempt: {test.exempt}")
            finding = self._checked(comparison, request)
        except NoReference as reason:
            finding = self.skipped(request, str(reason))
        finding.is_raised = comparison.is_ours
        self.findings.append(finding)
        return finding

    def _checked(self, comparison: Comparison, request: dict[str, Any]) -> Finding:
        with tempfile.NamedTemporaryFile(prefix="opcheck-") as file:
            try:
                readings = self._readings(comparison, file)
            except NoReference:
                raise
            except Exception as error:
                readings = [{"unchecked": _reason(error)}]
            file.flush()
            try:
                answer = self.program.ask(request | {"data": file.name, "readings": readings})
            except (ProgramLost, OSError) as error:
                readings = [{"unchecked": str(error)}]
                answer = self.program.ask(request | {"data": os.devnull, "readings": readings})
        return Finding(request, answer["case"], answer["text"])

    def _side(self, tensor: Any) -> Side:
        if not torch.is_tensor(tensor):
            raise NoReference("one side is a Python number or a list, whose history is not known")
        if not has_memory(tensor):
            raise Unchecked("one side is no dense tensor")
        if tensor.numel() == 0:
            raise NoReference("the tensors are empty")
        with torch._C._DisableTorchDispatch():
            return Side(tensor.detach(), self.tape.memory.use(tensor).value)

    def _readings(self, comparison: Comparison, file: IO[bytes]) -> list[dict[str, Any]]:
        if self.tape.failure:
            raise Unchecked(self.tape.failure)
        actual, expected = as_tensors([comparison.actual, comparison.expected], self.tape.in_numpy)
        sides = self._side(actual), self._side(expected)
        require_room([each.value for each in sides], self._memory)
        callers, exports, readings = _callers(), list(self.tape.exports), []
        with _apart_from_the_test():
            for reference, kernel in references(
                *sides, comparison.is_ordered, exports, self._memory
            ):
                try:
                    reading = Formula(reference, kernel, callers).reading(self._memory)
                    readings.append(_entry_of(reading, file))
                except Exception as error:
                    readings.append({"unchecked": _reason(error)})
        return readings


@contextlib.contextmanager
def _apart_from_the_test() -> Iterator[None]:
    with (
        _disable_current_modes(),
        torch._C._DisableAutocast(),
        torch.inference_mode(False),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        yield
