"""Reads from the test's source what depends on a value: the test's end, or what it prints.

The tape cannot tell, as it has no branches, and no plain bools or numbers.
"""

import ast
import builtins
import linecache
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from types import CodeType, FrameType
from typing import NamedTuple, TypeAlias

from ...source.frames import is_users_file, users_frames
from ...source.index import SourceIndex
from ...source.lines import Line
from ...source.nodes import (
    called_name,
    child_statements,
    lines_of,
    own_lines,
    own_parts,
    statements_in,
)

Lines: TypeAlias = frozenset[tuple[str, int]]

_ENDS_A_TEST = re.compile(r"assert|^(_?exit|SystemExit|fail|quit)$", re.IGNORECASE)
_ONLY_COMPARES = ("allclose", "equal", "array_equal")
_COMPARES_VALUES = ("isclose", "assertEqual", "assertListEqual", "assertAlmostEqual")
_SOURCE = SourceIndex(read=lambda file: "".join(linecache.getlines(file)).split("\n"))
_MAX_CALL_DEPTH = 2
_LEAVES_A_BLOCK = (ast.Return, ast.Continue, ast.Break)


class Guards(NamedTuple):
    ending: Lines = frozenset()
    """Of the statements that can end the test because of the value."""
    steered: Lines = frozenset()
    """Of those that run, or choose between two values, because of it."""
    is_compared: bool = False
    is_caught: bool = False
    """Whether the test catches its assertion there, and goes on."""
    is_dropped: bool = False
    """Whether it is the answer of a comparison that nothing looks at."""

    @property
    def can_end_the_test(self) -> bool:
        return bool(self.ending) and not self.is_caught


class Wait(NamedTuple):
    """Of a number, from where it is computed to the statements that judge it."""

    judges: Lines
    origin: tuple[CodeType, int] | None
    """The instruction. When it runs again, the number has been judged. None if a loop gathers
    many numbers first."""


@dataclass
class _ValueUses:
    """Of a value, within one function."""

    ending: set[int] = field(default_factory=set)
    steered: set[int] = field(default_factory=set)
    judges: set[int] = field(default_factory=set)
    """The function's own lines that can end the test, be that in a function that they call."""
    is_compared: bool = False
    is_returned: bool = False
    steers_the_result: bool = False
    is_dropped: bool = False

    def add(self, callee: "_ValueUses") -> None:
        self.ending |= callee.ending
        self.steered |= callee.steered
        self.is_compared |= callee.is_compared


def guards_at(
    frame: FrameType | None, *, is_asserted: bool = False, line: int | None = None
) -> Guards:
    """For the value that is being computed in this frame, or will be on a later `line`."""
    ending: set[tuple[str, int]] = set()
    steered: set[tuple[str, int]] = set()
    is_compared = is_dropped = is_chosen = False
    is_caught = threading.current_thread() is not threading.main_thread()
    is_passed_on = True
    for depth, caller in enumerate(users_frames(frame)):
        file, line = caller.f_code.co_filename, (not depth and line) or caller.f_lineno
        if not depth and (is_asserted or _is_in_a_librarys_assertion(frame)):
            ending.add((file, line))
        if is_passed_on:
            uses = _uses(file, line, is_chosen)
            ending.update((file, number) for number in uses.ending)
            steered.update((file, number) for number in uses.steered)
            is_compared |= uses.is_compared
            is_dropped |= uses.is_dropped and not depth
            is_passed_on = uses.is_returned or caller.f_code.co_name.endswith(("expr>", "comp>"))
            is_chosen = uses.steers_the_result
        if ending and (catching := _catching_lines(file, line, _raised_by(ending))):
            steered.update((file, number) for number in catching)
            is_caught = True
    handlers = {(at[0], _catching_lines(*at, _raised_by([at]))) for at in ending}
    steered.update((file, number) for file, lines in handlers for number in lines)
    is_caught |= bool(handlers) and all(lines for _, lines in handlers)
    return Guards(frozenset(ending), frozenset(steered), is_compared, is_caught, is_dropped)


def asserts_a_difference(line: Line) -> bool:
    """As `assert not torch.equal(a, b)` does."""
    match _SOURCE.statement_at(line):
        case ast.Assert(ast.UnaryOp(ast.Not(), operand)):
            return called_name(operand) in _ONLY_COMPARES
    return False


def wait_at(frame: FrameType | None) -> Wait | None:
    """For the number that is being computed in this frame."""
    is_gathered = False
    for caller in users_frames(frame):
        file, line = caller.f_code.co_filename, caller.f_lineno
        uses = _uses(file, line, False)
        is_gathered |= _is_gathered(file, line)
        if uses.judges:
            origin = None if is_gathered else (caller.f_code, caller.f_lasti)
            return Wait(frozenset((file, number) for number in uses.judges), origin)
        if not uses.is_returned:
            break
    return None


@cache
def _is_gathered(file: str, line: int) -> bool:
    """Whether the line can run again before its value is judged."""
    *outer, own = _SOURCE.path_to(Line(file, line))
    loops = [node for node in outer if isinstance(node, ast.For | ast.While)]
    return bool(loops and _uses(file, line, False).judges.isdisjoint(lines_of(loops[-1]))) or (
        isinstance(own, ast.stmt) and any(isinstance(n, ast.comprehension) for n in own_parts(own))
    )


def asserts_values(guards: Guards) -> bool:
    """Whether a statement that can end the test holds a list's elements against others."""
    for line in guards.ending:
        statement = _SOURCE.statement_at(Line(*line))
        parts = list(own_parts(statement)) if statement else []
        names = {called_name(part) for part in parts}
        is_equality = any(isinstance(part, ast.Eq) for part in parts)
        if "len" not in names and (is_equality or not names.isdisjoint(_COMPARES_VALUES)):
            return True
    return False


def running_lines(frame: FrameType | None) -> Lines:
    return frozenset((user.f_code.co_filename, user.f_lineno) for user in users_frames(frame))


def _is_in_a_librarys_assertion(frame: FrameType | None) -> bool:
    while frame and not is_users_file(frame.f_code.co_filename):
        if "assert" in frame.f_code.co_name:
            return True
        frame = frame.f_back
    return False


@cache
def _uses(file: str, line: int, is_chosen: bool) -> _ValueUses:
    """With `is_chosen`, what is computed on this line was chosen by the value, as a word is."""
    path = _SOURCE.path_to(Line(file, line))
    uses = _Walk(file, path, set(), is_chosen).uses()
    uses.is_dropped = (
        isinstance(path[-1], ast.Expr) and called_name(path[-1].value) in _ONLY_COMPARES
    )
    return uses


@dataclass
class _Walk:
    """Down one function, from the statement that computes the value or from its parameters."""

    file: str
    path: Sequence[ast.AST]
    """The function, and the statements in it that hold the start."""
    holders: set[str]
    """The names that hold the value, or something computed from it."""
    is_chosen: bool = False
    depth: int = 0

    def uses(self) -> _ValueUses:
        function, start, uses = self.path[0], self.path[-1], _ValueUses()
        chosen: set[str] = set()
        controlled: set[ast.stmt] = set()
        always_run = {
            later
            for node in self.path
            if isinstance(node, ast.stmt) and node is not function
            for later in _SOURCE.after(node)
        }
        for statement in statements_in(function):
            heads = list(own_parts(statement))
            read, assigned = set(_read(statement, heads)), set(_assigned(heads))
            if not (statement is start or read & self.holders or statement in controlled):
                if statement in always_run and isinstance(statement, ast.Assign):
                    for names in (self.holders, chosen):
                        names.difference_update(map(ast.unparse, statement.targets))
                continue
            inner = list(self._in_callees(heads, statement is start))
            is_steered = (
                statement in controlled
                or bool(read & chosen)
                or (statement is start and self.is_chosen)
                or any(isinstance(node, ast.IfExp) for node in heads)
                or any(callee.steers_the_result for callee in inner)
            )
            self.holders |= assigned
            if is_steered:
                chosen |= assigned
                uses.steered.update(own_lines(statement))
            if any(isinstance(node, ast.Return | ast.Yield) for node in (statement, *heads)):
                uses.is_returned = True
                uses.steers_the_result |= is_steered
            uses.is_compared |= any(isinstance(node, ast.Compare) for node in heads)
            for callee in inner:
                uses.add(callee)
            if _can_end_the_test(statement, heads) or any(callee.ending for callee in inner):
                uses.judges.update(own_lines(statement))
            if isinstance(statement, ast.If):
                controlled.update(_controlled_by(statement))
            elif _can_end_the_test(statement, heads):
                uses.ending.update(own_lines(statement))
        return uses

    def _in_callees(self, heads: Sequence[ast.AST], is_start: bool) -> Iterator[_ValueUses]:
        """In the functions of this file that it is handed to."""
        for call in heads if self.depth < _MAX_CALL_DEPTH else ():
            if isinstance(call, ast.Call) and (
                callee := _functions(self.file).get(called_name(call))
            ):
                names = [given.arg for given in callee.args.args if given.arg != "self"]
                given = [*zip(names, call.args, strict=False)]
                given += [(option.arg or "", option.value) for option in call.keywords]
                if holders := {name for name, node in given if self._is_in(node, is_start)}:
                    yield _Walk(self.file, [callee], holders, depth=self.depth + 1).uses()

    def _is_in(self, argument: ast.expr, is_start: bool) -> bool:
        return any(
            (is_start and isinstance(node, ast.Call))
            or (isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) in self.holders)
            for node in ast.walk(argument)
        )


@cache
def _functions(file: str) -> dict[str, ast.FunctionDef]:
    return {function.name: function for function in _SOURCE.functions(file)}


def _raised_by(ending: Iterable[tuple[str, int]]) -> frozenset[str]:
    """The names of the exceptions that these lines end a test with, and of their bases."""
    names = set()
    for statement in (_SOURCE.path_to(Line(*at))[-1] for at in ending):
        name = "AssertionError"
        if isinstance(statement, ast.Raise) and statement.exc:
            name = called_name(statement.exc) or ast.unparse(statement.exc)
        elif called_name(getattr(statement, "value", None)) in ("exit", "quit"):
            name = "SystemExit"
        names |= {name, *(base.__name__ for base in getattr(builtins, name, Exception).__mro__)}
    return frozenset(names)


@cache
def _catching_lines(file: str, line: int, raised: frozenset[str]) -> range:
    """Of the statement that lets the test go on if this line raises one of these."""
    for node in reversed(_SOURCE.path_to(Line(file, line))):
        if isinstance(node, ast.With):
            calls = (item.context_expr for item in node.items)
            if any(called_name(call) == "suppress" and _names_one(call, raised) for call in calls):
                return lines_of(node)
        if not isinstance(node, ast.Try) or line > lines_of(node.body[-1])[-1]:
            continue
        if any(not caught.type or _names_one(caught.type, raised) for caught in node.handlers):
            must_raise = any(isinstance(statement, ast.Raise) for statement in node.orelse)
            return range(0) if must_raise else lines_of(node)
    return range(0)


def _names_one(expression: ast.expr, names: frozenset[str]) -> bool:
    return not names.isdisjoint(re.findall(r"\w+", ast.unparse(expression)))


def _controlled_by(branch: ast.If) -> Iterator[ast.stmt]:
    yield from statements_in(branch)
    if isinstance(branch.body[-1], _LEAVES_A_BLOCK):  # What follows it serves as its `else`.
        for statement in _SOURCE.after(branch):
            if isinstance(statement, ast.Assert) or any(child_statements(statement)):
                return
            if not isinstance(statement, ast.Assign):
                yield statement


def _read(statement: ast.stmt, heads: Sequence[ast.AST]) -> Iterator[str]:
    """A value that an exception only quotes is not why it is raised."""
    if not isinstance(statement, ast.Raise) or called_name(statement.exc) == "SystemExit":
        for node in heads:
            if isinstance(node, ast.Name | ast.Attribute) and (
                isinstance(node.ctx, ast.Load) or isinstance(statement, ast.AugAssign)
            ):
                yield ast.unparse(node)


def _assigned(heads: Sequence[ast.AST]) -> Iterator[str]:
    """Also the lists and dicts that it is put into."""
    for node in heads:
        match node:
            case ast.Name(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                yield ast.unparse(node)
            case ast.Subscript(holder, _, ast.Store()):
                yield ast.unparse(holder)
            case ast.Call(ast.Attribute(holder, "append" | "extend" | "update")):
                yield ast.unparse(holder)


def _can_end_the_test(statement: ast.stmt, heads: Sequence[ast.AST]) -> bool:
    return isinstance(statement, ast.Assert | ast.Raise) or any(
        _ENDS_A_TEST.search(called_name(node)) for node in heads
    )
