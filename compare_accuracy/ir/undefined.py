"""Stands in for what a device leaves undefined, and notes where a kernel meets it.

Whatever a kernel reads outside a tensor, from padding or from unwritten memory is garbage. That is
no fault until it reaches a checked value, which runs with other garbage show.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..base.facts import Fact, fact
from ..tensors.boxes import Shape
from ..tensors.dtypes import Array
from .graph import Kernel, Loop, Statement, Variable
from .scalars import UNDEFINED, State


class Garbage(NamedTuple):
    real: float
    whole: int
    """It is small, as it may become a loop's bound."""


USUAL = Garbage(math.nan, -1)
"""A NaN shows in all that is computed from it. With all bits set, memory holds these."""
OTHERS = (Garbage(3e4, 101), Garbage(-3e4, 0))
"""A comparison or a cast loses a NaN, but tells these apart."""
ZERO = Garbage(0.0, 0)
"""All the others are true, and unequal to 0."""


class Span(NamedTuple):
    """The part of an axis that an access asks for, and the length that there is."""

    axis: int
    start: int
    stop: int
    length: int


class Hazard(NamedTuple):
    kind: str
    at: Statement | None
    iteration: tuple[tuple[Loop, int], ...]
    variable: Variable | None
    span: Span | None


class Undefined:
    """For one run. With `until`, only so many hazards give garbage, and the rest give zeros."""

    def __init__(self, garbage: Garbage = USUAL, until: int | None = None) -> None:
        self._garbage, self._until = garbage, until
        self.count = self.steps = 0
        """Of the hazards so far, and of the ops."""
        self.may_hide = False
        """Whether garbage went where no NaN shows it."""
        self.last: Hazard | None = None
        """The last that gave garbage, if there is an `until`."""
        self.stores: dict[Statement | None, Hazard] = {}
        """Of each op, its first store outside a tensor."""
        self.at: Statement | None = None
        self._unread: Array | None = None

    def begin(self, kernel: Kernel, state: State) -> None:
        self._kernel, self._state, state[UNDEFINED] = kernel, state, self

    def value(
        self, kind: str, like: np.dtype[Any], variable: Variable | None, span: Span | None = None
    ) -> Any:
        """What the elements that one hazard leaves undefined hold."""
        self.count += 1
        if self._until is not None and self.count > self._until:
            return like.type(0)
        if self.count == self._until:
            self.last = self._hazard(kind, variable, span)
        self.may_hide |= like.kind != "f" and kind != "unwritten"
        return np.asarray(self._garbage.real if like.kind == "f" else self._garbage.whole).astype(
            like
        )

    def fitted(self, values: Array, shape: Shape, variable: Variable | None = None) -> Array:
        """Cut at the end of each axis, or padded there with garbage."""
        if values.shape == shape or values.ndim != len(shape) or not math.prod(shape):
            return fitted(values, shape)
        span = outside((0,) * len(shape), shape, values.shape)
        return fitted(values, shape, span and self.value("padding", values.dtype, variable, span))

    def entry(self, variable: int, index: Shape, shape: Shape) -> int:
        """Of a table of integers, outside it."""
        table, span = self._kernel.variables[variable], outside(index, (1,) * len(shape), shape)
        return int(self.value("entry_outside", np.dtype("i8"), table, span))

    def unwritten(self, shape: Shape, like: np.dtype[Any], variable: Variable) -> Array:
        memory = np.full(shape, self.value("unwritten", like, variable))
        if self.count == self._until:
            self._unread = memory
        return memory

    def read_unwritten(self, memory: Array, reader: Statement) -> None:
        """The hazard of unwritten memory lies where it is first read."""
        self.may_hide |= memory.dtype.kind != "f"
        if self.last and self._unread is not None and np.may_share_memory(memory, self._unread):
            self.at, self._unread = reader, None
            self.last = self._hazard("unwritten", self.last.variable, None)

    def store_outside(self, variable: Variable, span: Span, kind: str = "store_outside") -> None:
        if self.at not in self.stores:
            self.stores[self.at] = self._hazard(kind, variable, span)

    def _hazard(self, kind: str, variable: Variable | None, span: Span | None) -> Hazard:
        loops = self._kernel.loops_around.get(self.at, ()) if self.at else ()
        iteration = tuple((loop, self._state[loop.index]) for loop in loops)
        return Hazard(kind, self.at, iteration, variable, span)


def described(hazard: Hazard) -> Fact:
    return fact(
        hazard.kind,
        place=getattr(hazard.at, "line", None),
        opcode=getattr(hazard.at, "opcode", "LOOP"),
        iteration=[(loop.line, index) for loop, index in hazard.iteration if loop.line],
        name=hazard.variable and hazard.variable.name,
        span=hazard.span,
    )


def outside(starts: Sequence[int], tile: Shape, tensor: Shape) -> Span | None:
    """The first axis on which a tile at this offset leaves a tensor."""
    spans = map(Span, range(len(tile)), starts, map(operator.add, starts, tile), tensor)
    return next((span for span in spans if span.start < 0 or span.stop > span.length), None)


def fitted(values: Array, shape: Shape, filler: Any = 0) -> Array:
    """Cut or padded at the end of each axis."""
    if values.shape == shape:
        return values
    if values.ndim != len(shape):
        return values.reshape(shape)
    part = values[tuple(map(slice, shape))]
    if part.shape == shape:
        return part
    padded = np.full(shape, filler, values.dtype)
    padded[tuple(map(slice, part.shape))] = part
    return padded
