"""Notes what each gradient is the gradient of.

A backward pass through PyTorch's own ops stays off the tape. Its results are the derivatives of the
forward steps, so PyTorch's backward formulas do not set the budget. Where an author has written a
backward rule or a hook, that is the specification, and its ops are taped like any others.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from opcheck.audit.memory import has_memory
from opcheck.audit.steps import GradientStep, Kind, Use, now
from opcheck.audit.tape import Tape
from opcheck.frameworks.torch_gradients import nodes_behind
from opcheck.triton_patches.interpreter import replace


def _is_plain(tensors: Sequence[Any]) -> bool:
    return all(torch.is_tensor(x) and has_memory(x) for x in tensors)


class _Pass:
    """One backward pass, as it is seen before it runs."""

    def __init__(
        self,
        tape: Tape,
        outputs: Sequence[Any],
        cotangents: Sequence[Any],
        inputs: Sequence[Any],
        retained: Sequence[Any],
        accumulates: bool,
    ) -> None:
        self._memory = memory = tape.memory
        self._start, self._site = now(), tape.site()
        self._cotangents = cotangents
        self._accumulates = accumulates
        nodes = set(nodes_behind(outputs))
        leaves = [x.variable for x in nodes if hasattr(x, "variable")]
        self.variables = list(inputs) or [*leaves, *(x for x in retained if x.grad_fn in nodes)]
        has_rules = any(isinstance(x, BackwardCFunction) or "CppNode" in x.name() for x in nodes)
        has_hooks = tape.has_hooks or any(
            x._backward_hooks or x._post_accumulate_grad_hooks for x in leaves
        )
        self.is_derivative = not (has_rules or has_hooks) and _is_plain(self.variables)
        self._outputs = [Use(memory.use(x, reads=False).value, True) for x in outputs]
        if not self.is_derivative:
            return
        self._seeds = [Use(memory.use(x).value, x.requires_grad) for x in cotangents]
        self._own = [Use(memory.use(x).value, True) for x in self.variables]
        self._before = [
            [memory.use(x.grad)]
            if accumulates and (x.is_leaf or x.retains_grad) and x.grad is not None
            else []
            for x in self.variables
        ]

    def note(self, returned: Sequence[Any]) -> None:
        memory = self._memory
        gradients = [x.grad for x in self.variables] if self._accumulates else returned
        for i, gradient in enumerate(gradients):
            if not _is_plain([gradient]) or any(gradient is x for x in self._cotangents):
                continue
            if not self.is_derivative:
                step = memory.alias_of(gradient).path()[0].current().step
                if step.number > self._start:
                    step.behind += tuple(x.value for x in self._outputs)
                continue
            uses = (self._own[i], *self._outputs, *self._seeds, *self._before[i])
            step = GradientStep(
                Kind.GRADIENT, uses, site=self._site, output_count=len(self._outputs)
            )
            base = memory.add_result(gradient, step)
            if self._before[i]:
                memory.write(gradient, base, step)


@contextlib.contextmanager
def watching_gradients(tape: Tape) -> Iterator[None]:
    run_backward, retain_grad = torch.autograd._engine_run_backward, torch.Tensor.retain_grad
    retained: list[weakref.ref[Any]] = []

    def backward(outputs: Any, cotangents: Any, *rest: Any, **keywords: Any) -> Any:
        call = functools.partial(run_backward, outputs, cotangents, *rest, **keywords)
        seen = None
        if tape.is_running() and _is_plain([*outputs, *cotangents]):
            with tape.noting():
                inputs = rest[2] if len(rest) > 2 else keywords.get("inputs", ())
                alive = [x for each in retained if (x := each()) is not None]
                if _is_plain(inputs):
                    seen = _Pass(
                        tape, outputs, cotangents, inputs, alive, keywords["accumulate_grad"]
                    )
        if seen is None:
            return call()
        with tape.paused() if seen.is_derivative else contextlib.nullcontext():
            returned = call()
        with tape.noting():
            seen.note(returned)
        return returned

    def retaining(tensor: Any) -> None:
        retain_grad(tensor)
        retained.append(weakref.ref(tensor))

    def hooking(register: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(register)
        def register_hook(*args: Any, **kwargs: Any) -> Any:
            tape.has_hooks = True
            return register(*args, **kwargs)

        return register_hook

    with contextlib.ExitStack() as stack:
        replace(stack, torch.autograd, "_engine_run_backward", backward)
        replace(stack, torch.Tensor, "retain_grad", retaining)
        replace(stack, torch.Tensor, "register_hook", hooking(torch.Tensor.register_hook))
        yield
