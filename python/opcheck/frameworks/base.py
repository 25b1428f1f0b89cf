"""What a framework must offer, and how orders 1 to 3 come from its autodiff.

Order n takes the inputs of order n-1 and a cotangent for each of its outputs, and gives a gradient
for each of those inputs. In forward mode it takes a tangent for each input of order 0 instead, and
gives a product for each output. None stands for an absent tensor, and among results for zeros.
"""

import contextlib
import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from opcheck.calling import Kernel, Unsupported, WrongResult
from opcheck.isolation import end_returned_child
from opcheck.spec import dtype_name
from opcheck.triton_patches.interpreter import Choices

LONG_NAMES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "f8e4m3fn": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e8m0": "float8_e8m0fnu",
    "f6e2m3": "float6_e2m3fn",
    "f6e3m2": "float6_e3m2fn",
    "f4e2m1": "float4_e2m1fn",
    "i4": "int4",
    "u4": "uint4",
    "i8": "int8",
    "u8": "uint8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "bool": "bool",
    "c64": "complex64",
    "c128": "complex128",
}
SHORT_NAMES = {long: short for short, long in LONG_NAMES.items()}
PACKED = ("f4e2m1", "i4", "u4")  # two to a byte in the arena, the first in the low half


@dataclass
class Place:
    """A tensor in the arena. Strides count elements."""

    memory: mmap.mmap
    offset: int
    dtype: str
    shape: list[int]
    strides: list[int]


Places = list[Place | None]


class Framework(ABC):
    highest_order = 3
    sees_strides = False
    has_guards = False
    has_mutable_copies = False  # it gets copies of its inputs, and can write to them
    has_training_mode = False  # `evaluate` heeds `varied` at order 0
    has_no_grad_mode = False
    can_be_emulated = False
    unguarded = "its tensors are copies, without guard bands"

    def __init__(self, kernel: Kernel, request: dict[str, Any], is_own: bool) -> None:
        self.kernel = kernel
        self.op: Callable[[Sequence[Any]], list[Any]] = kernel.run
        kernel.changes_arguments = (self.has_guards or self.has_mutable_copies) and not is_own
        self.is_own = is_own
        self.result_dtypes: list[str] = []  # of the last call of order 0
        self.on_gpu: bool = request["device"] == "cuda"
        self.is_emulated: bool = request["device"] == "emulated"
        self.place: int = request["place"]
        self.tf32: bool = request["tf32"]
        self.used = 0  # bytes of the arena, in this call
        self.compiled: bool = request["compiled"]
        self.outputs: list[dict[str, Any]] = request["outputs"]
        # How many inputs each order has, and which of order 0's get a gradient.
        self.counts: list[int] = [sum(each["slots"] for each in request["inputs"])]
        self.wanted: list[bool] = request["wanted"]
        self.overwritten: list[bool] = request["overwritten"]
        self.is_forward: bool = request["forward"]
        self.has_own_jvp = False  # the last call met a forward-mode rule of the kernel's
        self.between: list[Place | None] = []  # the inputs of another forward pass, if any
        # How the next call of order 0 is made. If neither is set, as the user would make it.
        self.trained: list[int] | None = None  # the slots that require gradients
        self.is_no_grad = False
        self.choices = Choices()
        # What the last call showed.
        self.forward_results: dict[int, Any] = {}  # by output, those that order 1 computed
        self.has_forward_results = False  # they were written to the arena
        self.unchecked: list[str] = []  # trained parameters that are no inputs
        self.attached: list[int] = []  # outputs that carry a gradient, and must not
        for order in range(3):
            more = self.counts[-2] if order else len(self.outputs)
            self.counts.append(self.counts[-1] + (self.counts[0] if self.is_forward else more))
        self.prepare()

    @staticmethod
    def compile_source(function: Callable[..., Any]) -> Callable[..., Any]:
        """For a compiler that reads the function's own text. Those that trace act in `prepare`."""
        return function

    @staticmethod
    def dtype_named(name: str) -> Any:
        """As the framework's conversions take it."""
        return name

    @abstractmethod
    def prepare(self) -> None:
        """Chooses the device and the mode, or raises Unsupported."""

    @abstractmethod
    def read(self, place: Place) -> Any: ...

    @abstractmethod
    def write(self, value: Any, place: Place) -> None:
        """None is written as zeros."""

    @abstractmethod
    def evaluate(self, order: int, inputs: list[Any], varied: list[int]) -> list[Any]:
        """`varied` are the slots of the inputs that are differentiated, or at order 0, trained."""

    def jvp(
        self, function: Callable[..., tuple[Any, ...]], at: list[Any], along: list[Any], depth: int
    ) -> Sequence[Any]:
        """`depth` such products are nested in all."""
        raise Unsupported("forward mode is checked in PyTorch and JAX only")

    def _products(self, order: int, inputs: list[Any], wanted: list[int], depth: int) -> list[Any]:
        if order == 0:
            return self.op(self.writable(inputs))
        count = self.counts[order - 1]
        slots = [i for i, tangent in enumerate(inputs[count:]) if tangent is not None]

        def below(*values: Any) -> tuple[Any, ...]:
            moved = dict(zip(slots, values, strict=True))
            at = [moved.get(i, inputs[i]) for i in range(count)]
            results = self._products(order - 1, at, wanted, depth)
            return tuple(results[i] for i in wanted)

        along = [inputs[count + i] for i in slots]
        found = self.jvp(below, [inputs[i] for i in slots], along, depth)
        products = dict(zip(wanted, found, strict=True))
        return [products.get(i) for i in range(len(self.outputs))]

    def held_parameters(self) -> list[Any]:
        """The trained ones, for a framework that does not find them in its graph."""
        return []

    def writable(self, arguments: list[Any]) -> list[Any]:
        """The inputs of order 0, such that autodiff lets the op change those that it may."""
        return arguments

    def as_stored(self, result: Any) -> Any:
        """A result, in the dtype under which the arena knows its bits."""
        return result

    def finish(self) -> None:  # noqa: B027
        """Brings back to the arena what the call did to a copy of it."""

    def lasting_error(self) -> str:
        """After an exception: the error that the device is left with, if any."""
        return ""

    def note(self) -> str:
        """On how the last call ran."""
        return ""

    def call(self, order: int, inputs: Places, outputs: Places, forward: Places) -> None:
        """Order 1 writes the results of its forward pass to `forward`, if that has places."""
        self.kernel.is_differentiated = order > 0
        self.attached = []
        self.unchecked = self.kernel.unchecked_among(self.held_parameters()) if order > 0 else []
        with self.kernel.lending([place and self.read(place) for place in inputs]) as tensors:
            results = self._results(order, tensors, outputs)
            # The program looks for changed inputs in the arena.
            for tensor, place in zip(tensors, inputs, strict=True):
                if self.has_mutable_copies and not self.is_own and place is not None:
                    self._require_form(tensor, place, "an input")
                    self.write(tensor, place)
            self._deliver(results, outputs, order)
            own, self.forward_results = self.forward_results, {}
            self.has_forward_results = bool(forward and own) and order == 1
            for i, place in enumerate(forward if self.has_forward_results else []):
                if place is not None and self.outputs[i]["differentiable"]:
                    self.write(self.as_stored(own[i]), place)

    def _results(self, order: int, tensors: list[Any], outputs: list[Place | None]) -> list[Any]:
        if self.is_forward and order > 0:
            asked = [i for i, place in enumerate(outputs) if place]
            return self._products(order, tensors, asked, order)
        below = self.counts[order - 1] if order else 0
        wanted = (self.wanted + [True] * below)[:below]
        # A gradient that is not wanted is not asked of the framework either.
        varied = [
            i
            for i in range(below)
            if tensors[i] is not None and wanted[i] and (outputs[i] or order > 1)
        ]
        if order == 0:
            varied = self.trained or []
        return self.evaluate(order, tensors, [i for i in varied if i not in self.kernel.frozen])

    def _deliver(self, results: list[Any], outputs: list[Place | None], order: int) -> None:
        end_returned_child()
        self.finish()
        results = [None if each is None else self.as_stored(each) for each in results]
        if order == 0:
            self.result_dtypes = [dtype_name(each.dtype) for each in results]
        for index, (result, place) in enumerate(zip(results, outputs, strict=True)):
            if place is None:
                continue
            if result is not None:
                self._require_form(
                    result, place, "gradient" if order else self.outputs[index]["name"]
                )
            self.write(result, place)

    def _require_form(self, result: Any, place: Place, name: str) -> None:
        if list(result.shape) != place.shape:
            raise WrongResult(
                f"{name} must have the shape {place.shape}, but has {list(result.shape)}"
            )
        given = dtype_name(result.dtype)
        # JAX has no 64-bit integers unless it is asked for f64.
        if given != LONG_NAMES[place.dtype] and not (place.dtype == "i64" and given == "int32"):
            short = SHORT_NAMES.get(given, given)
            raise WrongResult(
                f"{name} must be {place.dtype}, but is {given}. If that is meant, state "
                f'"out_dtype": "{short}"'
            )


class TapeFramework(Framework):
    """Autodiff that records what runs."""

    has_training_mode = True

    @abstractmethod
    def track(self, tensor: Any) -> None: ...

    @abstractmethod
    def is_tracked(self, tensor: Any) -> bool: ...

    @abstractmethod
    def grad(
        self, outputs: list[Any], cotangents: list[Any], inputs: list[Any], again: bool
    ) -> Sequence[Any]:
        """With `again` the result can be differentiated. The tape is always kept."""

    def alias(self, tensor: Any) -> Any:
        """Not a leaf of the tape, so that it can be changed in place."""
        return tensor.clone()

    def writable(self, arguments: list[Any]) -> list[Any]:
        in_place = {each["in_place"] for each in self.outputs}

        def prepared(i: int, x: Any) -> Any:
            if i in in_place or (self.overwritten[i] and self.is_forward):
                return x.clone()
            return self.alias(x) if self.overwritten[i] and self.is_tracked(x) else x

        return [None if x is None else prepared(i, x) for i, x in enumerate(arguments)]

    def forward_pass(self, inputs: list[Any], varied: list[int]) -> list[Any]:
        for i in varied:
            self.track(inputs[i])
        return self.op(self.writable(inputs[: self.counts[0]]))

    def evaluate(self, order: int, inputs: list[Any], varied: list[int]) -> list[Any]:
        if order == 0:
            inputs = self.kernel.with_shared_arguments(inputs)
        if order == 0 and not varied:
            return self.op(inputs)
        results = self.forward_pass(inputs, varied)
        if order == 0:
            tracked = [inputs[i] for i in varied]
            self.attached = [i for i in self.kernel.detached if self._depends(results[i], tracked)]
            return results
        if self.kernel.seed is not None:
            # A backward pass may write to them.
            self.forward_results = {
                i: y.detach().clone() for i, y in enumerate(results) if y is not None
            }
        if self.between:
            others = [x and self.read(x) for x in self.between]
            # The op need not be defined on those values.
            with contextlib.suppress(Exception), self.kernel.lending(others) as others:
                self.forward_pass(others, varied)
        for n in range(order):
            cotangents = inputs[self.counts[n] : self.counts[n + 1]]
            pairs = [
                (y, v)
                for y, v in zip(results, cotangents, strict=True)
                if y is not None and v is not None
            ]
            if n == 0 and not any(self.is_tracked(y) for y, _ in pairs):
                raise Unsupported("the result is not connected to the inputs by autodiff")
            if n > 0:
                self._require_differentiable(
                    [y for y, _ in pairs], inputs[self.counts[n - 1] : self.counts[n]]
                )
            pairs = [(y, v) for y, v in pairs if self.is_tracked(y)]
            slots = [i for i in varied if i < self.counts[n]]
            results = [None] * self.counts[n]
            if pairs:
                found = self.grad(
                    [y for y, _ in pairs],
                    [self.alias(v) if self.is_tracked(v) else v for _, v in pairs],
                    [inputs[i] for i in slots],
                    n + 1 < order,
                )
                for i, gradient in zip(slots, found, strict=True):
                    results[i] = gradient
        return results

    def _depends(self, result: Any, inputs: list[Any]) -> bool:
        """Whether the result has a gradient that is not zero."""
        if not self.is_tracked(result):
            return False
        try:
            found = self.grad([result], [result.detach().abs() + 1], inputs, False)
        except Exception:
            return False  # Then no gradient can flow through it unnoticed.
        return any(each is not None and bool((each != 0).any()) for each in found)

    def _require_differentiable(self, gradients: list[Any], cotangents: list[Any]) -> None:
        """A gradient is linear in its cotangents. One that is not zero, yet does not depend on
        them on the tape, came from a kernel that the tape cannot see into."""
        sources = [v for v in cotangents if v is not None]
        for gradient in gradients:
            found = (
                self.grad([gradient], [gradient.detach().clone()], sources, False)
                if self.is_tracked(gradient)
                else []
            )
            if all(each is None for each in found) and bool((gradient != 0).any()):
                raise Unsupported("the backward pass cannot be differentiated again")


class FunctionalFramework(Framework):
    """Autodiff that transforms functions."""

    primals: Sequence[Any] = ()  # the function's results in the last `vjp`, if that keeps them

    @abstractmethod
    def vjp(
        self, function: Callable[..., tuple[Any, ...]], at: list[Any], cotangents: list[Any]
    ) -> Sequence[Any]: ...

    def level(self, order: int, inputs: list[Any], varied: list[int]) -> list[Any]:
        if order == 0:
            return self.op(inputs)
        count = self.counts[order - 1]
        slots = [i for i in varied if i < count]
        seeded = [i for i, v in enumerate(inputs[count:]) if v is not None]

        def below(*values: Any) -> tuple[Any, ...]:
            moved = dict(zip(slots, values, strict=True))
            results = self.level(order - 1, [moved.get(i, inputs[i]) for i in range(count)], varied)
            return tuple(results[i] for i in seeded)

        found = self.vjp(below, [inputs[i] for i in slots], [inputs[count + i] for i in seeded])
        self.forward_results, self.primals = dict(zip(seeded, self.primals, strict=False)), ()
        gradients = dict(zip(slots, found, strict=True))
        return [gradients.get(i) for i in range(count)]

    def evaluate(self, order: int, inputs: list[Any], varied: list[int]) -> list[Any]:
        return self.level(order, inputs, varied)
