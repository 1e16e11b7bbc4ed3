"""The integers that a kernel computes as it runs: offsets, valid shapes, bounds and conditions."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias


class Apply(NamedTuple):
    function: str
    operands: tuple["Scalar", ...]


@dataclass(frozen=True)
class Length:
    """Of a tensor's axis."""

    variable: int
    axis: int


@dataclass(frozen=True)
class TableEntry:
    """Of a tensor of integers, such as a block table."""

    variable: int
    index: tuple["Scalar", ...]


Scalar: TypeAlias = int | str | Apply | Length | TableEntry
"""A string is the name of a loop's index."""
State: TypeAlias = dict[int | str, Any]
"""Tensors by their variable's id, and loop indices by name."""
Action: TypeAlias = Callable[[State], None]
UNDEFINED = "<undefined>"
"""Under this key, the state holds the run's `undefined.Undefined`."""


def _quotient(a: int, b: int) -> int:
    """As in C, towards zero."""
    return a // b if (a < 0) == (b < 0) else -(-a // b)


FUNCTIONS: Mapping[str, Callable[..., int]] = {
    "pos": operator.pos,
    "neg": operator.neg,
    "not": operator.not_,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": _quotient,
    "%": lambda a, b: a - b * _quotient(a, b),
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "min": lambda *values: min(values),
    "max": lambda *values: max(values),
    "and": lambda *values: all(values),
    "or": lambda *values: any(values),
    "if": lambda condition, a, b: a if condition else b,
    "visible": lambda length, offset, tile: max(0, min(length - offset, tile)),
}


def apply(function: str, *operands: Scalar) -> Scalar:
    if all(isinstance(operand, int) for operand in operands):
        return int(FUNCTIONS[function](*operands))
    return Apply(function, operands)


def compiled(scalar: Scalar) -> Callable[[State], int]:
    """A closure is several times as fast as walking the tree in each iteration."""
    match scalar:
        case int():
            return lambda state: scalar
        case str():
            return operator.itemgetter(scalar)
        case Length(variable, axis):
            return lambda state: state[variable].shape[axis]
        case TableEntry(variable, index):
            return partial(_entry, variable, compiled_all(index))
        case Apply("if", choice):  # The other arm may divide by zero.
            holds, then, otherwise = map(compiled, choice)
            return lambda state: then(state) if holds(state) else otherwise(state)
        case Apply(name, (left, int() as constant)):
            function, first = FUNCTIONS[name], compiled(left)
            return lambda state: function(first(state), constant)
        case Apply(name, (left, right)):
            function, first, second = FUNCTIONS[name], compiled(left), compiled(right)
            return lambda state: function(first(state), second(state))
    function, operands = FUNCTIONS[scalar.function], compiled_all(scalar.operands)
    return lambda state: function(*operands(state))


def _entry(variable: int, index: Callable[[State], tuple[int, ...]], state: State) -> int:
    table, place = state[variable], index(state)
    if min(place) >= 0 and all(map(operator.lt, place, table.shape)):
        return int(table[place])
    return int(state[UNDEFINED].entry(variable, place, table.shape))


def compiled_all(scalars: tuple[Scalar, ...]) -> Callable[[State], tuple[int, ...]]:
    constants = tuple(scalar for scalar in scalars if isinstance(scalar, int))
    if len(constants) == len(scalars):
        return lambda state: constants
    parts = [compiled(scalar) for scalar in scalars]
    return lambda state: tuple([part(state) for part in parts])


def parts_of(scalar: Scalar) -> Iterator[Scalar]:
    """Itself, and all that it is computed from."""
    yield scalar
    if isinstance(scalar, Apply | TableEntry):
        for operand in scalar.operands if isinstance(scalar, Apply) else scalar.index:
            yield from parts_of(operand)


def substituted(scalar: Scalar, values: Mapping[str, Scalar]) -> Scalar:
    """With these in place of their names."""
    match scalar:
        case str():
            return values.get(scalar, scalar)
        case Apply(function, operands) if values:
            return Apply(function, tuple(substituted(part, values) for part in operands))
        case TableEntry(variable, index) if values:
            return TableEntry(variable, tuple(substituted(part, values) for part in index))
    return scalar
