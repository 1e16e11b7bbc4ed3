"""Walks two tensors of one shape side by side, in bounded memory, on the cores we may use.

A *slab* is read from each side at once and is one thread's task. It is decoded and visited in
*chunks* that fit the CPU's cache. Neither depends on the number of threads, and results come
in order, so every figure is the same for any number of them.
"""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from ..base import progress
from .boxes import Box, Shape, inside, row_major_tile, shape_of, size_of, slices, tiles, whole
from .dtypes import Array
from .tensor import InMemory, Tensor

T = TypeVar("T")

CHUNK = 1 << 17
SLAB = 1 << 20
_MAX_THREADS = 8  # Beyond this, threads mostly wait for the interpreter's lock.
_MEMORY = 96 << 20  # For all threads together.
_CHUNK_MEMORY = 8 << 20  # Room for one thread's temporary arrays.


def scan(
    actual: Tensor,
    golden: Tensor,
    visit: Callable[[Box, Array, Array], T],
    *,
    whole_rows: bool = False,
) -> Iterator[T]:
    """Yield `visit(box, actual values, golden values)` for boxes that cover the tensors.

    With `whole_rows`, no box splits the last axis, which must then be at most SLAB long.
    """
    shape = actual.shape
    if actual.size == 0:
        return
    row = shape[-1] if whole_rows else 1

    def visit_slab(slab: Box) -> list[T]:
        actual_slab, golden_slab = actual.read(slab), golden.read(slab)
        with np.errstate(all="ignore"):
            return [
                visit(
                    inside(slab, chunk),
                    actual.dtype.decode(actual_slab[slices(chunk)]),
                    golden.dtype.decode(golden_slab[slices(chunk)]),
                )
                for chunk in tiles(shape_of(slab), row_major_tile(shape_of(slab), max(CHUNK, row)))
            ]

    if actual.size > CHUNK:
        _keep_freed_memory()
    if actual.size <= SLAB:
        yield from visit_slab(whole(shape))
        return

    slab = _slab_shape(shape, row, actual.strides, golden.strides)
    widths = actual.dtype.stored.itemsize + golden.dtype.stored.itemsize
    per_thread = math.prod(slab) * widths + _CHUNK_MEMORY * max(1, row // CHUNK)
    threads = max(1, min(usable_cores(), _MAX_THREADS, _MEMORY // per_thread))
    done = 0
    for box, results in _in_threads(visit_slab, tiles(shape, slab), threads):
        done += size_of(box)
        progress.announce("elements", done, actual.size)
        yield from results


def held(tensor: Tensor) -> Tensor:
    """A small tensor is read just once, however often it is looked at."""
    if not 0 < tensor.size <= CHUNK:
        return tensor
    return InMemory(tensor.read(whole(tensor.shape)), tensor.dtype)


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _keep_freed_memory() -> None:
    """Make numpy's temporary arrays reuse the same warm pages from chunk to chunk.

    glibc hands freed blocks back to the kernel until it has seen a large one freed. This one
    is never touched, so it takes no memory.
    """
    np.empty(24 << 20, np.uint8)


def _slab_shape(shape: Shape, row: int, *layouts: Shape) -> Shape:
    """A tile that lies in long runs in both files, even if one of them is transposed."""
    tile = [*[1] * (len(shape) - 1), row]
    inner_first = range(len(shape))[::-1]
    orders = [sorted(inner_first, key=strides.__getitem__) for strides in layouts]

    def run_and_open_axis(order: list[int]) -> tuple[int, int]:
        axis = next(axis for axis in order if tile[axis] < shape[axis])
        return math.prod(tile[inner] for inner in order[: order.index(axis) + 1]), axis

    while 2 * math.prod(tile) <= SLAB:
        _, axis = min(map(run_and_open_axis, orders))
        tile[axis] = min(2 * tile[axis], shape[axis])
    return tuple(tile)


def _in_threads(
    work: Callable[[Box], T], boxes: Iterable[Box], threads: int
) -> Iterator[tuple[Box, T]]:
    """Work only a little ahead of the caller, so that an early exit or Ctrl-C is quick."""
    from concurrent.futures import Future, ThreadPoolExecutor

    pending: deque[tuple[Box, Future[T]]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for box in boxes:
            pending.append((box, pool.submit(work, box)))
            if len(pending) > 2 * threads:
                first, future = pending.popleft()
                yield first, future.result()
        for box, future in pending:
            yield box, future.result()
    finally:
        pool.shutdown(cancel_futures=True)
