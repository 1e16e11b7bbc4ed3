"""Reads the two notations in which PyPTO writes a symbolic scalar: a prefix list, and C."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from ....ir.scalars import Scalar, State, apply, compiled_all

RuntimeCall: TypeAlias = Callable[..., Scalar]
"""Takes the name of a function of PyPTO's runtime, and its operands."""

_UNARY = ("pos", "neg", "not")
_BINARY = ("+", "-", "*", "//", "%", "==", "!=", "<", "<=", ">", ">=", "min", "max")
_OPERATORS = (
    *((name, 1) for name in _UNARY),
    *((name, 2) for name in _BINARY),
    *((name, None) for name in ("call", "min", "max")),
    *((name, 2) for name in ("and", "or")),
)
"""In the order of their codes, with the number of operands unless the list itself has it."""
_NODES = (
    *(ast.UAdd, ast.USub, ast.Invert, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Mod),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE),
)
_BY_NODE: dict[type, str] = {
    **dict(zip(_NODES, _UNARY + _BINARY, strict=False)),
    ast.And: "and",
    ast.Or: "or",
}
RUNTIME_FUNCTIONS = {
    "IsLoopBegin": "==",
    "IsLoopEnd": ">=",
    "GetViewValidShapeDim": "visible",
    "TernaryOP": "if",
    "Eq": "==",
    "Ne": "!=",
    "Min": "min",
    "Max": "max",
}
_MAX_TEXT = 1000
_MALFORMED = (SyntaxError, ValueError, KeyError, TypeError, AttributeError, ArithmeticError)
_AS_PYTHON = {"&&": " and ", "||": " or ", "!": "~"}


def from_list(code: Sequence[Any], call: RuntimeCall) -> Scalar:
    def read(words: Iterator[Any]) -> Scalar:
        is_expression, word = next(words) == 2, next(words)
        if not is_expression:
            # A negative number comes as an unsigned one.
            return word if isinstance(word, str) else int((word + 2**63) % 2**64 - 2**63)
        name, count = _OPERATORS[word]
        operands = [read(words) for _ in range(count or next(words))]
        return call(*operands) if name == "call" else apply(name, *operands)

    words = iter(code)
    scalar = read(words)
    if next(words, None) is not None:
        raise ValueError("it has operands left over")
    return scalar


def from_text(text: str, call: RuntimeCall) -> Any:
    """A scalar, or for a list a tuple of them."""

    def read(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | str() as value):
                return value
            case ast.List(items):
                return tuple(map(read, items))
            case ast.Call(name, operands):
                return call(read(name), *map(read, operands))
            case ast.UnaryOp(operator, operand):
                return apply(_BY_NODE[type(operator)], read(operand))
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                return apply(_BY_NODE[type(operator)], read(left), read(right))
            case ast.BoolOp(operator, operands):
                return apply(_BY_NODE[type(operator)], *map(read, operands))
        raise ValueError("it is no expression")

    # Names are quoted, as one may be a keyword of Python.
    words = r"[^\W\d][\w.$]*|&&|\|\||!(?!=)"
    python = re.sub(words, lambda word: _AS_PYTHON.get(word[0], repr(word[0])), text)
    return read(ast.parse(python, mode="eval").body)


def values_of(text: str, indices: Mapping[str, int]) -> list[int] | None:
    """The value of a scalar, or of each in a list. None if the loops' indices do not settle it."""
    if (compute := _compiled(text)) is None:
        return None
    try:
        return list(map(int, compute(dict(indices.items()))))
    except (KeyError, ZeroDivisionError):
        return None


@lru_cache(maxsize=4096)
def _compiled(text: str) -> Callable[[State], tuple[int, ...]] | None:
    def call(name: str, *operands: Scalar) -> Scalar:
        return apply(RUNTIME_FUNCTIONS[name.removeprefix("RUNTIME_")], *operands)

    try:
        found = from_text(text, call) if len(text) <= _MAX_TEXT else None
        return None if found is None else compiled_all(found if type(found) is tuple else (found,))
    except _MALFORMED:
        return None
