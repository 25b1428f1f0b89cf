"""Traces a reference, with a step of its own for each tensor at a module's boundary."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from opcheck.importing.binding import ReferenceBinding
from opcheck.importing.script import INEXACT
from opcheck.importing.torch_tracer import Tracer
from opcheck.models.boundaries import Watch, paths_of


def traced_model(
    binding: ReferenceBinding,
    modules: Sequence[Any],
    names: Sequence[Any],
    tensors: Sequence[Any],
    taken: Sequence[str],
) -> dict[str, Any]:
    """The steps, as checker/models/model_trace.h reads them."""
    paths = paths_of(modules)
    tracer = Tracer(taken, paths)
    watch = Watch(paths, tracer.with_own_step)
    with binding.lending(tensors) as slots, watch.hooked():
        trace = tracer.run(binding.observe, names, slots)
    script = tracer.script
    boundaries = {step: each for each, step in reversed(watch.notes().items())}
    steps = []
    for statement in trace.statements:
        name, formula = statement.split(" = ", 1)
        # Only the tracer needs the call, which keeps two boundaries of one tensor apart.
        formula = re.sub(r"^recorded\((\w+), '\d+'\)$", r"\1", formula)
        step = {"name": name, "formula": formula} | asdict(script.place_of(name))
        if (value := script.values.get(name)) is not None and (
            value.dtype in INEXACT or name in trace.outputs
        ):
            step |= {"shape": value.shape, "dtype": value.dtype}
        if name in boundaries:
            step["boundary"] = boundaries[name].name
            step["module"] = boundaries[name].module
            if boundaries[name].place.startswith(":input"):
                step["module"] = boundaries[name].module.rpartition(".")[0]
        steps.append(step)
    return {"steps": steps, "results": trace.outputs}
