"""The one index of the user's source: each file's lines, its tree, and where each node stands."""

import ast
import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate

from ..report import SourceLine
from .lines import Line
from .nodes import FUNCTIONS, called_name, child_statements, lines_of


class SourceIndex:
    def __init__(
        self,
        known: Mapping[str, Sequence[str]] = {},
        read: Callable[[str], Sequence[str]] = lambda file: (),
    ) -> None:
        """`read` gives the lines of a file that is not `known`."""
        self.known, self._read = dict(known), cache(read)
        self.errors: dict[str, Exception] = {}
        """Why a file's tree is empty."""
        self.files: dict[ast.AST, str] = {}
        self.parents: dict[ast.AST, ast.AST] = {}
        self.tree = cache(self._parse)
        self.text = cache(lambda file: "\n".join(self.lines(file)))
        self._starts = cache(lambda file: [0, *accumulate(len(n) + 1 for n in self.lines(file))])
        self.calls = cache(self._calls_by_name)
        self.definitions = cache(self._definitions)
        self.statement_of = cache(self._statement_of)
        self._children = cache(lambda node: list(child_statements(node)))

    def add(self, texts: Mapping[str, str]) -> None:
        self.known |= {
            file: text.split("\n") for file, text in texts.items() if file not in self.known
        }

    def lines(self, file: str) -> Sequence[str]:
        return self.known[file] if file in self.known else self._read(file)

    def at(self, line: Line) -> SourceLine:
        text = "".join(self.lines(line.file)[line.number - 1 : line.number]).strip()
        return SourceLine(*line, text or None)

    def span(self, node: ast.AST) -> tuple[int, int]:
        """Where it starts and ends in its file's text. A tree counts columns in bytes."""
        file, lines = self.files[node], lines_of(node)
        if isinstance(node, ast.Module):
            return 0, len(self.text(file))
        ends = (
            (lines[0], getattr(node, "col_offset", 0)),
            (lines[-1], getattr(node, "end_col_offset", 0)),
        )
        start, stop = (
            self._starts(file)[line - 1]
            + len(self.lines(file)[line - 1].encode()[:column].decode())
            for line, column in ends
        )
        return start, stop

    def segment(self, node: ast.AST) -> str:
        """Its text as the user wrote it."""
        return self.text(self.files[node])[slice(*self.span(node))]

    def line_of(self, node: ast.AST) -> Line:
        return Line(self.files[node], lines_of(node)[0])

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """The node itself, and then each that holds it."""
        yield node
        while node in self.parents:
            yield (node := self.parents[node])

    def _statement_of(self, node: ast.AST) -> ast.stmt:
        return next(outer for outer in self.around(node) if isinstance(outer, ast.stmt))

    def function_of(self, node: ast.AST | None) -> ast.FunctionDef | None:
        outers = self.around(node) if node else ()
        return next((outer for outer in outers if isinstance(outer, ast.FunctionDef)), None)

    def block_of(self, statement: ast.stmt) -> list[ast.stmt]:
        blocks = (value for _, value in ast.iter_fields(self.parents[statement]))
        return next(block for block in blocks if isinstance(block, list) and statement in block)

    def after(self, statement: ast.stmt) -> list[ast.stmt]:
        """The rest of its block."""
        block = self.block_of(statement)
        return block[block.index(statement) + 1 :]

    def path_to(self, line: Line) -> list[ast.AST]:
        """The innermost function or module that holds the line, and then its statements that do."""
        path: list[ast.AST] = [self.tree(line.file)]
        while True:
            inner = self._children(path[-1])
            place = bisect.bisect(inner, line.number, key=lambda statement: statement.lineno)
            if not place or line.number not in lines_of(found := inner[place - 1]):
                return path
            path = [found] if isinstance(found, FUNCTIONS) else [*path, found]

    def statement_at(self, line: Line) -> ast.stmt | None:
        return found if isinstance(found := self.path_to(line)[-1], ast.stmt) else None

    def function_starting(self, line: Line) -> ast.FunctionDef | None:
        """With its first decorator, as its code object says."""
        starts = (
            (min([f.lineno, *(d.lineno for d in f.decorator_list)]), f)
            for f in self.functions(line.file)
        )
        return next((function for start, function in starts if start == line.number), None)

    def counterpart(self, node: ast.AST, other: "SourceIndex") -> ast.AST | None:
        """The node that has the place in this index which it has in the other."""
        if (parent := other.parents.get(node)) is None:
            return self.tree(other.files[node])
        ours = self.counterpart(parent, other)
        children = list(ast.iter_child_nodes(ours)) if type(ours) is type(parent) and ours else []
        place = list(ast.iter_child_nodes(parent)).index(node)
        return children[place] if place < len(children) else None

    def functions(self, file: str) -> Iterator[ast.FunctionDef]:
        return (node for node in ast.walk(self.tree(file)) if isinstance(node, ast.FunctionDef))

    def _parse(self, file: str) -> ast.Module:
        try:
            tree = ast.parse(self.text(file))
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            self.errors[file] = error
            tree = ast.Module([], [])
        for node in ast.walk(tree):
            self.files[node] = file
            self.parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
        return tree

    def _calls_by_name(self, file: str) -> dict[str, list[ast.Call]]:
        found: dict[str, list[ast.Call]] = {}
        calls = (node for node in ast.walk(self.tree(file)) if isinstance(node, ast.Call))
        for call in sorted(calls, key=lambda call: call.lineno):
            found.setdefault(called_name(call), []).append(call)
        return found

    def _definitions(self, file: str) -> dict[str, ast.AST | None]:
        """What each of the module's names is bound to; None if it is bound more than once."""
        found: dict[str, ast.AST | None] = {}
        for statement in self.tree(file).body:
            for name, value in _bindings(statement):
                found[name] = None if name in found else value
        return found


def _bindings(statement: ast.stmt) -> Iterator[tuple[str, ast.AST]]:
    match statement:
        case ast.FunctionDef(name):
            yield name, statement
        case ast.Import(aliases) | ast.ImportFrom(_, aliases):
            yield from ((alias.asname or alias.name, alias) for alias in aliases)
        case ast.Assign([ast.Name(name)], value):
            yield name, value
        case ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
            yield name, value
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
            pairs = zip(targets, values, strict=False)
            yield from ((name.id, value) for name, value in pairs if isinstance(name, ast.Name))
