"""Answers the program's questions about references. specs/references.h gives them."""

import dataclasses
import math
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from opcheck import importing
from opcheck.frameworks.base import LONG_NAMES, SHORT_NAMES
from opcheck.importing.reference import Reference
from opcheck.importing.script import CannotImport, users_line
from opcheck.loading import load_file, path_of, users_traceback
from opcheck.spec import dtype_name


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
        for name in reference.arguments():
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
        try:
            reference = self.find(request["reference"])
            if request["ask"] == "describe":
                return _describe(reference, path_of(request["data"]), request["limit"])
            # A hunt asks about shapes that the user never chose.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return _run(reference, request)
        except CannotImport as error:
            line = users_line(traceback.extract_tb(error.__traceback__), error.libraries)
            return {"error": f"{error}.{line}"}
        except Exception as error:
            return {"error": f"the reference raised {users_traceback(error)}"}


def _write(reference: Reference, tensors: list[Any], file: Path) -> list[dict[str, Any]]:
    entries = []
    with file.open("wb") as out:
        for tensor in tensors:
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
        entry["held"] = name not in reference.arguments()
    return {"inputs": reference.inputs, "attrs": reference.attributes, "examples": entries}


def _run(reference: Reference, request: dict[str, Any]) -> dict[str, Any]:
    importer = reference.importer
    file = path_of(request["data"])
    data = file.read_bytes()
    slots = request["slots"]
    flat = reference.bound(reference.function, request["counts"], request["attrs"])
    with importer.scope(any(each and each["dtype"] == "f64" for each in slots)):
        tensors = [
            each
            and importer.from_bytes(
                data[each["offset"] : each["end"]], LONG_NAMES[each["dtype"]], each["shape"]
            )
            for each in slots
        ]
        names = [each and each["name"] for each in slots]
        if request["ask"] == "probe":
            probe = importer.probe(flat, names, tensors, reference.names(), request["most_steps"])
            return dataclasses.asdict(probe)
        if request["ask"] == "trace":
            trace = importer.trace(flat, names, tensors, reference.names())
            if not trace.outputs:
                raise CannotImport("the reference returns no tensor")
            return dataclasses.asdict(trace)
        results = [*flat(tensors).values(), *(tensors[slot] for slot in request["changed"])]
        return {"results": _write(reference, results, file)}
