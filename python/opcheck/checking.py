"""Prepares a call of `check` or `hunt`, and runs the program on it."""

import contextlib
import sys
import tempfile
import warnings
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from opcheck import frameworks
from opcheck.calling import lies_under, parameters_of
from opcheck.emulation.switch import emulate_cuda, is_emulating
from opcheck.holdings import holdings_of
from opcheck.importing.nests import leaves
from opcheck.importing.reference import Reference
from opcheck.importing.script import CannotImport
from opcheck.isolation import turns
from opcheck.running import SpecError, UnverifiedWarning, verified_report
from opcheck.spec import gpu_of, is_on_gpu, is_tensor, make_spec, name_of, reference_spec, title_of
from opcheck.worker import Given


def bound_reference(
    function: Callable[..., Any], framework: str | None, case: dict[str, Any]
) -> Reference:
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
    for key in ("no_grad", "may_overwrite", "fixed"):
        if case.get(key):
            case[key] = [x for name in _names(case, key) for x in reference.inputs_under(name)]
    return reference


def _names(case: dict[str, Any], key: str) -> list[str]:
    names = case.get(key) or []
    return [names] if isinstance(names, str) else list(names)


def _take_own_names(
    case: dict[str, Any], held: list[str], inputs: Collection[str], stated: list[str]
) -> tuple[str, ...]:
    """`no_grad` and `fixed` may name parameters that only the kernel has. The program knows nothing
    of those, so they leave the case."""

    def is_own(name: Any) -> bool:
        return any(lies_under(each, name) for each in held)

    for key in ("no_grad", "fixed"):
        if case.get(key):
            case[key] = [name for name in _names(case, key) if name in inputs or not is_own(name)]
    return tuple(filter(is_own, stated))


def _prepare(
    function: Callable[..., Any],
    reference: Callable[..., Any] | None,
    framework: str | None,
    case: dict[str, Any],
    folder: Path,
) -> tuple[Given, str]:
    """What the kernel's calls need to know, and the spec."""
    inputs = case.get("inputs")
    held = [x for x in holdings_of(function, {}, is_tensor).leaves if is_tensor(x.value)]
    examples = [each for _, each in leaves(inputs)] + [x.value for x in held if x.is_parameter]
    on_gpu = [each for each in examples if is_on_gpu(each)]
    if on_gpu and "device" not in case.get("sweep", {}):
        case.setdefault("device", "cuda")
    given = Given(function=function, gpu=gpu_of(on_gpu[0]) if on_gpu else None)
    given.is_trained = any(getattr(each, "requires_grad", False) for _, each in leaves(inputs))
    stated = _names(case, "no_grad") + _names(case, "fixed")
    if reference is None:
        if inputs is not None and not isinstance(inputs, dict):
            raise SpecError(
                "without a reference, inputs must be a dict of tensors or shapes by name"
            )
        given.framework = framework or frameworks.recognise(function, inputs or {})
        given.exempt = _take_own_names(case, [x.name for x in held], inputs or {}, stated)
        return given, make_spec(function, case, folder)
    given.reference = bound = bound_reference(reference, framework, case)
    given.framework = bound.framework
    given.exempt = _take_own_names(case, [x.name for x in held], bound.names(), stated)
    has_dtype = "dtype" in case or "dtype" in case.get("sweep", {})
    bound.pair_with(function, _names(case, "fixed"), has_dtype)
    return given, reference_spec(name_of(reference), case, folder)


def _emulation_for(case: dict[str, Any]) -> contextlib.ExitStack:
    """The reference may ask for a GPU too, so emulation begins before that is traced."""
    if is_emulating() and "device" not in case.get("sweep", {}):
        case.setdefault("device", "emulated")
    is_needed = case.get("device") == "emulated" and "torch" in sys.modules
    return emulate_cuda() if is_needed else contextlib.ExitStack()


def run(subcommand: str, keywords: dict[str, Any]) -> dict[str, Any]:
    """`keywords` are all parameters of `check` or `hunt`."""
    __tracebackhide__ = True
    case = {key: value for key, value in keywords.items() if value is not None}
    function, reference = case.pop("function", None), case.pop("reference", None)
    framework, isolate = case.pop("framework", None), case.pop("isolate", None)
    limits = [f"--{key}={case.pop(key)}" for key in ("trials", "time") if key in case]
    if not callable(function):
        raise SpecError(f"the first argument must be a function, but is {function!r}")
    if framework is not None and framework not in frameworks.NAMES:
        raise SpecError(f"framework must be one of {', '.join(frameworks.NAMES)}")
    if not isinstance(isolate, int | float) or not 0 <= isolate < 1e6:
        raise SpecError("isolate must be True, False or the seconds that a call may take")
    with tempfile.TemporaryDirectory(prefix="opcheck-") as name, _emulation_for(case):
        folder = Path(name)
        try:
            with turns.lock:
                given, spec = _prepare(function, reference, framework, case, folder)
                if subcommand == "hunt" and given.reference is not None:
                    given.reference.declare_scalars()
        except (TypeError, ValueError, CannotImport) as error:
            raise SpecError(str(error)) from None
        (folder / "case.json").write_text(spec)
        command = [subcommand, *limits, "case.json", f"--impl=caller:{title_of(function)}"]
        command += ["--jobs=1", "--timeout=1e9"]  # A call in this process cannot be stopped.
        report = verified_report(command, folder, given, isolate)
    for gap in _gaps(report, given):
        warnings.warn(f"{title_of(function)}: {gap}", UnverifiedWarning, stacklevel=4)
    return report


def _gaps(report: dict[str, Any], given: Given) -> list[str]:
    passed = [each for each in report["cases"] if each["status"] == "passed"]
    gaps = [
        f"no backward pass was checked, since {each['not_implemented']}. "
        "State order=0 if it has none"
        for each in passed
        if each["order"] == 0 and "not_implemented" in each and given.framework != "numpy"
    ]
    gaps += [
        f"{x['id']} was skipped: {x['reason']}" for x in report["cases"] if x["status"] == "skipped"
    ]
    if all(each.get("empty") and "hunt" not in each for each in passed):
        gaps.append("all its results are empty")
    return list(dict.fromkeys(gaps))
