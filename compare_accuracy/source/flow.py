"""Follows a value back through the source: to its bindings, into calls, and out to the callers."""

import ast
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property

from ..base.walk import upstream
from .index import SourceIndex
from .nodes import bound_names, called_name, own_parts, statements_in


class Flow:
    """It reads the source alone, so it gives all that may have been, among the known files."""

    def __init__(self, source: SourceIndex, launches: Mapping[ast.AST, ast.Call] = {}) -> None:
        """`launches` are calls of functions under other names than their own."""
        self.source, self._launches = source, launches
        self.bound_in, self._visible = cache(self._bound_in), cache(self._bindings_at)

    def bindings(self, name: str, user: ast.AST) -> list[ast.Name | ast.arg]:
        """Those that this node can see, the last first, back to one that it is sure to pass."""
        return self._visible(name, self.source.statement_of(user))

    def _bindings_at(self, name: str, statement: ast.stmt) -> list[ast.Name | ast.arg]:
        outers = set(self.source.around(statement))
        for scope in self.scopes(statement):
            found = []
            for node in reversed(self.bound_in(scope).get(name, ())):
                own = self.source.statement_of(node)
                is_head = own in outers and own is not statement
                if own.lineno < statement.lineno or is_head or isinstance(scope, ast.Module):
                    found.append(node)
                    if is_head or (
                        self.source.parents[own] in outers and self._precedes(own, outers)
                    ):
                        break
            if found or name in self.bound_in(scope):
                return found
        return []

    def scopes(self, statement: ast.stmt) -> Iterator[ast.AST]:
        outers = list(self.source.around(statement))[1:]
        return (node for node in outers if isinstance(node, ast.FunctionDef | ast.Module))

    def sources(self, node: ast.AST) -> Iterator[ast.AST]:
        """What gives this node its value, one step back."""
        if isinstance(node, ast.arg):
            yield from self._arguments(node)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            yield from self.bindings(node.id, node)
        elif isinstance(node, ast.Name):
            yield from self._bound_from(node)
        elif isinstance(node, ast.Call) and (callees := self.callees(node)):
            returns = (s for f in callees for s in statements_in(f) if isinstance(s, ast.Return))
            yield from (statement.value for statement in returns if statement.value)
        elif isinstance(node, ast.stmt):
            yield from (part for part in own_parts(node) if self.source.parents[part] is node)
        else:
            yield from ast.iter_child_nodes(node)

    def callees(self, call: ast.Call) -> list[ast.FunctionDef]:
        """Of the user's own functions."""
        owner = getattr(call.func, "value", None)
        is_librarys = isinstance(owner, ast.Name) and owner.id in ("pypto", "torch", "math")
        found = [] if is_librarys else self._functions.get(called_name(call), [])
        near = [f for f in found if self.source.files[f] == self.source.files[call]]
        return near or found

    def with_helpers(self, functions: Iterable[ast.FunctionDef]) -> list[ast.FunctionDef]:
        """These, and then all that they call, directly or not."""

        def helpers(function: ast.FunctionDef) -> Iterator[ast.FunctionDef]:
            calls = (node for node in ast.walk(function) if isinstance(node, ast.Call))
            return (callee for call in calls for callee in self.callees(call))

        return upstream(list(functions), helpers)

    def calls_of(self, function: ast.FunctionDef) -> list[ast.Call]:
        if function in self._launches:
            return [self._launches[function]]
        calls = (c for f in self.source.known for c in self.source.calls(f).get(function.name, ()))
        return [call for call in calls if function in self.callees(call)]

    @cached_property
    def _functions(self) -> dict[str, list[ast.FunctionDef]]:
        found: dict[str, list[ast.FunctionDef]] = {}
        for function in (f for file in self.source.known for f in self.source.functions(file)):
            found.setdefault(function.name, []).append(function)
        return found

    def _bound_in(self, scope: ast.AST) -> dict[str, list[ast.Name | ast.arg]]:
        found: dict[str, list[ast.Name | ast.arg]] = {}
        own = [scope] if isinstance(scope, ast.FunctionDef) else []
        for statement in (*own, *statements_in(scope)):
            for name, node in bound_names(statement):
                found.setdefault(name, []).append(node)
        return found

    def _precedes(self, statement: ast.stmt, outers: set[ast.AST]) -> bool:
        """Whether it lies in the very block of one of these, and not in the other arm of an if."""
        return not outers.isdisjoint(self.source.block_of(statement))

    def _bound_from(self, target: ast.Name) -> Iterator[ast.AST]:
        statement, parent = self.source.statement_of(target), self.source.parents[target]
        if isinstance(statement, ast.For):
            yield statement.iter
        elif value := getattr(statement, "value", None):
            is_paired = isinstance(parent, ast.Tuple) and isinstance(value, ast.Tuple)
            if is_paired and len(parent.elts) == len(value.elts):  # type: ignore[attr-defined]
                value = value.elts[parent.elts.index(target)]  # type: ignore[attr-defined]
            yield value
            if isinstance(statement, ast.AugAssign):
                yield from self.bindings(target.id, target)

    def _arguments(self, parameter: ast.arg) -> Iterator[ast.expr]:
        function = self.source.function_of(parameter)
        assert function
        names = [given.arg for given in function.args.args if given.arg != "self"]
        defaults = dict(zip(names[::-1], function.args.defaults[::-1], strict=False))
        for call in self.calls_of(function):
            given = dict(zip(names, call.args, strict=False))
            given |= {keyword.arg or "": keyword.value for keyword in call.keywords}
            if found := (defaults | given).get(parameter.arg):
                yield found
