"""The ops of specs/conformance/custom_ops.json, in operators that every framework has.

opcheck run specs/conformance/custom_ops.json --impl torch:examples/python/custom_ops.py
"""

from typing import Any


def loop_product(a: Any, b: Any) -> Any:
    return a @ b


def cube(a: Any) -> Any:
    return a * a * a


def add_mul(a: Any, b: Any) -> tuple[Any, Any]:
    return a + b, a * b


def after_add_mul(a: Any, b: Any) -> Any:
    c, d = add_mul(a, b)
    return d + c * b


def update(a: Any, b: Any) -> Any:
    return (a + b) * b


def update_and_sum(a: Any, b: Any) -> tuple[Any, Any]:
    return (a + b) * b, a + b


def after_update(a: Any, b: Any) -> Any:
    c, d = update_and_sum(a, b)
    return d + c * b


def list_add(xs: list[Any]) -> Any:
    return sum(xs[1:], xs[0])
