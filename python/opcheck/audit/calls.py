"""Turns one call of an op into a step, a view or a write."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from opcheck.audit.memory import Alias, Memory, View, blank_step, empty_of, has_memory
from opcheck.audit.steps import Form, Kind, Site, Step, Use, Value, form_of

_BLANKS = {
    "empty",
    "empty_like",
    "empty_strided",
    "empty_permuted",
    "new_empty",
    "new_empty_strided",
}
_COPIES = {"clone", "_to_copy", "to", "type_as", "contiguous"}
_FILLS = {"zeros", "ones", "full", "scalar_tensor"}
_RENAMINGS = {"detach", "alias"}


@dataclass(frozen=True, slots=True)
class _Slot:
    """Stands for one of a step's inputs among an op's arguments."""

    index: int


def _mapped(thing: Any, kind: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(thing, kind):
        return change(thing)
    if isinstance(thing, list | tuple):
        return [_mapped(each, kind, change) for each in thing]
    if isinstance(thing, dict):
        return {key: _mapped(each, kind, change) for key, each in thing.items()}
    return thing


def tensors_in(thing: Any) -> list[Any]:
    found: list[Any] = []
    _mapped(thing, torch.Tensor, found.append)
    return found


@dataclass(frozen=True)
class _Facts:
    name: str
    names: list[str]  # of its arguments
    written: list[str]
    is_opaque: bool
    reads_forms_only: bool


@functools.cache
def _facts_of(op: Any) -> _Facts:
    if not isinstance(op, torch._ops.OpOverload):  # such as flex_attention
        return _Facts("", [], [], True, False)
    name, names = op._schema.name.split("::")[1], [each.name for each in op._schema.arguments]
    # It also knows of writes that a schema omits, as to the running statistics of batch_norm.
    info = torch._C._SchemaInfo(op._schema)
    return _Facts(
        name,
        names,
        [each for each in names if info.is_mutable(each)],
        op.namespace not in ("aten", "prims"),
        name.endswith("_like") or name.startswith("new_"),
    )


def _is_random(op: Any, named: dict[str, Any]) -> bool:
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    return "attention" not in op.__name__ or bool(named.get("dropout_p"))


def _view_by(op: Any, rest: Sequence[Any], kwargs: dict[str, Any], index: int) -> View:
    others = _mapped([rest, kwargs], torch.Tensor, form_of)

    def view(x: Any, call: Callable[..., Any]) -> Any:
        rest, kwargs = _filled(others, [])
        return tensors_in(call(op, x, *rest, **kwargs))[index]

    return view


def _filled(arguments: Any, inputs: list[Any]) -> Any:
    def fill(each: Any) -> Any:
        return inputs[each.index] if isinstance(each, _Slot) else empty_of(each)

    return _mapped(arguments, _Slot | Form, fill)


class Call:
    """One op. It is made before the op runs."""

    def __init__(self, memory: Memory, op: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self.memory, self.op, self.args, self.kwargs = memory, op, args, kwargs
        self.facts = facts = _facts_of(op)
        self.named = dict(zip(facts.names, args, strict=False)) | kwargs
        self.tensors = tensors_in([args, kwargs])
        self.targets = [
            x for x in tensors_in([self.named.get(k) for k in facts.written]) if has_memory(x)
        ]
        self.first = memory.alias_of(args[0]) if args and self._is_plain(args[0]) else None
        self.uses: list[Use] = []
        self.written: dict[int, Any] = {}  # the targets, by slot
        self.paths: dict[int, list[Alias]] = {}  # from their bases to them
        self.arguments: Any = None
        # Any other op leaves its inputs as they are, so those can wait until it has run.
        if self.targets and torch.Tag.inplace_view not in op.tags:
            self.take_inputs()

    @staticmethod
    def _is_plain(thing: Any) -> bool:
        return isinstance(thing, torch.Tensor) and has_memory(thing)

    def take_inputs(self) -> None:
        memory, facts = self.memory, self.facts
        is_replayed = not facts.is_opaque and not _is_random(self.op, self.named)

        def slot(tensor: Any) -> Any:
            if facts.reads_forms_only and has_memory(tensor):
                return form_of(tensor)
            if any(tensor is each for each in self.targets):
                self.written[len(self.uses)] = tensor
                path = self.paths[len(self.uses)] = memory.alias_of(tensor).path()
                if is_replayed and not self.replaces(path):
                    memory.keep(tensor, path[0], is_read=False)
                self.uses.append(Use(path[0].current(), True))
            else:
                self.uses.append(memory.use(tensor, is_replayed))
            return _Slot(len(self.uses) - 1)

        self.arguments = _mapped([self.args, self.kwargs], torch.Tensor, slot)

    def replaces(self, path: list[Alias]) -> bool:
        """Whether the write leaves nothing of the base's old value."""
        is_whole = all(each.view is None for each in path) and len(self.targets) == 1
        sets = self.facts.name in ("copy_", "fill_", "zero_") or "out" in self.kwargs
        return is_whole and sets and sum(x is self.targets[0] for x in self.tensors) == 1

    def replayable_step(self, site: Site) -> Step:
        """Its results are the bases that it writes to, and then what it returns."""
        op, arguments, uses = self.op, self.arguments, self.uses
        views = {at: [x.view for x in path if x.view] for at, path in self.paths.items()}
        # Two targets in one base must be written to one copy of it.
        bases = {
            at: next(k for k, x in self.paths.items() if x[0] is path[0])
            for at, path in self.paths.items()
        }
        copy_of = uses[0].value if self.facts.name in _COPIES else None
        for at, path in self.paths.items():
            if self.replaces(path):
                uses[at] = Use(Value(blank_step(path[0].form, site), 0, path[0].form))
                is_copy = self.facts.name == "copy_" and len(uses) == 2
                copy_of = (
                    uses[1].value
                    if is_copy and uses[1].value.form.shape == path[0].form.shape
                    else None
                )

        def run(inputs: list[Any], call: Callable[..., Any]) -> list[Any]:
            copies = {at: inputs[at].clone() for at in bases.values()}
            for at, steps in views.items():
                inputs[at] = functools.reduce(
                    lambda x, view: view(x, _directly), steps, copies[bases[at]]
                )
            args, kwargs = _filled(arguments, inputs)
            results = tensors_in(call(op, *args, **kwargs))
            return [copies[bases[at]] for at in views] + results

        is_uniform = self.facts.name.removeprefix("new_").removesuffix("_like") in _FILLS
        return Step(Kind.OP, tuple(uses), run, site, copy_of, is_uniform=is_uniform)

    def note(self, result: Any, site: Site) -> None:
        """Once it has run."""
        results = [x for x in tensors_in(result) if has_memory(x)]
        facts, memory = self.facts, self.memory
        if self.targets and self.arguments is None:
            return self._note_new_form()
        old = {x.untyped_storage()._cdata for x in self.tensors if has_memory(x)}
        is_new = [x.untyped_storage()._cdata not in old for x in results]
        if not self.targets and not any(is_new):
            return self._note_views(results)
        if facts.name in _BLANKS:
            behind = tuple(memory.use(x, reads=False).value for x in self.tensors)
            memory.add_result(results[0], blank_step(form_of(results[0]), site, behind))
            return None
        if self.arguments is None:
            self.take_inputs()
        for at, target in self.written.items():
            if form_of(target) != self.paths[at][-1].form:  # out= has resized it
                self.paths[at] = [memory.add_result(target, blank_step(form_of(target), site))]
                self.uses[at] = Use(self.paths[at][0].current())
        if facts.is_opaque:
            step = Step(Kind.KERNEL, tuple(self.uses), site=site)
        elif _is_random(self.op, self.named):
            step = Step(Kind.SOURCE, site=site, is_random=True)
        else:
            step = self.replayable_step(site)
        for index, (at, target) in enumerate(self.written.items()):
            memory.write(target, self.paths[at][0], step, index)
        for index, each in enumerate(results):
            if is_new[index]:
                memory.add_result(each, step, len(self.paths) + index)
        return None

    def _note_views(self, results: list[Any]) -> None:
        if self.first is None or self.facts.is_opaque:
            return
        for index, result in enumerate(results):
            if (
                result is self.args[0]
                or result.untyped_storage() is not self.args[0].untyped_storage()
            ):
                continue
            is_same = self.facts.name in _RENAMINGS
            view = None if is_same else _view_by(self.op, self.args[1:], self.kwargs, index)
            self.memory.add(result, Alias(form_of(result), parent=self.first, view=view))

    def _note_new_form(self) -> None:
        """After an op such as `transpose_`, which changes no memory."""
        name, tensor = self.facts.name[:-1], self.args[0]
        if name in ("t", "transpose", "squeeze", "unsqueeze", "as_strided") and self.first:
            view = _view_by(getattr(torch.ops.aten, name), self.args[1:], self.kwargs, 0)
            self.memory.add(tensor, Alias(form_of(tensor), parent=self.first, view=view))


def _directly(op: Any, *args: Any, **kwargs: Any) -> Any:
    return op(*args, **kwargs)
