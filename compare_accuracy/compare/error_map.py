"""Shrinks a tensor to a small matrix in which each cell shows its worst element."""

import math
from typing import NamedTuple

import numpy as np

from ..report import ErrorMap
from ..tensors.boxes import Box, Shape, cell_length, row_major_strides
from ..tensors.dtypes import Array
from ..tensors.stream import CHUNK

_MOST_CELLS = 128  # Along each side.
_POSITION_BITS = (CHUNK - 1).bit_length()


class MapPart(NamedTuple):
    """The cells that one chunk touches."""

    cells: tuple[Array, ...]
    rank: Array
    values: Array
    """Actual, golden and ratio, stacked."""


class MapBuilder:
    """The last axis gives the columns, and all the others together give the rows."""

    def __init__(self, shape: Shape) -> None:
        self._row_strides = row_major_strides(shape[:-1])
        self._extent = (math.prod(shape[:-1]), shape[-1])
        height, width = (cell_length(length, _MOST_CELLS) for length in self._extent)
        self._cell = (height, width)
        size = (-(-self._extent[0] // height), -(-self._extent[1] // width))
        self._positions = np.arange(min(CHUNK, math.prod(shape)), dtype=np.int32)
        self._rank = np.full(size, -1, np.int32)
        self._values = np.zeros((3, *size), np.float32)

    def patch(
        self, box: Box, actual: Array, golden: Array, severity: Array, nonfinite: Array | None
    ) -> MapPart:
        # A float's bits sort like the float. With its position in the low ones, a maximum also
        # says where it lies. Subtracting 1 keeps a ratio of exactly 1 below any that fails.
        keys = severity.astype(np.float32, copy=False).view(np.int32) - 1
        if nonfinite is not None:
            keys += nonfinite * np.int32(1 << _POSITION_BITS)
        keys &= -1 << _POSITION_BITS
        keys |= self._positions[: keys.size]
        keys = keys.reshape(-1, len(box[-1]))

        rows = np.zeros(1, np.int64)
        for span, stride in zip(box, self._row_strides, strict=False):
            rows = (rows[:, None] + np.arange(span.start, span.stop) * stride).reshape(-1)
        row_cells, row_starts = _runs(rows // self._cell[0])
        column_cells, column_starts = self._column_runs(box[-1])
        keys = np.stack([part.max(0) for part in np.split(keys, row_starts[1:])])
        keys = np.maximum.reduceat(keys, column_starts, 1)

        at = keys & ((1 << _POSITION_BITS) - 1)
        ratio = severity[at] if nonfinite is None else np.where(nonfinite[at], np.nan, severity[at])
        values = np.stack([side.astype(np.float32) for side in (actual[at], golden[at], ratio)])
        return MapPart(np.ix_(row_cells, column_cells), (keys >> _POSITION_BITS) + 1, values)

    def _column_runs(self, span: range) -> tuple[Array, Array]:
        width = self._cell[1]
        cells = np.arange(span.start // width, span[-1] // width + 1)
        return cells, np.maximum(cells * width - span.start, 0)

    def add(self, patch: MapPart) -> None:
        worse = patch.rank > self._rank[patch.cells]
        self._rank[patch.cells] = np.maximum(patch.rank, self._rank[patch.cells])
        for layer, values in zip(self._values, patch.values, strict=True):
            layer[patch.cells] = np.where(worse, values, layer[patch.cells])

    def result(self) -> ErrorMap:
        actual, golden, ratio = self._values
        return ErrorMap(actual, golden, ratio, *self._extent, self._cell)


def _runs(cells: Array) -> tuple[Array, Array]:
    """The distinct values of a sorted array, and where each starts."""
    starts = np.r_[0, np.flatnonzero(np.diff(cells)) + 1]
    return cells[starts], starts
