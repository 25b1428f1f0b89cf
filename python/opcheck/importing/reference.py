"""A reference's inputs: its arguments, and the tensors that it holds."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from opcheck import importing
from opcheck.calling import lies_under, parameters_of
from opcheck.holdings import Path
from opcheck.importing.counterparts import Match, is_table, matched
from opcheck.importing.held import Held, State
from opcheck.importing.nests import identifier, leaves
from opcheck.importing.provenance import is_constant
from opcheck.importing.script import CannotImport
from opcheck.seeds import is_generator, is_jax_key
from opcheck.spec import dtype_name, is_inexact, is_tensor

_SCALARS = ("int", "float", "bool", "str")


@dataclass
class Example:
    tensor: Any
    differentiable: bool = True
    is_kept: bool = False  # later calls get the same values
    is_signed: bool = False  # a later call gets values of both signs
    is_trained: bool = False  # it requires a gradient as the user has it


def _is_shape(entry: Any) -> bool:
    """Whether it describes a tensor, as in a spec."""
    if isinstance(entry, dict):
        return bool(entry) and set(entry) <= {"shape", "dtype", "layout", "fill", "values", "file"}
    return isinstance(entry, list | tuple) and all(type(each) in (int, str) for each in entry)


def _is_attribute(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(type(each) in (int, float) for each in value)
    return type(value).__name__ in _SCALARS


class Reference:
    def __init__(self, function: Callable[..., Any], framework: str) -> None:
        self.function = function
        self.framework = framework
        self.importer = importing.load(framework)
        self.parameters = parameters_of(getattr(function, "forward", function)) or []
        self.inputs: list[str] = []  # as a spec declares them
        self.attributes: dict[str, Any] = {}
        self.scalars: list[str] = []  # arguments that are numbers, and that a hunt may change
        self.examples: dict[str, Example] = {}
        self.entries: dict[str, Any] = {}  # of the inputs that were given as shapes
        self.positional: dict[str, Any] = {}
        self.keywords: dict[str, Any] = {}
        self.paths: dict[str, Path] = {}  # into those two, by input
        self.held: dict[str, Held] = {}  # the other inputs
        self.state: State  # all that it holds
        self.stated_aux: list[str] = []  # results that its spec does not differentiate
        self.needs_gpu = False  # though no example says so
        self.match: Match | None = None  # with the kernel, if there is only one
        self.caches: set[Path] = set()  # attributes in which it keeps what it has worked out

    @classmethod
    def on_examples(
        cls, function: Callable[..., Any], framework: str, inputs: Any, attributes: dict[str, Any]
    ) -> "Reference":
        """`inputs` are the arguments: a tuple, or a dict in which shapes may stand for tensors."""
        reference = cls(function, framework)
        reference.attributes = attributes
        by_name = isinstance(inputs, dict)
        given = reference._place_by_name(inputs) if by_name else reference._place_in_turn(inputs)

        def is_leaf(thing: Any) -> bool:
            return (is_tensor(thing) and not is_jax_key(thing)) or (by_name and _is_shape(thing))

        for path, leaf in [x for key, each in given.items() for x in leaves(each, is_leaf, (key,))]:
            name = reference._declare(path)
            reference.paths[name] = path
            if is_tensor(leaf):
                is_trained = bool(getattr(leaf, "requires_grad", False))
                reference.examples[name] = Example(leaf, is_trained=is_trained)
            else:
                reference.entries[name] = leaf
        reference._declare_held()
        return reference

    @classmethod
    def on_signature(
        cls, function: Callable[..., Any], framework: str, stated: dict[str, Any]
    ) -> "Reference":
        """`stated` is the op as a spec has it. The signature gives what that leaves out."""
        reference = cls(function, framework)
        reference.attributes = dict(stated.get("attrs", {}))
        aux = stated.get("aux", [])
        reference.stated_aux = [aux] if isinstance(aux, str) else aux
        inputs = []
        for each in reference.parameters:
            kind = str(getattr(each.annotation, "__name__", each.annotation))
            if each.name in reference.attributes or each.kind in (
                each.VAR_POSITIONAL,
                each.VAR_KEYWORD,
            ):
                continue
            if _is_attribute(each.default) or kind.split(" | ")[0] in _SCALARS:
                initial = each.default if _is_attribute(each.default) else None
                reference.attributes[each.name] = initial
            elif each.default is each.empty or each.default is None:
                marks = (
                    "?" if each.default is None else "..." * (kind.lower() in ("list", "sequence"))
                )
                inputs.append(each.name + marks)
        reference.inputs = list(stated.get("inputs", inputs))
        names = [each.rstrip("?.") for each in reference.inputs]
        for name in names:
            reference.attributes.pop(name, None)
        reference.paths = {name: (name,) for name in names}
        if set(names) <= {each.name for each in reference.parameters}:
            reference._place_by_name(dict.fromkeys(names))
        else:
            reference.positional = dict.fromkeys(names)
        reference._declare_held()
        return reference

    def _place_in_turn(self, arguments: Sequence[Any]) -> dict[str, Any]:
        names = [each.name for each in self.parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        rest = [each.name for each in self.parameters if each.kind is each.VAR_POSITIONAL]
        names += [f"{(rest or ['x'])[0]}{i}" for i in range(len(arguments) - len(names))]
        self.positional = dict(zip(names, arguments, strict=False))
        return self.positional

    def _place_by_name(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """By position as far as that goes, since a kernel may have other names."""
        named = [
            each
            for each in self.parameters
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
        unknown = [name for name in arguments if name not in [each.name for each in named]]
        if not named:
            self.positional = dict(arguments)
            return self.positional
        if unknown and len(named) == len(self.parameters):
            known = ", ".join(each.name for each in named)
            raise CannotImport(f'the reference has no parameter "{unknown[0]}"; it takes {known}')
        for each in named:
            if each.name not in arguments or each.kind is each.KEYWORD_ONLY:
                break
            self.positional[each.name] = arguments[each.name]
        self.keywords = {name: x for name, x in arguments.items() if name not in self.positional}
        return self.positional | self.keywords

    def _declare(self, path: Path) -> str:
        self.inputs.append(identifier(path, self.names()))
        return self.inputs[-1]

    def names(self) -> list[str]:
        return [*(each.rstrip("?.") for each in self.inputs), *self.attributes, *self.scalars]

    def inputs_under(self, path: str) -> list[str]:
        """Those of an argument or a submodule, such as "mlp.gate_proj"; else the name itself."""
        paths = {name: ".".join(map(str, each)) for name, each in self.paths.items()}
        paths |= {name: held.name for name, held in self.held.items()}
        return [name for name, each in paths.items() if lies_under(each, path)] or [path]

    def arguments(self) -> dict[str, Any]:
        return self.positional | self.keywords

    def declare_scalars(self) -> None:
        """A seed has a rule of its own, and few kernels are meant to take any axis."""
        self.scalars = [
            name
            for name, x in self.arguments().items()
            if type(x) in (int, float)
            and abs(x) < 2**53
            and name not in self.names()
            and not re.fullmatch(r"seed|(.*_)?(dim|axis)\d*", name)
        ]

    def generators(self) -> list[Any]:
        """PyTorch's, among its arguments."""
        return [each for _, each in leaves(self.arguments(), is_generator)]

    def _declare_held(self) -> None:
        self.state = State(self.function, self.arguments(), self.paths.values(), self.importer)
        if self.examples and self.examples.keys() == self.paths.keys():
            examples = {self.paths[name]: each.tensor for name, each in self.examples.items()}
            self.state.watch_a_call(self.positional, self.keywords, examples, self.attributes)
            self._exempt_untrainable()
        for held in self.state.inputs():
            name = self._declare((held.name,))
            self.held[name] = held
            tensor = held.tensor
            # A kernel may have derived its own tables from a buffer, but hardly from a blank one.
            is_blank = len(tensor.shape) > 0 and is_constant(tensor)
            is_kept = is_table(held) if held.is_parameter else not is_blank
            self.examples[name] = Example(tensor, held.is_trained, is_kept, False, held.is_trained)

    def _exempt_untrainable(self) -> None:
        """PyTorch refuses to differentiate some arguments, such as a loss's class weights."""
        importer = self.importer

        def can_train(names: list[str]) -> bool:
            with self.state.restored_afterwards(), importer.scope(False):
                with importer.without_gradients():
                    copies = {
                        self.paths[k]: importer.copy(x.tensor) for k, x in self.examples.items()
                    }
                run = self.state.call_on(self.positional, self.keywords, copies, self.attributes)
                return importer.can_train(run, [copies[self.paths[name]] for name in names])

        floats = [k for k, x in self.examples.items() if is_inexact(x.tensor.dtype)]
        doubtful = [name for name in floats if not self.examples[name].is_trained]
        if len(floats) > 1 and doubtful and not can_train(doubtful):
            for name in doubtful:
                self.examples[name].differentiable = can_train([name])

    def pair_with(self, kernel: Callable[..., Any], fixed: Sequence[str], has_dtype: bool) -> None:
        """For one kernel alone. Unless the case `has_dtype`, that of its parameters is taken."""
        self.match = match = matched(self.held, self.state, kernel, fixed, has_dtype)
        for name, example in self.examples.items():
            pair = match.pairs.get(name)
            if pair is not None and self.held[name].is_parameter and pair.held.is_trained:
                example.differentiable = True
            if match.dtypes is None or dtype_name(example.tensor.dtype) != match.dtypes[0]:
                continue
            # A table stays as precise as it is, unless the kernel's was converted too.
            is_buffer = name in self.held and not self.held[name].is_parameter
            if not is_buffer or name in match.converted:
                example.tensor = self.importer.converted(example.tensor, match.dtypes[1])
