"""Calls a Python function as an op: inputs by position, attributes by keyword."""

import contextlib
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

from opcheck.holdings import holdings_of
from opcheck.spec import is_tensor


class Unavailable(Exception):
    """The device is there, but fails us."""


class OutOfBounds(Exception):
    pass


class Unsupported(Exception):
    """The framework, or the function, cannot do this."""


class WrongResult(Exception):
    """A result that has not the form that the op gives."""


class CannotCompare(Exception):
    """The reference does something that cannot be looked for in the kernel."""


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter] | None:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return None


def _call_function_class(function: Any, arguments: list[Any], attributes: dict[str, Any]) -> Any:
    """An autograd function's `apply` takes no keywords, so `forward` says where each one goes."""
    parameters = parameters_of(function.forward) or []
    has_context = "setup_context" not in vars(function)
    for parameter in parameters[len(arguments) + has_context :]:
        if parameter.name not in attributes and parameter.default is parameter.empty:
            break
        arguments.append(attributes.get(parameter.name, parameter.default))
    while len(arguments) + has_context > len(parameters) and arguments[-1] is None:
        arguments.pop()
    return function.apply(*arguments)


def _function_class(function: Any) -> Any:
    """The autograd function that this is, or is the `apply` of; else None."""
    is_apply = getattr(function, "__name__", "") == "apply"
    owner = getattr(function, "__self__", None) if is_apply else function
    is_one = inspect.isclass(owner) and hasattr(owner, "apply") and hasattr(owner, "forward")
    return owner if is_one else None


def ruled_out(
    function: Any, inputs: list[dict[str, Any]], case: dict[str, Any]
) -> dict[str, list[str]]:
    """The attributes that `function` is not told, and the optional inputs that it needs or has no
    place for."""
    owner = _function_class(function)
    parameters = parameters_of(getattr(owner or function, "forward", function)) or []
    if owner is not None:
        parameters = parameters["setup_context" not in vars(owner) :]
    kinds = {each.kind for each in parameters}
    positional = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    fixed = []
    for place, name in enumerate(each["name"] for each in inputs):
        if place >= len(positional):
            is_fixed = inspect.Parameter.VAR_POSITIONAL not in kinds
        elif name in case["inputs"]:
            own = positional[place]
            takes_none = re.search(r"Optional|None", str(own.annotation))
            is_fixed = own.default is own.empty and not takes_none
        else:
            is_fixed = positional[place].name in case["attrs"]
        fixed += [name] * is_fixed
    told = {each.name for each in parameters}
    untold = [] if inspect.Parameter.VAR_KEYWORD in kinds else sorted(case["attrs"].keys() - told)
    return {"fixed_attributes": untold, "fixed_inputs": fixed}


def call(function: Any, arguments: list[Any], attributes: dict[str, Any]) -> Any:
    if (owner := _function_class(function)) is not None:
        return _call_function_class(owner, arguments, attributes)
    parameters = parameters_of(getattr(function, "forward", function))
    positional = [p for p in parameters or [] if p.kind <= p.POSITIONAL_OR_KEYWORD]
    required = sum(p.default is p.empty and p.name not in attributes for p in positional)
    while len(arguments) > required and arguments[-1] is None:
        arguments.pop()
    # A function need not name the attributes that it does not use.
    if parameters is not None and not any(p.kind is p.VAR_KEYWORD for p in parameters):
        taken = {p.name for p in positional[: len(arguments)]}
        attributes = {
            p.name: attributes[p.name] for p in parameters if p.name in attributes.keys() - taken
        }
    return function(*arguments, **(attributes if parameters is not None else {}))


def lies_under(name: str, path: str) -> bool:
    """Whether it is that argument or parameter, or a part of that argument or submodule."""
    return f"{name}.".startswith(f"{path}.")


def require_updated(name: str, argument: Any, result: Any) -> None:
    """Of a result that takes the place of an argument."""
    if argument is result:
        return
    is_alike = getattr(argument, "shape", None) == getattr(result, "shape", ())
    if (
        not is_alike
        or not ((argument == result) | ((argument != argument) & (result != result))).all()
    ):
        raise WrongResult(
            f"{name} must be updated in place, but it differs from the returned result"
        )


class Kernel:
    """A function, from the op's input slots to its outputs."""

    def __init__(
        self, function: Callable[..., Any], request: dict[str, Any], attributes: dict[str, Any]
    ) -> None:
        self.function = function
        self.outputs: list[dict[str, Any]] = request["outputs"]
        self._inputs: list[dict[str, Any]] = request["inputs"]
        self._attributes = attributes
        # Its framework sets these.
        self.call: Callable[..., Any] = call
        self.changes_arguments = False  # tensors can be written to
        self.is_differentiated = False  # only the differentiable outputs of this call are needed
        self.seed: int | None = None  # of the next call of a random op
        # Slots: those that require a gradient in the user's own call, and those that never do.
        self.trained: list[int] = []
        self.frozen: set[int] = set()
        self.detached: list[int] = []  # the outputs that must carry no gradient
        self.exempt: Sequence[str] = ()  # parameters and submodules that need no gradient
        self.support: dict[str, Any] = {}  # what the program is told about it

    def lending(self, tensors: Sequence[Any]) -> contextlib.AbstractContextManager[list[Any]]:
        """Spans a call and its backward passes. Gives the tensors to make them on."""
        return contextlib.nullcontext(list(tensors))

    def with_shared_arguments(self, slots: list[Any]) -> list[Any]:
        """Where the user passed one tensor twice and the values are still equal, so does this."""
        return slots

    def close(self) -> None:
        """Leaves the user's objects as they were."""

    def generators(self) -> list[Any]:
        """PyTorch's, among its arguments."""
        return []

    def tensors(self) -> list[Any]:
        """Those that the function holds."""
        leaves = holdings_of(self.function, {}, is_tensor).leaves
        return [leaf.value for leaf in leaves if is_tensor(leaf.value)]

    def unchecked_among(self, trained: Sequence[Any]) -> list[str]:
        """The names of those that the case does not exempt. None of them is an input."""
        leaves = holdings_of(self.function, {}, is_tensor).leaves if trained else []
        known = {id(leaf.value): leaf.name for leaf in reversed(leaves)}
        names = [
            known.get(id(each)) or f"parameter {list(each.shape)}"
            for each in trained
            # Any other was made inside the call.
            if id(each) in known or type(each).__name__ == "Parameter"
        ]
        return [name for name in names if not any(lies_under(name, x) for x in self.exempt)]

    def run(self, slots: Sequence[Any]) -> list[Any]:
        outputs, rest = self.outputs, iter(slots)
        groups = [[next(rest) for _ in range(each["slots"])] for each in self._inputs]
        arguments = [
            group if each["kind"] == "list" else group[0]
            for group, each in zip(groups, self._inputs, strict=True)
            if group
        ]
        attributes = self._attributes
        if self.seed is not None and "seed" in attributes:
            attributes = attributes | {"seed": self.seed}
        result = self.call(self.function, arguments, attributes)
        if result is None and all(each["in_place"] >= 0 for each in outputs):
            result = [slots[each["in_place"]] for each in outputs]
        results = list(result) if isinstance(result, tuple | list) else [result]
        if len(results) != len(outputs) or not all(hasattr(each, "shape") for each in results):
            names = ", ".join(each["name"] for each in outputs)
            found = ", ".join(type(each).__name__ for each in results)
            raise WrongResult(
                f"the function must return a tensor for each of: {names}. It returned: {found}"
            )
        slot_names = [each["name"] for each in self._inputs for _ in range(each["slots"])]
        for output, value in zip(outputs, results, strict=True):
            if self.changes_arguments and not self.is_differentiated and output["in_place"] >= 0:
                require_updated(slot_names[output["in_place"]], slots[output["in_place"]], value)
        return results
