"""Runs a PyTorch function on real tensors, and writes down each op that reaches the dispatcher.

An op with a rule (torch_rules.py) becomes one statement. Any other is run in terms of smaller ones,
by torch_spellings.py or by PyTorch's own decompositions. Python sees real values, so any control
flow works; what it reads of them becomes an assumption of the text.
"""

import collections
import contextlib
import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from opcheck.frameworks.base import SHORT_NAMES
from opcheck.holdings import is_number
from opcheck.importing.draws import Draws
from opcheck.importing.importer import Flat
from opcheck.importing.nests import leaves, replaced
from opcheck.importing.script import (
    COMPLEX,
    FLOATS,
    INEXACT,
    CannotImport,
    Script,
    Trace,
    Value,
    advice_for,
    literal,
)
from opcheck.importing.torch_backward_rules import BackwardRules
from opcheck.importing.torch_complex import COMPLEX_RULES, TAKE_COMPLEX
from opcheck.importing.torch_draws import RANDOM_RULES, RandomCall, generator_state
from opcheck.importing.torch_layers import LAYER_SPELLINGS
from opcheck.importing.torch_matrices import MATRIX_RULES, MATRIX_SPELLINGS
from opcheck.importing.torch_memory import Memory, Place
from opcheck.importing.torch_places import Locator
from opcheck.importing.torch_rules import RULES, Call
from opcheck.importing.torch_spellings import SPELLINGS, flat_at_zero
from opcheck.importing.torch_views import RESHAPES, VIEWS, bit_cast
from opcheck.importing.traced_numbers import TracedFloat, traced
from opcheck.spec import dtype_name, is_inexact

_RULES = RULES | MATRIX_RULES
_SPELLINGS = SPELLINGS | MATRIX_SPELLINGS | LAYER_SPELLINGS
_NARROW = ("f16", "bf16")
_SMALL_CONSTANT = 4096


def _tensors_in(thing: Any) -> list[Any]:
    return [each for _, each in leaves(thing, lambda x: isinstance(x, torch.Tensor))]


def _dtype_of(tensor: Any) -> str:
    if dtype_name(tensor.dtype) not in SHORT_NAMES or tensor.layout != torch.strided:
        kind = dtype_name(tensor.dtype) if tensor.layout == torch.strided else "sparse"
        raise CannotImport(f"{kind} tensors cannot be imported")
    return SHORT_NAMES[dtype_name(tensor.dtype)]


@functools.cache
def _saturating_dtypes() -> list[str]:
    """Releases of PyTorch differ in what an overflow becomes."""
    huge = torch.tensor(1e30, device="cpu")
    names = ("float8_e4m3fn", "float8_e5m2")
    return [SHORT_NAMES[x] for x in names if huge.to(getattr(torch, x)).float().isfinite()]


def _is_recorded() -> bool:
    """Whether gradients flow. In the forward pass of a custom Function both modes of autograd are
    off, and there they do: it is the function that is differentiated."""
    if torch.is_inference_mode_enabled():
        return False
    return bool(torch.is_grad_enabled() or not torch._C._is_fwd_grad_enabled())


@contextlib.contextmanager
def _without_onednn() -> Iterator[None]:
    """With it, an LSTM decomposes into one op that has no smaller ones."""
    before = torch.backends.mkldnn.enabled
    torch._C._set_mkldnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(before)


def _is_asked_by_user() -> bool:
    """Of the code that reads requires_grad. PyTorch's own would go on to use the missing graph."""
    return not sys._getframe(2).f_globals.get("__name__", "").startswith(("torch.", "opcheck."))


def _formulas(name: str, call: Call) -> Any:
    arguments = leaves(call.arguments, lambda x: isinstance(x, Value))
    if call.dtype not in COMPLEX and all(x.dtype not in COMPLEX for _, x in arguments):
        return _RULES[name](call) if name in _RULES else COMPLEX_RULES[name](call)
    if name in COMPLEX_RULES:
        return COMPLEX_RULES[name](call)
    return _RULES[name](call) if name in TAKE_COMPLEX else NotImplemented


class _Exits(TorchFunctionMode):  # type: ignore[misc]
    """The ways out of PyTorch that pass no dispatcher."""

    def __init__(self, tracer: "Tracer") -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("item", "__float__", "tolist"):
            if name == "tolist":
                self._tracer.assume(args[0])
            return self._tracer.read(args[0], func(*args), name != "__float__")
        if name == "register_hook":
            self._tracer.rules.add_hook(*args, **(kwargs or {}))
            return torch.utils.hooks.RemovableHandle(collections.OrderedDict())
        if func == torch.Tensor.requires_grad.__get__ and _is_asked_by_user():
            return self._tracer.value_of(args[0]).differentiable
        if name in ("lp_pool1d", "lp_pool2d", "lp_pool3d"):  # They have no op of their own.
            return flat_at_zero(func(*args, **(kwargs or {})))
        if func == torch.Tensor.data.__set__:
            return self._replace_data(*args)
        if name == "retain_grad":
            return None
        if name in ("numpy", "__array__", "__dlpack__") and self._tracer.value_of(args[0]).varies:
            raise CannotImport(f"Tensor.{name} takes values out of PyTorch, where no trace follows")
        if name in ("backward", "grad") and func.__module__.startswith("torch"):
            raise CannotImport("a reference that calls autograd itself cannot be imported")
        return func(*args, **(kwargs or {}))

    def _replace_data(self, tensor: Any, data: Any) -> None:
        if (tensor.shape, tensor.dtype) != (data.shape, data.dtype):
            raise CannotImport("giving a tensor .data of another shape or dtype cannot be imported")
        with torch.no_grad():
            tensor.copy_(data)


class Tracer(TorchDispatchMode):  # type: ignore[misc]
    def __init__(
        self, taken: Sequence[str], paths: dict[Any, str] | None = None, draws: Draws | None = None
    ) -> None:
        """`paths` are those of the modules, where the caller knows them. Without `draws`, random
        ops are refused."""
        super().__init__()
        self.script = Script(taken, Locator(Tracer.run.__code__, paths or {}), _saturating_dtypes())
        self._draws = draws
        self._own_steps = itertools.count()
        self.rules = BackwardRules(self)
        self._memory = Memory(self.script)
        self._open: list[Any] = []  # the ops that are being decomposed
        self._narrow: str | None = None  # the dtype of the outermost, if that has 16 bits
        self._floats: dict[float, Value] = {}  # those that Python has read
        self._constant_parameters: list[str] = []

    @contextlib.contextmanager
    def _tracing(self) -> Iterator[None]:
        try:
            # Below autograd, an op such as layer_norm arrives whole.
            with torch._C._AutoDispatchBelowAutograd(), _without_onednn(), _Exits(self), self:
                yield
        except CannotImport as error:
            error.libraries = [str(Path(torch.__file__).parent)]
            raise

    def run(self, function: Flat, names: Sequence[str], tensors: Sequence[Any]) -> Trace:
        inputs = {name: x for name, x in zip(names, tensors, strict=True) if x is not None}
        for name, tensor in inputs.items():
            dtype = _dtype_of(tensor)
            self._memory.add(
                tensor, Value(name, tuple(tensor.shape), dtype, True, dtype in INEXACT)
            )
            for hook in (tensor._backward_hooks or {}).values():
                self.rules.add_hook(tensor, hook)
        with self.rules.watching_functions(), self._tracing():
            seen = function(tensors)
        outputs, in_place = seen.outputs(inputs, self._is_written)
        values = {name: self._result(each) for name, each in outputs.items()}
        with self._tracing(), torch.no_grad():
            self.rules.trace()
        trace = self.script.finish(values)
        trace.in_place, trace.has_own_backward = in_place, self.rules.were_seen
        trace.constant_parameters = self._constant_parameters
        return trace

    def _is_written(self, thing: Any) -> bool:
        return isinstance(thing, torch.Tensor) and self._memory.is_written(thing)

    def _result(self, result: Any) -> Value:
        script = self.script
        if not is_number(result):
            tensor = torch.as_tensor(result)
            return script.cast(self.value_of(tensor), _dtype_of(tensor))
        if isinstance(result, TracedFloat):
            return result.value
        if isinstance(result, bool) or hasattr(result, "__index__"):
            return script.full((), int(result), "bool" if isinstance(result, bool) else "i64")
        return self._floats.get(result) or script.full((), result, "f32")

    def read(self, tensor: Any, number: Any, may_be_traced: bool) -> Any:
        """Notes the number, or the list of them, that Python has got from a tensor."""
        value = self.value_of(tensor)
        if not value.varies or value.dtype not in FLOATS or tensor.numel() > _SMALL_CONSTANT:
            return number
        flat = self.script.name(f"reshape({value}, [-1])")
        results = {}
        for i, (path, each) in enumerate(leaves(number, is_number)):
            element = self.script.detached(
                self.script.step(f"{flat}[{i}]", (), value.dtype, [value])
            )
            self._floats[each] = element
            results[path] = traced(each, element, self.script)
        return replaced(number, results) if may_be_traced else number

    def new_tensor(self, like: Any, value: Value) -> Any:
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            tensor = like.clone()
        self._memory.add(tensor, value)
        return tensor

    def with_own_step(self, tensor: Any) -> tuple[Any, str | None]:
        """A view of the tensor whose value has a name of its own in the text, and that name."""
        if dtype_name(tensor.dtype) not in SHORT_NAMES or self.value_of(tensor).weak:
            return tensor, None
        number, script = next(self._own_steps), self.script
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            alias = tensor.view_as(tensor)

        def view(x: Value) -> Value:
            return script.step(f"recorded({x}, '{number}')", x.shape, x.dtype, [x])

        return alias, self._memory.add_view(alias, self._place_of(tensor), view, True, False).text

    def set_value(self, tensor: Any, value: Value) -> None:
        self._memory.rename(self._place_of(tensor), value)

    def _is_recorded(self) -> bool:
        """A backward rule is differentiated again, whatever mode it runs in."""
        return self.script.is_in_backward or _is_recorded()

    def _elements(self, tensor: Any) -> list[Any]:
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            return list(tensor.reshape(-1).tolist())

    def _constant(self, tensor: Any) -> Value:
        return self.script.constant(self._elements(tensor), tensor.shape, _dtype_of(tensor))

    def _place_of(self, tensor: Any) -> Place:
        _dtype_of(tensor)
        place = self._memory.place_of(tensor)
        if place is None and tensor.requires_grad and not self.script.is_in_backward:
            self._constant_parameters.append(f"parameter {list(tensor.shape)}")
        return place or self._memory.add(tensor, self._constant(tensor), owns_storage=False)

    def value_of(self, tensor: Any) -> Value:
        return self._memory.read(self._place_of(tensor))

    def assume(self, tensor: Any) -> None:
        self.script.assume(self.value_of(tensor), self._elements(tensor))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func._schema.name.split("::")[1]
        is_aten = func.namespace == "aten"
        arguments = {each.name: each for each in func._schema.arguments}
        written = [
            key for key, each in arguments.items() if each.alias_info and each.alias_info.is_write
        ]
        if is_aten and name in _SPELLINGS:
            with self._inside(func, args):
                result = _SPELLINGS[name](*args, **kwargs)
            if result is not NotImplemented:
                return result
        if func is torch.ops.aten.view.dtype:
            return self._step(torch.ops.aten.view_copy.dtype, bit_cast, args, kwargs)
        if is_aten and name.rstrip("_") in (*VIEWS, "as_strided", "detach"):
            return self._view(func, name.rstrip("_"), args, kwargs)
        if is_aten and not written and (name in _RULES or name in COMPLEX_RULES):
            return self._step(func, functools.partial(_formulas, name), args, kwargs)
        if is_aten and name.rstrip("_") in RANDOM_RULES and self._draws and "out" not in kwargs:
            return self._draw(func, name, self._draws, args, kwargs)
        if func._can_decompose():
            with self._inside(func, args):
                return func.decompose(*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise CannotImport(
                f"{self._title(func)} is random, and cannot be imported here. Draw its noise "
                "outside, and pass it in as an input; or call .eval() on a module"
            )
        if is_aten and written:
            return self._write(func, name, args, kwargs)
        return self._without_rule(func, args, kwargs)

    def _title(self, func: Any) -> str:
        outer = self._open[0] if self._open else func
        inner = "" if outer._schema.name == func._schema.name else f" (in {outer._schema.name})"
        return f"{func._schema.name}{inner}".replace("::", ".")

    @contextlib.contextmanager
    def _inside(self, func: Any, args: Any) -> Iterator[None]:
        """An op on 16-bit tensors may round any of its steps, whatever its decomposition does."""
        dtypes = {self.value_of(x).dtype for x in _tensors_in(args) if x.is_floating_point()}
        converts = func._schema.name in ("aten::to", "aten::type_as")
        converts = converts or any(isinstance(each, torch.dtype) for each in args)
        before = self._narrow
        if before is None and not converts and len(dtypes) == 1 and dtypes <= set(_NARROW):
            self._narrow = dtypes.pop()
        self._open.append(func)
        try:
            with self:
                yield
        finally:
            self._open.pop()
            self._narrow = before

    def _call(self, func: Any, args: Any, kwargs: Any) -> Call:
        def imported(given: Any) -> Any:
            if isinstance(given, list | tuple):
                return [imported(each) for each in given]
            return self.value_of(given) if isinstance(given, torch.Tensor) else given

        named = {each.name: each.default_value for each in func._schema.arguments}
        named |= dict(zip(named, args, strict=False)) | kwargs
        return Call(self.script, {key: imported(each) for key, each in named.items()}, named)

    def _step(self, func: Any, rule: Callable[[Call], Any], args: Any, kwargs: Any) -> Any:
        call = self._call(func, args, kwargs)
        sources = [each for _, each in leaves(call.arguments, lambda x: isinstance(x, Value))]
        result = func(*args, **kwargs)
        tensors = _tensors_in(result)
        varies = any(each.varies for each in sources)
        narrow = self._narrow if varies else None
        dtypes = [narrow if narrow and _dtype_of(x) in FLOATS else _dtype_of(x) for x in tensors]
        # Whole numbers that come from constants are what the reference made them.
        if not varies and dtypes[0] not in INEXACT and any(x.dtype in INEXACT for x in sources):
            return self._fold(result)
        call.shape, call.dtype = tuple(tensors[0].shape), dtypes[0]
        is_lifted = call.lift_scalars()
        formulas = rule(call)
        if formulas is NotImplemented:
            return self._without_rule(func, args, kwargs)
        for tensor, dtype, formula in zip(
            tensors, dtypes, formulas if isinstance(formulas, list) else [formulas], strict=True
        ):
            if is_lifted or not isinstance(formula, Value):
                text = (
                    f"reshape({formula}, {literal(list(tensor.shape))})" if is_lifted else formula
                )
                formula = self.script.step(text, tensor.shape, dtype, call.used)
            self._memory.add(
                tensor, formula if self._is_recorded() else self.script.detached(formula)
            )
        return result

    def _draw(self, func: Any, name: str, draws: Draws, args: Any, kwargs: Any) -> Any:
        call = self._call(func, args, kwargs)
        origin = generator_state(call)
        result = func(*args, **kwargs)
        tensors = _tensors_in(result)
        call.shape, call.dtype = tuple(tensors[0].shape), _dtype_of(tensors[0])
        rule = RANDOM_RULES[name.rstrip("_")]
        formulas = (
            NotImplemented
            if call.dtype in COMPLEX
            else rule(RandomCall(call, draws, origin, result))
        )
        if formulas is NotImplemented:
            raise self._refusal(func)
        for tensor, formula in zip(
            tensors, formulas if isinstance(formulas, list) else [formulas], strict=True
        ):
            dtype = _dtype_of(tensor)
            value = (
                self.script.step(f"cast({formula}, {dtype})", tensor.shape, dtype, call.used)
                if isinstance(formula, str)
                else formula
            )
            if name != "native_dropout" or not self._is_recorded():
                value = self.script.detached(value)
            if name.endswith("_"):
                self._memory.write(self._place_of(tensor), value, self._is_recorded())
            else:
                self._memory.add(tensor, value)
        return result

    def _refusal(self, func: Any) -> CannotImport:
        return CannotImport(
            f"{self._title(func)} cannot be imported. {advice_for(func._schema.name)}"
        )

    def _fold(self, result: Any) -> Any:
        for tensor in _tensors_in(result):
            self._memory.add(tensor, self._constant(tensor))
        return result

    def _view(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        place = self._place_of(args[0])
        call = self._call(func, args, kwargs)
        dtype = args[0].dtype
        result = func(*args, **kwargs)
        # PyTorch detaches each new blank tensor, yet what is written to it keeps its gradient.
        detaches = (name == "detach" or not self._is_recorded()) and call[0].differentiable
        for index, tensor in enumerate(_tensors_in(result)):
            if tensor.dtype != dtype and name not in ("view_as_real", "view_as_complex"):
                raise CannotImport("a view of a tensor's bits as another dtype cannot be imported")
            if name == "as_strided":
                self._memory.add_strided(tensor, place.cell, place.is_detached or detaches)
                continue

            def view(
                x: Value,
                index: int = index,
                shape: Any = tuple(tensor.shape),
                own: str = _dtype_of(tensor),
            ) -> Value:
                formula = VIEWS.get(name, VIEWS["alias"])(call, x, shape, index)
                return self.script.step(
                    formula, shape, x.dtype if own == SHORT_NAMES[dtype_name(dtype)] else own, [x]
                )

            self._memory.add_view(tensor, place, view, name in RESHAPES, detaches)
        return result

    def _write(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        """An op in place, or with out=, is its plain form and a copy."""
        if name == "copy_":
            place, source = self._place_of(args[0]), self.value_of(args[1])
            old = self._memory.read(place)
            new = self.script.cast(source, old.dtype)
            if new.shape != old.shape:
                kept = new.shape[max(len(new.shape) - len(old.shape), 0) :]
                whole = f"broadcast_to(reshape({new}, {literal(kept)}), {literal(old.shape)})"
                new = self.script.step(whole, old.shape, old.dtype, [new])
            self._memory.write(place, new, self._is_recorded())
            return func(*args, **kwargs)
        outs = [each.name for each in func._schema.arguments if each.is_out]
        # The plain form of __irshift__ is __rshift__.
        stem = name.replace("__i", "__", 1) if name.startswith("__i") else name.removesuffix("_")
        plain = getattr(torch.ops.aten, name if outs else stem, None)
        if plain is None or not (outs or name.endswith("_")) or name.startswith(("resize", "set")):
            raise self._refusal(func)
        targets = [kwargs[key] for key in outs] or [args[0]]
        with self:
            results = plain(*args, **{key: x for key, x in kwargs.items() if key not in outs})
        for target, result in zip(_tensors_in(targets), _tensors_in(results), strict=True):
            if target.shape != result.shape:
                self._memory.add(
                    target.resize_(result.shape),
                    self.script.full(result.shape, 0, _dtype_of(target)),
                )
            with self:
                target.copy_(result)
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _without_rule(self, func: Any, args: Any, kwargs: Any) -> Any:
        tensors = _tensors_in([args, kwargs])
        varying = [each for each in tensors if self.value_of(each).varies]
        name = func._schema.name.split("::")[1]
        is_small = sum(math.prod(each.shape) for each in tensors) <= _SMALL_CONSTANT
        if func.namespace == "aten" and name in ("_local_scalar_dense", "_assert_async"):
            if name == "_local_scalar_dense":
                self.assume(args[0])
            return func(*args, **kwargs)
        if (varying or not is_small) and func not in self._open:
            if func.namespace == "prims":
                with self._inside(func, args):
                    return func._op_dk(
                        torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs
                    )
            viewing = getattr(torch.ops.aten, name.removesuffix("_copy"), None)
            if name.endswith("_copy") and torch.Tag.view_copy in func.tags and viewing is not None:
                with self:
                    views = viewing(*args, **kwargs)
                    return [x.clone() for x in views] if isinstance(views, list) else views.clone()
            if func in decomposition_table:
                with self._inside(func, args):
                    result = decomposition_table[func](*args, **kwargs)
                if result is not NotImplemented:
                    return result
        # Whatever comes of whole numbers alone is a constant, as long as they stay the same.
        if any(is_inexact(each.dtype) for each in varying):
            raise self._refusal(func)
        for each in varying:
            self.assume(each)
        return self._fold(func(*args, **kwargs))
