"""Keeps torch.compile from giving way to eager code unnoticed, both in a case that asks for it and
in functions that the user has compiled."""

import contextlib
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch._dynamo
from torch._dynamo.types import FrameAction, FrameExecStrategy

from opcheck.calling import Unsupported, parameters_of

# Each subset of gradients and each layout is compiled anew.
_LIMITS = ("recompile_limit", "accumulated_recompile_limit", "cache_size_limit")
_ISOLATES = any(each.name == "isolate_recompiles" for each in parameters_of(torch.compile) or [])


class Compiled:
    def __init__(self, function: Callable[..., Any]) -> None:
        def entry(*arguments: Any) -> Any:
            return function(*arguments)

        # What is compiled is kept on the code object, so each case gets one of its own.
        own = types.FunctionType(entry.__code__.replace(), globals(), closure=entry.__closure__)
        how = {"isolate_recompiles": True} if _ISOLATES else {}
        self._op = torch.compile(own, backend=self._counting_inductor, dynamic=False, **how)
        self.graphs = 0  # that the last call ran

    def _counting_inductor(self, graph: Any, examples: Any) -> Callable[..., Any]:
        compiled = torch._dynamo.lookup_backend("inductor")(graph, examples)

        def counted(*arguments: Any) -> Any:
            self.graphs += 1
            return compiled(*arguments)

        return counted

    def __call__(self, *arguments: Any) -> Any:
        self.graphs = 0
        with without_limits(), torch._dynamo.config.patch(suppress_errors=False):
            results = self._op(*arguments)
        if self.graphs == 0:
            raise Unsupported("torch.compile compiled none of the function, and ran it eagerly")
        return results


@contextlib.contextmanager
def without_limits() -> Iterator[None]:
    config = torch._dynamo.config
    with config.patch(**{name: 2**30 for name in _LIMITS if hasattr(config, name)}):
        yield


def reset_exhausted_functions() -> None:
    """Code that has reached the limit on recompiling is marked never to be compiled again."""
    dynamo, usual = torch._dynamo, FrameAction.DEFAULT
    for reference in list(dynamo.convert_frame.input_codes.seen):
        code = reference()
        entries = dynamo.eval_frame._debug_get_cache_entry_list(code) if code else []
        if len(entries) >= dynamo.config.recompile_limit:
            dynamo.eval_frame.set_code_exec_strategy(code, FrameExecStrategy(usual, usual))
