"""Python numbers that a reference reads from tensors, and may compute with and return."""

import operator
from collections.abc import Callable
from typing import Any

from opcheck.importing.script import Script, Value, operand


class TracedFloat(float):
    """A float that knows its formula, so that as a result it gets the budget of that."""

    value: Value
    script: Script

    def __abs__(self) -> float:
        return self._derived(abs(float(self)), f"abs({self.value})")

    def __neg__(self) -> float:
        return self._derived(-float(self), f"-{self.value}")

    def __reduce__(self) -> Any:
        return float, (float(self),)

    def _derived(self, number: float, formula: str) -> float:
        return traced(number, self.script.step(formula, (), "f64", [self.value]), self.script)


def traced(number: float, value: Value, script: Script) -> float:
    result = TracedFloat(number)
    result.value, result.script = script.detached(value), script
    return result


def _operator(symbol: str, function: Callable[[Any, Any], Any], is_reflected: bool) -> Any:
    def method(self: TracedFloat, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        pair = (other, self) if is_reflected else (self, other)
        number = function(*map(float, pair))
        texts = [
            f"cast({x.value}, f64)" if isinstance(x, TracedFloat) else operand(float(x))
            for x in pair
        ]
        return self._derived(number, f" {symbol} ".join(texts)) if type(number) is float else number

    return method


for _name, _symbol in {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "pow": "**"}.items():
    setattr(TracedFloat, f"__{_name}__", _operator(_symbol, getattr(operator, _name), False))
    setattr(TracedFloat, f"__r{_name}__", _operator(_symbol, getattr(operator, _name), True))
