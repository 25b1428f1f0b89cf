"""Sees the tensors that go into and come out of each submodule, and names them.

    layers.0.mlp          what that module returned; "layers.0.mlp:1" is its second tensor
    layers.0.mlp:input    its first argument, whatever that is called
    layers.0:input.mask   another argument; "layers.0:input.pair.1" is a part of one
    layers.0.act#2        what its second call returned

torch.compile traces the hooks, so they keep to plain Python.
"""

import collections
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from opcheck.calling import parameters_of
from opcheck.spec import is_inexact

# Gets a tensor. Gives the one to go on with, and a note on it.
See = Callable[[Any], tuple[Any, Any]]


class Boundary(NamedTuple):
    module: str
    call: int  # from 1
    place: str  # such as "", ":1" or ":input"

    @property
    def name(self) -> str:
        return f"{self.module}{f'#{self.call}' * (self.call > 1)}{self.place}"


def paths_of(modules: Sequence[Any]) -> dict[Any, str]:
    """The path of each module in the outermost of `modules` that holds it."""
    paths: dict[Any, str] = {}
    for root in modules:
        for path, module in () if root in paths else root.named_modules():
            paths.setdefault(module, ".".join(x for x in path.split(".") if x != "_orig_mod"))
    return paths


class Watch:
    def __init__(self, paths: dict[Any, str], see: See) -> None:
        self._paths = paths
        self._see = see
        self._events: list[tuple[Any, bool, list[tuple[Any, Any]]]] = []

    @contextlib.contextmanager
    def hooked(self) -> Iterator[None]:
        """What the user's own hooks do counts as part of their module."""
        with contextlib.ExitStack() as stack:
            for module, path in self._paths.items():
                is_wrapper = "_orig_mod" in module._modules
                if path and not is_wrapper and not isinstance(module, torch.jit.ScriptModule):
                    first = module.register_forward_pre_hook(
                        self._before, prepend=True, with_kwargs=True
                    )
                    stack.callback(first.remove)
                    stack.callback(module.register_forward_hook(self._after).remove)
            yield

    def _before(self, module: Any, args: Any, kwargs: Any) -> Any:
        seen: list[Any] = []
        notes: list[tuple[Any, Any]] = []
        args = tuple([self._passed(x, i, seen, notes) for i, x in enumerate(args)])
        kwargs = {key: self._passed(x, key, seen, notes) for key, x in kwargs.items()}
        self._events.append((module, True, notes))
        return args, kwargs

    def _after(self, module: Any, _: Any, result: Any) -> Any:
        notes: list[tuple[Any, Any]] = []
        result = self._passed(result, 0, [], notes)
        self._events.append((module, False, notes))
        return result

    def _passed(self, thing: Any, key: Any, seen: list[Any], notes: list[tuple[Any, Any]]) -> Any:
        """Lists and dicts are left alone, since their owner may rely on their identity."""
        if type(thing) is tuple:
            return tuple([self._passed(each, key, seen, notes) for each in thing])
        if type(thing) is not torch.Tensor or not is_inexact(thing.dtype):
            return thing
        if thing.layout != torch.strided or thing.is_nested:
            return thing
        # Code may ask whether two arguments are one tensor, as MultiheadAttention does.
        for known, replacement, note in seen:
            if known is thing:
                notes.append((key, note))
                return replacement
        replacement, note = self._see(thing)
        seen.append((thing, replacement, note))
        notes.append((key, note))
        return replacement

    def notes(self) -> dict[Boundary, Any]:
        """In the order in which they were made."""
        calls: collections.Counter[tuple[str, bool]] = collections.Counter()
        found = {}
        for module, is_input, notes in self._events:
            path = self._paths[module]
            calls[path, is_input] += 1
            counts: collections.Counter[Any] = collections.Counter()
            for key, note in notes:
                part, counts[key] = counts[key], counts[key] + 1
                place = f":{part}" * (part > 0)
                if is_input:
                    place = f":input{_argument_name(module, key)}{f'.{part}' * (part > 0)}"
                if note is not None:
                    found[Boundary(path, calls[path, is_input], place)] = note
        return found


def _argument_name(module: Any, key: int | str) -> str:
    """The same whether it was passed by position or by keyword. Empty for the first."""
    if key == 0:
        return ""
    parameters = parameters_of(module.forward) or []
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    name = names[key] if isinstance(key, int) and key < len(names) else key
    return "" if [name] == names[:1] else f".{name}"
