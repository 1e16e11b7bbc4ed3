"""Reads from the test's source whether a value can end the test, or is only shown."""

import ast
import linecache
import re
from collections.abc import Iterator
from functools import cache
from types import FrameType
from typing import NamedTuple

from .sites import is_users_file, users_frames

_ENDS_A_TEST = re.compile(r"assert|^(_?exit|fail|quit)$", re.IGNORECASE)
_CATCHES_AN_ASSERTION = ("AssertionError", "Exception", "BaseException")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Module)


class Guards(NamedTuple):
    lines: frozenset[tuple[str, int]] = frozenset()
    """Of the statements that can end the test because of the value."""
    is_compared: bool = False
    is_caught: bool = False
    """Whether the test catches its assertion there, and goes on."""

    @property
    def can_end_the_test(self) -> bool:
        return bool(self.lines) and not self.is_caught


class _Uses(NamedTuple):
    lines: frozenset[int]
    is_compared: bool
    is_returned: bool
    is_caught: bool


def guards_at(frame: FrameType | None) -> Guards:
    """For the value that is being computed in this frame."""
    lines: set[tuple[str, int]] = set()
    is_compared = is_caught = False
    is_passed_on = True
    is_asserted = _is_in_a_librarys_assertion(frame)
    for caller in users_frames(frame):
        file = caller.f_code.co_filename
        uses = _uses(file, caller.f_lineno)
        if is_passed_on:
            lines.update(
                (file, line) for line in uses.lines | ({caller.f_lineno} if is_asserted else set())
            )
            is_compared |= uses.is_compared
            is_passed_on = uses.is_returned or caller.f_code.co_name.endswith(("expr>", "comp>"))
        is_caught |= uses.is_caught
        is_asserted = False
    return Guards(frozenset(lines), is_compared, is_caught)


def _is_in_a_librarys_assertion(frame: FrameType | None) -> bool:
    while frame and not is_users_file(frame.f_code.co_filename):
        if "assert" in frame.f_code.co_name:
            return True
        frame = frame.f_back
    return False


@cache
def _tree(file: str) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


@cache
def _uses(file: str, line: int) -> _Uses:
    path = list(_path_to(_tree(file), line))
    *_, function = (node for node in path if isinstance(node, _FUNCTIONS))
    start, names = path[-1], set[str]()
    lines: set[int] = set()
    is_compared = is_returned = False
    controlled: set[ast.AST] = set()
    for statement in _statements(function):
        heads = list(_heads(statement))
        reads = any(isinstance(node, ast.Name) and node.id in names for node in heads)
        if not (statement is start or reads or statement in controlled):
            continue
        is_compared |= any(isinstance(node, ast.Compare) for node in heads)
        is_returned |= isinstance(statement, ast.Return) or any(
            isinstance(node, ast.Yield) for node in heads
        )
        names.update(_assigned(heads))
        if isinstance(statement, ast.If):
            controlled.update(_statements(statement))
        elif _can_end_the_test(statement, heads):
            lines.update(range(statement.lineno, (statement.end_lineno or 0) + 1))
    is_caught = any(_catches(node, line) for node in path[path.index(function) :])
    return _Uses(frozenset(lines), is_compared, is_returned, is_caught)


def _path_to(node: ast.AST, line: int) -> Iterator[ast.AST]:
    """The statements that hold the line, the outermost first."""
    yield node
    for child in _children(node):
        if child.lineno <= line <= (child.end_lineno or 0):
            yield from _path_to(child, line)
            return


def _children(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from child.body


def _statements(node: ast.AST) -> Iterator[ast.stmt]:
    for child in _children(node):
        if not isinstance(child, (*_FUNCTIONS, ast.ClassDef)):
            yield child
            yield from _statements(child)


def _heads(statement: ast.stmt) -> Iterator[ast.AST]:
    """Its own expressions, without those of the statements inside it."""
    for child in ast.iter_child_nodes(statement):
        if isinstance(child, ast.expr | ast.withitem):
            yield from ast.walk(child)


def _assigned(heads: list[ast.AST]) -> Iterator[str]:
    """Also the lists and dicts that it is put into."""
    for node in heads:
        match node:
            case ast.Name(name, ast.Store()) | ast.Subscript(ast.Name(name), _, ast.Store()):
                yield name
            case ast.Call(ast.Attribute(ast.Name(name), "append" | "extend" | "add" | "update")):
                yield name


def _can_end_the_test(statement: ast.stmt, heads: list[ast.AST]) -> bool:
    called = (node.func for node in heads if isinstance(node, ast.Call))
    names = (getattr(function, "attr", getattr(function, "id", "")) for function in called)
    return isinstance(statement, ast.Assert | ast.Raise) or any(map(_ENDS_A_TEST.search, names))


def _catches(node: ast.AST, line: int) -> bool:
    if not isinstance(node, ast.Try) or line > (node.body[-1].end_lineno or 0):
        return False
    return any(
        handler.type is None or any(n in ast.unparse(handler.type) for n in _CATCHES_AN_ASSERTION)
        for handler in node.handlers
    )
