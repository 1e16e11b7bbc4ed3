"""The source of a simulated kernel. Python never ran it, so its syntax is all that we go by."""

import ast
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, TypeAlias

from ...explain.ordering import Simulated
from ...ir.simulation import Side
from ...source.flow import Flow
from ...source.lines import Line
from ...source.nodes import called_name, own_parts, statements_in
from ..edits import followed_by, indent_of, moved, preceded_by

Changes: TypeAlias = Mapping[Any, str]
_ON_REGISTERS = ("vector_function", "simt.function")


class KernelText:
    def __init__(self, found: Simulated) -> None:
        self.found, self.source = found, found.case.source
        self.text = self.source.segment

    @cached_property
    def functions(self) -> list[ast.FunctionDef]:
        """The kernel, and then its helpers."""
        source = self.source
        kernel = source.function_starting(self.found.simulator.place)
        lines = (op.line for op in self.found.case.ops if op.line)
        with_ops = (source.function_of(source.statement_at(line)) for line in lines)
        return Flow(source).with_helpers(filter(None, dict.fromkeys([kernel, *with_ops])))

    @cached_property
    def statements(self) -> list[ast.stmt]:
        return [statement for function in self.functions for statement in statements_in(function)]

    def calls(self, *names: str) -> list[ast.Call]:
        parts = (part for statement in self.statements for part in own_parts(statement))
        return [p for p in parts if isinstance(p, ast.Call) and called_name(p) in names]

    def call_at(self, place: Any) -> ast.Call | None:
        """The one that the statement at this line makes, or takes its value from."""
        statement = place and self.source.statement_at(Line(*place))
        value = getattr(statement, "value", None)
        return value if isinstance(value, ast.Call) else None

    def holding(self, side: Side) -> Iterator[ast.stmt]:
        """The statements beside which a set or a wait can stand for this op, the nearest first."""
        for place in filter(None, (side["place"], *side["callers"])):
            function, *path = self.source.path_to(Line(*place))
            decorators = " ".join(map(self.text, getattr(function, "decorator_list", ())))
            if not any(name in decorators for name in _ON_REGISTERS):
                own = (s for s in reversed(path) if isinstance(s, ast.stmt))
                yield from (s for s in own if not isinstance(s, ast.With))

    def holding_with(self, side: Side, other: ast.AST) -> list[ast.stmt]:
        """First those that no branch parts from the other: a call takes only some branches."""
        shared = set(self.source.around(other))

        def branches(statement: ast.stmt) -> int:
            outer = self.source.around(self.source.parents[statement])
            return sum(isinstance(node, ast.If) and node not in shared for node in outer)

        return sorted(self.holding(side), key=branches)

    def section_of(self, statement: ast.stmt) -> ast.AST | None:
        return next((n for n in self.source.around(statement) if isinstance(n, ast.With)), None)

    def earlier(self, statement: ast.stmt) -> list[ast.stmt]:
        """In its block, the nearest first."""
        block = self.source.block_of(statement)
        return block[: block.index(statement)][::-1]

    def before(self, statement: ast.stmt, *lines: str) -> Changes:
        return {statement: preceded_by(self.source, statement, self._joined(statement, lines))}

    def after(self, statement: ast.stmt, *lines: str) -> Changes:
        return {statement: followed_by(self.source, statement, self._joined(statement, lines))}

    def _joined(self, statement: ast.stmt, lines: tuple[str, ...]) -> str:
        return f"\n{indent_of(self.source, statement)}".join(lines)

    def moved(self, statement: ast.stmt, beside: ast.stmt) -> Changes:
        """Past that one."""
        place = self.before if beside.lineno < statement.lineno else self.after
        return {statement: "", **place(beside, moved(self.source, statement, beside))}

    def library(self, node: ast.AST) -> str:
        """What the language is called there."""
        definitions = self.source.definitions(self.source.files[node]).items()
        imports = ((name, d.name) for name, d in definitions if isinstance(d, ast.alias))
        return next((name for name, module in imports if module.endswith("language")), "pl")

    def pipe(self, node: ast.AST, name: str) -> str:
        """As that file spells it."""
        full = f"{self.library(node)}.PipeType.{name}"
        definitions = self.source.definitions(self.source.files[node]).items()
        return next(
            (n for n, d in definitions if isinstance(d, ast.Attribute) and self.text(d) == full),
            full,
        )

    def with_parts(self, call: ast.Call, name: str, **options: str) -> str:
        """A call of the function beside its own, with other texts for some of its options."""
        given = {k.arg: self.text(k.value) for k in call.keywords} | options
        arguments = [*map(self.text, call.args), *(f"{key}={text}" for key, text in given.items())]
        function = self.text(call.func).removesuffix(called_name(call)) + name
        return f"{function}({', '.join(arguments)})"


def option(call: ast.Call, *names: str) -> ast.expr | None:
    return next((keyword.value for keyword in call.keywords if keyword.arg in names), None)


def whole_numbers(*nodes: ast.AST | None) -> set[int]:
    parts = (part for node in nodes if node for part in ast.walk(node))
    return {p.value for p in parts if isinstance(p, ast.Constant) and type(p.value) is int}
