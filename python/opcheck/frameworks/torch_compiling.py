"""torch.compile for one case: it never gives way to eager code unnoticed, and it leaves the
caller's own compiled functions as they are."""

import contextlib
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch._dynamo

from opcheck.calling import Op, Unsupported, parameters_of

# Each subset of gradients and each layout is compiled anew.
_LIMITS = ("recompile_limit", "accumulated_recompile_limit", "cache_size_limit")
_ISOLATES = any(each.name == "isolate_recompiles" for each in parameters_of(torch.compile) or [])


class Compiled:
    def __init__(self, op: Op) -> None:
        def entry(slots: Sequence[Any]) -> list[Any]:
            return op(slots)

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

    def __call__(self, slots: Sequence[Any]) -> list[Any]:
        self.graphs = 0
        with _without_limits():
            results: list[Any] = self._op(slots)
        if self.graphs == 0:
            raise Unsupported("torch.compile compiled none of the function, and ran it eagerly")
        return results


@contextlib.contextmanager
def _without_limits() -> Iterator[None]:
    config = torch._dynamo.config
    limits = {name: 2**30 for name in _LIMITS if hasattr(config, name)}
    with config.patch(suppress_errors=False, **limits):
        yield
