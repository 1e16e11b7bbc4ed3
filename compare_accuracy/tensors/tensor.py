"""A tensor that gives any box of its elements on request, and views of one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from .boxes import (
    Box,
    Shape,
    common_part,
    inside,
    row_major_strides,
    shape_of,
    size_of,
    slices,
    whole,
    with_axis,
)
from .dtypes import Array, DType


class Tensor(ABC):
    dtype: DType
    shape: Shape
    strides: Shape
    """Only their order matters to callers: it tells which boxes are cheap to read."""

    @abstractmethod
    def read(self, box: Box) -> Array:
        """The box's elements as `dtype.stored`. Callers must not change them."""

    def values(self, box: Box | None = None) -> Array:
        return self.dtype.decode(self.read(whole(self.shape) if box is None else box))

    def reshaped(self, shape: Shape) -> "Tensor":
        """The same elements in row-major order, under other axes."""
        return self if shape == self.shape else _Reshaped(self, shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class InMemory(Tensor):
    def __init__(self, stored: Array, dtype: DType) -> None:
        self._stored = stored
        self.dtype, self.shape = dtype, stored.shape
        self.strides = tuple(map(abs, stored.strides))

    def read(self, box: Box) -> Array:
        return np.asarray(self._stored[slices(box)])

    def reshaped(self, shape: Shape) -> Tensor:
        if self._stored.flags.c_contiguous:
            return InMemory(self._stored.reshape(shape), self.dtype)
        return super().reshaped(shape)


def zeros_like(tensor: Tensor) -> Tensor:
    """What a kernel that wrote nothing would give."""
    zeros = InMemory(np.broadcast_to(np.zeros((), tensor.dtype.stored), tensor.shape), tensor.dtype)
    zeros.strides = tensor.strides
    return zeros


class Retyped(Tensor):
    """The same bytes, read as another dtype."""

    def __init__(self, base: Tensor, dtype: DType) -> None:
        self._base = base
        self.dtype, self.shape, self.strides = dtype, base.shape, base.strides

    def read(self, box: Box) -> Array:
        return self._base.read(box)

    def reshaped(self, shape: Shape) -> Tensor:
        return Retyped(self._base.reshaped(shape), self.dtype)


class Cropped(Tensor):
    def __init__(self, base: Tensor, box: Box) -> None:
        self._base, self._box = base, box
        self.dtype, self.shape, self.strides = base.dtype, shape_of(box), base.strides

    def read(self, box: Box) -> Array:
        return self._base.read(inside(self._box, box))


class Permuted(Tensor):
    def __init__(self, base: Tensor, axes: Sequence[int]) -> None:
        self._base, self._axes = base, axes
        self.dtype = base.dtype
        self.shape = tuple(base.shape[axis] for axis in self._axes)
        self.strides = tuple(base.strides[axis] for axis in self._axes)

    def read(self, box: Box) -> Array:
        in_base = tuple(box[self._axes.index(axis)] for axis in range(len(box)))
        return self._base.read(in_base).transpose(self._axes)


class Rolled(Tensor):
    """Element i along an axis is the base's element i + distance, wrapping round."""

    def __init__(self, base: Tensor, axis: int, distance: int) -> None:
        self._base, self._axis, self._distance = base, axis, distance
        self.dtype, self.shape, self.strides = base.dtype, base.shape, base.strides

    def read(self, box: Box) -> Array:
        axis, length = self._axis, self.shape[self._axis]
        start = (box[axis].start + self._distance) % length
        stop = start + len(box[axis])
        spans = filter(None, (range(start, min(stop, length)), range(stop - length)))
        parts = [self._base.read(with_axis(box, axis, span)) for span in spans]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)


class Flattened(Tensor):
    """All elements in row-major order."""

    def __init__(self, base: Tensor) -> None:
        self._base = base
        self.dtype, self.shape, self.strides = base.dtype, (base.size,), (1,)

    def read(self, box: Box) -> Array:
        parts = _boxes_between(self._base.shape, box[0].start, box[0].stop)
        return np.concatenate([self._base.read(part).reshape(-1) for part in parts])


class _Reshaped(Tensor):
    _MAX_SPAN = 1 << 22  # Elements read at once, of which a box may need only some.

    def __init__(self, base: Tensor, shape: Shape) -> None:
        self._flat = Flattened(base)
        self.dtype, self.shape, self.strides = base.dtype, shape, row_major_strides(shape)

    def read(self, box: Box) -> Array:
        if size_of(box) == 0:
            return np.empty(shape_of(box), self.dtype.stored)
        start = sum(span[0] * step for span, step in zip(box, self.strides, strict=True))
        last = sum(span[-1] * step for span, step in zip(box, self.strides, strict=True))
        if last - start > self._MAX_SPAN:
            axis = next(axis for axis, span in enumerate(box) if len(span) > 1)
            half = len(box[axis]) // 2
            parts = (with_axis(box, axis, span) for span in (box[axis][:half], box[axis][half:]))
            return np.concatenate([self.read(part) for part in parts], axis)
        flat = self._flat.read((range(start, last + 1),))
        strides = [step * flat.itemsize for step in self.strides]
        return np.ndarray(shape_of(box), flat.dtype, flat, strides=strides).copy()


class Tiled(Tensor):
    """Tiles at their places, and zeros between them."""

    def __init__(self, shape: Shape, boxes: Sequence[Box], tiles: Sequence[Tensor]) -> None:
        self._boxes, self._tiles = boxes, tiles
        self.dtype, self.shape, self.strides = tiles[0].dtype, shape, row_major_strides(shape)
        self._starts = np.array([[span.start for span in box] for box in boxes])
        self._stops = np.array([[span.stop for span in box] for box in boxes])

    def read(self, box: Box) -> Array:
        starts, stops = [span.start for span in box], [span.stop for span in box]
        stored = np.zeros(shape_of(box), self.dtype.stored)
        for place in np.flatnonzero(
            ((self._starts < stops) & (self._stops > starts)).all(1)
        ).tolist():
            in_box, in_tile = common_part(box, self._boxes[place])
            stored[slices(in_box)] = self._tiles[place].read(in_tile)
        return stored


def _boxes_between(shape: Shape, start: int, stop: int) -> Iterator[Box]:
    """The boxes that hold the row-major positions from `start` to `stop`, in order."""
    if not shape:
        yield ()
        return
    row_size = math.prod(shape[1:])
    while start < stop:
        row, offset = divmod(start, row_size)
        if offset == 0 and (rows := (stop - start) // row_size):
            yield (range(row, row + rows), *whole(shape[1:]))
            start += rows * row_size
        else:
            end = min(row_size, offset + stop - start)
            for part in _boxes_between(shape[1:], offset, end):
                yield (range(row, row + 1), *part)
            start += end - offset


class _Unpacked(Tensor):
    """Two 4-bit codes for each byte, the high half first as PyPTO's interpreter has it."""

    def __init__(self, base: Tensor) -> None:
        self._base = base
        self.dtype, self.strides = base.dtype, base.strides
        self.shape = (*base.shape[:-1], 2 * base.shape[-1])

    def read(self, box: Box) -> Array:
        start, stop = box[-1].start, box[-1].stop
        pairs = self._base.read((*box[:-1], range(start // 2, (stop + 1) // 2)))
        codes = np.stack([pairs >> 4, pairs & 15], -1).reshape(*pairs.shape[:-1], -1)
        return codes[..., start % 2 : start % 2 + stop - start]


def comparable(tensor: Tensor) -> Tensor:
    """A tensor as it was stored, turned into one with an element for each value, and an axis."""
    if not tensor.shape:
        tensor = Flattened(tensor)
    return _Unpacked(tensor) if tensor.dtype.packed else tensor
