"""The signatures of check and hunt."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from opcheck.checking import run
from opcheck.keywords import (
    Aspect,
    DType,
    Framework,
    Inputs,
    Layout,
    Names,
    Order,
    Sameness,
    suggesting_keywords,
)


@suggesting_keywords
def check(
    function: Callable[..., Any],
    *,
    reference: Callable[..., Any] | None = None,
    inputs: Inputs | None = None,
    order: Order | None = None,
    dtype: DType | None = None,
    precision: Mapping[str, Any] | None = None,
    op: str | None = None,
    define: Names | None = None,
    outputs: Sequence[str] | None = None,
    in_place: Mapping[str, str] | None = None,
    aux: Sequence[str] | None = None,
    attrs: Mapping[str, Any] | None = None,
    dims: Mapping[str, int] | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    out_dtype: DType | Mapping[str, DType] | None = None,
    no_grad: Names | None = None,
    fixed: Names | None = None,
    may_overwrite: Names | None = None,
    reads_past: int | None = None,
    constraints: Mapping[str, Mapping[str, Any]] | None = None,
    vary: Aspect | Sequence[Aspect] | None = None,
    layouts: Layout | Sequence[Layout] | None = None,
    same_bits: Sameness | Sequence[Sameness] | None = None,
    special_values: bool | None = None,
    nan_unread: bool | None = None,
    nan_rows: bool | None = None,
    thresholds: bool | None = None,
    exhaustive: bool | None = None,
    forward_mode: bool | None = None,
    cotangents: Mapping[str, Any] | None = None,
    expect: Mapping[str, Any] | None = None,
    tolerance: Mapping[str, Any] | None = None,
    finite_difference: Mapping[str, Any] | None = None,
    mode: Literal["eager", "fused"] | None = None,
    device: Literal["cpu", "cuda", "emulated"] | None = None,
    seed: int | None = None,
    name: str | None = None,
    known_failure: str | None = None,
    framework: Framework | None = None,
    isolate: bool | float = False,
    impl: Names | None = None,
    flags: Names | None = None,
    stream: Literal["given", "default"] | None = None,
    accumulates: Names | None = None,
    saved: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Checks a kernel's results and derivatives, and raises NotVerified unless they are right.

    Args:
        function: The kernel, as a function or a module.
        reference: A PyTorch or JAX function or module that says what the kernel should compute.
            Without one, give a library `op` or a formula in `define`.
        inputs: The arguments of both, as a tuple or a dict. In a dict, a shape may stand for a
            tensor.
        order: The highest derivative to check, from 0 (the forward pass alone) to 3.
        dtype: The dtype to check in. By default, that of the inputs.
        precision: The roundings that the kernel may make, such as {"multiply": "tf32"}.
        framework: The kernel's framework, if neither it nor its inputs show that.
        isolate: Whether to run the kernel in a child process, so that a crash is a failure. A
            number sets the seconds that a call may take there, which are 60 otherwise.

    The other keywords are the keys of a case in a spec, and None means the default. The manual's
    Python reference lists them.

    Returns:
        The JSON report.
    """
    keywords = dict(locals())
    __tracebackhide__ = True
    return run("run", keywords)


@suggesting_keywords
def hunt(
    function: Callable[..., Any],
    *,
    reference: Callable[..., Any] | None = None,
    inputs: Inputs | None = None,
    order: Order | None = None,
    dtype: DType | None = None,
    precision: Mapping[str, Any] | None = None,
    trials: int | None = None,
    time: float | None = None,
    op: str | None = None,
    define: Names | None = None,
    outputs: Sequence[str] | None = None,
    in_place: Mapping[str, str] | None = None,
    aux: Sequence[str] | None = None,
    attrs: Mapping[str, Any] | None = None,
    dims: Mapping[str, int] | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    out_dtype: DType | Mapping[str, DType] | None = None,
    no_grad: Names | None = None,
    fixed: Names | None = None,
    may_overwrite: Names | None = None,
    reads_past: int | None = None,
    constraints: Mapping[str, Mapping[str, Any]] | None = None,
    vary: Aspect | Sequence[Aspect] | None = None,
    layouts: Layout | Sequence[Layout] | None = None,
    same_bits: Sameness | Sequence[Sameness] | None = None,
    special_values: bool | None = None,
    nan_unread: bool | None = None,
    nan_rows: bool | None = None,
    thresholds: bool | None = None,
    exhaustive: bool | None = None,
    forward_mode: bool | None = None,
    cotangents: Mapping[str, Any] | None = None,
    expect: Mapping[str, Any] | None = None,
    tolerance: Mapping[str, Any] | None = None,
    finite_difference: Mapping[str, Any] | None = None,
    mode: Literal["eager", "fused"] | None = None,
    device: Literal["cpu", "cuda", "emulated"] | None = None,
    seed: int | None = None,
    name: str | None = None,
    known_failure: str | None = None,
    framework: Framework | None = None,
    isolate: bool | float = False,
    impl: Names | None = None,
    flags: Names | None = None,
    stream: Literal["given", "default"] | None = None,
    accumulates: Names | None = None,
    saved: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Searches for shapes and values on which a kernel is wrong, starting from the given ones.

    Args:
        trials: How many variants of the case to try. By default 300, or no limit if `time` is set.
        time: How many seconds to search for. Shrinking a failure takes extra time.
        vary: What the hunt may change, such as ["shapes", "values"].
        constraints: What the kernel accepts, such as {"N": {"multiple_of": 16}}.

    The other keywords, the result and the exceptions are those of `check`.
    """
    keywords = dict(locals())
    __tracebackhide__ = True
    return run("hunt", keywords)
