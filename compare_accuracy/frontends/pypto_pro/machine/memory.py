"""Memory as bytes, and the parts of it that ops read and write."""

from collections.abc import Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ....source.lines import Line
from ....tensors.dtypes import Array, DType

if TYPE_CHECKING:
    from .accesses import Access

GLOBAL = "global memory"
_CELL_BITS = 10


class Owner(NamedTuple):
    """The tile or the tensor through which memory is reached."""

    name: str
    line: Line | None = None
    """Of a tile's declaration."""
    address: int = 0
    size: int = 0

    def described(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "declared": self.line,
            "address": self.address,
            "size": self.size,
        }


class Footprint:
    """A set of bytes, with each pipe's last accesses to just that set."""

    def __init__(self, starts: Array, stops: Array) -> None:
        """Of its runs, in order."""
        self.starts, self.stops = starts, stops
        self.first, self.end = int(starts[0]), int(stops[-1])
        self.overlapping = [self]
        self.reads: dict[int, Access] = {}
        self.writes: dict[int, Access] = {}
        self.version = 0
        """Counts the writes that changed it."""
        self.is_written = False

    def meets(self, starts: Array, stops: Array) -> bool:
        after = np.searchsorted(self.stops, starts, "right")
        return bool((np.searchsorted(self.starts, stops) > after).any())


class Buffer:
    def __init__(self, space: str, content: Array, written: Array | None) -> None:
        """`written` has all bits set in each byte that has a value. With None, all have one."""
        self.space, self.content, self.written = space, content, written
        self.unindexed: list[tuple[Region, Access]] | None = [] if space == GLOBAL else None
        """Its reads, until the first write. Most tensors are never written to."""
        self.stored_through: set[Owner] = set()
        self._footprints: dict[Hashable, Footprint] = {}
        self._cells: dict[int, list[Footprint]] = {}

    def footprint(self, region: "Region") -> Footprint:
        if (found := self._footprints.get(region.key)) is None:
            found = self._footprints[region.key] = Footprint(*region.runs())
            firsts, lasts = found.starts >> _CELL_BITS, (found.stops - 1) >> _CELL_BITS
            spans = zip(firsts.tolist(), lasts.tolist(), strict=True)
            near: dict[Footprint, None] = {}
            for cell in {cell for first, last in spans for cell in range(first, last + 1)}:
                near.update(dict.fromkeys(known := self._cells.setdefault(cell, [])))
                known.append(found)
            for other in near:
                is_near = other.first < found.end and found.first < other.end
                if is_near and other.meets(found.starts, found.stops):
                    other.overlapping.append(found)
                    found.overlapping.append(other)
        return found


class Region:
    """Elements at even distances."""

    def __init__(
        self,
        buffer: Buffer,
        owner: Owner,
        dtype: DType,
        address: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...] = (1,),
    ) -> None:
        """The address is in bytes, and the strides are in elements."""
        self.buffer, self.owner, self.dtype, self.address = buffer, owner, dtype, address
        self.shape, self.width = shape, dtype.stored.itemsize
        self._strides = tuple(stride * self.width for stride in strides)
        self.key: Hashable = address, self.width, shape, self._strides
        self.is_empty = 0 in shape

    @cached_property
    def footprint(self) -> Footprint:
        return self.buffer.footprint(self)

    @cached_property
    def end(self) -> int:
        """Just past its last byte."""
        steps = zip(self.shape, self._strides, strict=True)
        return self.address + self.width + sum((n - 1) * stride for n, stride in steps)

    def get(self, memory: Array) -> Array:
        """Its bit patterns, in the buffer's content or in its `written`. It may be a view."""
        return np.ndarray(self.shape, f"u{self.width}", memory.data, self.address, self._strides)

    def put(self, memory: Array, bits: Any) -> None:
        self.get(memory)[...] = bits

    def addresses(self) -> Array:
        steps = zip(np.indices(self.shape, sparse=True), self._strides, strict=True)
        return np.asarray(self.address + sum(index * stride for index, stride in steps))

    def runs(self) -> tuple[Array, Array]:
        starts, length = np.array([self.address]), self.width
        for stride, count in sorted(zip(self._strides, self.shape, strict=True)):
            if stride == length and len(starts) == 1:
                length *= count
            elif count > 1:
                starts = (np.arange(count)[:, None] * stride + starts).ravel()
        return _merged(starts, length)


class Scattered(Region):
    """Elements anywhere: those of a fractal layout, of a mask or of an index."""

    def __init__(
        self, buffer: Buffer, owner: Owner, dtype: DType, address: int, index: Array
    ) -> None:
        """`index` counts elements from the address."""
        super().__init__(buffer, owner, dtype, address, index.shape)
        self._index = index

    @cached_property
    def footprint(self) -> Footprint:
        self.key = self.address, self.width, self._index.tobytes()
        return self.buffer.footprint(self)

    @cached_property
    def end(self) -> int:
        return self.address + self.width * (int(self._index.max()) + 1)

    def _elements(self, memory: Array) -> Array:
        count = (memory.size - self.address) // self.width
        return np.ndarray(count, f"u{self.width}", memory.data, self.address)

    def get(self, memory: Array) -> Array:
        return self._elements(memory).take(self._index, mode="clip")

    def put(self, memory: Array, bits: Any) -> None:
        self._elements(memory)[self._index] = bits

    def addresses(self) -> Array:
        return np.asarray(self.address + self.width * self._index)

    def runs(self) -> tuple[Array, Array]:
        return _merged(self.addresses().ravel(), self.width)


def _merged(starts: Array, length: int) -> tuple[Array, Array]:
    if len(starts) == 1:
        return starts, starts + length
    starts = np.sort(starts)
    gaps = np.flatnonzero(np.diff(starts) > length)
    return starts[np.append(0, gaps + 1)], starts[np.append(gaps, -1)] + length
