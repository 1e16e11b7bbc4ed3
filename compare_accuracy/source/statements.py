"""What a kernel's source says about one of its lines, where it leaves no doubt."""

import ast
import bisect
from collections.abc import Callable, Iterator
from functools import lru_cache

from .index import SourceIndex
from .lines import Line
from .nodes import called_name, lines_of, own_parts, statements_in

_MAX_DEPTH = 3  # Of scalars that are computed from other scalars.
_SCALAR_FUNCTIONS = {"min", "max", "int", "float", "len", "sqrt", "pow", "ceil", "ceildiv"}
_SCALAR_FUNCTIONS |= {"ceil_div", "symbolic_scalar", "SymbolicScalar"}


def span_of(source: SourceIndex, line: Line) -> range:
    """The lines of the simple statement that this one is a part of."""
    statement = source.statement_at(line)
    is_simple = statement is not None and not hasattr(statement, "body")
    return lines_of(statement) if statement and is_simple else range(line.number, line.number + 1)


def assigned_name(source: SourceIndex, line: Line) -> str | None:
    match source.statement_at(line):
        case ast.Assign([ast.Name(id=name) | ast.Subscript(ast.Name(id=name))]):
            return name
    return None


def partial_stores(source: SourceIndex, file: str) -> Iterator[int]:
    """The lines that assign to a part of a tensor. `x[:] = ...` is none, and leaves no op."""
    for node in ast.walk(source.tree(file)):
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            parts = getattr(node.slice, "elts", [node.slice])
            if not all(isinstance(p, ast.Slice) and not (p.lower or p.upper) for p in parts):
                yield node.lineno


def scalar_lines(source: SourceIndex, line: Line, has_op: Callable[[Line], bool]) -> list[Line]:
    """The lines that compute the offsets, lengths and constants that this one uses."""

    def is_scalar(statement: ast.stmt) -> bool:
        lines = (Line(line.file, number) for number in lines_of(statement))
        if not isinstance(statement, ast.Assign) or any(map(has_op, lines)):
            return False
        # The ops of a helper or a composite are on other lines, and a declared tensor has none.
        calls = (part for part in own_parts(statement) if isinstance(part, ast.Call))
        return set(map(called_name, calls)) <= _SCALAR_FUNCTIONS and not _only_looks_up(statement)

    found: dict[ast.stmt, None] = {}
    level = list(filter(None, [source.statement_at(line)]))
    for _ in range(_MAX_DEPTH):
        seen = (binding for user in level for binding in _bindings_seen_by(source, user))
        level = [binding for binding in seen if binding not in found and is_scalar(binding)]
        found |= dict.fromkeys(level)
    return list(dict.fromkeys(map(source.line_of, found)))


def declaration_of(source: SourceIndex, line: Line, name: str) -> Line | None:
    """Where the kernel makes room for a tensor that this line uses."""
    user = source.statement_at(line)
    for binding in _bindings_seen_by(source, user) if user else ():
        is_declared = called_name(getattr(binding, "value", None)) in ("tensor", "Tensor")
        if is_declared and assigned_name(source, source.line_of(binding)) == name:
            return source.line_of(binding)
    return None


def _bindings_seen_by(source: SourceIndex, user: ast.stmt) -> Iterator[ast.stmt]:
    """For each name that it reads, the assignment that is sure to be the one it sees."""
    function = source.function_of(source.parents[user])
    for part in own_parts(user) if function else ():
        if function and isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load):
            bindings = _bindings_in(function).get(part.id, [])
            before = bisect.bisect_left(bindings, user.lineno, key=lambda node: node.lineno)
            if before and user.lineno <= lines_of(source.block_of(bindings[before - 1])[-1])[-1]:
                yield bindings[before - 1]


@lru_cache(64)
def _bindings_in(function: ast.FunctionDef) -> dict[str, list[ast.stmt]]:
    found: dict[str, list[ast.stmt]] = {}
    for statement in statements_in(function):
        for part in own_parts(statement):
            if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                found.setdefault(part.id, []).append(statement)
    return found


def _only_looks_up(statement: ast.Assign) -> bool:
    """x.shape[0] and config.tile compute nothing."""
    match statement.value:
        case ast.Subscript(ast.Attribute(), ast.Constant() | ast.UnaryOp()) | ast.Attribute():
            return True
    return False


def index_name(source: SourceIndex, loop: Line) -> str:
    """As its author calls it."""
    statement = source.statement_at(loop)
    names = ast.walk(statement.target) if isinstance(statement, ast.For) else ()
    return next((node.id for node in names if isinstance(node, ast.Name)), "the index")


def condition_above(source: SourceIndex, line: Line) -> Line | None:
    """Of the innermost `if` that holds this line."""
    branches = [node for node in source.path_to(line) if isinstance(node, ast.If)]
    return source.line_of(branches[-1]) if branches else None
