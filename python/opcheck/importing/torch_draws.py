"""The text of PyTorch's random ops. Each really runs, so that the generator moves as usual.
Its result then shows which uniform or normal numbers give that result in the text."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from opcheck.importing.draws import Draw, Draws
from opcheck.importing.script import Value, operand
from opcheck.importing.torch_rules import Call

_BELOW_ONE = 1 - 2**-24


class RandomCall:
    def __init__(self, call: Call, draws: Draws, origin: bytes, result: Any) -> None:
        self.call = call
        self.result = result
        self._draws = draws
        self._origin = origin

    def drawn(self, values: Tensor, kind: str = "uniform") -> str:
        value = self._draws.value_of(Draw(kind, values, self._origin), self.call.script)
        if not value.varies:
            self.assume_arguments()
        return self.call(value, "")

    def assume_arguments(self) -> None:
        """A constant draw that was read from the result may hold only for these arguments."""
        for name in ("self", "p", "mean", "std"):
            if isinstance(given := self.call[name], Value) and given in self.call.used:
                self.call.script.assume(given, self.call.real[name].flatten().tolist())

    def number_for(self, values: Tensor) -> int | None:
        """That of a uniform draw; None if it is a constant."""
        number = self._draws.add(Draw("uniform", values, self._origin))
        return None if number in self._draws.constant else number

    def given(self, *names: str, otherwise: float) -> tuple[str, Any]:
        """The first of these arguments that the overload has: its text and its real value."""
        name = next((each for each in names if self.call[each] is not None), None)
        return (self.call(name), self.call.real[name]) if name else (operand(otherwise), otherwise)


def _is_below(r: RandomCall, holds: Tensor, threshold: str) -> str:
    return f"({r.drawn(torch.where(holds, 0.0, _BELOW_ONE))} < {threshold})"


def _bernoulli(r: RandomCall) -> str:
    c = r.call
    rate = c("p" if c["p"] is not None else "self", "")
    return _is_below(r, r.result != 0, rate)


def _dropout(r: RandomCall) -> list[str]:
    c = r.call
    kept = 1 - c["p"]
    if c["train"] is False or kept in (0, 1):
        is_off = c["train"] is False or kept == 1
        return [c(0) if is_off else f"{c(0)} * 0", f"full({list(c.shape)}, {is_off})"]
    mask = c.script.name(_is_below(r, r.result[1], str(kept)))
    return [f"{c(0)} * (cast({mask}, {c.dtype}) / {kept})", mask]


def _uniform(r: RandomCall) -> str:
    low, high = r.call["from"] or 0.0, 1.0 if r.call["to"] is None else r.call["to"]
    shares = r.drawn(((r.result.double() - low) / (high - low)).nan_to_num(0))
    return f"{shares} * {operand(high - low)} + {operand(low)}"


def _normal(r: RandomCall) -> str:
    (mean, real_mean), (std, real_std) = r.given("mean", otherwise=0), r.given("std", otherwise=1)
    noise = r.drawn(((r.result.double() - real_mean) / real_std).nan_to_num(0, 0, 0), "normal")
    return f"{noise} * {std} + {mean}"


def _exponential(r: RandomCall) -> str:
    rate = r.call["lambd"]
    return f"-log({r.drawn((r.result.double() * -rate).exp())}) / {rate}"


def _integers(r: RandomCall) -> Any:
    c = r.call
    low, high = c["low"] or c["from"] or 0, c["high"] if c["high"] is not None else c["to"]
    if not isinstance(high, int):
        return NotImplemented
    shares = r.drawn((r.result.double() - low + 0.5) / (high - low))
    return f"floor({shares} * {high - low}) + {operand(low)}"


def _permutation(r: RandomCall) -> str:
    return f"argsort({r.drawn(r.result.argsort().double() / len(r.result))})"


def _multinomial(r: RandomCall) -> Any:
    c, weights, count = r.call, r.call.real["self"].double(), r.call["num_samples"]
    text = c(0, "")
    if count > 1 and not c["replacement"]:
        # Each place runs a race, in an exponential time whose rate is its weight.
        ranks = torch.full_like(weights, count).scatter(
            -1, r.result, torch.arange(count).to(weights).expand_as(r.result)
        )
        times = (ranks + 1) * weights / weights.amax(-1, keepdim=True) / (count + 1)
        shares = r.drawn((-times).exp().where(weights > 0, 0.5))
        return f"topk({text} / -log({shares}), {count})[1]"
    middles = (weights.cumsum(-1) - weights / 2) / weights.sum(-1, keepdim=True)
    number = r.number_for(middles.gather(-1, r.result))
    if number is None:
        r.assume_arguments()
        return c.script.constant(r.result.flatten().tolist(), c.shape, c.dtype)
    name = c.script.name(f"categorical({text}, {count}, {number})")
    return Value(name, c.shape, c.dtype, varies=True)


RANDOM_RULES: dict[str, Callable[[RandomCall], Any]] = {
    "bernoulli": _bernoulli,
    "native_dropout": _dropout,
    **dict.fromkeys(["rand", "rand_like", "uniform"], _uniform),
    **dict.fromkeys(["randn", "randn_like", "normal", "normal_functional"], _normal),
    "exponential": _exponential,
    **dict.fromkeys(["randint", "randint_like", "random"], _integers),
    "randperm": _permutation,
    "multinomial": _multinomial,
}


def generator_state(call: Call) -> bytes:
    """Of the generator that the op is about to use, and of any other that it might."""
    own = call.real.get("generator")
    generators = [own] if own else [torch.default_generator, *torch.cuda.default_generators]
    return b"".join(bytes(each.get_state().tolist()) for each in generators)
