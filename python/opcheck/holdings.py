"""Finds the tensors and numbers that a function can reach, and puts back what it changes.

A function holds state in its modules, in the objects among its arguments, and in its closure and
globals. Each piece is found together with the dict or list that stores it, so that it can be
replaced for one call and restored afterwards.
"""

import collections
import dis
import functools
import inspect
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import CodeType, SimpleNamespace
from typing import Any

from opcheck import plain_data

Path = tuple[Any, ...]

_DEEPEST = 64
# Objects of these packages are machinery, not state.
_MACHINERY = sys.stdlib_module_names | {
    *("torch", "triton", "jax", "jaxlib", "numpy", "_pytest", "pluggy", "opcheck")
}
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_MODULE_STORES = ("_parameters", "_buffers", "_modules")
# Steps that users leave out of a parameter's name: torch.compile's, Paddle's and MindSpore's.
_UNSPOKEN = ("_orig_mod", "_parameters", "_sub_layers", "_params", "_cells")
_ABSENT = object()


class _Attributes:
    """The slots of an object, or the contents of a closure's cell, as if they were a dict."""

    def __init__(self, owner: Any, names: list[str]) -> None:
        self._owner, self._names = owner, names

    def items(self) -> list[tuple[str, Any]]:
        try:
            return [(x, getattr(self._owner, x)) for x in self._names if hasattr(self._owner, x)]
        except ValueError:  # an empty cell
            return []

    def __getitem__(self, name: str) -> Any:
        return getattr(self._owner, name)

    def __setitem__(self, name: str, value: Any) -> None:
        object.__setattr__(self._owner, name, value)

    def __delitem__(self, name: str) -> None:
        object.__delattr__(self._owner, name)


@dataclass(frozen=True, eq=False)
class Leaf:
    """A tensor or a number, and how it was reached."""

    value: Any = None
    path: Path = ()  # from the function, or from the name of an argument
    label: Path = ()  # the same, but from the outermost module on the way
    store: Any = None  # holds it under `key`; None for a tuple
    key: Any = None
    is_parameter: bool = False
    in_module: bool = False
    in_argument: bool = False  # in one that is no module
    # It belongs to a module, an argument or another object, and not just to a closure or a file.
    is_owned: bool = False

    @property
    def name(self) -> str:
        return ".".join(map(str, self.label))

    def child(self, value: Any, name: Any, store: Any, key: Any) -> "Leaf":
        label = self.label if name in _UNSPOKEN else (*self.label, name)
        return replace(
            self,
            value=value,
            path=(*self.path, name),
            label=label,
            store=store,
            key=key,
            is_parameter=False,
        )


@dataclass
class Holdings:
    leaves: list[Leaf] = field(default_factory=list)
    stores: list[tuple[Path, Any]] = field(default_factory=list)  # the owned ones, by their label
    argument_stores: list[tuple[Path, Any]] = field(default_factory=list)  # some of those
    modules: list[Any] = field(default_factory=list)


def is_number(thing: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return isinstance(thing, int | float) or (numpy is not None and isinstance(thing, numpy.number))


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


@functools.lru_cache(maxsize=4096)
def _globals_in(code: CodeType) -> tuple[str, ...]:
    """Without the attributes, so that `self.model` does not lead to a global `model`."""
    own = [x.argval for x in dis.get_instructions(code) if x.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    inner = [name for x in code.co_consts if isinstance(x, CodeType) for name in _globals_in(x)]
    return tuple(dict.fromkeys(own + inner))


def _is_users(module: Any) -> bool:
    """Whether a Python module is the user's own code, and not an installed library."""
    name, file = getattr(module, "__name__", ""), getattr(module, "__file__", None) or ""
    return name.split(".")[0] not in _MACHINERY and not file.startswith(_INSTALLED)


def _is_by_user(thing: Any) -> bool:
    name = getattr(thing, "__module__", None) or ""
    return name.split(".")[0] not in _MACHINERY and _is_users(sys.modules.get(name))


def is_torch_module(thing: Any) -> bool:
    return "torch" in sys.modules and isinstance(thing, sys.modules["torch"].nn.Module)


@functools.cache
def _module_internals() -> frozenset[str]:
    return frozenset(vars(sys.modules["torch"].nn.Module()))


def _contents(store: Any) -> list[tuple[Any, Any]]:
    return list(enumerate(store) if isinstance(store, list | collections.deque) else store.items())


def _stores_of(thing: Any) -> list[Any]:
    """The attributes of an object that is no container."""
    kind = type(thing)
    is_data = kind is SimpleNamespace or kind.__module__.startswith("torch.distributions")
    if kind.__module__.split(".")[0] in _MACHINERY and not is_data:
        return []
    slots = [
        name
        for each in kind.__mro__
        for name, member in vars(each).items()
        if inspect.ismemberdescriptor(member) and not name.startswith("__")
    ]
    own = [vars(thing)] if hasattr(thing, "__dict__") else []
    return own + [_Attributes(thing, slots)] * bool(slots)


class _Walk:
    def __init__(self, is_tensor: Callable[[Any], bool], follows_code: bool) -> None:
        self.found = Holdings()
        self._is_tensor = is_tensor
        self._follows_code = follows_code
        self._seen: dict[int, Any] = {}

    def visit(self, at: Leaf, mentioned: frozenset[Any] = frozenset()) -> None:
        """If the code that uses a container names some of its keys, only those are followed."""
        thing = at.value
        if self._is_tensor(thing) or is_number(thing):
            if at.is_owned or not is_number(thing):
                is_parameter = at.is_parameter or type(thing).__name__ == "Parameter"
                self.found.leaves.append(replace(at, is_parameter=is_parameter))
            return
        if plain_data.is_plain_data(thing):
            self._plain_data(at)
            return
        if thing is None or isinstance(thing, bytes) or len(at.path) > _DEEPEST:
            return
        if id(thing) in self._seen:
            return
        if not mentioned or is_torch_module(thing) or inspect.isroutine(thing):
            self._seen[id(thing)] = thing
        if is_torch_module(thing):
            self._module(at)
        elif isinstance(thing, Mapping | list | collections.deque | tuple):
            self._container(at, mentioned)
        elif inspect.isroutine(thing) or inspect.isclass(thing) or inspect.ismodule(thing):
            self._code(replace(at, is_owned=False, in_argument=False), mentioned)
        elif isinstance(thing, functools.partial):
            self.visit(replace(at, value=thing.func, store=None))
            self.visit(replace(at, value=thing.args, store=None))
            self.visit(replace(at, value=thing.keywords, store=None))
        else:
            self._object(at, mentioned)

    def _plain_data(self, at: Leaf) -> None:
        """What is long and belongs to a module is taken to be a table that never changes."""
        if not at.is_owned or (plain_data.is_long(at.value) and not at.in_argument):
            return
        self.found.leaves.append(replace(at, value=plain_data.checksum(at.value)))
        if not isinstance(at.value, str | tuple):
            self.found.stores.append((at.label, at.value))
            self.found.argument_stores += [(at.label, at.value)] * at.in_argument

    def _each(
        self, at: Leaf, items: list[tuple[Any, Any]], store: Any, mentioned: frozenset[Any]
    ) -> None:
        if store is not None and at.is_owned:
            self.found.stores.append((at.label, store))
            self.found.argument_stores += [(at.label, store)] * at.in_argument
        named = [(key, x) for key, x in items if isinstance(key, str) and key in mentioned]
        for key, value in named or items:
            self.visit(at.child(value, key, store, key))

    def _container(self, at: Leaf, mentioned: frozenset[Any]) -> None:
        thing = at.value
        if isinstance(thing, tuple):
            items = list(zip(getattr(thing, "_fields", range(len(thing))), thing, strict=True))
            self._each(at, items, None, mentioned)
        else:
            store = thing if isinstance(thing, dict | list | collections.deque) else None
            self._each(at, _contents(thing), store, mentioned)

    def _object(self, at: Leaf, mentioned: frozenset[Any]) -> None:
        stores = _stores_of(at.value)
        values = [value for store in stores for _, value in store.items()]
        if not at.path or any(map(self._is_tensor, values)):
            at = replace(at, is_owned=True)
        methods = [name for name in mentioned if callable(getattr(type(at.value), name, None))]
        is_called = callable(at.value) or bool(methods)
        for store in stores:
            self._each(at, _contents(store), store, frozenset() if is_called else mentioned)
        if stores and is_called:
            self.visit(replace(at, value=type(at.value), store=None))

    def _module(self, at: Leaf) -> None:
        module = at.value
        self.found.modules.append(module)
        label = at.label if at.in_module else ()
        at = replace(at, label=label, in_module=True, in_argument=False, is_owned=True)
        parameters, buffers, children = (getattr(module, name) for name in _MODULE_STORES)
        self.found.stores += [(label, x) for x in (parameters, buffers, vars(module), children)]
        for store in parameters, buffers, vars(module), children:
            for key, value in _contents(store):
                if store is not vars(module) or key not in _module_internals():
                    child = at.child(value, key, store, key)
                    self.visit(replace(child, is_parameter=store is parameters))
        self.visit(replace(at, value=type(module), store=None, in_module=False))

    def _code(self, at: Leaf, mentioned: frozenset[Any]) -> None:
        thing = at.value
        if not self._follows_code:
            return
        if inspect.ismodule(thing):
            named = [x for x in vars(thing).items() if x[0] in mentioned and _is_users(thing)]
            self._each(at, named, vars(thing), frozenset())
        elif inspect.isclass(thing):
            self._seen[id(thing)] = thing
            for kind in filter(_is_by_user, thing.__mro__):
                for name, member in list(vars(kind).items()):
                    if name in ("__call__", "__getitem__") or not name.startswith("__"):
                        self.visit(at.child(getattr(member, "__func__", member), name, None, None))
        elif inspect.isfunction(thing):
            self._function(at)
        elif hasattr(thing, "__self__") and not inspect.ismodule(thing.__self__):
            self.visit(replace(at, value=thing.__self__, store=None))
            self.visit(replace(at, value=getattr(thing, "__func__", None), store=None))

    def _function(self, at: Leaf) -> None:
        function = at.value
        code = function.__code__
        # What a function refers to is known by its own name, whoever calls the function.
        at = replace(at, label=(), in_module=False)
        mentioned = frozenset([*names_in(code), *(x for x in code.co_consts if isinstance(x, str))])
        known = function.__globals__
        for name in _globals_in(code) if _is_by_user(function) else ():
            if name in known:
                self.visit(at.child(known[name], name, known, name), mentioned)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            store = _Attributes(cell, ["cell_contents"])
            for key, value in store.items():
                self.visit(at.child(value, name, store, key), mentioned)
        names = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(names[::-1], (function.__defaults__ or ())[::-1], strict=False))
        for name, value in (defaults | (function.__kwdefaults__ or {}) | vars(function)).items():
            self.visit(at.child(value, name, None, None), mentioned)


def holdings_of(
    function: Any, arguments: Mapping[str, Any], is_tensor: Callable[[Any], bool]
) -> Holdings:
    """`arguments` are by name."""
    walk = _Walk(is_tensor, follows_code=True)
    walk.visit(Leaf(function))
    for name, value in arguments.items():
        walk.visit(Leaf(in_argument=True, is_owned=True).child(value, name, None, None))
    return walk.found


def contents_of(thing: Any, is_tensor: Callable[[Any], bool]) -> list[Leaf]:
    """The tensors and numbers in an object, such as a cache that a function returns."""
    walk = _Walk(is_tensor, follows_code=False)
    walk.visit(Leaf(thing, is_owned=True, in_argument=True))
    return [leaf for leaf in walk.found.leaves if not leaf.is_parameter]


class Snapshot:
    """What some dicts, lists and objects hold now."""

    def __init__(self, stores: list[tuple[Path, Any]]) -> None:
        is_plain = plain_data.is_plain_data
        self._saved = [(label, x, _contents(x)) for label, x in stores if not is_plain(x)]
        self._plain = [plain_data.saved(x) for _, x in stores if is_plain(x)]

    def restore(self) -> None:
        for put_back in self._plain:
            put_back()
        for _, store, contents in self._saved:
            _put_back(store, contents, lambda _: True)

    def restore_only(self, label: Path) -> None:
        """The entries on the way to the leaf that has this label."""
        for own, store, contents in self._saved:
            if label[: len(own)] == own and len(own) < len(label):
                _put_back(store, contents, label[len(own)].__eq__)


def _put_back(store: Any, contents: list[tuple[Any, Any]], is_wanted: Callable[[Any], Any]) -> None:
    now, before = dict(_contents(store)), dict(contents)
    changed = [
        key
        for key in before | now
        if now.get(key, _ABSENT) is not before.get(key, _ABSENT) and is_wanted(key) is True
    ]
    if changed and isinstance(store, list | collections.deque):
        store.clear()
        store.extend(before.values())
        return
    for key in changed:
        if key in before:
            store[key] = before[key]
        else:
            del store[key]
