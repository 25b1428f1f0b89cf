"""Opens the session that a comparison needs, and passes the program's questions on to it."""

import re
import traceback
import warnings
from collections.abc import Mapping
from typing import Any

import torch

from opcheck.calling import parameters_of
from opcheck.importing.kernel import KernelOfReference
from opcheck.importing.reference import Reference
from opcheck.importing.script import CannotImport, users_line
from opcheck.importing.service import given_tensors, tensors_in
from opcheck.loading import load_file, path_of, users_traceback
from opcheck.models.compare_sessions import EngineSession, ModelSession
from opcheck.models.kernel_session import KernelSession
from opcheck.models.session import Session
from opcheck.models.torch_model import usual_dtype


def _loaded(request: dict[str, Any]) -> Reference:
    """The reference that the command line names, on the inputs that it names."""
    source = request["reference"]
    function = getattr(load_file(source["file"]), source["function"], None)
    if not callable(function):
        raise CannotImport(f"{source['file']} has no module or function {source['function']}")
    if isinstance(function, type) or parameters_of(function) == []:
        function = function()
    names = [each["name"] for each in request["slots"]]
    tensors = tensors_in(request, "torch")
    # A file does not always keep the dtype: NumPy has no bf16, and prefers f64.
    dtype = usual_dtype(list(function.parameters())) if hasattr(function, "parameters") else None
    tensors = [x.to(dtype) if dtype and x.is_floating_point() else x for x in tensors]
    inputs: Any = dict(zip(names, tensors, strict=True))
    taken = [each.name for each in parameters_of(getattr(function, "forward", function)) or []]
    if all(re.fullmatch(r"arr_\d+", x) for x in names) or (
        len(names) == 1 and names[0] not in taken
    ):
        inputs = tuple(tensors)
    return Reference.on_examples(function, "torch", inputs, {})


class Models:
    def __init__(self, reference: Reference | None, model: Any) -> None:
        """Both are what the caller of `compare` gave, if anything."""
        self._reference = reference
        self._model = model
        self._session: Session | None = None

    def answer(self, request: dict[str, Any], kernel: Any) -> dict[str, Any]:
        """`kernel` is that of the open case, if there is one."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                if request["ask"] == "model_record":
                    self._session = self._open(request, kernel)
                assert self._session is not None
                return self._session.answer(request)
        except CannotImport as error:
            line = users_line(traceback.extract_tb(error.__traceback__), error.libraries)
            return {"error": f"{error}.{line}"}
        except Exception as error:
            return {"error": f"the reference raised {users_traceback(error)}"}

    def _open(self, request: dict[str, Any], kernel: Any) -> Session:
        if isinstance(kernel, KernelOfReference):
            with torch.inference_mode(False):
                return KernelSession(kernel, given_tensors(kernel.reference, request), request)
        reference = self._reference or _loaded(request)
        if "onnx" in request:
            return EngineSession(reference, path_of(request["onnx"]))
        if self._model is None or isinstance(self._model, Mapping):
            return EngineSession(reference, self._model)
        return ModelSession(reference, self._model)
