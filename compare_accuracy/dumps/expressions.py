"""Evaluates the integer expressions of the graph listing, such as a save's `cond`."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

_MAX_LENGTH = 1000


def _quotient(left: int, right: int) -> int:
    """As in C, toward zero."""
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _quotient,
    ast.Mod: lambda left, right: left - right * _quotient(left, right),
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "RUNTIME_Eq": operator.eq,
    "RUNTIME_Ne": operator.ne,
    "RUNTIME_Min": min,
    "RUNTIME_Max": max,
    "RUNTIME_IsLoopBegin": operator.eq,
}


def evaluate(text: str, loop: Mapping[str, int]) -> list[int] | None:
    """The value of one expression, or of each in a [list]. None if it cannot be known."""
    tree = _parse(text)
    try:
        return [
            _value(item, loop) for item in (tree.elts if isinstance(tree, ast.List) else [tree])
        ]
    except (KeyError, TypeError, ZeroDivisionError, RecursionError):
        return None


@lru_cache(maxsize=4096)
def _parse(text: str) -> ast.expr | None:
    try:
        return ast.parse(text, mode="eval").body if len(text) <= _MAX_LENGTH else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _value(node: ast.expr | None, loop: Mapping[str, int]) -> int:
    function, operands = _OPERATORS[ast.Add], []
    match node:
        case ast.Constant(value=int(value)):
            return value
        case ast.Name(id=name):
            return loop[name]
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            function, operands = _OPERATORS[type(op)], [left, right]
        case ast.UnaryOp(sign, operand):
            function, operands = _OPERATORS[type(sign)], [operand]
        case ast.Call(ast.Name(id=name), arguments):
            function, operands = _FUNCTIONS[name], arguments
        case _:
            raise TypeError(node)
    return int(function(*(_value(operand, loop) for operand in operands)))
