"""Turns the keywords of `check` into a spec."""

import array
import functools
import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any


def name_of(function: Callable[..., Any]) -> str:
    """An identifier."""
    if isinstance(function, functools.partial):
        return name_of(function.func)
    name = getattr(function, "__name__", None) or type(function).__name__
    if name in ("apply", "forward") and hasattr(function, "__self__"):
        return name_of(function.__self__)
    return (
        "function" if name == "<lambda>" else re.sub(r"\W", "", name, flags=re.ASCII) or "function"
    )


def title_of(function: Callable[..., Any]) -> str:
    """A kernel's name, or its place if it has none."""
    code = getattr(function, "__code__", None)
    if code is None or code.co_name != "<lambda>":
        return name_of(function)
    return f"{Path(code.co_filename).name}:{code.co_firstlineno}"


def is_tensor(value: Any) -> bool:
    if type(value).__name__ in ("UninitializedParameter", "UninitializedBuffer"):
        raise ValueError("a lazy module has no parameters yet. Call it once before the check")
    return hasattr(value, "shape") and hasattr(value, "tolist") and not isinstance(value, type)


def is_on_gpu(tensor: Any) -> bool:
    """By PyTorch's, JAX's or Paddle's word for its place."""
    place = getattr(tensor, "device", None) or getattr(tensor, "place", "")
    return re.search("cuda|gpu", str(place), re.I) is not None


def gpu_of(tensor: Any) -> int:
    """The number of the GPU that it lies on."""
    place = getattr(tensor, "device", None) or getattr(tensor, "place", "")
    match = re.search(r"(?:cuda|gpu)\D*(\d+)", str(place), re.I)
    return int(match[1]) if match else 0


def strides_of(tensor: Any) -> dict[str, Any]:
    """The keys of a spec for a PyTorch or NumPy tensor that is not a dense one of its own."""
    shape = list(tensor.shape)
    if callable(getattr(tensor, "storage_offset", None)):
        strides, offset = list(tensor.stride()), tensor.storage_offset()
    elif type(tensor).__module__ == "numpy":
        strides, offset = [step // tensor.itemsize for step in tensor.strides], 0
    else:
        return {}
    dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if 0 in shape or min(strides, default=0) < 0 or (strides, offset) == (dense, 0):
        return {}
    return {"strides": strides, "storage_offset": offset}


def dtype_name(dtype: Any) -> str:
    """float32, from any framework's object or name for it."""
    return str(getattr(dtype, "__name__", dtype)).rsplit(".", 1)[-1].lower()


def is_inexact(dtype: Any) -> bool:
    """Whether it is a float or a complex type, so that its tensors can have gradients."""
    return "float" in dtype_name(dtype) or "complex" in dtype_name(dtype)


def _save(tensor: Any, path: Path) -> None:
    """Writes .npy without NumPy, which this package does not need."""
    code, shape = (
        "c16" if "complex" in dtype_name(tensor.dtype) else "f8",
        tuple(map(int, tensor.shape)),
    )
    header = f"{{'descr': '<{code}', 'fortran_order': False, 'shape': {shape}}}\n"
    numbers = tensor.reshape([math.prod(shape)]).tolist()
    data = array.array(
        "d", numbers if code == "f8" else [x for z in numbers for x in (z.real, z.imag)]
    )
    size = len(header).to_bytes(2, "little")
    path.write_bytes(b"\x93NUMPY\x01\x00" + size + header.encode() + data.tobytes())


def _plain(key: str, value: Any, folder: Path) -> Any:
    """JSON for one keyword's value. Tensors go to files in `folder`."""
    if key in ("dtype", "out_dtype") and not isinstance(value, dict | list | tuple | None):
        return dtype_name(value)
    if key == "file":
        return str(Path(value).resolve())
    if is_tensor(value) and (key == "values" or (len(value.shape) == 0 and key != "tensor")):
        return _plain(key, value.tolist(), folder)
    if is_tensor(value):
        path = folder / f"{len(list(folder.iterdir()))}.npy"
        _save(value, path)
        return {"file": path.name, "dtype": dtype_name(value.dtype)} | strides_of(value)
    if isinstance(value, dict):
        holds_tensors = key in ("inputs", "cotangents", "expect")
        inner = "tensor" if holds_tensors else key if key == "out_dtype" else None
        return {name: _plain(inner or name, each, folder) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(key, each, folder) for each in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def reference_spec(name: str, keywords: dict[str, Any], folder: Path) -> str:
    """The program asks the caller for the rest, example tensors included."""
    case = {key: _plain(key, value, folder) for key, value in keywords.items()}
    case.setdefault("op", name)
    ops = {case["op"]: {"reference": f"caller:{name}"}}
    return json.dumps({"version": 1, "ops": ops, "cases": [case]})


def make_spec(function: Callable[..., Any], keywords: dict[str, Any], folder: Path) -> str:
    case = {key: _plain(key, value, folder) for key, value in keywords.items()}
    spec: dict[str, Any] = {"version": 1, "cases": [case]}
    case.setdefault("op", name_of(function))
    given = keywords.get("inputs") or {}
    entries = [x for each in given.values() for x in (each if isinstance(each, list) else [each])]
    dtypes = [dtype_name(each.dtype) for each in entries if is_tensor(each)]
    floats = [dtype for dtype in dtypes if "float" in dtype]
    if "dtype" not in case and "dtype" not in case.get("sweep", {}):
        if floats or "complex128" in dtypes:
            case["dtype"] = (*floats, "float64")[0]
    elif floats:
        # A dtype that was asked for wins over that of the examples, unless theirs are mixed.
        for each in case["inputs"].values():
            for entry in each if isinstance(each, list) else [each]:
                if (
                    isinstance(entry, dict)
                    and "file" in entry
                    and {entry.get("dtype")} == set(floats)
                ):
                    del entry["dtype"]
    return json.dumps(spec)
