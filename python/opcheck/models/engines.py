"""Recordings that come from no PyTorch model: an ONNX file's, and a dict of tensors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from opcheck.importing.nests import leaves
from opcheck.importing.script import CannotImport
from opcheck.spec import dtype_name


def as_torch(tensor: Any) -> Any:
    """None for a dtype that PyTorch lacks. An array keeps its memory."""
    if isinstance(tensor, torch.Tensor):
        return tensor
    import numpy

    array = numpy.asarray(tensor)
    if array.dtype.name == "bfloat16":
        return as_torch(array.view(numpy.int16)).view(torch.bfloat16)
    if array.dtype.kind not in "fiub":
        return None
    return torch.from_numpy(numpy.require(array, array.dtype.newbyteorder("="), ["C", "W"]))


def tensors_of(dump: Mapping[Any, Any]) -> dict[str, Any]:
    """A module's results may be a tuple, as a forward hook gets them."""
    found = {}
    for path, tensor in leaves(dump):
        parts = [f":{x}" if i > 0 and type(x) is int else f".{x}" for i, x in enumerate(path)]
        found["".join(x for x in parts if x != ":0")[1:]] = as_torch(tensor)
    return found


def _feed(session: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """By name if the file has the reference's names, and else in order."""
    import onnx

    wanted = session.get_inputs()
    names = [each.name for each in wanted]
    missing = [name for name in names if name not in arguments]
    if missing and len(names) != len(arguments):
        raise CannotImport(
            f"the ONNX file takes {', '.join(names)}, but the inputs are {', '.join(arguments)}"
        )
    rest = iter(x for name, x in arguments.items() if name not in names)
    feed = {}
    for each in wanted:
        tensor = (next(rest) if each.name in missing else arguments[each.name]).detach().cpu()
        code = onnx.TensorProto.DataType.Value(each.type.removeprefix("tensor(")[:-1].upper())
        array = (tensor.float() if dtype_name(tensor.dtype) == "bfloat16" else tensor).numpy()
        feed[each.name] = array.astype(onnx.helper.tensor_dtype_to_np_dtype(code))
    return feed


def run_onnx(file: Path, arguments: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The results of the file as it is, and the outputs of all its nodes from a second run."""
    try:
        import onnx
        import onnxruntime
    except ImportError as error:
        raise CannotImport(
            f"an ONNX file needs the packages onnx and onnxruntime: {error}"
        ) from None

    def outputs_of(source: Path | bytes, options: Any) -> dict[str, Any]:
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        names = [x.name for x in session.get_outputs() if x.type.startswith("tensor(")]
        arrays = session.run(names, _feed(session, arguments))
        return dict(zip(names, map(as_torch, arrays), strict=True))

    try:
        results = outputs_of(file, onnxruntime.SessionOptions())
        model = onnx.load(file, load_external_data=False)
        varying = {x.name for x in model.graph.input} - {x.name for x in model.graph.initializer}
        for node in model.graph.node:
            if varying.intersection(node.input) or node.op_type in ("If", "Loop"):
                new = [name for name in node.output if name]
                varying.update(new)
                model.graph.output.extend(
                    onnx.ValueInfoProto(name=name) for name in new if name not in results
                )
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(file.absolute().parent)
        )
        return results, outputs_of(model.SerializeToString(), options)
    except CannotImport:
        raise
    except Exception as error:
        raise CannotImport(f"ONNX Runtime cannot run {file}: {error}".rstrip(". \n")) from None
