"""Finds a tile among the reference's values, along any axes, with or without a factor."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from ...compare.closeness import error_between, without_masks
from ...reference.values import ReferenceValue
from ...tensors.boxes import Shape, row_major_strides
from ...tensors.dtypes import Array

MAX_ELEMENTS = 1 << 22  # Held at a time.
_ALIGNMENT = 16  # In a large tensor, tiles are taken to start at multiples of this.
_UNALIGNED_UP_TO = 1 << 17
_MAX_CANDIDATES = 1 << 15
_MAX_SURVIVORS = 6
_SLACK = 3  # One element's error, in units of the tile's.
_WITNESSES = 3


class Location(NamedTuple):
    value: ReferenceValue
    error: float
    factor: float | None = 1.0
    """The tile is the reference's values times this. None if each row has a factor of its own."""
    offset: int = 0
    strides: Shape = ()
    """Of the tile, without its axes of length 1, in the value's memory."""
    starts: Shape = ()
    """Along each of those axes. 0 where the tile reaches the end, as a slice or a tail does."""


class Tile:
    """A kernel op's output, ready to be sought."""

    def __init__(self, values: Array, noise: float) -> None:
        self.values: Array = without_masks(values).astype(np.float32, copy=False).squeeze()
        self.noise = noise
        self._sizes = np.abs(self.values)
        self._witnesses: dict[object, list[tuple[int, float]]] = {}
        self.typical = math.sqrt(float(np.square(self.values, dtype=np.float64).mean()))

    @cached_property
    def free_pivot(self) -> tuple[int, ...]:
        """The element by which it is looked up. A large one is rare."""
        return self._largest(self._sizes, 1)

    @cached_property
    def aligned_pivot(self) -> tuple[int, ...]:
        pivot = self._largest(
            self._sizes[(slice(None, None, _ALIGNMENT),) * self.values.ndim], _ALIGNMENT
        )
        if self._sizes[pivot] > self.noise * self.typical:
            return pivot
        return (*self._largest(self._sizes[..., 0], 1), 0)

    def _largest(self, sizes: Array, step: int) -> tuple[int, ...]:
        # The very largest may be one that saturates, as exp(x - max) does in every row.
        peak = sizes.max()
        if np.count_nonzero(sizes == peak) > 1 and (sizes < peak).any():
            sizes = np.where(sizes < peak, sizes, 0) if sizes[sizes < peak].any() else sizes
        return tuple(step * int(at) for at in np.unravel_index(sizes.argmax(), sizes.shape))

    def witnesses(self, pivot: tuple[int, ...], axis: int) -> list[tuple[int, float]]:
        """Other telling elements in line with the pivot, each with its distance from it."""
        if (key := (pivot, axis)) not in self._witnesses:
            line = np.moveaxis(self.values, axis, -1)[pivot[:axis] + pivot[axis + 1 :]]
            order = np.argsort(-np.abs(line))[: _WITNESSES + 1].tolist()
            places = [at for at in order if at != pivot[axis]][:_WITNESSES]
            self._witnesses[key] = [(at - pivot[axis], float(line[at])) for at in places]
        return self._witnesses[key]


class Tiles:
    """Those that are still sought. A haystack rules out most of them in one step."""

    def __init__(self, tiles: Sequence[Tile]) -> None:
        self.all, self.is_sought = tiles, np.ones(len(tiles), bool)
        rows = [
            (t.values.size, t.noise, t.typical, t.values[t.free_pivot], t.values[t.aligned_pivot])
            for t in tiles
        ]
        self.size, self.noise, self.typical, self.free, self.aligned = np.reshape(rows, (-1, 5)).T


class Haystack:
    """Values of one shape, one after the other; or a part of one that is too large to hold."""

    def __init__(
        self, values: Sequence[ReferenceValue], parts: Sequence[Array], noise: float, start: int = 0
    ) -> None:
        self.values, self._each, self.noise, self._start = values, parts[0].size, noise, start
        with np.errstate(over="ignore"):
            flat = [
                without_masks(part.astype(np.float32, copy=False).reshape(-1)) for part in parts
            ]
        self._flat = flat[0] if len(flat) == 1 else np.concatenate(flat)
        self._shape = tuple(length for length in parts[0].shape if length > 1) or (1,)
        self.size = self._flat.size
        self._is_aligned = self._flat.size > _UNALIGNED_UP_TO and self._shape[-1] >= _ALIGNMENT

    @property
    def _anchors(self) -> Array:
        return _anchors(self.size, min(self._shape[-1], self._each) if self._is_aligned else 1)

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        keys = self._flat.take(self._anchors, mode="clip")
        order = np.argsort(keys)
        return keys[order], self._anchors[order]

    def find(self, tiles: Tiles) -> Iterator[tuple[int, Location]]:
        """Each that it has, by its place among them."""
        places = np.flatnonzero(tiles.is_sought & (tiles.size <= self._each))
        if not places.size:
            return
        wanted = (tiles.aligned if self._is_aligned else tiles.free)[places]
        noise = np.maximum(tiles.noise[places], self.noise)
        margin, (keys, positions) = _margin(noise, tiles.typical[places], wanted), self._sorted
        bounds = np.array([wanted - margin, wanted, wanted + margin], keys.dtype)
        rows = np.vstack([places, keys.searchsorted(bounds)]).T
        for place, low, middle, high in rows[rows[:, 1] < rows[:, 3]].tolist():
            if high - low > _MAX_CANDIDATES:
                low = max(low, middle - _MAX_CANDIDATES // 2)
            candidates = positions[low : min(high, low + _MAX_CANDIDATES)]
            if location := self._best(tiles.all[place], candidates, is_scaled=False):
                yield place, location

    def find_scaled(self, tile: Tile) -> Location | None:
        """Any anchor can be the pivot, so this is for a few tiles only."""
        if tile.values.size > self._each:
            return None
        return self._best(tile, self._anchors, is_scaled=True)

    def _best(self, tile: Tile, positions: Array, *, is_scaled: bool) -> Location | None:
        pivot = tile.aligned_pivot if self._is_aligned else tile.free_pivot
        ways: list[tuple[Array, Shape]] = [(positions, ())]
        for axis in reversed(range(tile.values.ndim)):
            # Each row may have a factor of its own, so only the last axis can witness one.
            witnesses = [] if is_scaled and ways[0][1] else tile.witnesses(pivot, axis)
            ways = [
                (left, (stride, *strides))
                for positions, strides in ways
                for stride in self._strides_for(tile, axis, strides)
                if (
                    left := self._witnessed(tile, pivot, positions, stride, witnesses, is_scaled)
                ).size
            ]
            if not ways:
                return None
        found = (
            self._checked(tile, position - int(np.dot(pivot, strides)), strides, is_scaled)
            for positions, strides in ways
            for position in positions[:_MAX_SURVIVORS].tolist()
        )
        return min(filter(None, found), key=lambda at: (at.factor is None, at.error), default=None)

    def _strides_for(self, tile: Tile, axis: int, inner: Shape) -> Iterator[int]:
        """An axis of the value; one that it has merged; or every other element, for a rotary."""
        merged = inner[0] * tile.values.shape[axis + 1] if inner else 2
        for stride in dict.fromkeys((*row_major_strides(self._shape)[::-1], merged)):
            if stride not in inner and stride * (tile.values.shape[axis] - 1) < self._each:
                yield stride

    def _witnessed(
        self,
        tile: Tile,
        pivot: tuple[int, ...],
        positions: Array,
        stride: int,
        witnesses: list[tuple[int, float]],
        is_scaled: bool,
    ) -> Array:
        for distance, wanted in witnesses:
            there = self._flat.take(positions + distance * stride, mode="clip")
            if is_scaled:
                there = there * (tile.values[pivot] / self._flat.take(positions, mode="clip"))
            margin = _margin(max(tile.noise, self.noise), tile.typical, wanted)
            positions = positions[np.abs(there - wanted) <= margin]
            if not positions.size:
                break
        return positions

    def _checked(self, tile: Tile, offset: int, strides: Shape, is_scaled: bool) -> Location | None:
        ours = tile.values
        last = offset + sum((n - 1) * step for n, step in zip(ours.shape, strides, strict=True))
        which = offset // self._each
        if offset < 0 or last // self._each != which or last >= self._flat.size:
            return None
        width = self._flat.itemsize
        theirs = np.ndarray(
            ours.shape, self._flat.dtype, self._flat, offset * width, [s * width for s in strides]
        )
        allowed = max(tile.noise, self.noise)
        for factor in _factors(ours, theirs) if is_scaled else [np.float32(1)]:
            if (error := error_between(ours, theirs * factor)) <= allowed:
                constant = None if np.ndim(factor) else float(factor)
                start = self._start + offset % self._each
                starts = tuple(map(partial(self._start_along, start), strides, ours.shape))
                return Location(self.values[which], error, constant, start, strides, starts)
        return None

    def _start_along(self, offset: int, stride: int, length: int) -> int:
        spans = (self.values[0].size, *row_major_strides(self._shape))
        span = min(n for n in spans if n > stride * (length - 1))
        start = offset % span // stride
        return 0 if (start + length) * stride >= span else start


def _margin(noise: Any, typical: Any, wanted: Any) -> Any:
    """How far an element may be from the one that is wanted. Of numbers or of arrays."""
    return _SLACK * noise * (abs(wanted) + typical)


@lru_cache(4)
def _anchors(size: int, row: int) -> Array:
    """The positions at which a tile's pivot can lie."""
    return (np.arange(0, size, row)[:, None] + np.arange(0, row, _ALIGNMENT)).reshape(-1)


def _factors(ours: Array, theirs: Array) -> Iterator[Array]:
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    yield (ours * theirs).sum() / np.square(theirs).sum()
    if ours.ndim > 1 and ours.shape[-1] >= 2 * _WITNESSES:
        energies = np.square(theirs).sum(-1, keepdims=True)
        yield (ours * theirs).sum(-1, keepdims=True) / np.maximum(energies, 1e-300)


class Stacker:
    """A reference with a Python loop has thousands of small values from each of its lines."""

    def __init__(self, search: Callable[[Haystack], None], noise: Mapping[int, float]) -> None:
        self._search, self._noise = search, noise
        self._groups: dict[object, list[tuple[ReferenceValue, Array]]] = {}
        self._held = 0

    def add(self, value: ReferenceValue, values: Array) -> None:
        if values.size > MAX_ELEMENTS:
            start = 0
            for part in _parts(values):
                self._search(Haystack([value], [part], self._noise[value.id], start))
                start += part.size
            return
        if self._held + values.size > MAX_ELEMENTS:
            self.flush()
        key = value.site, value.op, values.shape
        self._groups.setdefault(key, []).append((value, values.astype(np.float32)))
        self._held += values.size

    def flush(self) -> None:
        for group in self._groups.values():
            values, parts = zip(*group, strict=True)
            self._search(Haystack(values, parts, max(self._noise[value.id] for value in values)))
        self._groups, self._held = {}, 0


def _parts(values: Array) -> Iterator[Array]:
    """Of a power of two of rows, so that they end where tiles do."""
    row = values.size // len(values)
    if row > MAX_ELEMENTS:
        yield from (part for rows in values for part in _parts(rows))
        return
    count = 1 << ((MAX_ELEMENTS // row).bit_length() - 1)
    yield from (values[at : at + count] for at in range(0, len(values), count))
