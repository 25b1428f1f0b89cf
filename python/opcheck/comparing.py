"""compare."""

import json
import os
import tempfile
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from opcheck.checking import bound_reference
from opcheck.importing.script import CannotImport
from opcheck.isolation import turns
from opcheck.keywords import DType, Inputs, suggesting_keywords
from opcheck.running import SpecError, UnverifiedWarning, verified_report
from opcheck.spec import dtype_name, name_of
from opcheck.worker import Given

FilePath = str | os.PathLike[str]


@suggesting_keywords
def compare(
    model: Callable[..., Any] | Mapping[str, Any] | FilePath,
    *,
    reference: Callable[..., Any],
    inputs: Inputs,
    order: Literal[0, 1] = 0,
    dtype: DType | None = None,
    precision: Mapping[str, Any] | None = None,
    html: FilePath | None = None,
) -> dict[str, Any]:
    """Compares a model with its reference layer by layer, and raises unless only rounding differs.

    Args:
        model: A PyTorch module or function, the path of an ONNX file, or a dump of tensors. A dump
            is a dict, or the path of a .safetensors file, a .npz file or a folder of .npy files.
        reference: The original PyTorch module or function.
        inputs: The reference's arguments, as a tuple or a dict.
        order: 1 compares the backward pass too.
        dtype: The dtype that the model computes in, if its tensors do not show that.
        precision: The roundings that the model may make, such as {"multiply": "tf32"}.
        html: A file to write the HTML report to.

    Returns:
        The JSON report. After a failure, the exception's `report` has `first_wrong_layer`.
    """
    __tracebackhide__ = True
    if not callable(model) and not isinstance(model, Mapping | str | os.PathLike):
        raise SpecError(
            "the first argument must be a model, a dict of tensors or a path, but is a "
            + type(model).__name__
        )
    try:
        with turns.lock:
            inputs = dict(inputs) if isinstance(inputs, Mapping) else inputs
            bound = bound_reference(reference, "torch", {"inputs": inputs})
            allowances = json.dumps(precision, default=dtype_name)
    except (TypeError, ValueError, CannotImport) as error:
        raise SpecError(str(error)) from None
    if bound.entries:
        raise SpecError(f"compare needs real tensors, but {next(iter(bound.entries))} is a shape")
    given = Given("torch", reference=bound)
    if isinstance(model, str | os.PathLike):
        recorded = os.path.abspath(model)
    else:
        given.model, recorded = model, f"caller:{name_of(model) if callable(model) else 'dump'}"
    words = ["compare", recorded, f"--reference=caller:{name_of(reference)}", f"--order={order}"]
    words += [f"--dtype={dtype_name(dtype)}"] if dtype is not None else []
    words += [f"--precision={allowances}"] if precision is not None else []
    words += [f"--html={os.path.abspath(html)}"] if html is not None else []
    with tempfile.TemporaryDirectory(prefix="opcheck-") as folder:
        report = verified_report(words, Path(folder), given)
    for part in report["model"].get("not_covered", []):
        warnings.warn(f"not covered: {part}", UnverifiedWarning, stacklevel=3)
    return report
