"""Small questions about nodes of Python's syntax tree."""

import ast
from collections.abc import Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def called_name(node: ast.AST | None) -> str:
    """The last part of the function's name, or "" if the node is no call."""
    match node:
        case ast.Call(ast.Attribute(attr=name) | ast.Name(name)):
            return name
    return ""


def lines_of(node: ast.AST) -> range:
    return range(getattr(node, "lineno", 1), (getattr(node, "end_lineno", None) or 1) + 1)


def names_in(*nodes: ast.AST) -> set[str]:
    return {inner.id for node in nodes for inner in ast.walk(node) if isinstance(inner, ast.Name)}


def child_statements(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from child.body


def statements_in(node: ast.AST) -> Iterator[ast.stmt]:
    """At any depth, but without the functions that it defines."""
    for child in child_statements(node):
        if not isinstance(child, FUNCTIONS):
            yield child
            yield from statements_in(child)


def own_parts(statement: ast.stmt) -> Iterator[ast.AST]:
    """Its expressions, without an assertion's message or the statements inside it."""
    own = [statement.test] if isinstance(statement, ast.Assert) else ast.iter_child_nodes(statement)
    for child in own:
        if isinstance(child, ast.expr | ast.withitem):
            yield from ast.walk(child)


def own_lines(statement: ast.stmt) -> range:
    """Its lines, without those of the statements inside it."""
    if not any(child_statements(statement)):
        return lines_of(statement)
    ends = (lines_of(part)[-1] for part in own_parts(statement) if isinstance(part, ast.expr))
    return range(statement.lineno, max(ends, default=statement.lineno) + 1)


def assignment(node: ast.AST) -> tuple[list[ast.Name], ast.expr] | None:
    """The plain names that a statement binds, and the value that it binds them from."""
    match node:
        case ast.Assign(targets, value):
            return [name for target in targets for name in _bound(target)], value
        case ast.AnnAssign(target, _, ast.expr() as value):
            return _bound(target), value
    return None


def bound_names(statement: ast.stmt) -> list[tuple[str, ast.Name | ast.arg]]:
    """Its targets, its loop's indices, or a function's parameters."""
    if isinstance(statement, ast.FunctionDef):
        arguments = statement.args
        return [
            (a.arg, a) for a in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)
        ]
    if isinstance(statement, ast.For | ast.AugAssign):
        return [(name.id, name) for name in _bound(statement.target)]
    return [(name.id, name) for name in (assignment(statement) or [[]])[0]]


def position_of(node: ast.AST) -> list[object]:
    """Tells it from the other nodes of its file, in any tree of that text."""
    ends = ("lineno", "col_offset", "end_lineno", "end_col_offset")
    return [type(node).__name__, *(getattr(node, end, None) for end in ends)]


def is_kernel(function: ast.FunctionDef) -> bool:
    return any("jit" in ast.unparse(d).partition("(")[0] for d in function.decorator_list)


def _bound(target: ast.expr) -> list[ast.Name]:
    if isinstance(target, ast.Tuple | ast.List):
        return [name for part in target.elts for name in _bound(part)]
    return [target] if isinstance(target, ast.Name) else []
