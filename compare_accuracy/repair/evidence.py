"""Hands the evidence about a kernel's ops on to the statements that have no op of their own."""

import ast
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

from ..base.walk import upstream
from ..explain.ranking import Lead
from ..source.nodes import names_in
from .slips.context import Context
from .values import Tensor

Traits: TypeAlias = tuple[str, ...]

_STANDINGS = ("depth", "cleared")


class Evidence(NamedTuple):
    place: float
    """Of its best lead, among all."""
    traits: Traits


def evidence_of(context: Context, leads: Sequence[Lead]) -> dict[ast.stmt, Evidence]:
    """A statement with no op has that of the likeliest one that it serves."""
    own: dict[ast.stmt, Evidence] = {}
    for at, lead in enumerate(leads):
        if statement := context.source.statement_at(lead.line):
            first, traits = own.get(statement, (at, ()))
            has_standing = any(trait.startswith(_STANDINGS) for trait in traits)
            new = (t for t in lead.traits if not (has_standing and t.startswith(_STANDINGS)))
            own[statement] = Evidence(first, tuple(dict.fromkeys((*traits, *new))))
    found, walk = dict(own), _Walk(context, {*own, *context.hints.with_ops})
    for statement, (place, traits) in own.items():
        for other, how in walk.serving(statement):
            found.setdefault(other, Evidence(place + 0.5, (*traits, f"through {how}")))
    return found


class _Walk:
    def __init__(self, context: Context, with_ops: set[ast.stmt]) -> None:
        self._context, self._with_ops = context, with_ops
        self._seen: set[ast.AST] = set()
        ran = (*context.values.kernel_statements, *context.values.launches.values())
        self._functions = set(map(context.source.function_of, ran))
        self._is_foreign = cache(self._is_of_another_kernel)
        self._setters: dict[str, list[ast.stmt]] = {}
        """By the name of a list, the statements that set an entry of it."""
        for own in context.values.kernel_statements:
            match own:
                case ast.Assign([ast.Subscript(ast.Name() as name)]) | ast.AugAssign(
                    ast.Subscript(ast.Name() as name)
                ):
                    if isinstance(context.value(name), list):
                        self._setters.setdefault(name.id, []).append(own)

    def _is_of_another_kernel(self, function: ast.FunctionDef | None) -> bool:
        """It may call the same helpers."""
        if function is None or function in self._functions:
            return False
        return self._context.values.library in names_in(function)

    def serving(self, statement: ast.stmt) -> Iterator[tuple[ast.stmt, str]]:
        """With a number, an operand, a state, a bound or a call. Each comes only once."""
        context, source = self._context, self._context.source
        for node in self._behind(statement):
            is_tensor = isinstance(context.value(node), Tensor)
            yield source.statement_of(node), "an operand" if is_tensor else "a number"
            if is_tensor and isinstance(node, ast.Name):
                yield from ((store, "a state") for store in context.stores_to(node.id))
            elif isinstance(node, ast.Name):
                yield from ((setter, "a number") for setter in self._setters.get(node.id, ()))
        for outer in list(source.around(statement))[1:]:
            if isinstance(outer, ast.FunctionDef):
                calls = context.values.flow.calls_of(outer)
                own = (call for call in calls if not self._is_foreign(source.function_of(call)))
                yield from ((source.statement_of(call), "a call") for call in own)
            elif isinstance(outer, ast.stmt):
                yield outer, "a bound"
                yield from ((source.statement_of(n), "a bound") for n in self._behind(outer))

    def _behind(self, statement: ast.stmt) -> list[ast.AST]:
        """Back to the tensors that other ops give. A number goes on through their statements."""
        context = self._context

        def is_end(node: ast.AST) -> bool:
            own = context.source.statement_of(node)
            is_others = own is not statement and own in self._with_ops
            is_past = node in self._seen or self._is_foreign(context.source.function_of(node))
            is_result = isinstance(getattr(node, "ctx", None), ast.Store)
            return is_past or (
                is_others and isinstance(context.value(node), Tensor) and not is_result
            )

        found = upstream(list[ast.AST]([statement]), context.values.flow.sources, is_end)
        self._seen.update(found)
        own = (node for node in found if not self._is_foreign(context.source.function_of(node)))
        return [node for node in own if isinstance(node, ast.expr)]
