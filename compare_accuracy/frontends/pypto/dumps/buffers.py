"""Remembers which op last wrote each part of a tensor that is assembled from blocks."""

import itertools
import math
from collections.abc import Callable

from ....tensors.boxes import Box, Index, contains, overlaps

# A read or write that would look at more blocks than this takes the whole tensor instead.
# That may add suspects, but never loses one, and keeps the graph linear in the number of ops.
_MAX_BLOCKS = 64


class Buffer:
    """Writers are nodes of the graph. `join` makes a node that stands for several."""

    def __init__(self, base: int, join: Callable[[list[int]], int]) -> None:
        self._join = join
        self.is_alias = False
        """Whether it is another tensor, reshaped in place."""
        self.reset(base)

    def reset(self, base: int) -> None:
        """`base` wrote all of it."""
        self._base = self._whole = base
        self._since_whole: list[int] = []
        self._overwritten_count = 0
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
            self._overwritten_count += 1
        else:
            self._cell = self._cell or tuple(max(1, len(span)) for span in box)
            if (cells := self._cells(box)) is None:
                self._unfiled.append(box)
            for cell in cells or ():
                self._grid.setdefault(cell, []).append(box)
        self._writes[box] = node
        self._since_whole.append(node)

    def whole(self) -> int:
        if self._overwritten_count * _MAX_BLOCKS >= len(self._writes) > 0:
            # Worth starting afresh, without the writes that no longer show.
            self._whole = self._join([self._base, *sorted(self._writes.values())])
            self._overwritten_count = 0
        elif self._since_whole:
            self._whole = self._join([self._whole, *self._since_whole])
        self._since_whole = []
        return self._whole

    def read(self, box: Box) -> list[int]:
        if (near := self._blocks_near(box)) is None:
            return [self.whole()]
        writers = []
        # From the last write back, until one covers the box.
        for block in sorted(near, key=self._writes.__getitem__, reverse=True):
            if overlaps(block, box):
                writers.append(self._writes[block])
                if contains(block, box):
                    return writers
        return [*writers, self._base]

    def _blocks_near(self, box: Box) -> set[Box] | None:
        if len(self._writes) <= 4:
            return set(self._writes)
        if (cells := self._cells(box)) is None:
            return set(self._writes) if len(self._writes) <= _MAX_BLOCKS else None
        groups = [self._unfiled, *(self._grid.get(cell, []) for cell in cells)]
        if sum(map(len, groups)) > 4 * _MAX_BLOCKS:
            return None
        return set(itertools.chain(*groups))

    def _cells(self, box: Box) -> list[Index] | None:
        if len(box) != len(self._cell):
            return None
        spans = [range(s.start // n, -(-s.stop // n)) for s, n in zip(box, self._cell, strict=True)]
        if math.prod(span.stop - span.start for span in spans) > _MAX_BLOCKS:
            return None
        return list(itertools.product(*spans))
