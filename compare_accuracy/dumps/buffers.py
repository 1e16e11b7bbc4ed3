"""Remembers which op last wrote each part of a tensor that is assembled from blocks."""

import itertools
import math
from collections.abc import Callable, Iterable

from ..tensors.boxes import Box, Index

_MAX_CELLS = 64


class Buffer:
    """Writers are nodes of the graph. `join` makes a node that stands for several."""

    def __init__(self, base: int, join: Callable[[list[int]], int]) -> None:
        self._join = join
        self.reset(base)

    def reset(self, base: int) -> None:
        """`base` wrote all of it."""
        self._base = base
        self._whole: int | None = base
        self._writes: dict[Box, int] = {}
        # Blocks are filed in a grid, so that a read does not search thousands of them.
        self._cell: Index = ()
        self._grid: dict[Index, list[Box]] = {}
        self._unfiled: list[Box] = []

    @property
    def is_assembled(self) -> bool:
        return bool(self._writes)

    def write(self, box: Box, node: int) -> None:
        if box in self._writes:
            self._whole = None
        else:
            self._whole = None if self._whole is None else self._join([self._whole, node])
            self._cell = self._cell or tuple(max(1, len(span)) for span in box)
            if (cells := self._cells(box)) is None:
                self._unfiled.append(box)
            for cell in cells or ():
                self._grid.setdefault(cell, []).append(box)
        self._writes[box] = node

    def whole(self) -> int:
        if self._whole is None:
            self._whole = self._join([self._base, *self._writes.values()])
        return self._whole

    def read(self, box: Box) -> list[int]:
        near: Iterable[Box] = self._writes
        if self._writes and (cells := self._cells(box)) is not None:
            near = {*self._unfiled, *(b for cell in cells for b in self._grid.get(cell, ()))}
        writers = []
        # From the last write back, until one covers the box.
        for block in sorted(near, key=self._writes.__getitem__, reverse=True):
            pairs = list(zip(block, box, strict=False))
            if all(w.start < r.stop and r.start < w.stop for w, r in pairs):
                writers.append(self._writes[block])
                if all(w.start <= r.start and r.stop <= w.stop for w, r in pairs):
                    return writers
        return [*writers, self._base]

    def _cells(self, box: Box) -> list[Index] | None:
        if len(box) != len(self._cell):
            return None
        spans = [range(s.start // n, -(-s.stop // n)) for s, n in zip(box, self._cell, strict=True)]
        if math.prod(span.stop - span.start for span in spans) > _MAX_CELLS:
            return None
        return list(itertools.product(*spans))
