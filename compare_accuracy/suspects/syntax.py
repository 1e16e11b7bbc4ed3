"""What a kernel's source says about its lines, where it leaves no doubt."""

import ast
import bisect
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

_MAX_DEPTH = 3  # Of scalars that are computed from other scalars.
_LIBRARY_NAMES = ("pypto", "pto", "pt")
_SCALAR_FUNCTIONS = {
    "min",
    "max",
    "int",
    "float",
    "len",
    "sqrt",
    "pow",
    "ceil",
    "ceildiv",
    "ceil_div",
    "symbolic_scalar",
    "SymbolicScalar",
}


class _Statement(NamedTuple):
    node: ast.stmt
    block: Sequence[ast.stmt]
    """That it stands in."""
    function: ast.FunctionDef | None

    @property
    def own_parts(self) -> Iterator[ast.AST]:
        """Without the statements inside it."""
        for child in ast.iter_child_nodes(self.node):
            if not isinstance(child, ast.stmt | ast.ExceptHandler | ast.match_case):
                yield from ast.walk(child)


class Syntax:
    def __init__(self, lines: Sequence[str]) -> None:
        try:
            body = ast.parse("\n".join(lines)).body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            body = []
        self._statements = list(_statements(body, None))
        self._starts = [statement.node.lineno for statement in self._statements]
        self._calls: dict[str, list[int]] = {}
        self._bindings: dict[tuple[ast.FunctionDef | None, str], list[_Statement]] = {}
        self.stores: list[int] = []
        """The lines that assign to a part of a tensor, or call `assemble`."""
        for statement in self._statements:
            self._index(statement)

    def _index(self, statement: _Statement) -> None:
        for part in statement.own_parts:
            match part:
                case ast.Call(ast.Name(id=name) | ast.Attribute(attr=name)):
                    self._calls.setdefault(name, []).append(part.lineno)
                    if getattr(getattr(part.func, "value", None), "id", None) in _LIBRARY_NAMES:
                        self._calls.setdefault(f".{name}", []).append(part.lineno)
                    if name == "assemble":
                        self.stores.append(part.lineno)
                case ast.Subscript(slice=index, ctx=ast.Store()) if not _is_whole(index):
                    self.stores.append(part.lineno)
                case ast.Name(name, ast.Store()):
                    self._bindings.setdefault((statement.function, name), []).append(statement)

    def calls_of(self, name: str) -> list[int]:
        return self._calls.get(name, [])

    def library_calls_of(self, name: str) -> list[int]:
        """The reference in the same file often calls torch's function of that name."""
        return self._calls.get(f".{name}", [])

    def function_at(self, line: int) -> ast.FunctionDef | None:
        return statement.function if (statement := self._at(line)) else None

    def span_of(self, line: int) -> range:
        """The lines of the statement that this one is a part of."""
        statement = self._at(line)
        if statement is None or hasattr(statement.node, "body"):
            return range(line, line + 1)
        return range(statement.node.lineno, (statement.node.end_lineno or line) + 1)

    def name_at(self, line: int) -> str | None:
        """Of the variable that the line's statement assigns to."""
        match statement.node if (statement := self._at(line)) else None:
            case ast.Assign([ast.Name(id=name) | ast.Subscript(ast.Name(id=name))]):
                return name
        return None

    def scalar_lines(self, line: int, has_op: Callable[[int], bool]) -> list[int]:
        """The lines that compute the offsets, lengths and constants that this one uses."""
        found: dict[int, None] = {}
        level = [statement] if (statement := self._at(line)) else []
        for _ in range(_MAX_DEPTH):
            sources = (source for user in level for source in self._sources(user))
            level = [
                s for s in sources if s.node.lineno not in found and self._is_scalar(s, has_op)
            ]
            found |= dict.fromkeys(source.node.lineno for source in level)
        return list(found)

    def _sources(self, user: _Statement) -> Iterator[_Statement]:
        """For each name that it reads, the assignment that is sure to be the one it sees."""
        line = user.node.lineno
        for part in user.own_parts:
            if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load):
                bindings = self._bindings.get((user.function, part.id), []) if user.function else []
                before = bisect.bisect_left(bindings, line, key=lambda s: s.node.lineno)
                if before and line <= (bindings[before - 1].block[-1].end_lineno or 0):
                    yield bindings[before - 1]

    def _is_scalar(self, statement: _Statement, has_op: Callable[[int], bool]) -> bool:
        node = statement.node
        if not isinstance(node, ast.Assign) or any(map(has_op, self.span_of(node.lineno))):
            return False
        # The ops of a helper or a composite are on other lines, and a declared tensor has none.
        calls = (part.func for part in statement.own_parts if isinstance(part, ast.Call))
        names = {getattr(call, "attr", getattr(call, "id", "")) for call in calls}
        return names <= _SCALAR_FUNCTIONS and not _only_looks_up(node.value)

    def _at(self, line: int) -> _Statement | None:
        place = bisect.bisect(self._starts, line) - 1
        statement = self._statements[place] if place >= 0 else None
        return statement if statement and line <= (statement.node.end_lineno or 0) else None


def is_kernel(function: ast.FunctionDef) -> bool:
    return any(
        "jit" in ast.unparse(decorator).partition("(")[0] for decorator in function.decorator_list
    )


def _statements(
    block: Sequence[ast.stmt], function: ast.FunctionDef | None
) -> Iterator[_Statement]:
    for node in block:
        yield _Statement(node, block, function)
        for part in ("body", "orelse", "finalbody"):
            owner = node if isinstance(node, ast.FunctionDef) else function
            yield from _statements(getattr(node, part, ()), owner)


def _is_whole(index: ast.expr) -> bool:
    """x[:] = ... hands a tensor over, and leaves no op."""
    parts = index.elts if isinstance(index, ast.Tuple) else [index]
    return all(isinstance(part, ast.Slice) and not (part.lower or part.upper) for part in parts)


def _only_looks_up(value: ast.expr) -> bool:
    """x.shape[0] and config.tile compute nothing."""
    match value:
        case ast.Subscript(ast.Attribute(), ast.Constant() | ast.UnaryOp()) | ast.Attribute():
            return True
    return False
