"""A statement for each equation of a jaxpr."""

import contextlib
import functools
import math
import operator
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.extend.core
import numpy as np

from opcheck.frameworks.base import LONG_NAMES, SHORT_NAMES
from opcheck.frameworks.jax_backend import conjugates
from opcheck.importing import jax_draws, jax_indexing, jax_maths, jax_rules
from opcheck.importing.draws import Draws
from opcheck.importing.importer import Flat
from opcheck.importing.jax_rules import OWN_DERIVATIVES, Call, Rule
from opcheck.importing.script import (
    COMPLEX,
    INEXACT,
    CannotImport,
    Script,
    SourcePlace,
    Trace,
    Value,
    advice_for,
    is_users,
    users_line,
)

_RULES = jax_rules.RULES | jax_indexing.RULES | jax_maths.RULES
_LIBRARIES = (str(Path(jax.__file__).parent),)
_LONGEST_LOOP = 10_000
_LARGEST_FOLDED = 100_000
_CALLS = ("jit", "pjit", "closed_call", "core_call", "remat2", "checkpoint")
_CUSTOM_CALLS = ("custom_jvp_call", "custom_vjp_call", "custom_vjp_call_jaxpr")
_COPIES = ("copy", "device_put", "optimization_barrier", "sharding_constraint", "name", "stage")
_KEEP_SIGN = ("reduce_sum", "broadcast_in_dim", "convert_element_type")
_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


@dataclass
class Origin:
    """How JAX computes a value."""

    primitive: str
    params: dict[str, Any]
    arguments: Sequence[Value]
    compute: Callable[..., Any]


def dtype_of(array: Any) -> str:
    """JAX's name, where opcheck has none."""
    return SHORT_NAMES.get(str(array.dtype), str(array.dtype))


def _result(equation: Any, index: int, *arrays: Any) -> Any:
    results = equation.primitive.bind(*arrays, **equation.params)
    return results[index] if equation.primitive.multiple_results else results


def _first_result(body: Any, *arrays: Any) -> Any:
    return jax.core.eval_jaxpr(getattr(body, "jaxpr", body), getattr(body, "consts", []), *arrays)[
        0
    ]


def _is_jax_rule(params: dict[str, Any], file: str) -> bool:
    """Whether both a custom call's function and its rule are JAX's own."""
    rule = params.get("jvp_jaxpr_fun") or params.get("fwd_jaxpr_thunk")
    source = getattr(getattr(rule, "debug_info", None), "func_src_info", "")
    return file.startswith(_LIBRARIES) and source.partition(" at ")[2].startswith(_LIBRARIES)


def _place_of(equation: Any, outer: SourcePlace) -> SourcePlace:
    """JAX keeps the equations of its own functions from their first use, wherever that was. So
    those get the place of the `outer` equation that calls them."""
    source = equation.source_info
    module = ".".join(filter(None, [outer.module, *str(source.name_stack).split("/")]))
    for frame in source.traceback.frames if source.traceback else []:
        if is_users(frame.file_name, _LIBRARIES):
            return SourcePlace(module, Path(frame.file_name).name, frame.line_num)
        if frame.function_name == "trace_to_jaxpr_dynamic":
            break
    return SourcePlace(module, outer.file, outer.line)


def _backward_of(equation: Any, index: int, wanted: list[int]) -> Any:
    """A jaxpr from an equation's arguments and one result's cotangent to the wanted gradients."""
    variables = list(dict.fromkeys(x for x in equation.invars if not hasattr(x, "val")))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that it has no debug_info
        alone = jax.extend.core.Jaxpr([], variables, equation.outvars, [equation])

    def backward(*arrays: Any) -> Any:
        def result(*moved: Any) -> Any:
            given = dict(enumerate(arrays[:-1])) | dict(zip(wanted, moved, strict=True))
            # A variable that is passed twice gets its whole gradient at its first place.
            places = [next(i for i, x in enumerate(equation.invars) if x is v) for v in variables]
            return jax.core.eval_jaxpr(alone, [], *(given[i] for i in places))[index]

        return conjugates(
            jax.vjp(result, *(arrays[i] for i in wanted))[1](*conjugates(arrays[-1:]))
        )

    avals = [each.aval for each in (*equation.invars, equation.outvars[index])]
    return jax.make_jaxpr(backward)(*(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in avals))


class Tracer:
    def __init__(self, taken: Sequence[str], draws: Draws) -> None:
        self._draws = draws
        self._script = Script(taken, lambda: self._place)
        self._place = SourcePlace()  # of the equation that is being written
        self._origins: dict[Value, Origin] = {}
        self._arrays: dict[Value, Any] = {}
        self._has_own_backward = False
        self._follows_rules = True  # not inside a function that has a rule of its own

    def run(self, function: Flat, names: Sequence[str], tensors: Sequence[Any]) -> Trace:
        outputs: list[str] = []
        in_place: dict[str, str] = {}

        def listed(*slots: Any) -> list[Any]:
            inputs = dict(zip(names, slots, strict=True))
            results, changed = function(slots).outputs(inputs, lambda _: False)
            outputs.extend(results)
            in_place.update(changed)
            return [np.float32(x) if isinstance(x, float) else x for x in results.values()]

        for name, x in zip(names, tensors, strict=True):
            if x is not None:
                self._arrays[Value(name, x.shape, dtype_of(x), True, dtype_of(x) in INEXACT)] = x
        try:
            try:
                jaxpr = jax.make_jaxpr(listed)(*tensors)
            except _NEEDS_VALUES as error:
                raise CannotImport(
                    "Python or NumPy asks for the value of a traced array, which jax.jit would "
                    "refuse too. Use jnp.where, lax.cond or lax.while_loop"
                ).with_traceback(error.__traceback__) from None
            results = self._inline(jaxpr, list(self._arrays))
        except CannotImport as error:
            error.libraries = _LIBRARIES
            raise
        for each in results:
            if each.dtype not in LONG_NAMES:
                raise CannotImport(f"opcheck has no dtype {each.dtype}")
        trace = self._script.finish(dict(zip(outputs, results, strict=True)))
        trace.in_place, trace.has_own_backward = in_place, self._has_own_backward
        return trace

    def _real(self, x: Value) -> Any:
        """Runs only the steps that `x` needs."""
        waiting = [x]
        while waiting:
            top = waiting.pop()
            if top in self._arrays:
                continue
            origin = self._origins[top]
            if missing := [each for each in origin.arguments if each not in self._arrays]:
                waiting += [top, *missing]
            else:
                self._arrays[top] = origin.compute(*map(self._arrays.get, origin.arguments))
        return self._arrays[x]

    def _number(self, x: Value) -> Any:
        """That which fills a constant, or None."""
        if x.varies or 0 in x.shape or (x.shape and not x.weak):
            return None
        elements = np.asarray(self._real(x)).ravel()
        return elements[:1].tolist()[0] if (elements == elements[0]).all() else None

    def _constant(self, array: Any) -> Value:
        if dtype_of(array) in LONG_NAMES:
            array = np.asarray(array)
            x = self._script.constant(array.ravel().tolist(), array.shape, dtype_of(array))
        else:
            # It can be folded into other constants, but cannot stand in the text.
            x = Value(f"<{len(self._arrays)}>", array.shape, dtype_of(array))
        self._arrays[x] = array
        return x

    def _inline(self, closed: Any, arguments: Sequence[Value]) -> list[Value]:
        jaxpr = getattr(closed, "jaxpr", closed)
        given = [*map(self._constant, getattr(closed, "consts", ())), *arguments]
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

        def read(atom: Any) -> Value:
            if hasattr(atom, "val"):
                return self._constant(np.asarray(atom.val).astype(atom.aval.dtype))
            return values[atom]

        for equation in jaxpr.eqns:
            outer, self._place = self._place, _place_of(equation, self._place)
            try:
                results = self._equation(equation, [read(each) for each in equation.invars])
            except CannotImport as error:
                source = equation.source_info.traceback
                if source is None or users_line(
                    traceback.extract_tb(error.__traceback__), _LIBRARIES
                ):
                    raise
                raise error.with_traceback(source.as_python_traceback()) from None
            self._place = outer
            values.update(zip(equation.outvars, results, strict=True))
        return [read(each) for each in jaxpr.outvars]

    def _equation(self, equation: Any, arguments: list[Value]) -> list[Value]:
        name, params = equation.primitive.name, equation.params
        if name in ("random_bits", "random_gamma") or name.startswith(("rng_", "threefry")):
            raise CannotImport(
                f"{name} is random, and cannot be imported. Draw with uniform, normal, bernoulli, "
                "categorical or randint; or pass the noise in as an input"
            )
        if not equation.outvars:
            return []
        if name in _COPIES:
            return arguments
        if name in _CALLS or name in _CUSTOM_CALLS:
            body = params.get("jaxpr") or params.get("call_jaxpr") or params["fun_jaxpr"]
            source = getattr(body, "jaxpr", body).debug_info.func_src_info or ""
            function, _, file = source.partition(" at ")
            if name in _CALLS and file.startswith(_LIBRARIES):
                if function in jax_draws.SAMPLERS:
                    return self._whole(
                        function, self._sampler(function, body), equation, body, arguments
                    )
                if function in jax_maths.WHOLE_FUNCTIONS and len(arguments) == 2:
                    return self._whole(
                        function, jax_maths.WHOLE_FUNCTIONS[function], equation, body, arguments
                    )
            if name in _CUSTOM_CALLS and any(each.differentiable for each in arguments):
                is_own = _is_jax_rule(params, file)
                if is_own and function in OWN_DERIVATIVES:
                    return self._whole(
                        function, OWN_DERIVATIVES[function], equation, body, arguments
                    )
                if not is_own and self._follows_rules:
                    return self._with_rule(equation, body, arguments)
            return self._inline(body, arguments)
        if name == "scan":
            return self._scan(equation, arguments)
        if name == "while":
            return self._while(params, arguments)
        if name == "cond":
            return self._inline(params["branches"][self._decided(arguments[0])], arguments[1:])
        return self._primitive(equation, arguments)

    def _with_rule(self, equation: Any, body: Any, arguments: list[Value]) -> list[Value]:
        """A custom_vjp or custom_jvp of the author's is the specification of its gradient. One
        that cannot be traced is left out, and the program finds out whether that matters."""
        script = self._script
        self._has_own_backward, self._follows_rules = True, False
        wanted = [i for i, each in enumerate(arguments) if each.differentiable]
        wanted = [i for i in wanted if i >= equation.params.get("num_consts", 0)]
        results = self._inline(body, arguments)
        for index, y in enumerate(results):
            if y.dtype not in INEXACT:
                continue
            marked = script.with_custom_gradient(y, [arguments[i] for i in wanted])
            self._origins[marked] = Origin("", {}, [y], lambda x: x)
            results[index] = marked
            script.is_in_backward = True
            with contextlib.suppress(Exception):
                rule = _backward_of(equation, index, wanted)
                gradients = self._inline(rule, [*arguments, script.cotangent(marked)])
                script.set_backward(marked, [script.strong(each) for each in gradients])
            script.is_in_backward = False
        self._follows_rules = True
        return results

    def _call(self, params: dict[str, Any], arguments: Sequence[Value], aval: Any) -> Call:
        return Call(self._script, arguments, params, aval.shape, dtype_of(aval), self._number)

    def _step(self, formula: str | Value, shape: Sequence[int], dtype: str, how: Origin) -> Value:
        if isinstance(formula, str):
            # Indices and plain whole numbers are i64 in the text.
            formula = formula if dtype in INEXACT else f"cast({formula}, {dtype})"
            formula = self._script.step(formula, shape, dtype, how.arguments)
        if formula not in self._arrays:
            self._origins.setdefault(formula, how)
        return formula

    def _whole(
        self, name: str, rule: Rule, equation: Any, body: Any, arguments: list[Value]
    ) -> list[Value]:
        call = self._call({}, arguments, equation.outvars[0].aval)
        how = Origin(name, {}, arguments, functools.partial(_first_result, body))
        formula = rule(call)
        formula = formula if call.dtype in INEXACT else f"cast({formula}, {call.dtype})"
        value = self._script.step(formula, call.shape, call.dtype, call.arguments)
        return [self._step(value, call.shape, call.dtype, how)]

    def _sampler(self, name: str, body: Any) -> Rule:
        def rule(c: Call) -> str:
            if c.arguments[0].varies:
                raise CannotImport("a key that is computed from a tensor cannot be imported")
            real = [self._real(each) for each in c.arguments]
            return jax_draws.drawn(name, c, real, _first_result(body, *real), self._draws)

        return rule

    def _primitive(self, equation: Any, arguments: list[Value]) -> list[Value]:
        name = equation.primitive.name
        avals = [each.aval for each in equation.outvars]
        dtypes = [each.dtype for each in arguments] + [dtype_of(each) for each in avals]
        unknown = [each for each in dtypes if each not in LONG_NAMES]
        is_constant = not any(each.varies for each in arguments)
        formulas: Any = NotImplemented
        call = self._call(equation.params, arguments, avals[0])
        has_rule = name in _RULES and (
            name in jax_maths.TAKE_COMPLEX or not set(dtypes) & set(COMPLEX)
        )
        if not unknown and has_rule and not (is_constant and _is_better_folded(call)):
            formulas = self._respelled(name, call) or _RULES[name](call)
        origins = [
            Origin(name, equation.params, arguments, functools.partial(_result, equation, i))
            for i in range(len(avals))
        ]
        if formulas is not NotImplemented:
            formulas = formulas if isinstance(formulas, list) else [formulas]
            return [
                self._step(formula, aval.shape, dtype_of(aval), how)
                for formula, aval, how in zip(formulas, avals, origins, strict=True)
            ]
        if is_constant:
            return [self._constant(how.compute(*map(self._real, arguments))) for how in origins]
        if unknown:
            raise CannotImport(f"{name} works on {unknown[0]}, and opcheck has no such dtype")
        form = " in this form" * (name in _RULES)
        raise CannotImport(f"JAX's primitive {name} cannot be imported{form}. {advice_for(name)}")

    def _behind(self, x: Value | None, primitive: str) -> Value | None:
        """The first argument of the step that made `x`, if that was `primitive`."""
        origin = self._origins.get(x) if x else None
        return origin.arguments[0] if origin and origin.primitive == primitive else None

    def _respelled(self, name: str, c: Call) -> Value | str | None:
        """Leaves out the steps of jax.numpy that would hide a softmax, logsumexp or mean."""
        if name not in ("abs", "convert_element_type"):
            return None
        x = c.arguments[0]
        if name == "abs":
            behind = x
            while inner := next(filter(None, (self._behind(behind, p) for p in _KEEP_SIGN)), None):
                behind = inner
            return x if self._behind(behind, "exp") else None
        # A sum of 16-bit floats is widened, and its result narrowed again.
        divisor = None
        if dividend := self._behind(x, "div"):
            divisor = self._number(self._origins[x].arguments[1])
            x = dividend if divisor else x
        total = self._behind(x, "broadcast_in_dim") or x
        terms = self._behind(self._behind(total, "reduce_sum"), "convert_element_type")
        if not terms or terms.weak or terms.dtype != c.dtype or c.dtype not in ("f16", "bf16"):
            return None
        axes = list(map(int, self._origins[total].params["axes"]))
        count = math.prod(terms.shape[axis] for axis in axes)
        if math.prod(c.shape) != math.prod(total.shape) or divisor not in (None, count):
            return None
        return f"reshape({'mean' if divisor else 'sum'}({terms}, {axes}), {list(c.shape)})"

    def _decided(self, x: Value) -> int:
        """What follows holds only for this value of `x`."""
        if x.shape:
            raise CannotImport("a while loop under vmap cannot be imported")
        number = np.asarray(self._real(x)).item()
        self._script.assume(x, [number])
        return int(number)

    def _while(self, params: dict[str, Any], arguments: list[Value]) -> list[Value]:
        first = params["cond_nconsts"]
        second = first + params["body_nconsts"]
        state = arguments[second:]
        for _ in range(_LONGEST_LOOP):
            if not self._decided(self._inline(params["cond_jaxpr"], arguments[:first] + state)[0]):
                return state
            state = self._inline(params["body_jaxpr"], arguments[first:second] + state)
        raise CannotImport(f"a while loop is past the limit of {_LONGEST_LOOP:,} rounds")

    def _scan(self, equation: Any, arguments: list[Value]) -> list[Value]:
        params = equation.params
        # What is scanned over has one more axis outside the body than in it.
        body = getattr(params["jaxpr"], "jaxpr", params["jaxpr"])
        count = _count_alike(equation.outvars, body.outvars)
        first = _count_alike(equation.invars, body.invars) - count
        state = arguments[first : first + count]
        direction = -1 if params["reverse"] else 1
        rounds = []
        for i in range(params["length"])[::direction]:
            rows = [self._row(x, i) for x in arguments[first + count :]]
            results = self._inline(params["jaxpr"], arguments[:first] + state + rows)
            state = results[:count]
            rounds.append(results[count:])
        for k, each in enumerate(equation.outvars[count:]):
            state.append(self._stacked([results[k] for results in rounds[::direction]], each.aval))
        return state

    def _row(self, x: Value, index: int) -> Value:
        if x.dtype not in LONG_NAMES and not x.varies:
            return self._constant(self._real(x)[index])
        how = Origin("", {}, [x], operator.itemgetter(index))
        return self._step(f"{x}[{index}]", x.shape[1:], x.dtype, how)

    def _stacked(self, rows: list[Value], aval: Any) -> Value:
        if not rows:
            return self._constant(np.zeros(aval.shape, aval.dtype))
        how = Origin("", {}, rows, lambda *arrays: np.stack(arrays))
        return self._step(f"stack([{', '.join(map(str, rows))}])", aval.shape, dtype_of(aval), how)


def _count_alike(outer: Sequence[Any], inner: Sequence[Any]) -> int:
    return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))


def _is_better_folded(c: Call) -> bool:
    """For a step on constants. In the text, a float that may be rounded decides nothing."""
    floats = [each.dtype in INEXACT for each in c.arguments]
    is_plain = bool(floats) and all(each.weak or not each.shape for each in c.arguments)
    if math.prod(c.shape) > _LARGEST_FOLDED:
        return False
    return is_plain and not any(floats) if c.dtype in INEXACT else is_plain or any(floats)
