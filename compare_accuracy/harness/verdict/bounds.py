"""Finds the bounds that a plain number is about to be held against.

`.item()` gives the test an ordinary float, which we cannot follow. So we read on from there in the
test's source, and evaluate its comparisons twice: with the number, and with the one that a right
output would have given. Only expressions with no side effect are evaluated.
"""

import ast
import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
from executing import Source
from torch import Tensor

from ...source.frames import is_users_file
from ...source.nodes import called_name

_NUMBER = "__number"
_CONVERTERS = ("item", "float", "int")
_PURE_FUNCTIONS = (abs, max, min, float, int, bool, round, len, np.abs, np.sqrt, np.log10, np.prod)
_PURE_NODES = (
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Constant, ast.Name, ast.Attribute),
    *(ast.Subscript, ast.Call, ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.Load),
)
_PLAIN = (int, float, np.generic, str, tuple, list, dict, type(None))


class Decision(NamedTuple):
    frame: FrameType
    comparison: ast.Compare
    is_satisfied: bool
    is_exact: bool
    """Whether the bound is zero."""


class _UnknownError(Exception):
    """An expression's value cannot be had without running the test's own code."""


@dataclass
class _Pair:
    """A value that is computed from the number."""

    actual: Any
    compute_ideal: Callable[[], Any]

    @cached_property
    def ideal(self) -> Any:
        return self.compute_ideal()


def decisions_ahead(
    frame: FrameType, number: float, ideal: Callable[[], Any], *, is_from_torch: bool
) -> Iterator[Decision]:
    """`frame` is computing the number. `ideal` gives None if that is not known."""
    pair: _Pair | None = _Pair(number, ideal)
    caller: FrameType | None = frame
    while pair and caller and is_users_file(caller.f_code.co_filename):
        node = Source.executing(caller).node
        if not isinstance(node, ast.Call | ast.BinOp):
            return
        # As in math.sqrt(tensor), the call may give another number than the one that it asks for.
        if caller is frame and is_from_torch and called_name(node) not in _CONVERTERS:
            return
        reader = _Lookahead(caller, node, pair)
        yield from reader.decisions()
        pair, caller = reader.returned, caller.f_back


class _Lookahead:
    def __init__(self, frame: FrameType, start: ast.expr, number: _Pair) -> None:
        self._frame, self._start = frame, start
        self._names = frame.f_builtins | frame.f_globals | dict(frame.f_locals)
        self._followed = {_NUMBER: number}
        self._has_left = False
        self.returned: _Pair | None = None

    def decisions(self) -> Iterator[Decision]:
        chain: list[Any] = [self._start]
        while not isinstance(chain[-1], ast.FunctionDef | ast.AsyncFunctionDef | ast.Module):
            chain.append(chain[-1].parent)
        if any(isinstance(node, ast.Lambda | ast.comprehension) for node in chain):
            return
        around = [node for node in chain[:-1] if isinstance(node, ast.stmt)]
        statements = around[:1]
        for node in around:
            for _, block in ast.iter_fields(vars(node)["parent"]):
                if isinstance(block, list) and node in block:
                    statements += block[block.index(node) + 1 :]
        yield from self._block(statements)

    def _block(self, statements: Sequence[ast.stmt]) -> Iterator[Decision]:
        for statement in statements:
            if self._has_left:
                return
            heads = (n for n in ast.iter_child_nodes(statement) if isinstance(n, ast.expr))
            for head in [statement.test] if isinstance(statement, ast.Assert) else heads:
                yield from self._comparisons(head)
            try:
                yield from self._statement(statement)
            except _UnknownError:
                self._forget(statement)

    def _statement(self, statement: ast.stmt) -> Iterator[Decision]:
        match statement:
            case ast.Assign([ast.Name(name)], value):
                pair, is_followed = self._pair(value), self._depends(value)
                self._forget(statement)
                self._names[name] = pair.actual
                self._followed.update({name: pair} if is_followed else {})
            case ast.If(test, body, otherwise):
                yield from self._block(body if self._pair(test).actual else otherwise)
            case ast.Try(body) | ast.With(_, body):
                yield from self._block(body)
            case ast.Return() | ast.Raise() | ast.Continue() | ast.Break():
                self._has_left = True
                if isinstance(statement, ast.Return) and statement.value:
                    is_followed = self._depends(statement.value)
                    self.returned = self._pair(statement.value) if is_followed else None
            case _:
                self._forget(statement)

    def _forget(self, statement: ast.stmt) -> None:
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self._names.pop(node.id, None)
                self._followed.pop(node.id, None)

    def _comparisons(self, head: ast.expr) -> Iterator[Decision]:
        for node in ast.walk(head):
            if isinstance(node, ast.Compare) and self._depends(node):
                try:
                    pair, sides = self._pair(node), (node.left, *node.comparators)
                    bounds = [self._pair(side).actual for side in sides if not self._depends(side)]
                    is_satisfied = bool(pair.actual) == bool(pair.ideal)
                except _UnknownError:
                    continue
                if bounds:
                    yield Decision(self._frame, node, is_satisfied, bounds == [0])

    def _depends(self, expression: ast.expr) -> bool:
        nodes = ast.walk(expression)
        return any(n is self._start or getattr(n, "id", None) in self._followed for n in nodes)

    def _pair(self, expression: ast.expr) -> _Pair:
        followed, names = dict(self._followed), dict(self._names)
        code = compile(
            ast.fix_missing_locations(ast.Expression(self._pure(expression))), "", "eval"
        )

        def value(of: Callable[[_Pair], Any]) -> Any:
            given = {name: of(pair) for name, pair in followed.items() if name in code.co_names}
            try:
                with np.errstate(all="ignore"):
                    result = eval(code, {"__builtins__": {}}, names | given)
            except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
                raise _UnknownError from error
            if not isinstance(result, _PLAIN):
                raise _UnknownError
            return result

        def ideal_of(pair: _Pair) -> Any:
            if pair.ideal is None:
                raise _UnknownError
            return pair.ideal

        return _Pair(value(lambda pair: pair.actual), lambda: value(ideal_of))

    def _pure(self, node: Any) -> Any:
        """A copy with the number in its place. Raises if evaluating it could do anything."""
        if node is self._start:
            return ast.Name(_NUMBER, ast.Load())
        if isinstance(node, ast.Call):
            return self._pure_call(node)
        if isinstance(node, ast.Name | ast.Attribute):
            is_followed = getattr(node, "id", None) in self._followed
            value = None if is_followed else self._looked_up(node)
            if not isinstance(value, _PLAIN) or hasattr(value, "__missing__"):
                raise _UnknownError
            return node
        if not isinstance(node, _PURE_NODES):
            raise _UnknownError
        result = copy.copy(node)
        for field, value in ast.iter_fields(node) if not isinstance(node, ast.Constant) else ():
            is_list = isinstance(value, list)
            setattr(result, field, list(map(self._pure, value)) if is_list else self._pure(value))
        return result

    def _pure_call(self, call: ast.Call) -> ast.expr:
        match call.func:
            case ast.Attribute(owner, "numel") if isinstance(x := self._looked_up(owner), Tensor):
                return ast.Constant(x.numel())
        function = self._looked_up(call.func)
        is_pure = any(function is known for known in (*_PURE_FUNCTIONS, *vars(math).values()))
        if call.keywords or not is_pure:
            raise _UnknownError
        own = list(filter(self._depends, call.args))
        has_other_errors = any(isinstance(x, ast.Call) for x in call.args if x not in own)
        if function is max and len(own) == 1 and has_other_errors:  # Each is judged by itself.
            return ast.Call(ast.Name("float", ast.Load()), [self._pure(own[0])], [])
        return ast.Call(call.func, list(map(self._pure, call.args)), [])

    def _looked_up(self, node: ast.expr) -> Any:
        """Of a name, or of an attribute that is stored and not computed."""
        if isinstance(node, ast.Attribute):
            owner = self._looked_up(node.value)
            if isinstance(owner, Tensor | np.ndarray) and node.attr in ("shape", "size"):
                return getattr(owner, node.attr)
            stored, name = {**vars(type(owner)), **getattr(owner, "__dict__", {})}, node.attr
        else:
            stored, name = self._names, getattr(node, "id", "")
        if name not in stored:
            raise _UnknownError
        return stored[name]
