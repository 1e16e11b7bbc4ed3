"""The expressions of a kernel's source with the values that they had, as a probe has reported."""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeGuard

from ..base.walk import upstream
from ..source.flow import Flow
from ..source.index import SourceIndex
from ..source.lines import Line
from ..source.nodes import called_name, own_parts, position_of
from ..tensors.boxes import Shape
from ..tensors.dtypes import DTYPES, DType

_METADATA = ("shape", "dtype", "dim", "format")
_TUNING_CALLS = ("set_", "pass_verify_", "print", "as_variable")
_TUNING_KEYWORDS = ("name", "idx_name", "unroll_list", "submit_before_loop")


@dataclass(frozen=True)
class Tensor:
    dtype: DType
    tile: Shape


@dataclass(frozen=True)
class Symbol:
    """An integer that is known only as the kernel runs, or that differs from use to use."""

    text: str
    is_plain: bool = False
    """Whether it is one of Python's integers in each use."""


@dataclass(frozen=True)
class Member:
    """Of an enum."""

    name: str
    enum: str


@dataclass(frozen=True)
class Library:
    """A module or a function, by its full name."""

    name: str


def is_number(value: Any) -> TypeGuard[float]:
    return type(value) in (int, float)


def is_index(value: Any) -> bool:
    return type(value) is int or isinstance(value, Symbol)


def _typed(data: Any) -> Any:
    """An object becomes a dict of its fields."""
    match data:
        case {"tensor": dtype, "tile": tile}:
            return Tensor(DTYPES[dtype], tuple(tile))
        case {"varying": number}:
            return Symbol(str(number), is_plain=True)
        case {"symbol": text}:
            return Symbol(text)
        case {"enum": name, "of": enum}:
            return Member(name, enum)
        case {"library": name}:
            return Library(name)
        case dict():
            return _all_typed(data.get("fields", {}))
        case list():
            return list(map(_typed, data))
    return data


def _all_typed(data: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _typed(value) for name, value in data.items()}


class Values:
    def __init__(self, source: SourceIndex, probe: Mapping[str, Any]) -> None:
        self.source = source
        trees = {file: source.tree(file) for file in probe["globals"]}
        nodes = {(f, *position_of(n)): n for f, tree in trees.items() for n in ast.walk(tree)}
        in_kernel, on_host = (
            {nodes[(file, *at)]: _typed(value) for file, at, value in probe[key]}
            for key in ("seen", "seen_on_host")
        )
        self._seen = on_host | in_kernel
        self.kernel_statements = dict.fromkeys(
            n for n in in_kernel if isinstance(n, ast.stmt)
        ).keys()
        self._host_statements = {n for n in on_host if isinstance(n, ast.stmt)}
        self._given: dict[ast.AST | None, dict[str, Any]] = {
            trees[file]: _all_typed(names) for file, names in probe["globals"].items()
        }
        """For a scope that had run already, what its names hold."""
        self._kernel = kernel = source.function_starting(Line(*probe["place"]))
        if factory := kernel and source.function_of(source.parents[kernel]):
            self._given[factory] = _all_typed(probe["outer"])
        self.launches: dict[ast.AST, ast.Call] = {}
        callee: ast.AST | None = kernel
        for file, line, position, names in probe["callers"]:
            if callee and position and isinstance(call := nodes[(file, *position)], ast.Call):
                self.launches[callee] = call
            if isinstance(callee := source.path_to(Line(file, line))[0], ast.FunctionDef):
                self._given[callee] = _all_typed(names)
        self.flow = Flow(source, self.launches)
        self.library: str = probe["library"]["name"]
        self.enums: Mapping[str, list[str]] = probe["library"]["enums"]
        self.signatures = {n: _all_typed(dict(p)) for n, p in probe["library"]["functions"].items()}
        self.of, self.is_unused = cache(self._value), cache(self._is_unused)
        self._in_scope = cache(self._names_at)

    def _value(self, node: ast.AST | None) -> Any:
        """None if that is not known."""
        match node:
            case ast.Constant(value):
                return value if not isinstance(value, str) else None
            case ast.UnaryOp(ast.USub(), operand):
                inner = self.of(operand)
                return -inner if is_number(inner) else inner
            case ast.List(items) | ast.Tuple(items):
                return list(map(self.of, items))
            case ast.Name(name, ast.Load()) if node not in self._seen:
                return self.names(node).get(name)
        return self._seen.get(node) if node else None

    def names(self, node: ast.AST) -> dict[str, Any]:
        """All that can be named there, the nearest first, with fields like `config.width`."""
        return self._in_scope(self.source.statement_of(node))

    def _names_at(self, statement: ast.stmt) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for scope in self.flow.scopes(statement):
            bound = {
                name: [node for node in self.flow.bindings(name, statement) if node in self._seen]
                for name in self.flow.bound_in(scope)
                if name not in found and not isinstance(scope, ast.Module)
            }
            for name in sorted(filter(bound.get, bound), key=lambda name: -bound[name][0].lineno):
                found[name] = self._seen[bound[name][0]]
            given = self._given.get(scope, {}).items()
            found |= {
                n: v for n, v in given if n not in found and not self._is_later(n, statement, scope)
            }
        if statement in self._seen and isinstance(scope, ast.Module):  # As in an inline kernel.
            own = {
                n: b for n in self.flow.bound_in(scope) for b in self.flow.bindings(n, statement)
            }
            found |= {
                n: self._seen[b]
                for n, b in own.items()
                if b in self._seen and n not in found and not self._is_later(n, statement, scope)
            }
        for name, value in list(found.items()):
            if isinstance(value, dict):
                found |= {f"{name}.{f}".replace(".[", "["): inner for f, inner in value.items()}
        return found

    def _is_later(self, name: str, statement: ast.stmt, scope: ast.AST) -> bool:
        """Whether the statement runs in that scope before the name is bound."""
        bindings = self.flow.bound_in(scope).get(name)
        is_own = scope is next(self.flow.scopes(statement))
        return bool(is_own and bindings and bindings[0].lineno >= statement.lineno)

    def function(self, node: ast.AST) -> str:
        """The name of the language's function or method that it calls, or else nothing."""
        if not isinstance(node, ast.Call):
            return ""
        owner = self.of(getattr(node.func, "value", node.func))
        is_own = isinstance(owner, Library) and owner.name.partition(".")[0] == self.library
        return called_name(node) if is_own or isinstance(owner, Tensor | Symbol) else ""

    def arguments(self, call: ast.Call) -> dict[str, ast.expr]:
        """Of a call of the language's, by its parameters' names. A method's owner is the first."""
        owner = getattr(call.func, "value", None)
        given = [owner, *call.args] if owner and isinstance(self.of(owner), Tensor) else call.args
        named = dict(zip(self.signatures.get(self.function(call), ()), given, strict=False))
        return named | {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}

    @cached_property
    def expressions(self) -> list[ast.expr]:
        """Those that an edit may change: the kernel's, and on the host those that only it uses."""
        own = [part for statement in self.kernel_statements for part in self._parts(statement)]
        inside = {*self.kernel_statements, *map(self.source.statement_of, self.launches.values())}

        def sources(node: ast.AST) -> Iterator[ast.AST]:
            is_binding = isinstance(node, ast.arg) or isinstance(getattr(node, "ctx", 0), ast.Store)
            users = map(self.source.statement_of, self.uses.get(node, ()) if is_binding else ())
            if all(user in inside or user in self._host_statements for user in users):
                yield from self.flow.sources(node)

        names = (node for node in own if isinstance(node, ast.Name))
        numbers: list[ast.AST] = [n for n in names if isinstance(self.of(n), int | float)]
        behind = (n for n in upstream(numbers, sources) if isinstance(n, ast.expr) and _is_read(n))
        host = [
            node
            for node in behind
            if self.source.statement_of(node) in self._host_statements
            or not set(self.source.around(node)).isdisjoint(self.launches.values())
        ]
        return list(dict.fromkeys([*own, *host]))

    @cached_property
    def statements(self) -> set[ast.stmt]:
        """Those whose edits can change the kernel."""
        nodes = (*self.expressions, *self.launches.values())
        return {*self.kernel_statements, *map(self.source.statement_of, nodes)}

    def statement_that_ran(self, node: ast.AST) -> ast.stmt:
        """Its own, or in a branch that was not taken, that branch."""
        own = self.source.statement_of(node)
        outer = self.source.parents[own]
        is_skipped = own not in self.kernel_statements and outer in self.kernel_statements
        return outer if is_skipped and isinstance(outer, ast.If) else own

    def _parts(self, node: ast.AST) -> Iterator[ast.expr]:
        """Without what only tunes or labels the kernel."""
        for child in (
            () if isinstance(node, ast.FunctionDef | ast.Assert) else ast.iter_child_nodes(node)
        ):
            is_tuning = called_name(child).startswith(_TUNING_CALLS)
            is_label = isinstance(child, ast.keyword) and child.arg in _TUNING_KEYWORDS
            if not (is_tuning or is_label or isinstance(child, ast.stmt | ast.withitem)):
                yield from [child] if isinstance(child, ast.expr) else ()
                yield from self._parts(child)

    @cached_property
    def uses(self) -> dict[ast.AST, list[ast.Name]]:
        """By binding."""
        found: dict[ast.AST, list[ast.Name]] = {}
        for tree in (scope for scope in self._given if isinstance(scope, ast.Module)):
            for node in ast.walk(tree):
                if isinstance(node, ast.Name) and _is_read(node):
                    for binding in self.flow.bindings(node.id, node):
                        found.setdefault(binding, []).append(node)
        return found

    @cached_property
    def use_counts(self) -> Counter[ast.AST]:
        """By binding, how often the statements that ran read its value."""
        counts: Counter[ast.AST] = Counter()
        for statement in self.kernel_statements:
            for node in own_parts(statement):
                if isinstance(node, ast.Name) and self.reads_values(node):
                    counts.update(self.flow.bindings(node.id, node))
        return counts

    def reads_values(self, node: ast.expr) -> bool:
        """And is not only looked at for its shape, or written to."""
        parent = self.source.parents[node]
        if isinstance(parent, ast.Attribute):
            return parent.attr not in (*_METADATA, "move")
        if isinstance(parent, ast.Call) and called_name(parent) == "assemble":
            return node is not parent.args[-1] or len(parent.args) < 3
        is_target = isinstance(parent, ast.Subscript) and node is parent.value
        is_augmented = isinstance(parent, ast.AugAssign)
        return (_is_read(node) or is_augmented) and (not is_target or _is_read(parent))

    def is_passed(self, name: str, node: ast.AST) -> bool:
        return self.parameter_behind(name, node) is not None

    def parameter_behind(self, name: str, node: ast.AST) -> ast.arg | None:
        """The kernel's parameter that it is, or that it is a helper's name for."""
        origins = upstream(list[ast.AST](self.flow.bindings(name, node)), self._same_as)
        parameters = (origin for origin in origins if isinstance(origin, ast.arg))
        return next((p for p in parameters if self.source.function_of(p) is self._kernel), None)

    def origin(self, node: ast.AST) -> ast.AST:
        """Where its value is computed, under whichever names it has come here."""
        return upstream([node], self._same_as)[-1]

    def _same_as(self, node: ast.AST) -> Iterator[ast.AST]:
        return self.flow.sources(node) if isinstance(node, ast.Name | ast.arg) else iter(())

    def is_global(self, name: str, node: ast.AST) -> bool:
        return not any(map(self.source.function_of, self.flow.bindings(name, node)))

    def _is_unused(self, name: str, node: ast.AST) -> bool:
        """Whether nothing reads what this name holds there. A module has many such constants."""
        bindings = self.flow.bindings(re.split(r"[.\[]", name)[0], node)[:1]
        is_local = bindings and self.source.function_of(bindings[0])
        return bool(is_local and not name.startswith("_") and not self.use_counts[bindings[0]])


def _is_read(node: ast.AST) -> bool:
    return not isinstance(getattr(node, "ctx", None), ast.Store)
