"""A kernel that is called as its reference is, and whose effects are compared with that one's."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from opcheck.calling import CannotCompare, Kernel, WrongResult, require_updated
from opcheck.frameworks.base import LONG_NAMES
from opcheck.holdings import is_number
from opcheck.importing.binding import Binding
from opcheck.importing.counterparts import Match, matched
from opcheck.importing.importer import Seen
from opcheck.importing.memory_of_calls import CALLS_FOR_MODULES
from opcheck.importing.nests import call_of, changed_name, is_changed_name
from opcheck.importing.reference import Reference
from opcheck.importing.script import INEXACT
from opcheck.spec import is_on_gpu


class _KernelBinding(Binding):
    def __init__(
        self, reference: Reference, match: Match, counts: Sequence[int], attributes: dict[str, Any]
    ) -> None:
        super().__init__(reference, match.state, match.pairs, counts, attributes)
        self._match = match

    def keeps_own_dtype(self, name: str, tensor: Any) -> bool:
        own = self._pairs[name].held
        # A case in another dtype than its examples converts the module, as Module.to does.
        is_converted = tensor.dtype != self._reference.examples[name].tensor.dtype
        is_fixed = self._match.keeps_dtypes and not is_converted and own.can_be_rebound
        return is_fixed and bool(own.tensor.dtype != tensor.dtype)


def _outermost(name: str) -> str:
    return name.split("_")[0]


def _is_place(name: str) -> bool:
    return name.removeprefix("out").isdigit()


def paired_results(names: list[str], results: dict[str, Any]) -> dict[str, Any]:
    """A kernel's results under the reference's `names`: by name if they fit, else by position."""
    if set(names) == set(results):
        return results
    ours, theirs = ([_outermost(name) for name in each] for each in (names, results))
    # A tuple may stand for a dict. But two tuples, or two dicts, must have one structure.
    is_same_kind = bool(ours and theirs) and _is_place(ours[0]) == _is_place(theirs[0])
    if len(names) != len(results) or (is_same_kind and len(names) > 1 and ours != theirs):
        raise WrongResult(
            f"the reference returns {len(names)} values ({', '.join(names)}), "
            f"but the kernel returns {len(results)} ({', '.join(results)})"
        )
    return dict(zip(names, results.values(), strict=True))


class KernelOfReference(Kernel):
    def __init__(
        self,
        reference: Reference,
        function: Callable[..., Any],
        request: dict[str, Any],
        case: dict[str, Any],
        attributes: dict[str, Any],
    ) -> None:
        super().__init__(function, request, attributes)
        self.reference = reference
        self._importer = reference.importer
        reference.state.snapshot.restore()
        fixed = case.get("fixed") or []
        self._match = match = reference.match or matched(
            reference.held,
            reference.state,
            function,
            [fixed] if type(fixed) is str else fixed,
            False,
        )
        counts = [each["slots"] for each in request["inputs"]]
        self._binding = binding = _KernelBinding(reference, match, counts, attributes)
        binding.call = lambda *arguments: self.call(*arguments)
        self._overwritten = request["overwritten"]
        self._calls = max(call_of(each["name"]) for each in self.outputs)
        self._is_in_a_call = False
        self._is_stale = False  # its state no longer fits the tensors that it is lent
        changed = [
            x["name"] for x in self.outputs if is_changed_name(x["name"]) and x["in_place"] < 0
        ]
        roots = tuple(f"{name}_" for name in reference.arguments())
        self._is_stateful = self._calls == CALLS_FOR_MODULES or any(
            not x.startswith(roots) for x in changed
        )
        binding.observes_modules = bool(reference.held) or self._is_stateful
        paired = {id(pair.held) for pair in match.pairs.values()}
        self._put_back = [
            self._importer.saved(held.tensor)
            for held in match.state.tensors
            if id(held) not in paired and held.is_owned
        ]
        slots = {name: at for name, at in binding.slots.items() if isinstance(at, int)}
        examples = {slots[name]: each for name, each in reference.examples.items()}
        self._examples = examples
        self.frozen = {
            slots[name] for name, pair in match.pairs.items() if not pair.held.is_trained
        }
        self.trained = [
            at
            for name, at in slots.items()
            if (
                match.pairs[name].held.is_trained
                if name in match.pairs
                else name in reference.examples
                and name in reference.paths
                and examples[at].is_trained
            )
        ]
        stated = set(reference.stated_aux)
        self.detached = [
            i
            for i, each in enumerate(self.outputs)
            if not each["differentiable"]
            and each["dtype"] in INEXACT
            and each["name"] not in stated
            and not is_changed_name(each["name"])
            and call_of(each["name"]) == 1
        ]
        self.support = {
            "baked_inputs": [name for name in reference.held if name not in match.pairs],
            "replaced_inputs": match.replaced,
            "differences": match.differences,
            "was_loaded_wrongly": match.was_loaded_wrongly,
            "has_layers": min(len(reference.state.modules), len(match.state.modules)) > 1,
        }

    @property
    def modules(self) -> list[Any]:
        return self._match.state.modules

    def generators(self) -> list[Any]:
        return self.reference.generators()

    def is_given(self, name: str) -> bool:
        """Whether the kernel gets the values of this input, and has no copy of its own."""
        return name not in self.reference.held or name in self._match.pairs

    def observe_once(self, slots: Sequence[Any]) -> Seen:
        """The results of one call, which gets copies of the arguments to write to."""
        return Seen(self._binding.observe(self._binding.with_copies(slots)).results)

    def close(self) -> None:
        self._match.state.snapshot.restore()
        for put_back in self._put_back:
            put_back()

    @contextlib.contextmanager
    def lending(self, tensors: Sequence[Any]) -> Iterator[list[Any]]:
        """What a kernel keeps for itself lasts from call to call, so that stale caches show. That
        cannot be where the reference keeps something too, since each of its calls is its first."""
        is_outermost = not self._is_in_a_call
        if is_outermost:
            if self._is_stateful or self._is_stale:
                self.close()
            self._is_stale = False
            for label in self.reference.caches:
                self._match.state.snapshot.restore_only(label)
        self._is_in_a_call = True
        try:
            with self._binding.lending(self._placed(tensors)) as slots:
                yield slots
        finally:
            self._is_in_a_call = not is_outermost
            self._match.state.restore_arguments()

    def _placed(self, tensors: Sequence[Any]) -> list[Any]:
        """Beside examples on a GPU, those on the CPU stay there."""
        examples = self._examples
        if not any(is_on_gpu(each.tensor) for each in examples.values()):
            return list(tensors)
        placed = self._importer.placed_like
        return [
            placed(x, examples[i].tensor)
            if i in examples and not is_on_gpu(examples[i].tensor)
            else x
            for i, x in enumerate(tensors)
        ]

    def with_shared_arguments(self, slots: list[Any]) -> list[Any]:
        if any(each["in_place"] >= 0 for each in self.outputs) or any(self._overwritten):
            return slots
        shared = list(slots)
        first: dict[int, int] = {}
        for at, example in self._examples.items():
            same = first.setdefault(id(example.tensor), at)
            if same != at and self._importer.equal(slots[same], slots[at]):
                shared[at] = slots[same]
        return shared

    def run(self, slots: Sequence[Any]) -> list[Any]:
        calls = 1 if self.is_differentiated else self._calls
        self._binding.seed = self.seed
        seen = self._binding.observe(slots, calls)
        outputs = [x for x in self.outputs if call_of(x["name"]) <= calls]
        names = [x["name"] for x in outputs if not is_changed_name(x["name"])]
        values = dict(paired_results(names, seen.results))
        if self.is_differentiated:
            trained = {x["name"] for x in outputs if x["differentiable"]} - values.keys()
            values |= {name: x for name, x in seen.by_output().items() if name in trained}
        else:
            values |= self._changes(seen, slots, values)
        return [self._as_tensor(values.get(each["name"]), each) for each in self.outputs]

    def _as_tensor(self, value: Any, output: dict[str, Any]) -> Any:
        if value is None or self._importer.is_tensor(value) or not is_number(value):
            return value
        if "f" not in output["dtype"] and not float(value).is_integer():
            raise WrongResult(f"{output['name']} must be a whole number, but is {value}")
        return self._importer.from_number(value, LONG_NAMES[output["dtype"]])

    def _changes(self, seen: Seen, slots: Sequence[Any], results: dict[str, Any]) -> dict[str, Any]:
        """The outputs that stand for what the reference changes. Nothing else may have changed."""
        binding, changes = self._binding, {}
        state = {changed_name(name): name for name in seen.state}
        inputs = {at: name for name, at in binding.slots.items()}
        compared = set()
        for output in self.outputs:
            key, name = output["name"], inputs.get(output["in_place"])
            if not is_changed_name(key):
                if name is not None:
                    require_updated(name, seen.state.get(name), results[key])
                    compared.add(name)
                continue
            if key not in state:
                raise self._lacking(key.removesuffix("_after"))
            compared.add(state[key])
            value = seen.state[state[key]]
            is_converted = name in self._match.pairs and not is_number(value)
            changes[key] = (
                self._importer.converted(value, LONG_NAMES[output["dtype"]])
                if is_converted
                else value
            )
        for name in sorted(seen.rebound - compared):
            self._require_unchanged(name, seen.state[name], slots)
        return changes

    def _lacking(self, name: str) -> Exception:
        if name.startswith(tuple(f"{root}_" for root in self.reference.arguments())):
            return WrongResult(
                f"the reference leaves {name} in its arguments, but the kernel does not"
            )
        return CannotCompare(
            f"the reference updates its {name}, and the kernel has nothing of that name to compare"
        )

    def _require_unchanged(self, name: str, value: Any, slots: Sequence[Any]) -> None:
        binding = self._binding
        at = binding.slots.get(name)
        if isinstance(at, int):
            self._is_stale = True
            is_tensor = self._importer.is_tensor(value)
            if self._overwritten[at] or (is_tensor and self._importer.equal(value, slots[at])):
                return
            # A module may grow a table of its own.
            if name not in binding.in_arguments and (
                not is_tensor or value.shape != slots[at].shape
            ):
                return
        elif name not in binding.in_arguments or str(binding.labels[name][-1]).startswith("_"):
            return
        what = ".".join(map(str, binding.labels[name]))
        raise WrongResult(f"the kernel changes {what}, which the reference leaves as it is")
