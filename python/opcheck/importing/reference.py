"""How a reference is called, from one flat list of tensors; and a kernel in the same way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from opcheck import frameworks, importing
from opcheck.calling import Op, WrongResult, call, parameters_of
from opcheck.importing.importer import Flat, Held
from opcheck.importing.nests import Path, identifier, leaves, named_results, replaced
from opcheck.importing.script import CannotImport
from opcheck.spec import is_tensor

_SCALARS = ("int", "float", "bool", "str")


@dataclass
class Example:
    tensor: Any
    differentiable: bool = True
    is_kept: bool = False  # later calls get the same values
    is_signed: bool = False  # a later call gets values of both signs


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
        self.examples: dict[str, Example] = {}
        self.entries: dict[str, Any] = {}  # of the inputs that were given as shapes
        self._positional: dict[str, Any] = {}
        self._keywords: dict[str, Any] = {}
        self._paths: dict[str, Path] = {}  # into those two
        self._modules: list[Any] = []
        self._held: dict[str, Held] = {}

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
            return is_tensor(thing) or (by_name and _is_shape(thing))

        for path, leaf in [x for key, each in given.items() for x in leaves(each, is_leaf, (key,))]:
            name = reference._declare(path)
            reference._paths[name] = path
            if is_tensor(leaf):
                reference.examples[name] = Example(leaf)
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
        reference._paths = {name: (name,) for name in names}
        if set(names) <= {each.name for each in reference.parameters}:
            reference._place_by_name(dict.fromkeys(names))
        else:
            reference._positional = dict.fromkeys(names)
        reference._declare_held()
        return reference

    def _place_in_turn(self, arguments: Sequence[Any]) -> dict[str, Any]:
        names = [each.name for each in self.parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        rest = [each.name for each in self.parameters if each.kind is each.VAR_POSITIONAL]
        names += [f"{(rest or ['x'])[0]}{i}" for i in range(len(arguments) - len(names))]
        self._positional = dict(zip(names, arguments, strict=False))
        return self._positional

    def _place_by_name(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """By position as far as that goes, since a kernel may have other names."""
        named = [
            each
            for each in self.parameters
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
        unknown = [name for name in arguments if name not in [each.name for each in named]]
        if not named:
            self._positional = dict(arguments)
            return self._positional
        if unknown and len(named) == len(self.parameters):
            known = ", ".join(each.name for each in named)
            raise CannotImport(f'the reference has no parameter "{unknown[0]}"; it takes {known}')
        for each in named:
            if each.name not in arguments or each.kind is each.KEYWORD_ONLY:
                break
            self._positional[each.name] = arguments[each.name]
        self._keywords = {name: x for name, x in arguments.items() if name not in self._positional}
        return self._positional | self._keywords

    def _declare(self, path: Path) -> str:
        self.inputs.append(identifier(path, self.names()))
        return self.inputs[-1]

    def names(self) -> list[str]:
        return [*(each.rstrip("?.") for each in self.inputs), *self.attributes]

    def arguments(self) -> list[str]:
        """The inputs that no module holds."""
        return list(self._paths)

    def inputs_under(self, path: str) -> list[str]:
        """Those of an argument or a submodule, such as "mlp.gate_proj"; else the name itself."""
        paths = {name: ".".join(map(str, each)) for name, each in self._paths.items()}
        paths |= {name: held.name for name, held in self._held.items()}
        return [name for name, each in paths.items() if f"{each}.".startswith(f"{path}.")] or [path]

    def _declare_held(self) -> None:
        self._modules = self._modules_of(self.function)
        for held in self._held_by(self._modules):
            name = self._declare((held.name,))
            self._held[name] = held
            # A kernel may have derived its own tables from a buffer, but hardly from a blank one.
            is_blank = len(held.tensor.shape) > 0 and bool(
                (held.tensor == held.tensor.flatten()[:1]).all()
            )
            is_kept = not held.is_parameter and not is_blank
            self.examples[name] = Example(held.tensor, held.is_parameter, is_kept)

    def _modules_of(self, function: Any) -> list[Any]:
        """The function itself, or those that it names or gets as arguments."""
        found = frameworks.things_behind(function, self.importer.is_module)
        found += [
            each for _, each in leaves([self._positional, self._keywords], self.importer.is_module)
        ]
        return list({id(each): each for each in found}.values())

    def _held_by(self, modules: Sequence[Any]) -> list[Held]:
        found = [held for module in modules for held in self.importer.held_by(module)]
        return list({id(held.tensor): held for held in reversed(found)}.values())[::-1]

    def _matches(self, modules: Sequence[Any]) -> dict[int, str]:
        """The input that each tensor of a kernel's modules stands for, by its id."""
        theirs = self._held_by(modules)
        matches = {id(held.tensor): name for name, held in self._held.items()}
        ours = {
            n: held
            for n, held in self._held.items()
            if all(held.tensor is not x.tensor for x in theirs)
        }
        theirs = [held for held in theirs if id(held.tensor) not in matches]
        for by_name in (True, False):
            for name, held in list(ours.items()):
                for other in theirs:
                    fits = (
                        other.name == held.name
                        if by_name
                        else held.is_parameter and other.is_parameter
                    )
                    if (
                        fits
                        and other.tensor.shape == held.tensor.shape
                        and id(other.tensor) not in matches
                    ):
                        matches[id(other.tensor)] = name
                        del ours[name]
                        break
        for held in ours.values():
            if held.is_parameter:
                raise CannotImport(
                    f"the kernel has no parameter for the reference's {held.name} "
                    f"{list(held.tensor.shape)}, by name or by order and shape. "
                    "Give both their weights as arguments"
                )
        return matches

    def judged_in(self, kernel: Callable[..., Any]) -> set[int]:
        """The ids of the tensors that the kernel is given through its modules."""
        return set(self._matches(self._modules_of(kernel) if self._held else []))

    def bound(
        self, function: Callable[..., Any], slots: Sequence[int], attributes: dict[str, Any]
    ) -> Flat:
        """The reference or a kernel. `slots` says how many tensors each input has."""
        modules = self._modules_of(function) if self._held else []
        matches = self._matches(modules)

        def flat(tensors: Sequence[Any]) -> dict[str, Any]:
            rest = iter(tensors)
            values = {}
            for declared, count in zip(self.inputs, slots, strict=True):
                group = [next(rest) for _ in range(count)]
                values[declared.rstrip("?.")] = group if declared.endswith("...") else group[0]
            placed = {path: values[name] for name, path in self._paths.items()}
            positional = list(replaced(self._positional, placed).values())
            keywords = replaced(self._keywords, placed) | {
                name: value for name, value in attributes.items() if value is not None
            }
            held = {key: values[name] for key, name in matches.items()}
            with self.importer.holding([*modules, *self._modules], held):
                return named_results(call(function, positional, keywords), self.names())

        return flat

    def as_op(
        self, kernel: Callable[..., Any], request: dict[str, Any], attributes: dict[str, Any]
    ) -> Op:
        """A kernel, from the op's input slots to its outputs."""
        flat = self.bound(kernel, [each["slots"] for each in request["inputs"]], attributes)
        outputs = request["outputs"]
        changed = [x for x in outputs if x["in_place"] >= 0 and x["name"].endswith("_after")]
        names = [each["name"] for each in outputs if each not in changed]

        def op(slots: Sequence[Any]) -> list[Any]:
            results = flat(slots)
            if len(results) != len(names):
                raise WrongResult(
                    f"the reference returns {len(names)} tensors ({', '.join(names)}), "
                    f"but the kernel returns {len(results)}"
                )
            keys = names if set(results) == set(names) else results
            return [results[key] for key in keys] + [slots[each["in_place"]] for each in changed]

        return op
