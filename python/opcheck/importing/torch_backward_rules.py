"""Traces the backward rules that a reference's author wrote: autograd Functions and hooks.

Such a rule is the specification, also where it is not the derivative of the forward code, as in a
straight-through estimator. Each is run after the forward pass, on a tensor that stands for any
cotangent. One that cannot be traced is left out, and the program then finds out whether that
changes a gradient.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch.autograd.function import Function, FunctionCtx
from torch.utils.hooks import BackwardHook

from opcheck.importing.script import COMPLEX, INEXACT, CannotImport, Script, Value


class Values(Protocol):
    """The tracer."""

    script: Script

    def value_of(self, tensor: Any) -> Value: ...

    def new_tensor(self, like: Any, value: Value) -> Any: ...

    def set_value(self, tensor: Any, value: Value) -> None: ...


class _Context(FunctionCtx):  # type: ignore[misc]
    to_save: Sequence[Any] = ()
    dirty_tensors: Sequence[Any] = ()
    non_differentiable: Sequence[Any] = ()
    materialize_grads = True
    needs_input_grad: tuple[bool, ...] = ()

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return tuple(self.to_save)


@dataclass
class _Rule:
    result: Value
    like: Any  # a tensor of the result's form
    targets: list[Value]
    gradients: Callable[[Any], Sequence[Any]]  # from a cotangent, for each target


def _subclasses(kind: Any) -> Iterator[Any]:
    for each in kind.__subclasses__():
        yield each
        yield from _subclasses(each)


def _is_among(tensor: Any, others: Sequence[Any]) -> bool:
    return any(tensor is each for each in others)


class BackwardRules:
    def __init__(self, values: Values) -> None:
        self._values = values
        self._rules: list[_Rule] = []
        self._thread = threading.get_ident()
        self._is_inside = False  # of a Function, whose own rule covers all that it calls
        self.were_seen = False

    @contextlib.contextmanager
    def watching_functions(self) -> Iterator[None]:
        """`apply` is compiled, so it is each Function's `forward` that is wrapped."""
        with contextlib.ExitStack() as stack:

            def wrap(kind: Any, forward: Any) -> None:
                if kind.__module__.split(".")[0] in ("torch", "opcheck"):
                    return
                if "forward" in vars(kind):
                    stack.callback(setattr, kind, "forward", vars(kind)["forward"])
                else:
                    stack.callback(delattr, kind, "forward")
                kind.forward = staticmethod(self._wrapped(kind, forward))

            for kind, forward in {x: x.forward for x in _subclasses(Function)}.items():
                wrap(kind, forward)
            Function.__init_subclass__ = classmethod(lambda kind: wrap(kind, kind.forward))
            stack.callback(delattr, Function, "__init_subclass__")
            for name in "setup_input_hook", "setup_output_hook":
                stack.callback(setattr, BackwardHook, name, getattr(BackwardHook, name))
                setattr(BackwardHook, name, self._hooking_modules(name))
            yield

    def _wrapped(self, kind: Any, forward: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(forward)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            is_traced = threading.get_ident() == self._thread and not self._is_inside
            if not is_traced or keywords or self._values.script.is_in_backward:
                self.were_seen = self.were_seen or is_traced
                return forward(*arguments, **keywords)
            self._is_inside = True
            try:
                return self._forward(kind, forward, arguments)
            finally:
                self._is_inside = False

        return wrapper

    def _forward(self, kind: Any, forward: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        values, context = self._values, _Context()
        takes_context = kind.setup_context is Function.setup_context
        inputs = arguments[takes_context:]
        known = [values.value_of(x) if isinstance(x, torch.Tensor) else None for x in inputs]
        wanted = [i for i, each in enumerate(known) if each is not None and each.differentiable]
        context.needs_input_grad = tuple(i in wanted for i in range(len(inputs)))
        result = forward(context, *inputs) if takes_context else forward(*inputs)
        if not takes_context:
            kind.setup_context(context, inputs, result)
        if not wanted:
            return result
        self.were_seen = True
        outputs = list(result) if isinstance(result, tuple) else [result]
        backward = kind.vjp if kind.backward is Function.backward else kind.backward
        targets = [each for each in known if each is not None and each.differentiable]

        def gradients(index: int, cotangent: Any) -> list[Any]:
            blanks = [
                torch.zeros_like(y)
                if isinstance(y, torch.Tensor) and context.materialize_grads
                else None
                for y in outputs
            ]
            found = backward(context, *blanks[:index], cotangent, *blanks[index + 1 :])
            found = found if isinstance(found, tuple | list) else [found]
            return [found[i] for i in wanted]

        for index, y in enumerate(list(outputs)):
            if not isinstance(y, torch.Tensor) or not y.is_floating_point():
                continue
            value = values.script.detached(values.value_of(y))
            if not _is_among(y, context.non_differentiable):
                value = values.script.with_custom_gradient(values.value_of(y), targets)
                self._rules.append(_Rule(value, y, targets, functools.partial(gradients, index)))
            if _is_among(y, context.dirty_tensors):
                values.set_value(y, value)
                continue
            outputs[index] = values.new_tensor(y, value)
            if not _is_among(y, inputs):
                context.to_save = [outputs[index] if x is y else x for x in context.to_save]
        return tuple(outputs) if isinstance(result, tuple) else outputs[0]

    def add_hook(self, tensor: Any, hook: Callable[[Any], Any]) -> None:
        """It holds for the uses of the tensor that follow."""
        before = self._values.value_of(tensor)
        if not before.differentiable:
            return
        self.were_seen = True
        after = self._values.script.with_custom_gradient(before, [before])

        def gradients(cotangent: Any) -> list[Any]:
            changed = hook(cotangent)
            return [cotangent if changed is None else changed]

        self._rules.append(_Rule(after, tensor, [before], gradients))
        self._values.set_value(tensor, after)

    def _hooking_modules(self, name: str) -> Callable[[Any, Any], Any]:
        """A module's hooks become hooks on its arguments or on its results. Only those that need
        no other gradient than the one that they change can be traced."""
        original = getattr(BackwardHook, name)
        is_input = name == "setup_input_hook"

        def setup(hooks: Any, given: Any) -> Any:
            if threading.get_ident() != self._thread:
                return original(hooks, given)
            tensors = list(given) if isinstance(given, tuple) else [given]

            def hook(index: int, gradient: Any) -> Any:
                gradients = tuple(gradient if i == index else None for i in range(len(tensors)))
                for each in hooks.user_hooks if is_input else hooks.user_pre_hooks:
                    gradients = each(hooks.module, gradients, *[None] * is_input) or gradients
                return gradients[index]

            for index, x in enumerate(tensors):
                if isinstance(x, torch.Tensor) and self._values.value_of(x).differentiable:
                    tensors[index] = self._values.new_tensor(x, self._values.value_of(x))
                    self.add_hook(tensors[index], functools.partial(hook, index))
            if not isinstance(given, tuple):
                return tensors[0]
            return tuple(tensors) if type(given) is tuple else type(given)(*tensors)

        return setup

    def trace(self) -> None:
        """Under the tracer, once the forward pass is over."""
        script = self._values.script
        script.is_in_backward = True
        for rule in self._rules:
            with contextlib.suppress(Exception):
                found = rule.gradients(
                    self._values.new_tensor(rule.like, script.cotangent(rule.result))
                )
                pairs = zip(found, rule.targets, strict=True)
                script.set_backward(rule.result, [self._fitted(x, target) for x, target in pairs])

    def _fitted(self, gradient: Any, target: Value) -> Value:
        """As autograd passes it on."""
        script = self._values.script
        if gradient is None:
            return script.strong(script.full(target.shape, 0, target.dtype))
        value = self._values.value_of(gradient.sum_to_size(target.shape))
        if value.dtype not in INEXACT:
            raise CannotImport("a gradient must be a float")
        is_of_its_kind = (value.dtype in COMPLEX) == (target.dtype in COMPLEX)
        return script.strong(value if is_of_its_kind else script.cast(value, target.dtype))
