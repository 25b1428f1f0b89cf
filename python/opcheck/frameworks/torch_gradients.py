"""Gradients from PyTorch's autograd, and what its graph shows."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from opcheck.calling import Unsupported


def nodes_behind(results: Sequence[Any]) -> Iterator[Any]:
    seen: set[Any] = set()
    waiting = [getattr(each, "grad_fn", None) for each in results]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            waiting += [each for each, _ in node.next_functions]


def leaves_behind(results: Sequence[Any]) -> list[Any]:
    return [node.variable for node in nodes_behind(results) if hasattr(node, "variable")]


def _is_reentrant(node: Any) -> bool:
    """Such a checkpoint runs a backward pass of its own, which only `backward` allows."""
    return "checkpoint" in type(node).__name__.lower()


def gradients(
    outputs: list[Any], cotangents: list[Any], inputs: list[Any], keeps: bool, again: bool
) -> list[Any]:
    """None for an input that the outputs do not depend on. With `keeps` the graph is kept, and with
    `again` the gradients can be differentiated."""
    if not outputs or not inputs:
        return [None] * len(inputs)
    if not any(map(_is_reentrant, nodes_behind(outputs))):
        return list(
            torch.autograd.grad(outputs, inputs, cotangents, keeps, again, allow_unused=True)
        )
    if again:
        raise Unsupported("reentrant checkpointing has no double backward")
    before = [(each, each.grad) for each in [*inputs, *leaves_behind(outputs)]]
    try:
        for each, _ in before:
            each.grad = None
        torch.autograd.backward(outputs, cotangents, retain_graph=keeps)
        return [each.grad for each in inputs]
    finally:
        for each, gradient in before:
            each.grad = gradient
