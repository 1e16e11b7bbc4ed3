"""Tiles and tensors: which bytes each of their elements lies in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ....tensors.dtypes import Array, DType
from .memory import Buffer, Owner, Region, Scattered

BLOCK_BYTES, FRACTAL_ROWS = 32, 16
Pair = tuple[int, int]


class Layout(NamedTuple):
    name: str
    """ND and DN go by rows and by columns. NZ is strips of columns, each by rows; ZN is its
    transpose. ZZ and NN are small boxes, by rows and by columns."""
    shape: Pair
    strip: int
    """The elements across a strip or a box."""

    def offsets(self, rows: Array, columns: Array) -> Array:
        (height, width), strip = self.shape, self.strip
        if self.name in ("DN", "ZN", "NN"):
            rows, columns, height, width = columns, rows, width, height
        if self.name in ("ND", "DN"):
            return np.asarray(rows * width + columns)
        strips, inside = divmod(columns, strip)
        if self.name in ("NZ", "ZN"):
            return np.asarray((strips * height + rows) * strip + inside)
        bands, rows = divmod(rows, FRACTAL_ROWS)
        return np.asarray(
            bands * FRACTAL_ROWS * width + (strips * FRACTAL_ROWS + rows) * strip + inside
        )


@lru_cache(256)
def index_of(layout: Layout, shape: Pair, start: Pair) -> Array:
    rows, columns = (first + np.arange(n) for first, n in zip(start, shape, strict=True))
    return layout.offsets(rows[:, None], columns)


@dataclass(eq=False)
class Tile:
    buffer: Buffer
    owner: Owner
    dtype: DType
    address: int
    layout: Layout
    valid: Pair
    pad: str = "null"
    is_compact: bool = False
    regions: dict[object, Region] = field(default_factory=dict)
    """Those that ops have asked for."""

    @property
    def shape(self) -> Pair:
        return self.layout.shape

    @property
    def space(self) -> str:
        return self.buffer.space

    def region(self, shape: Pair, start: Pair = (0, 0)) -> Region:
        layout, place = self.layout, (self.buffer, self.owner, self.dtype)
        if layout.name not in ("ND", "DN"):
            return Scattered(*place, self.address, index_of(layout, shape, start))
        strides = (self.shape[1], 1) if layout.name == "ND" else (1, self.shape[0])
        offset = (start[0] * strides[0] + start[1] * strides[1]) * self.dtype.stored.itemsize
        return Region(*place, self.address + offset, shape, strides)


@dataclass(eq=False)
class Tensor:
    """In global memory. A pointer is one with no shape."""

    buffer: Buffer
    owner: Owner
    dtype: DType
    address: int
    shape: Sequence[int] = ()
    strides: Sequence[int] = ()
    is_nz: bool = False
    tile_strides: Pair | None = None
    """If the kernel has set those of a tile's rows and columns."""

    def __post_init__(self) -> None:
        dense = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        self.strides = self.strides or dense


def aligned(length: int, unit: int) -> int:
    return -(-length // unit) * unit
