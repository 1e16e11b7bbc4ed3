"""Works out the shape of the buffer that a padded dump's valid region lies in.

The .csv gives only the buffer's element count. What is outside the region is zero bytes, so
the non-zero elements rule out most shapes. The golden has no say in this.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ....tensors.boxes import (
    Box,
    Shape,
    inside,
    row_major_strides,
    row_major_tile,
    shape_of,
    tiles,
    whole,
)
from ....tensors.disk import OnDisk
from ....tensors.dtypes import Array

_FIRST_STEP, _LARGEST_STEP = 1 << 10, 1 << 18


def buffer_shapes(valid: Shape, count: int) -> Iterator[Shape]:
    """Every shape of `count` elements that is at least as large as `valid` on each axis."""
    if len(valid) <= 1:
        if valid and count >= valid[0]:
            yield (count,)
        return
    room = count // math.prod(valid[:-1])
    for length in _divisors(count):
        if valid[-1] <= length <= room:
            for outer in buffer_shapes(valid[:-1], count // length):
                yield (*outer, length)


@lru_cache(maxsize=1024)
def _divisors(count: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(count) + 1) if count % n == 0]
    return sorted({*small, *(count // n for n in small)})


def layout(valid: Shape, buffer: Shape) -> Shape:
    """Buffers with the same layout put each valid element in the same place."""
    return tuple(s * (n > 1) for s, n in zip(row_major_strides(buffer), valid, strict=True))


def with_zero_padding(flat: OnDisk, valid: Shape, buffers: list[Shape]) -> list[list[Shape]]:
    """The buffers whose padding is all zero, in groups that give the same values."""
    groups = [buffers]
    start, step = 0, _FIRST_STEP
    while start < flat.size and any(len(group) > 1 for group in groups):
        stop = min(start + step, flat.size)
        nonzero = start + np.flatnonzero(_bits(flat.read((range(start, stop),))))
        if nonzero.size:
            groups = [part for group in groups for part in _split(group, valid, nonzero)]
        start, step = stop, min(2 * step, _LARGEST_STEP)
    if start >= flat.size:
        return groups
    # Each is known to give values of its own, so only its padding is left to look at.
    return [group for group in groups if _padding_is_zero(flat, valid, group[0])]


def _split(buffers: list[Shape], valid: Shape, nonzero: Array) -> list[list[Shape]]:
    """Group buffers by where they put these elements; drop those that put one in the padding."""
    by_places: dict[bytes, list[Shape]] = {}
    for buffer in buffers:
        index = np.unravel_index(nonzero, buffer)
        if all(places.max() < length for places, length in zip(index, valid, strict=True)):
            key = np.asarray(np.ravel_multi_index(index, valid)).tobytes()
            by_places.setdefault(key, []).append(buffer)
    return list(by_places.values())


def _padding_is_zero(flat: OnDisk, valid: Shape, buffer: Shape) -> bool:
    padded = replace(flat, shape=buffer, strides=row_major_strides(buffer))
    for axis in range(len(valid)):
        beyond = range(valid[axis], buffer[axis])
        margin: Box = (*whole(valid[:axis]), beyond, *whole(buffer[axis + 1 :]))
        for part in tiles(shape_of(margin), row_major_tile(shape_of(margin), _LARGEST_STEP)):
            if _bits(padded.read(inside(margin, part))).any():
                return False
    return True


def _bits(stored: Array) -> Array:
    """Padding is zero bytes, and -0.0 is not."""
    return stored.view(f"u{stored.itemsize}")
