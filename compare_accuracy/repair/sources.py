"""The user's files as syntax trees, and the values of the names that a kernel takes from them."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from ..dumps.listing import Line


class Sources:
    def __init__(self, lines: Mapping[str, Sequence[str]]) -> None:
        self.lines = lines
        self.files: dict[ast.AST, str] = {}
        self.parents: dict[ast.AST, ast.AST] = {}
        self.tree = cache(self._parse)
        self.definitions = cache(self._definitions)

    def _parse(self, file: str) -> ast.Module:
        try:
            tree = ast.parse(self.text(file))
        except (SyntaxError, ValueError, RecursionError):
            tree = ast.Module([], [])
        for node in ast.walk(tree):
            self.files[node] = file
            self.parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
        return tree

    def text(self, file: str) -> str:
        return "\n".join(self.lines.get(file, ()))

    def segment(self, node: ast.AST) -> str:
        """Its text as the user wrote it."""
        lines = [line.encode() for line in self.lines[self.files[node]][slice(*span_of(node))]]
        lines[-1] = lines[-1][: getattr(node, "end_col_offset", None)]
        lines[0] = lines[0][getattr(node, "col_offset", 0) :]
        return b"\n".join(lines).decode()

    def line_of(self, node: ast.AST) -> Line:
        return Line(self.files[node], span_of(node)[0] + 1)

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """Itself, and then outwards."""
        yield node
        while node in self.parents:
            yield (node := self.parents[node])

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(outer for outer in self.around(node) if isinstance(outer, ast.stmt))

    def function_of(self, node: ast.AST) -> ast.FunctionDef | None:
        return next((o for o in self.around(node) if isinstance(o, ast.FunctionDef)), None)

    def functions(self, file: str) -> Iterator[ast.FunctionDef]:
        return (node for node in ast.walk(self.tree(file)) if isinstance(node, ast.FunctionDef))

    def _definitions(self, file: str) -> dict[str, ast.AST | None]:
        """What each of the module's names is bound to; None if it is bound more than once."""
        found: dict[str, ast.AST | None] = {}
        for statement in self.tree(file).body:
            for name, value in _bindings(statement):
                found[name] = None if name in found else value
        return found


def span_of(node: ast.AST) -> tuple[int, int]:
    """Of its lines, counted from 0."""
    return getattr(node, "lineno", 1) - 1, getattr(node, "end_lineno", 1)


def _bindings(statement: ast.stmt) -> Iterator[tuple[str, ast.AST]]:
    match statement:
        case ast.FunctionDef(name):
            yield name, statement
        case ast.Import(aliases) | ast.ImportFrom(_, aliases):
            yield from ((alias.asname or alias.name, alias) for alias in aliases)
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
            ast.Name(name), _, ast.expr() as value
        ):
            yield name, value
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
            pairs = zip(targets, values, strict=False)
            yield from (
                (target.id, value) for target, value in pairs if isinstance(target, ast.Name)
            )
