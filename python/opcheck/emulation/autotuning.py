"""Makes Triton's autotuners take the configuration that a call asks for, not the fastest."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

from triton.runtime.autotuner import Autotuner

from opcheck.emulation.launching import current_session
from opcheck.triton_patches.interpreter import replace


class _Tuning:
    """One use of an autotuner. Triton's own code still tries the configuration before it launches
    it, with the hooks that undo a trial. So a kernel that lacks `restore_value` fails, as on a GPU.
    """

    def __init__(self, tuner: Any) -> None:
        self._prune = tuner.prune_configs
        self._try = tuner._bench
        self._is_settled = False
        self.count = 0
        self.tried: Any = None  # the latest configuration

    def prune(self, *args: Any) -> list[Any]:
        """The wanted one comes first, and the others after it in case it does not compile."""
        configurations = list(self._prune(*args))
        self.count = len(configurations)
        first = current_session().configuration % max(self.count, 1)
        return configurations[first:] + configurations[:first]

    def bench(self, *args: Any, **kwargs: Any) -> Any:
        if self._is_settled:
            return [math.inf] * 3
        self.tried = kwargs["config"]
        times = self._try(*args, **kwargs)
        self._is_settled = math.isfinite(times[0])
        return times


def _once(launch: Callable[[], None], **_: Any) -> list[float]:
    launch()
    return [0.0] * 3


def choose_configurations(stack: contextlib.ExitStack) -> None:
    """Until the stack closes."""
    real_run = Autotuner.run
    caches: dict[tuple[Any, int], dict[Any, Any]] = {}
    counts: dict[Any, int] = {}

    def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        session, tuning = current_session(), _Tuning(tuner)
        own = {
            "cache": caches.setdefault((tuner, session.configuration), {}),
            "cache_results": False,
            "prune_configs": tuning.prune,
            "_bench": tuning.bench,
            "do_bench": _once,
        }
        tuner.best_config = None
        with contextlib.ExitStack() as during:
            for name, value in own.items():
                replace(during, tuner, name, value)
            try:
                return real_run(tuner, *args, **kwargs)
            finally:
                counts[tuner] = max(counts.get(tuner, 0), tuning.count)
                session.configurations = max(session.configurations, counts[tuner])
                if counts[tuner] > 1:
                    session.chosen.append(
                        f"{tuner.base_fn.__name__} with {tuner.best_config or tuning.tried}"
                    )

    replace(stack, Autotuner, "run", run)
