"""Writes down each op that reaches PyTorch's dispatcher, and lets it run as it would have."""

import collections
import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    _get_current_dispatch_mode_stack,
)

from opcheck.audit.memory import Alias, Memory, View, blank_step, has_memory
from opcheck.audit.steps import Form, Kind, Site, Step, Use, Value, form_of, now
from opcheck.importing.script import is_users

MOST_STEPS = 1_000_000  # of one test
_TORCH = [os.path.dirname(torch.__file__) + os.sep]
_BLANKS = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_COPIES = {"clone", "_to_copy", "to", "type_as", "contiguous"}
_RENAMINGS = {"detach", "alias"}


@functools.cache
def is_users_file(file: str) -> bool:
    return is_users(file, _TORCH)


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


def _empty(form: Form) -> Any:
    return torch.empty_strided(form.shape, form.strides, dtype=form.dtype, device=form.device)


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
        return inputs[each.index] if isinstance(each, _Slot) else _empty(each)

    return _mapped(arguments, _Slot | Form, fill)


class _Call:
    """One op, as it is seen before it runs."""

    def __init__(self, memory: Memory, op: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self.memory, self.op, self.args, self.kwargs = memory, op, args, kwargs
        self.facts = facts = _facts_of(op)
        self.named = dict(zip(facts.names, args, strict=False)) | kwargs
        self.tensors = tensors_in([args, kwargs])
        self.targets = [x for x in tensors_in([self.named.get(k) for k in facts.written]) if has_memory(x)]
        self.first = memory.alias_of(args[0]) if args and self._is_plain(args[0]) else None
        self.uses: list[Use] = []
        self.paths: dict[int, list[Alias]] = {}  # of the targets, by slot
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
        """Its results are the new values of the bases that it writes to, and then what it returns."""
        op, arguments, uses = self.op, self.arguments, self.uses
        views = {at: [x.view for x in path if x.view] for at, path in self.paths.items()}
        # Two targets in one base must be written to one copy of it.
        bases = {at: next(k for k, x in self.paths.items() if x[0] is path[0]) for at, path in self.paths.items()}
        copy_of = uses[0].value if self.facts.name in _COPIES else None
        for at, path in self.paths.items():
            if self.replaces(path):
                uses[at] = Use(Value(blank_step(path[0].form, site), 0, path[0].form))
                is_copy = self.facts.name == "copy_" and len(uses) == 2
                copy_of = uses[1].value if is_copy and uses[1].value.form.shape == path[0].form.shape else None

        def run(inputs: list[Any], call: Callable[..., Any]) -> list[Any]:
            copies = {at: inputs[at].clone() for at in bases.values()}
            for at, steps in views.items():
                inputs[at] = functools.reduce(lambda x, view: view(x, _directly), steps, copies[bases[at]])
            args, kwargs = _filled(arguments, inputs)
            results = tensors_in(call(op, *args, **kwargs))
            return [copies[bases[at]] for at in views] + results

        return Step(Kind.OP, tuple(uses), run, site, copy_of)


def _directly(op: Any, *args: Any, **kwargs: Any) -> Any:
    return op(*args, **kwargs)


class Tape(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, limit: float) -> None:
        """`limit` is the most bytes that its copies of tensors may take."""
        super().__init__()
        self.memory = Memory(limit)
        self.in_fixture = False
        # The latest values whose memory left PyTorch, as for NumPy or ctypes, each with its time.
        self.exports: collections.deque[tuple[int, Value]] = collections.deque(maxlen=64)
        self.has_hooks = False  # on gradients
        self.failure = ""  # why it has stopped, for the rest of the test
        self._steps = 0
        self._process = os.getpid()
        self._thread = threading.get_ident()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise torch.compile would run its function eagerly."""
        return True

    def forget(self) -> None:
        self.memory.forget()
        self.exports.clear()
        self.has_hooks, self.failure, self._steps = False, "", 0

    def is_running(self) -> bool:
        """In this thread, and outside any op or kernel."""
        return self in _get_current_dispatch_mode_stack() and os.getpid() == self._process

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """The test's own modes go on."""
        modes = _get_current_dispatch_mode_stack()
        with _disable_current_modes(), contextlib.ExitStack() as stack:
            for each in modes:
                if each is not self:
                    torch._C._push_on_torch_dispatch_stack(each)
                    stack.callback(torch._C._pop_torch_dispatch_stack, getattr(each, "_mode_key", None))
            yield

    @contextlib.contextmanager
    def noting(self) -> Iterator[None]:
        """For our own work: no mode sees it, and no error in it reaches the test."""
        try:
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                yield
        except Exception as error:
            self.failure = self.failure or f"the test could not be recorded: {error!r}"

    def site(self) -> Site:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and not is_users_file(frame.f_code.co_filename):
            frame = frame.f_back
        return Site(frame.f_code, frame.f_lineno, self.in_fixture) if frame else Site()

    def note_export(self, tensor: Any) -> None:
        with self.noting():
            self.exports.append((now(), self.memory.use(tensor, reads=False).value))

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(each.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for each in types):
            return NotImplemented  # The subclass goes first, and comes back with plain tensors.
        self._steps += 1
        if self._steps > MOST_STEPS:
            self.failure = f"the test is past the limit of {MOST_STEPS:,} ops"
        call = None
        if not self.failure:
            with self.noting():
                call = _Call(self.memory, op, args, kwargs)
        result = op(*args, **kwargs)
        if call is not None:
            with self.noting():
                self._note(call, [x for x in tensors_in(result) if has_memory(x)])
        return result

    def _note(self, call: _Call, results: list[Any]) -> None:
        facts, memory = call.facts, self.memory
        if call.targets and call.arguments is None:
            return self._note_new_form(call)
        old = {x.untyped_storage()._cdata for x in call.tensors if has_memory(x)}
        is_new = [x.untyped_storage()._cdata not in old for x in results]
        if not call.targets and not any(is_new):
            return self._note_views(call, results)
        if facts.name in _BLANKS:
            behind = tuple(memory.use(x, reads=False).value for x in call.tensors)
            memory.add_result(results[0], blank_step(form_of(results[0]), self.site(), behind))
            return None
        if call.arguments is None:
            call.take_inputs()
        is_resized = any(form_of(x) not in [path[-1].form for path in call.paths.values()] for x in call.targets)
        if is_resized:  # by out=, so the old form tells nothing
            for at, target in zip(call.paths, call.targets, strict=True):
                call.paths[at] = [memory.add_result(target, blank_step(form_of(target), Site()))]
                call.uses[at] = Use(call.paths[at][0].current())
        if facts.is_opaque:
            step = Step(Kind.KERNEL, tuple(call.uses), site=self.site())
        elif _is_random(call.op, call.named):
            step = Step(Kind.SOURCE, site=self.site(), is_random=True)
        else:
            step = call.replayable_step(self.site())
        for index, (path, target) in enumerate(zip(call.paths.values(), call.targets, strict=False)):
            memory.write(target, path[0], step, index)
        for index, result in enumerate(results):
            if is_new[index]:
                memory.add_result(result, step, len(call.paths) + index)
        return None

    def _note_views(self, call: _Call, results: list[Any]) -> None:
        if call.first is None or call.facts.is_opaque:
            return
        for index, result in enumerate(results):
            if result is call.args[0] or result.untyped_storage() is not call.args[0].untyped_storage():
                continue
            is_same = call.facts.name in _RENAMINGS
            view = None if is_same else _view_by(call.op, call.args[1:], call.kwargs, index)
            self.memory.add(result, Alias(form_of(result), parent=call.first, view=view))

    def _note_new_form(self, call: _Call) -> None:
        """After an op such as `transpose_`, which changes no memory."""
        name, tensor = call.facts.name[:-1], call.args[0]
        if name in ("t", "transpose", "squeeze", "unsqueeze", "as_strided") and call.first:
            op = getattr(getattr(torch.ops.aten, name), call.op._overloadname)
            view = _view_by(op, call.args[1:], call.kwargs, 0)
            self.memory.add(tensor, Alias(form_of(tensor), parent=call.first, view=view))
