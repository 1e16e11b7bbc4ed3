"""Reads the expressions of a kernel."""

import ast
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from ...ir.scalars import apply
from ...source.index import SourceIndex
from ..edits import Kept
from . import builtins
from .builder import Builder
from .library import Library
from .values import (
    Builtin,
    Class,
    Fields,
    Function,
    Scope,
    SketchError,
    Symbolic,
    Tensor,
    Unknown,
    scalar_of,
)

OPERATORS: dict[type, tuple[str, Callable[[Any, Any], Any], str]] = {
    ast.Add: ("+", operator.add, "add"),
    ast.Sub: ("-", operator.sub, "sub"),
    ast.Mult: ("*", operator.mul, "mul"),
    ast.Div: ("/", operator.truediv, "div"),
    ast.FloorDiv: ("//", operator.floordiv, "floor_div"),
    ast.Mod: ("%", operator.mod, "fmod"),
    ast.Pow: ("**", builtins.power, "pow"),
    ast.Eq: ("==", operator.eq, "eq"),
    ast.NotEq: ("!=", operator.ne, "ne"),
    ast.Lt: ("<", operator.lt, "lt"),
    ast.LtE: ("<=", operator.le, "le"),
    ast.Gt: (">", operator.gt, "gt"),
    ast.GtE: (">=", operator.ge, "ge"),
    ast.Is: ("is", operator.is_, ""),
    ast.IsNot: ("is not", operator.is_not, ""),
    ast.In: ("in", builtins.contains, ""),
    ast.NotIn: ("not in", lambda item, items: not builtins.contains(item, items), ""),
    ast.LShift: ("<<", builtins.shifted, ""),
    ast.RShift: (">>", operator.rshift, ""),
}
"""Each with its text, its function for numbers, and PyPTO's for tensors."""
_SETTINGS = ("set_", "get_vec_", "get_cube_", "pass_verify_", "options", "print")
"""These functions change no value."""
MISREADINGS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What Python raises for an expression whose parts do not fit."""


class EvaluatedExpr(NamedTuple):
    """An expression as it was first read."""

    node: ast.expr
    value: Any
    names: Mapping[str, Any]
    """Those that could have been written there."""


class Expressions:
    def __init__(self, sources: SourceIndex, changes: Mapping[ast.expr, ast.expr]) -> None:
        self.sources, self.changes = sources, changes
        self.builder = Builder()
        self.library = Library(self.builder)
        self.seen: dict[ast.expr, EvaluatedExpr] | None = None
        self._globals: dict[tuple[str, str], Any] = {}

    def call(self, function: Function, arguments: list[Any], options: dict[str, Any]) -> Any:
        raise NotImplementedError

    def assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        raise NotImplementedError

    def value(self, node: ast.expr, scope: Scope) -> Any:
        value = self._plain_value(self.changes.get(node, node), scope)
        if self.seen is not None and node not in self.seen:
            self.seen[node] = EvaluatedExpr(node, value, self.visible(scope))
        return value

    def visible(self, scope: Scope) -> dict[str, Any]:
        if scope.outer:
            return self.visible(scope.outer) | scope.names
        return dict(scope.names)

    def _plain_value(self, node: ast.expr, scope: Scope) -> Any:
        match node:
            case ast.Name(name):
                return self.lookup(name, scope)
            case ast.Constant(value):
                return value
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self.operate(op, self.value(left, scope), self.value(right, scope))
            case ast.Call():
                return self._called(node, scope)
            case ast.Attribute(owner, name):
                return self._attribute(self.value(owner, scope), name)
            case ast.List(items) | ast.Tuple(items):
                return list(self._items(items, scope))
            case ast.Set(items):
                return set(self._items(items, scope))
            case ast.Dict(keys, values) if None not in keys:
                pairs = zip(filter(None, keys), values, strict=True)
                return Fields({self.value(k, scope): self.value(v, scope) for k, v in pairs})
            case Kept():
                return self._plain_value(node.node, scope)
            case ast.Subscript(owner, key):
                return self._item(self.value(owner, scope), self.value(key, scope))
            case ast.Slice(start, stop, step):
                return slice(*(part and self.value(part, scope) for part in (start, stop, step)))
            case ast.UnaryOp(op, operand):
                return self._negated(op, self.value(operand, scope))
            case ast.BoolOp(op, operands):
                return self._joined(op, operands, scope)
            case ast.IfExp(test, first, second):
                return self.value(first if truth(self.value(test, scope)) else second, scope)
            case ast.ListComp(item, clauses) | ast.GeneratorExp(item, clauses):
                return list(self._comprehended(item, clauses, Scope(scope.file, outer=scope)))
            case ast.JoinedStr():
                return ""
        raise SketchError(f"`{ast.unparse(node)}`")

    def _comprehended(
        self, item: ast.expr, clauses: list[ast.comprehension], scope: Scope
    ) -> Iterator[Any]:
        if not clauses:
            yield self.value(item, scope)
            return
        for given in self.value(clauses[0].iter, scope):
            self.assign(clauses[0].target, given, scope)
            if all(truth(self.value(test, scope)) for test in clauses[0].ifs):
                yield from self._comprehended(item, clauses[1:], scope)

    def lookup(self, name: str, scope: Scope) -> Any:
        while scope.outer:
            if name in scope.names:
                return scope.names[name]
            scope = scope.outer
        if (scope.file, name) not in self._globals:
            self._globals[scope.file, name] = Unknown(name)
            self._globals[scope.file, name] = self._global(name, scope)
        return self._globals[scope.file, name]

    def _global(self, name: str, module: Scope) -> Any:
        """A number is read from its definition, if that gives it, so that an edit there shows."""
        definition = self.sources.definitions(module.file).get(name)
        is_known = name in module.names
        if is_known and not isinstance(module.names[name], int | float):
            return module.names[name]
        if isinstance(definition, ast.FunctionDef):
            return Function(definition, module)
        if isinstance(definition, ast.alias) and not is_known:
            package = getattr(self.sources.parents[definition], "module", None)
            return Builtin(".".join(filter(None, (package, definition.name))))
        is_read = not is_known or self.seen is not None or self._is_module_edited
        if isinstance(definition, ast.expr) and is_read:
            try:
                written = Expressions(self.sources, {}).value(definition, module)
                if module.names.setdefault(name, written) == written:
                    return self.value(definition, module)
            except (SketchError, NotImplementedError, *MISREADINGS):
                pass
        return module.names.get(name, Builtin(name))

    @property
    def _is_module_edited(self) -> bool:
        return any(self.sources.function_of(node) is None for node in self.changes)

    def _items(self, nodes: list[ast.expr], scope: Scope) -> Iterator[Any]:
        for node in nodes:
            if isinstance(node, ast.Starred):
                yield from self.value(node.value, scope)
            else:
                yield self.value(node, scope)

    def operate(self, op: ast.AST, left: Any, right: Any) -> Any:
        text, function, name = OPERATORS.get(type(op), ("@", None, ""))
        if isinstance(left, Tensor) or isinstance(right, Tensor):
            if text == "@":
                return self.library.matmul(left, right, left.variable.dtype)
            return self.library.function(name)(left, right) if name else function(left, right)  # type: ignore[misc]
        if name and (isinstance(left, Symbolic) or isinstance(right, Symbolic)):
            return Symbolic(apply("//" if text == "/" else text, scalar_of(left), scalar_of(right)))
        if function is None or isinstance(left, Unknown) or isinstance(right, Unknown):
            raise SketchError(getattr(left, "reason", getattr(right, "reason", type(op).__name__)))
        if isinstance(left, list) and isinstance(right, int) and right > 64:
            raise SketchError("so long a list")
        return function(left, right)

    def _negated(self, op: ast.unaryop, value: Any) -> Any:
        if isinstance(op, ast.Not):
            return (
                Symbolic(apply("not", value.scalar))
                if isinstance(value, Symbolic)
                else not truth(value)
            )
        if isinstance(value, Tensor):
            return self.library.function("neg")(value)
        return self.operate(ast.Sub() if isinstance(op, ast.USub) else ast.Add(), 0, value)

    def _joined(self, op: ast.boolop, operands: list[ast.expr], scope: Scope) -> Any:
        for operand in operands:
            if truth(value := self.value(operand, scope)) == isinstance(op, ast.Or):
                break
        return value

    def _item(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, Tensor):
            return owner if key == slice(None) else self.library.item(owner, full_key(owner, key))
        return owner.values[key] if isinstance(owner, Fields) else owner[key]

    def _called(self, node: ast.Call, scope: Scope) -> Any:
        function = self.value(node.func, scope)
        name = function.last_name if isinstance(function, Builtin) else ""
        if name.startswith(_SETTINGS) or (name and function.name.startswith("logging")):
            return Unknown(name)
        arguments = list(self._items(node.args, scope))
        options: dict[str, Any] = {}
        for keyword in node.keywords:
            given = self.value(keyword.value, scope)
            options |= {keyword.arg: given} if keyword.arg else given.values
        if isinstance(function, Function):
            return self.call(function, [*function.bound, *arguments], options)
        if isinstance(function, Class):
            return self._instance(function, arguments, options)
        if not isinstance(function, Builtin):
            raise SketchError(getattr(function, "reason", f"`{ast.unparse(node.func)}`"))
        if isinstance(function.receiver, list | set | Fields):
            return builtins.method(function.receiver, name)(*arguments)
        if function.receiver is not None:
            return self.library.function(name)(function.receiver, *arguments, **options)
        if function.name.startswith("pypto."):
            return self.library.function(name)(*arguments, **options)
        if name == "divmod":
            return [self.operate(op, *arguments) for op in (ast.FloorDiv(), ast.Mod())]
        if name not in builtins.FUNCTIONS:
            raise SketchError(function.name)
        if name in ("min", "max") and any(isinstance(given, Symbolic) for given in arguments):
            return self.library.function(name)(*arguments)
        return builtins.FUNCTIONS[name](*arguments, **options)

    def _instance(self, given: Class, arguments: list[Any], options: dict[str, Any]) -> Fields:
        instance = Fields(dict(given.attributes))
        if isinstance(start := instance.values.get("__init__"), Function):
            self.call(start, [instance, *arguments], options)
            return instance
        instance.values.update(zip(given.parameters, arguments, strict=False), **options)
        if isinstance(finish := instance.values.get("__post_init__"), Function):
            self.call(finish, [instance], {})
        return instance

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Builtin):
            return builtins.CONSTANTS.get(path := f"{owner.name}.{name}", Builtin(path))
        if isinstance(owner, Class):
            return owner.attributes.get(name, Unknown(name))
        if isinstance(owner, Fields):
            is_dicts = name in ("get", "keys", "values", "items")
            value = owner.values.get(name, Builtin(name, owner) if is_dicts else Unknown(name))
            return value._replace(bound=(owner,)) if self._is_method(value) else value
        if isinstance(owner, Tensor) and name in ("shape", "dim", "dtype"):
            if name == "dtype":
                return Builtin(f"DT_{owner.variable.dtype.name.upper().replace('_', '')}")
            return owner.shape if name == "shape" else len(owner.shape)
        if isinstance(owner, Tensor) and name == "valid_shape":
            return list(map(Symbolic, owner.variable.valid))
        if isinstance(owner, Symbolic) and name == "as_variable":
            return Builtin("set_nothing")
        if isinstance(owner, Tensor | Symbolic | list | set):
            return Builtin(name, owner)
        raise SketchError(getattr(owner, "reason", f"{name} of {owner!r}"))

    def _is_method(self, value: Any) -> bool:
        return (
            isinstance(value, Function)
            and isinstance(self.sources.parents[value.node], ast.ClassDef)
            and not value.node.decorator_list
        )


def truth(value: Any) -> bool:
    if isinstance(value, Symbolic) and isinstance(value.scalar, int):
        return bool(value.scalar)
    if isinstance(value, Symbolic | Unknown):
        raise SketchError(getattr(value, "reason", "a condition that is known only as it runs"))
    return bool(value)


def full_key(tensor: Tensor, key: Any) -> list[Any]:
    """A slice or an index for each axis."""
    parts, rank = key if isinstance(key, list) else [key], len(tensor.variable.tile)
    at = parts.index(...) if ... in parts else len(parts)
    given = [*parts[:at], *parts[at + 1 :]]
    if len(given) > rank:
        raise SketchError("more indices than axes")
    return [*given[:at], *[slice(None)] * (rank - len(given)), *given[at:]]
