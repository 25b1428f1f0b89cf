"""check and hunt. The program runs as a child, and this process serves its kernel calls."""

import contextlib
import json
import os
import re
import socket
import subprocess
import tempfile
import unittest
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from opcheck import frameworks
from opcheck.calling import parameters_of
from opcheck.child import Child
from opcheck.importing.nests import leaves
from opcheck.importing.reference import Reference
from opcheck.importing.script import CannotImport
from opcheck.program import program_path
from opcheck.spec import is_on_gpu, is_tensor, make_spec, name_of, reference_spec, title_of
from opcheck.worker import Answer, Server, serve

_ISOLATED_SECONDS = 60.0


class SpecError(ValueError):
    """The arguments do not make a case."""


class NotVerified(AssertionError):
    """The function failed, or got no verdict. `report` is the JSON report."""

    report: dict[str, Any]


class Skipped(NotVerified, unittest.SkipTest):
    """Nothing could run here. pytest and unittest count the test as skipped."""


class UnverifiedWarning(UserWarning):
    """The function passed, but a part of it was not judged."""


def check(
    function: Callable[..., Any],
    *,
    reference: Callable[..., Any] | None = None,
    framework: str | None = None,
    isolate: bool | float = False,
    **case: Any,
) -> dict[str, Any]:
    """Checks `function`, and raises AssertionError unless it is verified.

    `reference` is a PyTorch or JAX function or module that says what it should do, and `inputs` are
    the arguments of both. Without one, give a library `op`, or `define` and as needed `outputs`,
    `in_place` and `aux`. The other keywords are those of a case in a spec: dtype, order, sweep and
    so on. `framework` is torch, jax, paddle, mindspore or numpy, if the function does not show
    which. With `isolate` it runs in a child process, where a crash is a failure and a call may take
    60 seconds, or as many as `isolate` says. Returns the JSON report.
    """
    __tracebackhide__ = True
    return _run(["run"], function, reference, framework, isolate, case)


def hunt(
    function: Callable[..., Any],
    *,
    reference: Callable[..., Any] | None = None,
    trials: int | None = None,
    time: float | None = None,
    framework: str | None = None,
    isolate: bool | float = False,
    **case: Any,
) -> dict[str, Any]:
    """Like `check`, but searches around the case for `trials` trials or `time` seconds."""
    __tracebackhide__ = True
    limits = [f"--{key}={n}" for key, n in (("trials", trials), ("time", time)) if n is not None]
    return _run(["hunt", *limits], function, reference, framework, isolate, case)


def _bind(function: Callable[..., Any], framework: str | None, case: dict[str, Any]) -> Reference:
    """Takes the arguments out of the case. Those that are given as shapes stay."""
    inputs = case.pop("inputs", None)
    if not callable(function) or "define" in case:
        raise SpecError("reference must be a function or a module, and stands in place of define")
    if is_tensor(inputs):
        inputs = (inputs,)
    if not isinstance(inputs, dict | list | tuple):
        raise SpecError("inputs must be a tuple of the reference's arguments, or a dict of them")
    examples = {str(path): each for path, each in leaves(inputs)}
    names = [each.name for each in parameters_of(getattr(function, "forward", function)) or []]
    swept = {key: each[0] for key, each in case.get("sweep", {}).items() if key in names and each}
    reference = Reference.on_examples(
        function,
        framework or frameworks.recognise(function, examples),
        inputs,
        swept | case.get("attrs", {}),
    )
    case["inputs"] = reference.entries
    for key in ("no_grad", "may_overwrite"):
        if case.get(key):
            given = [case[key]] if isinstance(case[key], str) else case[key]
            case[key] = [each for name in given for each in reference.inputs_under(name)]
    return reference


def _run(
    words: Sequence[str],
    function: Callable[..., Any],
    reference: Callable[..., Any] | None,
    framework: str | None,
    isolate: bool | float,
    case: dict[str, Any],
) -> dict[str, Any]:
    __tracebackhide__ = True
    if not callable(function):
        raise SpecError(f"the first argument must be a function, but is {function!r}")
    if framework is not None and framework not in frameworks.NAMES:
        raise SpecError(f"framework must be one of {', '.join(frameworks.NAMES)}")
    if not isinstance(isolate, int | float) or not 0 <= isolate < 1e6:
        raise SpecError("isolate must be True, False or the seconds that a call may take")
    with tempfile.TemporaryDirectory(prefix="opcheck-") as name:
        folder = Path(name)
        examples = [each for _, each in leaves(case.get("inputs") or {})]
        examples += [each for _, each in _parameters_behind(function)]
        if "device" not in case.get("sweep", {}) and any(map(is_on_gpu, examples)):
            case.setdefault("device", "cuda")
        try:
            if reference is None:
                framework = framework or frameworks.recognise(function, case.get("inputs") or {})
                bound, spec = None, make_spec(function, case, folder)
            else:
                bound = _bind(reference, framework, case)
                framework, spec = bound.framework, reference_spec(name_of(reference), case, folder)
        except (TypeError, ValueError, CannotImport) as error:
            raise SpecError(str(error)) from None
        (folder / "case.json").write_text(spec)
        command = [*words, "case.json", f"--impl=caller:{title_of(function)}", "--json=report"]
        with _answering(framework, function, bound, isolate) as (arena, answer):
            code = _serve(command, folder, arena, answer)
        text = (folder / "output").read_text(errors="replace")
        if code not in (0, 1, 3):
            # The places in a spec that the caller never saw say nothing.
            place = r"\Acase\.json\S* (cases\[0\]: |ops\.\w+\.reference: )?"
            raise SpecError(re.sub(place, "", text))
        report: dict[str, Any] = json.loads((folder / "report").read_text())
    if code == 0:
        for gap in _gaps(report, function, framework, bound):
            warnings.warn(f"{title_of(function)}: {gap}", UnverifiedWarning, stacklevel=3)
        return report
    is_skipped = all(each["status"] == "skipped" for each in report["cases"])
    failure = (Skipped if is_skipped else NotVerified)(f"\n{text.rstrip()}{_shrunk_cases(report)}")
    failure.report = report
    raise failure


def _shrunk_cases(report: dict[str, Any]) -> str:
    """The long ones are left to the report."""
    found = [each["spec"] for each in report["cases"] if each.get("hunt", {}).get("found")]
    texts = [json.dumps(spec["cases"][0]) for spec in found]
    return "".join(
        f"\nThe shrunk case: {text}"
        if len(text) < 2000
        else '\nThe shrunk case is the "spec" in this exception\'s `report`.'
        for text in texts
    )


def _gaps(
    report: dict[str, Any], function: Callable[..., Any], framework: str, bound: Reference | None
) -> list[str]:
    passed = [each for each in report["cases"] if each["status"] == "passed"]
    notes = [note for each in passed for note in each.get("notes", [])]
    gaps = [
        f"no backward pass was checked, since {note}. State order=0 if it has none"
        for note in notes
        if note.startswith("order 1 is lacking") and framework != "numpy"
    ]
    gaps += [
        f"{x['id']} was skipped: {x['reason']}" for x in report["cases"] if x["status"] == "skipped"
    ]
    if all(each.get("empty") and "hunt" not in each for each in passed):
        gaps.append("all its results are empty")
    judged = bound.judged_in(function) if bound else set()
    names = [name for name, each in _parameters_behind(function) if id(each) not in judged]
    if names:
        gaps.append(
            f"its parameters {', '.join(names)} were not judged. "
            "Give a reference that has them too, or pass them as inputs"
        )
    return list(dict.fromkeys(gaps))


def _parameters_behind(function: Callable[..., Any]) -> list[tuple[str, Any]]:
    """Those that are trained, of the modules and tensors that it is or refers to."""

    def is_trained(thing: Any) -> bool:
        return type(thing).__name__ == "Parameter" and getattr(thing, "requires_grad", True)

    def lister(thing: Any) -> Any:  # PyTorch's and Paddle's name, then MindSpore's
        names = [x for x in ("named_parameters", "parameters_and_names") if hasattr(type(thing), x)]
        return getattr(thing, names[0]) if names else None

    found = frameworks.things_behind(function, lambda x: lister(x) is not None or is_trained(x))
    named = [
        x for each in found for x in (lister(each)() if lister(each) else [("(unnamed)", each)])
    ]
    return [(name, each) for name, each in named if getattr(each, "requires_grad", True)]


@contextlib.contextmanager
def _answering(
    framework: str, function: Callable[..., Any], bound: Reference | None, isolate: bool | float
) -> Iterator[tuple[int, Answer]]:
    """Gives the arena, and what answers the program's requests."""
    with open(os.memfd_create("opcheck"), "rb") as arena:
        served = arena.fileno(), framework, function, bound
        if not isolate:
            yield arena.fileno(), Server(*served).answer
            return
        seconds = _ISOLATED_SECONDS if isolate is True else isolate
        with contextlib.closing(Child(*served, seconds)) as child:
            yield arena.fileno(), child.answer


def _serve(words: Sequence[str], folder: Path, arena: int, answer: Answer) -> int:
    ours, theirs = socket.socketpair()
    with ours, open(folder / "output", "w") as out:
        with theirs:
            shared = {"SOCKET": theirs.fileno(), "ARENA": arena}
            # A call in this process cannot be stopped, so it has no time limit.
            child = subprocess.Popen(
                [program_path(), *words, "--jobs=1", "--timeout=1e9"],
                cwd=folder,
                env=os.environ | {f"OPCHECK_CALLER_{key}": str(n) for key, n in shared.items()},
                pass_fds=tuple(shared.values()),
                stdout=out,
                stderr=out,
            )
        try:
            serve(ours, answer)
            return child.wait()
        finally:
            child.kill()
            child.wait()
