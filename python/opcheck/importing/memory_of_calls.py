"""Decides how to compare what a reference remembers from one call to the next.

State that the kernel has too, such as a running mean, is set before a call and compared after it.
But a kernel may keep its state in another form. Then three calls are made in a row, and the results
of the later ones are compared. What a reference only caches need not be in a kernel at all. A cache
object among the arguments gets two calls, since an empty one hides most faults.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from opcheck.holdings import is_number
from opcheck.importing.binding import ReferenceBinding
from opcheck.importing.importer import Importer, Seen
from opcheck.importing.nests import changed_name
from opcheck.importing.reference import Reference
from opcheck.importing.script import Trace
from opcheck.spec import dtype_name

CALLS_FOR_MODULES = 3
_CALLS_FOR_ARGUMENTS = 2


@dataclass
class Plan:
    calls: int = 1
    omitted: set[str] = field(default_factory=set)  # names of state that is not compared itself


def _are_equal(importer: Importer, a: Any, b: Any) -> bool:
    if a is None or b is None or is_number(a) or is_number(b):
        return type(a) is type(b) and bool(a == b or (a != a and b != b))
    return importer.equal(a, b)


def _observed(importer: Importer, calls: Iterable[Seen]) -> list[Seen]:
    def frozen(values: dict[str, Any]) -> dict[str, Any]:
        return {name: x if is_number(x) else importer.copy(x) for name, x in values.items()}

    return [Seen(frozen(seen.results), frozen(seen.state), seen.rebound) for seen in calls]


def _is_read(inputs: set[str], trace: Trace) -> bool:
    """Whether anything depends on these inputs but their own new values."""
    reached = set(inputs)
    for statement in trace.statements:
        name, formula = statement.split(" = ", 1)
        if reached.intersection(re.findall(r"\w+", formula)):
            reached.add(name)
    others = set(trace.outputs) - set(map(changed_name, inputs))
    return bool(reached & {*others, *trace.deciding})


def _calls_for_arguments(
    reference: Reference,
    binding: ReferenceBinding,
    trace: Trace,
    new_tensors: Callable[[], Sequence[Any]],
) -> int:
    in_objects = binding.in_arguments - reference.paths.keys()
    if not any(changed_name(name) in trace.outputs for name in in_objects):
        return 1
    try:
        with reference.importer.without_gradients(), binding.lending(new_tensors()) as slots:
            binding.observe(slots, _CALLS_FOR_ARGUMENTS)
    except Exception:
        return 1  # The cache is full, or the other arguments fit only its first length.
    return _CALLS_FOR_ARGUMENTS


def plan_for(
    reference: Reference,
    binding: ReferenceBinding,
    trace: Trace,
    new_tensors: Callable[[], Sequence[Any]],
) -> Plan:
    """`trace` is of one call, with all the state that it changes."""
    importer, match = reference.importer, reference.match
    changed = [
        name
        for name in binding.labels
        if changed_name(name) in trace.outputs and name not in binding.in_arguments
    ]
    shared = {
        name
        for name in changed
        if changed_name(name) in trace.in_place and (match is None or name in match.pairs)
    }
    # A counter gets no new values, so only further calls show how it is used.
    counters = {x for x in shared if "int" in dtype_name(reference.held[x].tensor.dtype)}
    counts = bool(counters) and _is_read(counters, trace)
    least = (
        CALLS_FOR_MODULES
        if counts
        else _calls_for_arguments(reference, binding, trace, new_tensors)
    )
    if shared == set(changed):
        return Plan(least)
    with importer.without_gradients():
        with binding.lending(new_tensors()) as slots:
            first, second = _observed(importer, binding.calls(slots, 2))
        with binding.lending(new_tensors()) as slots:
            [alone] = _observed(importer, binding.calls(binding.other_arguments(slots), 1))

    def is_cache(name: str) -> bool:
        states = [each.state.get(name) for each in (first, second, alone)]
        is_updated = changed_name(name) in trace.in_place and name not in first.rebound
        return not is_updated and all(_are_equal(importer, states[0], each) for each in states[1:])

    caches = {name for name in changed if name not in shared and is_cache(name)}
    reference.caches |= {binding.labels[name] for name in caches}
    remembers = second.results.keys() != alone.results.keys() or not all(
        _are_equal(importer, value, alone.results[name]) for name, value in second.results.items()
    )
    # State that no later call shows, such as an auxiliary loss, is there to be read by the caller.
    rest = set(changed) - shared - caches
    known = match.state.labels if match is not None else set()

    def is_compared(name: str) -> bool:
        label = binding.labels[name]
        is_private = any(str(part).startswith("_") for part in label)
        return not is_private and (
            not remembers or (label in known and is_number(first.state[name]))
        )

    hidden = {name for name in rest if not is_compared(name)}
    return Plan(CALLS_FOR_MODULES if hidden or remembers else least, caches | hidden)
