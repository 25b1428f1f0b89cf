"""Answers the program's questions about references. specs/references.h gives them."""

import dataclasses
import math
import traceback
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from opcheck import importing
from opcheck.emulation.switch import emulate_cuda
from opcheck.frameworks.base import LONG_NAMES, SHORT_NAMES
from opcheck.holdings import is_number
from opcheck.importing.binding import ReferenceBinding
from opcheck.importing.draws import Draws
from opcheck.importing.importer import Seen
from opcheck.importing.memory_of_calls import Plan, plan_for
from opcheck.importing.nests import call_of, changed_name, is_changed_name
from opcheck.importing.reference import Reference
from opcheck.importing.script import CannotImport, Trace, users_line
from opcheck.loading import load_file, path_of, users_traceback
from opcheck.refusals import NEEDS_GPU
from opcheck.seeds import shared_seed
from opcheck.spec import dtype_name, is_on_gpu, strides_of


def _is_problem(module: Any) -> bool:
    return all(hasattr(module, name) for name in ("get_inputs", "get_init_inputs"))


def _made(kind: Callable[..., Any], problem: Any) -> Any:
    """A model of a problem file. The seed makes its parameters the same in every process."""
    import torch

    torch.manual_seed(0)
    return kind(*problem.get_init_inputs())


class References:
    """The one that the caller gave, or else those that requests name."""

    def __init__(self, given: Reference | None = None) -> None:
        self._given = given
        self._loaded: dict[str, Reference] = {}

    def find(self, source: dict[str, Any]) -> Reference:
        if self._given is None and repr(source) not in self._loaded:
            self._loaded[repr(source)] = self._load(source)
        if self._given is None:
            load_file(source["file"])  # for what it imports when it is called
        return self._given or self._loaded[repr(source)]

    def _load(self, source: dict[str, Any]) -> Reference:
        importing.load(source["framework"])
        module = load_file(source["file"])
        function = getattr(module, source["function"], None)
        if not callable(function):
            raise CannotImport(f"{source['file']} has no function {source['function']}")
        if not isinstance(function, type) or not _is_problem(module):
            return Reference.on_signature(function, source["framework"], source["stated"])
        model = _made(function, module)
        reference = Reference.on_examples(model, "torch", tuple(module.get_inputs()), {})
        for name in reference.paths:
            reference.examples[name].is_signed = True
        return reference

    def solution(self, source: dict[str, Any], kernel: Any) -> Any:
        """A class that solves a problem file is made as its model is."""
        if self._given is not None or not (
            isinstance(kernel, type) and hasattr(kernel, "state_dict")
        ):
            return kernel
        problem = load_file(source["file"])
        return _made(kernel, problem) if _is_problem(problem) else kernel

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        answer = self._answer(request)
        # A file that was written for a GPU gives the same formula on a pretended one.
        if self._given is None and NEEDS_GPU.search(answer.get("error", "")):
            emulate_cuda()
            return self._answer(request)
        return answer

    def _answer(self, request: dict[str, Any]) -> dict[str, Any]:
        try:
            reference = self.find(request["reference"])
            if request["ask"] == "describe":
                return _describe(reference, path_of(request["data"]), request["limit"])
            # A hunt asks about shapes that the user never chose.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return _Question(reference, request).answer()
        except CannotImport as error:
            line = users_line(traceback.extract_tb(error.__traceback__), error.libraries)
            return {"error": f"{error}.{line}"}
        except Exception as error:
            return {"error": f"the reference raised {users_traceback(error)}"}


def _write(reference: Reference, tensors: list[Any], file: Path) -> list[Any]:
    entries: list[Any] = []
    with file.open("wb") as out:
        for tensor in tensors:
            if tensor is None:
                entries.append(None)
                continue
            dtype = SHORT_NAMES.get(dtype_name(tensor.dtype))
            if dtype is None:
                raise CannotImport(f"opcheck has no dtype {dtype_name(tensor.dtype)}")
            entries.append({"shape": list(tensor.shape), "dtype": dtype, "offset": out.tell()})
            out.write(reference.importer.to_bytes(tensor))
            out.write(bytes(-out.tell() % 8))
    return entries


def _describe(reference: Reference, file: Path, limit: int) -> dict[str, Any]:
    examples = reference.examples
    if sum(math.prod(each.tensor.shape) for each in examples.values()) > limit:
        raise CannotImport(f"the inputs are past a reference's limit of {limit} elements")
    entries = _write(reference, [each.tensor for each in examples.values()], file)
    for entry, (name, each) in zip(entries, examples.items(), strict=True):
        entry |= {"name": name, "differentiable": each.differentiable}
        entry |= {"kept": each.is_kept, "signed": each.is_signed}
        entry |= {"held": name in reference.held, "trained": each.is_trained}
        entry["parameter"] = name in reference.held and reference.held[name].is_parameter
        # Any other kernel than the caller's was written for the layouts that its case states.
        if reference.match is not None and name not in reference.held:
            entry |= strides_of(each.tensor)
    scalars = {name: reference.arguments()[name] for name in reference.scalars}
    return {
        "inputs": reference.inputs,
        "attrs": reference.attributes | scalars,
        "scalars": {name: type(x) is int for name, x in scalars.items()},
        "examples": entries,
    }


def tensors_in(request: dict[str, Any], framework: str, key: str = "slots") -> list[Any]:
    """New ones, from the request's file. None stands for an absent input."""
    importer, data = importing.load(framework), path_of(request["data"]).read_bytes()
    return [
        x and importer.from_bytes(data[x["offset"] : x["end"]], LONG_NAMES[x["dtype"]], x["shape"])
        for x in request[key]
    ]


def given_tensors(reference: Reference, request: dict[str, Any]) -> list[Any]:
    """The request's inputs, each on the device of its example."""
    importer, examples = reference.importer, reference.examples
    on_gpu = [each.tensor for each in examples.values() if is_on_gpu(each.tensor)]

    def placed(name: str, tensor: Any) -> Any:
        if reference.needs_gpu:
            return importer.on_gpu(tensor)
        like = [examples[name].tensor] if name in examples else on_gpu
        return importer.placed_like(tensor, like[0]) if like else tensor

    pairs = zip(request["slots"], tensors_in(request, reference.framework), strict=True)
    return [entry and placed(entry["name"], tensor) for entry, tensor in pairs]


class _Question:
    """One that runs the reference."""

    def __init__(self, reference: Reference, request: dict[str, Any]) -> None:
        self._reference = reference
        self._importer = reference.importer
        self._request = request
        self._file = path_of(request["data"])
        self._names = [each and each["name"] for each in request["slots"]]
        self._binding = ReferenceBinding(reference, request["counts"], request["attrs"])
        self._binding.seed = shared_seed(request["draws_seed"])

    def answer(self) -> dict[str, Any]:
        reference = self._reference
        answers = {"probe": self._probe, "trace": self._trace, "evaluate": self._evaluate}
        answers["draws"] = self._draws
        answer = answers.get(self._request["ask"], self._gradients)
        is_wide = any(each and each["dtype"] in ("f64", "c128") for each in self._request["slots"])
        with self._importer.scope(is_wide):
            try:
                return answer()
            except RuntimeError as error:
                # Without examples, only this shows that the reference was written for a GPU.
                is_misplaced = "device" in str(error) and self._request["ask"] == "trace"
                if not is_misplaced or reference.needs_gpu or not self._importer.has_gpu():
                    raise
            reference.needs_gpu = True
            return answer()

    def _tensors(self) -> list[Any]:
        return given_tensors(self._reference, self._request)

    def _probe(self) -> dict[str, Any]:
        taken, most = self._reference.names(), self._request["most_steps"]
        with self._binding.lending(self._tensors()) as slots:
            probe = self._importer.probe(self._binding.observe, self._names, slots, taken, most)
        return dataclasses.asdict(probe)

    def _traced(self, plan: Plan, draws: Draws) -> Trace:
        def flat(tensors: Sequence[Any]) -> Seen:
            return self._binding.observe(tensors, plan.calls, plan.omitted)

        with self._binding.lending(self._tensors()) as slots:
            return self._importer.trace(flat, self._names, slots, self._reference.names(), draws)

    def _draws(self) -> dict[str, Any]:
        draws = Draws()
        self._traced(Plan(calls=max(map(call_of, self._request["outputs"]))), draws)
        return {"results": _write(self._reference, [x.values for x in draws.made], self._file)}

    def _trace(self) -> dict[str, Any]:
        reference, binding = self._reference, self._binding

        binding.seed = None
        first, second = Draws(), Draws()
        trace = self._traced(Plan(), first)
        plan = plan_for(reference, binding, trace, self._tensors)
        if first.made:
            binding.seed = shared_seed(1)
            self._traced(Plan(), second)
        constant = first.unchanged_in(second)
        if plan != Plan() or constant:
            trace = self._traced(plan, Draws(constant))
        if not trace.outputs:
            raise CannotImport("the reference returns no tensor")
        # What a single call leaves in a module, such as an auxiliary loss, may be trained on.
        kept = [changed_name(x) for x in binding.labels if x not in binding.in_arguments]
        trained = set(kept) - trace.in_place.keys() if plan.calls == 1 else set()
        trace.aux = [
            name
            for name in trace.outputs
            if name in trace.aux
            or (is_changed_name(name) and name not in trained)
            or call_of(name) > 1
        ]
        trace.has_own_backward |= any(
            map(self._importer.has_backward_hooks, reference.state.modules)
        )
        answer: dict[str, Any] = dataclasses.asdict(trace)
        return answer

    def _evaluate(self) -> dict[str, Any]:
        names = self._request["outputs"]
        importer = self._importer
        with self._binding.lending(self._tensors()) as slots, importer.without_gradients():
            values = self._binding.observe(slots, max(map(call_of, names))).by_output()
            results = [
                importer.from_number(x, "float64") if is_number(x) else x
                for x in (values[name] for name in names)
            ]
            return {"results": _write(self._reference, results, self._file)}

    def _gradients(self) -> dict[str, Any]:
        cotangents = self._request["cotangents"]
        wanted = [i for i, each in enumerate(self._request["wanted"]) if each]

        def differentiable(tensors: Sequence[Any]) -> list[Any]:
            values = self._binding.observe(self._binding.with_copies(tensors)).by_output()
            return [values[each["name"]] for each in cotangents]

        with self._binding.lending(self._tensors()) as slots:
            seeds = tensors_in(self._request, self._reference.framework, "cotangents")
            found = self._importer.gradients(differentiable, slots, wanted, seeds)
            gradients = dict(zip(wanted, found, strict=True))
            results = [gradients.get(i) for i in range(len(slots))]
            return {"results": _write(self._reference, results, self._file)}
