"""Gives a kernel's Python the meaning that Triton's compiler gives it.

The interpreter runs it as plain Python. There `a and b` on two masks is just `b`, a loop's counter
has no `.to`, a closure is lost, and a function that was imported by name is not the interpreter's.
"""

import ast
import functools
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any

import triton.language as tl
from triton.runtime import interpreter

from opcheck.triton_patches import libdevice as triton_libdevice

_semantic = interpreter.interpreter_semantic


def _extreme(plain: Any, elementwise: str, *values: Any, **options: Any) -> Any:
    if not any(isinstance(each, tl.tensor) for each in values):
        return plain(*values)
    return functools.reduce(functools.partial(getattr(tl, elementwise), **options), values)


def _callee(function: Any) -> Any:
    if function is min or function is max:
        return functools.partial(_extreme, function, "minimum" if function is min else "maximum")
    function = triton_libdevice.implementation(tl.core._unwrap_if_constexpr(function))
    is_builtin = isinstance(function, types.FunctionType) and tl.core.is_builtin(function)
    return _with_semantic(function) if is_builtin else function


@functools.lru_cache(maxsize=1024)
def _with_semantic(builtin: Any) -> Any:
    is_needed = "_semantic" in inspect.signature(builtin).parameters
    return functools.partial(builtin, _semantic=_semantic) if is_needed else builtin


def _counter(
    arg1: Any, arg2: Any = None, step: Any = None, *hints: Any, **named: Any
) -> Iterator[Any]:
    """`range` or `tl.range`, whose parameters these are."""
    bounds = ((0, arg1) if arg2 is None else (arg1, arg2)) + (1 if step is None else step,)
    tensors = [_semantic.to_tensor(each) for each in bounds]
    dtype = functools.reduce(_semantic.integer_promote_impl, (each.dtype for each in tensors))
    return (_semantic.scalar_constant(i, dtype) for i in range(*tensors))


def _logical(is_and: bool, *operands: Callable[[], Any]) -> Any:
    """Only an operand that is known when compiling cuts the rest short."""
    tensors = []
    for operand in operands:
        value = operand()
        if isinstance(value, tl.tensor):
            tensors.append(value)
        elif bool(value) != is_and:
            return value
    join = _semantic.logical_and if is_and else _semantic.logical_or
    return functools.reduce(join, tensors) if tensors else value


def _negation(value: Any) -> Any:
    return _semantic.not_(value) if isinstance(value, tl.tensor) else not value


def _assigned(value: Any) -> Any:
    return _semantic.to_tensor(value, False)


def _value(constant: Any) -> Any:
    """The compiler wraps each constant in a constexpr, whose `.value` a kernel may read."""
    return getattr(constant, "value", constant)


_HELPERS = {
    f"_opcheck{each.__name__}": each
    for each in (_callee, _counter, _logical, _negation, _assigned, _value)
}


def _call_of(helper: Callable[..., Any], *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(f"_opcheck{helper.__name__}", ast.Load()), list(arguments), [])


class _Transformer(interpreter.ASTTransformer):  # type: ignore[misc]
    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = ast.copy_location(_call_of(_callee, node.func), node.func)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if node.attr != "value" or not isinstance(node.ctx, ast.Load):
            return node
        return ast.copy_location(_call_of(_value, node.value), node)

    def visit_For(self, node: ast.For) -> ast.AST:
        loop = node.iter
        if isinstance(loop, ast.Call) and ast.unparse(loop.func).split(".")[-1] == "range":
            loop.func = _call_of(_counter).func
        self.generic_visit(node)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        nothing = ast.arguments([], [], None, [], [], None, [])
        operands = [ast.Lambda(nothing, self.visit(each)) for each in node.values]
        call = _call_of(_logical, ast.Constant(isinstance(node.op, ast.And)), *operands)
        return ast.copy_location(call, node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.op, ast.Not):
            return node
        return ast.copy_location(_call_of(_negation, node.operand), node)

    def visit_Assign(self, node: ast.Assign) -> Any:
        self.generic_visit(node)
        if isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple):
            node.value.elts = [_call_of(_assigned, each) for each in node.value.elts]
        node.value = ast.copy_location(_call_of(_assigned, node.value), node.value)
        return node


class _Rewriter(interpreter.FunctionRewriter):  # type: ignore[misc]
    ast_transformer = _Transformer()

    def _compile_and_exec(self, tree: ast.Module) -> types.CodeType:
        """Only compiles, since Triton would write its own globals into the kernel's module."""
        constants = compile(tree, self.filename, "exec").co_consts
        return [each for each in constants if isinstance(each, types.CodeType)][-1]


@functools.lru_cache(maxsize=1024)
def _rewritten(function: Any) -> types.CodeType:
    code = _Rewriter(function).rewrite_ast()
    if not isinstance(code, types.CodeType):
        raise NotImplementedError(f"Triton needs the source of {function.__name__} in a file")
    return code


def as_compiled(function: Any) -> Any:
    """`function` rewritten, with the present values of its globals and its closure."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    names = vars(interpreter) | function.__globals__ | _HELPERS
    names.update((name, cell.cell_contents) for name, cell in cells)
    result = types.FunctionType(_rewritten(function), names, None, function.__defaults__)
    result.__kwdefaults__ = function.__kwdefaults__
    result.__annotations__ = function.__annotations__
    return result
