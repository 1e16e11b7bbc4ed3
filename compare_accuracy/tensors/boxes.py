"""Boxes: rectangular parts of a tensor, as one range of indices for each axis."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias, TypeVar

Shape: TypeAlias = tuple[int, ...]
Index: TypeAlias = tuple[int, ...]
Box: TypeAlias = tuple[range, ...]
T = TypeVar("T")

MAX_RANK = 16


def whole(shape: Sequence[int]) -> Box:
    return tuple(map(range, shape))


def shape_of(box: Box) -> Shape:
    return tuple(map(len, box))


def size_of(box: Box) -> int:
    return math.prod(map(len, box))


def slices(box: Box) -> tuple[slice, ...]:
    return tuple(slice(span.start, span.stop, span.step) for span in box)


def with_axis(items: tuple[T, ...], axis: int, item: T) -> tuple[T, ...]:
    """A box, shape or index with one axis replaced."""
    return (*items[:axis], item, *items[axis + 1 :])


def inside(outer: Box, inner: Box) -> Box:
    """Translate `inner`, which counts from the corner of `outer`, to the tensor's indices."""
    return tuple(span[part] for span, part in zip(outer, slices(inner), strict=True))


def box_at(corner: Sequence[int], shape: Sequence[int]) -> Box:
    return tuple(range(start, start + n) for start, n in zip(corner, shape, strict=True))


def overlaps(first: Box, second: Box) -> bool:
    return all(a.start < b.stop and b.start < a.stop for a, b in zip(first, second, strict=False))


def contains(outer: Box, inner: Box) -> bool:
    return all(a.start <= b.start and b.stop <= a.stop for a, b in zip(outer, inner, strict=False))


def common_part(first: Box, second: Box) -> tuple[Box, Box]:
    """Where two overlapping boxes meet, counted from the corner of each."""
    spans = [
        range(max(a.start, b.start), min(a.stop, b.stop))
        for a, b in zip(first, second, strict=True)
    ]
    in_first, in_second = (
        tuple(range(s.start - o.start, s.stop - o.start) for s, o in zip(spans, box, strict=True))
        for box in (first, second)
    )
    return in_first, in_second


def index_at(box: Box, position: int) -> Index:
    """The tensor's index of the element at a row-major position in the box."""
    index = []
    for span in reversed(box):
        position, offset = divmod(position, len(span))
        index.append(span[offset])
    return tuple(reversed(index))


def row_major_strides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def row_major_tile(shape: Shape, limit: int) -> Shape:
    """The largest tile of at most `limit` elements that is contiguous in row-major order."""
    tile = []
    for length in reversed(shape):
        tile.append(max(1, min(length, limit)))
        limit //= tile[-1]
    return tuple(reversed(tile))


def tiles(shape: Shape, tile: Shape) -> Iterator[Box]:
    """Cover a tensor with boxes of the tile's shape, cut short at the edges."""
    starts = (range(0, length, step) for length, step in zip(shape, tile, strict=True))
    for corner in itertools.product(*starts):
        yield tuple(
            range(start, min(start + step, length))
            for start, step, length in zip(corner, tile, shape, strict=True)
        )


def padded(shape: Shape, rank: int) -> Shape | None:
    """With leading axes of length 1 added or dropped to give it that rank, if they can be."""
    extra = max(0, len(shape) - rank)
    return (1,) * (rank - len(shape)) + shape[extra:] if math.prod(shape[:extra]) == 1 else None


def around(index: Index, tile: Shape, shape: Shape) -> Box:
    """A box of the tile's shape, as nearly centred on the index as the tensor allows."""
    spans = []
    for centre, width, length in zip(index, tile, shape, strict=True):
        start = max(0, min(centre - width // 2, length - width))
        spans.append(range(start, start + width))
    return tuple(spans)


def cell_length(length: int, most_cells: int) -> int:
    """Cuts an axis into at most so many cells. A power of two, so as to line up with tiles."""
    return 1 << ((length - 1) // most_cells).bit_length()
