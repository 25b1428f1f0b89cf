"""Calls a Python function as an op: inputs by position, attributes by keyword."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

Op = Callable[[Sequence[Any]], list[Any]]


class Unsupported(Exception):
    """The framework, or the function, cannot do this."""


class WrongResult(Exception):
    """A result that has not the form that the op gives."""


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


def call(function: Any, arguments: list[Any], attributes: dict[str, Any]) -> Any:
    owner = (
        getattr(function, "__self__", None)
        if getattr(function, "__name__", "") == "apply"
        else function
    )
    if inspect.isclass(owner) and hasattr(owner, "apply") and hasattr(owner, "forward"):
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


def as_op(function: Callable[..., Any], request: dict[str, Any], attributes: dict[str, Any]) -> Op:
    """`function`, from the op's input slots to its outputs."""
    outputs = request["outputs"]

    def op(slots: Sequence[Any]) -> list[Any]:
        rest = iter(slots)
        groups = [[next(rest) for _ in range(each["slots"])] for each in request["inputs"]]
        arguments = [
            group if each["kind"] == "list" else group[0]
            for group, each in zip(groups, request["inputs"], strict=True)
            if group
        ]
        result = call(function, arguments, attributes)
        if result is None and all(each["in_place"] >= 0 for each in outputs):
            result = [slots[each["in_place"]] for each in outputs]
        results = list(result) if isinstance(result, tuple | list) else [result]
        if len(results) != len(outputs) or not all(hasattr(each, "shape") for each in results):
            names = ", ".join(each["name"] for each in outputs)
            found = ", ".join(type(each).__name__ for each in results)
            raise WrongResult(
                f"the function must return a tensor for each of: {names}. It returned: {found}"
            )
        return results

    return op
