"""Which value each tensor has now. A write gives its base a new value, and the views of that base
are then taken anew."""

import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from opcheck.audit.steps import Form, Kind, Site, Step, Use, Value, form_of, now
from opcheck.importing.torch_lending import has_values

# Takes a view of a tensor, with a function that calls an op.
View = Callable[[Any, Callable[..., Any]], Any]


@dataclass(eq=False, slots=True)
class Alias:
    """A base, which has its own value, or a view of its parent."""

    form: Form
    value: Value | None = None
    parent: "Alias | None" = None
    view: View | None = None  # none if it is the parent under another name
    is_leaf: bool = False

    def path(self) -> list["Alias"]:
        """From the base to this one."""
        path = [self]
        while path[-1].parent is not None:
            path.append(path[-1].parent)
        return path[::-1]

    def current(self) -> Value:
        base, *views = self.path()
        value = base.value
        assert value is not None
        for each in views:
            if each.value is None or each.value.step.uses[0].value is not value:
                each.value = Value(each._step(value), 0, each.form)
            value = each.value
        return value

    def _step(self, parent: Value) -> Step:
        view = self.view
        return Step(
            Kind.LEAF if self.is_leaf else Kind.OP,
            (Use(parent, not self.is_leaf),),
            lambda x, call: [view(x[0], call) if view else x[0]],
            copy_of=None if view else parent,
            is_view=True,
        )


@dataclass
class _Storage:
    is_lasting: bool
    # By form, and by form and address: autograd hands one tensor on as several objects.
    aliases: dict[Any, Alias] = field(default_factory=dict)
    bases: list[Alias] = field(default_factory=list)

    def __del__(self, now: Callable[[], int] = now) -> None:
        for each in self.bases:
            each.current().end = now()


def has_memory(tensor: Any) -> bool:
    return bool(
        has_values(tensor)
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        and torch._C._has_storage(tensor)
        # Autograd's zeros have none, and FSDP frees that of live tensors.
        and not tensor._is_zerotensor()
        and (tensor.untyped_storage().nbytes() > 0 or tensor.numel() == 0)
    )


def _is_variable(tensor: Any) -> bool:
    """A view that was taken under no_grad only looks like one."""
    if not tensor.requires_grad or not tensor.is_leaf:
        return False
    return tensor._base is None or not tensor._base.requires_grad


class Memory:
    def __init__(self, limit: float) -> None:
        """`limit` is the most bytes that the copies may take."""
        self.is_lasting = False  # what is made now outlives the test
        self._storages = WeakIdKeyDictionary()
        self._room = limit

    def forget(self) -> None:
        """Of a finished test, whose tensors pytest may keep."""
        for storage, known in list(self._storages.items()):
            if not known.is_lasting:
                del self._storages[storage]

    def _storage_of(self, tensor: Any) -> _Storage:
        storage = tensor.untyped_storage()
        known: _Storage | None = self._storages.get(storage)
        if known is None:
            known = self._storages[storage] = _Storage(self.is_lasting)
        return known

    def add(self, tensor: Any, alias: Alias) -> Alias:
        storage = self._storage_of(tensor)
        storage.aliases[alias.form] = storage.aliases[alias.form, tensor._cdata] = alias
        if alias.parent is None:
            storage.bases.append(alias)
        return alias

    def add_result(self, tensor: Any, step: Step, index: int = 0) -> Alias:
        form = form_of(tensor)
        return self.add(tensor, Alias(form, Value(step, index, form)))

    def alias_of(self, tensor: Any) -> Alias:
        storage, form = self._storage_of(tensor), form_of(tensor)
        alias = storage.aliases.get((form, tensor._cdata)) or storage.aliases.get(form)
        if alias is None:
            others = tuple(each.current() for each in storage.bases)
            alias = self.add_result(tensor, Step(Kind.SOURCE, behind=others))
        if not alias.is_leaf and _is_variable(tensor):
            alias = storage.aliases[form, tensor._cdata] = Alias(form, parent=alias, is_leaf=True)
        return alias

    def use(self, tensor: Any, reads: bool = True) -> Use:
        """With `reads`, the value can be replayed later."""
        if not has_memory(tensor):
            return Use(Value(Step(Kind.SOURCE), 0, Form((), (), 0, tensor.dtype, tensor.device)))
        alias = self.alias_of(tensor)
        if reads:
            self.keep(tensor, alias.path()[0], is_read=True)
        return Use(alias.current(), tensor.requires_grad and torch.is_grad_enabled())

    def keep(self, tensor: Any, base: Alias, is_read: bool) -> None:
        """Copies the base's value now, unless a replay could compute it."""
        value = base.current()
        if value.step.kind is Kind.BLANK and is_read:
            step = Step(Kind.KERNEL, behind=value.step.behind, number=value.step.number)
            value = base.value = Value(step, 0, base.form)
        form = base.form
        size = math.prod(form.shape) * form.dtype.itemsize
        if value.step.run is not None or value.copy is not None or size > self._room:
            return
        with torch.inference_mode(False):
            whole = torch.empty(0, dtype=form.dtype, device=form.device)
            whole.set_(tensor.untyped_storage(), form.offset, form.shape, form.strides)
            value.copy = whole.to("cpu", copy=True)
        self._make_room(-size)
        weakref.finalize(value.copy, self._make_room, size)

    def _make_room(self, size: int) -> None:
        self._room += size

    def write(self, tensor: Any, base: Alias, step: Step, index: int = 0) -> None:
        """Other bases in the same memory are forgotten, since nothing tells what became of them."""
        base.current().end = now()
        base.value = Value(step, index, base.form)
        storage = self._storage_of(tensor)
        if len(storage.bases) > 1:
            storage.bases = [base]
            storage.aliases = {k: x for k, x in storage.aliases.items() if x.path()[0] is base}

    def write_unseen(self, tensor: Any, step: Step) -> None:
        """A kernel may have written anywhere in the tensor's base."""
        self.write(tensor, self.alias_of(tensor).path()[0], step)


def empty_of(form: Form) -> Any:
    return torch.empty_strided(form.shape, form.strides, dtype=form.dtype, device=form.device)


def blank_step(form: Form, site: Site, behind: tuple[Value, ...] = ()) -> Step:
    """A replay marks its elements, so that a result which holds any is not reproduced."""

    def run(_: list[Any], __: Any) -> list[Any]:
        return [empty_of(form).fill_(math.nan if form.dtype.is_floating_point else 0)]

    return Step(Kind.BLANK, (), run, site, behind=behind)
