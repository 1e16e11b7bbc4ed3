"""A tensor in a file, with any strides, read a box at a time.

Reads are explicit because mapped pages count toward the process's memory, and because a
mapped file that shrinks kills the process.
"""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..base.inputs import open_descriptor
from ..errors import UnreadableError
from .boxes import Box, Shape, row_major_strides, shape_of, size_of, slices, tiles, with_axis
from .dtypes import Array, DType
from .tensor import Tensor

_READ_COST = 8192  # Bytes that are cheaper to read and drop than to skip with another call.
_SPARE_BYTES = 2 << 20  # The most that one buffer may hold beyond the elements asked for.


class DataFile:
    """The file that holds a tensor's bytes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.identity: tuple[Path, int] = path, 0
        """Tells the members of one archive apart."""

    def descriptor(self) -> AbstractContextManager[int]:
        return open_descriptor(self.path)

    def check_intact(self) -> None:
        """Raises UnreadableError if the bytes do not have their checksum. It reads them all."""


@dataclass
class OnDisk(Tensor):
    source: DataFile
    start: int
    """The byte at which the first element lies."""
    dtype: DType
    shape: Shape
    strides: Shape
    """In elements."""
    big_endian: bool = False
    negated: bool = False

    def read(self, box: Box) -> Array:
        width = self.dtype.stored.itemsize
        if size_of(box) == 0:
            return np.empty(shape_of(box), self.dtype.stored)
        strides = tuple(stride * width for stride in self.strides)
        start = self.start + sum(span.start * step for span, step in zip(box, strides, strict=True))
        with self.source.descriptor() as descriptor:
            stored = self._gather(descriptor, start, shape_of(box), strides)
        if self.big_endian:
            stored = stored.copy().byteswap()
        if not self.negated:
            return stored
        if self.dtype.kind == "float" and stored.dtype.kind == "u":
            return np.asarray(stored ^ stored.dtype.type(1 << (8 * width - 1)))
        return np.asarray(np.negative(stored))

    def reshaped(self, shape: Shape) -> Tensor:
        steps = zip(self.shape, self.strides, row_major_strides(self.shape), strict=True)
        if all(length == 1 or step == plain for length, step, plain in steps):
            return replace(self, shape=shape, strides=row_major_strides(shape))
        return super().reshaped(shape)

    def _gather(self, descriptor: int, start: int, shape: Shape, strides: Shape) -> Array:
        stored = self.dtype.stored
        axes = sorted((a for a in range(len(shape)) if shape[a] > 1), key=strides.__getitem__)

        # Each read covers the inner axes, gaps and all, for as long as that is the cheaper way.
        span, outer = stored.itemsize, axes
        while outer and strides[outer[0]] <= span + _READ_COST:
            span += (shape[outer[0]] - 1) * strides[outer[0]]
            outer = outer[1:]

        offsets, layout = [start], list(strides)
        pitch = span + 64  # Rows a power of two apart would fight for the same cache lines.
        for axis in outer:
            layout[axis] = len(offsets) * pitch
            offsets = [o + i * strides[axis] for i in range(shape[axis]) for o in offsets]

        needed = stored.itemsize * size_of(tuple(map(range, shape)))
        if (pieces := -(-(len(offsets) * span - needed) // _SPARE_BYTES)) > 1:
            gathered = np.empty(shape, stored)
            axis = axes[-1]
            for part in tiles(shape, with_axis(shape, axis, max(1, shape[axis] // pieces))):
                first = start + part[axis].start * strides[axis]
                gathered[slices(part)] = self._gather(descriptor, first, shape_of(part), strides)
            return gathered

        buffer = np.empty(len(offsets) * pitch, np.uint8)
        view = buffer.data
        for at, offset in zip(range(0, len(buffer), pitch), offsets, strict=True):
            if (count := os.preadv(descriptor, [view[at : at + span]], offset)) < span:
                self._read_rest(descriptor, view[at + count : at + span], offset + count)
        return np.ndarray(shape, stored, buffer, strides=layout)

    def _read_rest(self, descriptor: int, view: memoryview, offset: int) -> None:
        while view:
            count = os.preadv(descriptor, [view], offset)
            if count == 0:
                raise UnreadableError(
                    f"{self.source.path.name} ended while it was being read. "
                    "Wait until it has been written, then compare again."
                )
            view, offset = view[count:], offset + count
