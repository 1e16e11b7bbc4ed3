"""The cause that leaves the golden's values in another order of axes or blocks."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...base.words import shape_text
from ...report import Finding
from ...tensors.boxes import Shape, box_at, row_major_strides
from ...tensors.tensor import Permuted
from ..measure.elementwise import errors_of
from .failure import Failure, passes_here_first

_MAX_PERMUTED_RANK = 5
_LEAST_BLOCK, _MAX_BLOCK = 4, 1024
_NZ_BYTES, _NZ_ROWS = 32, 16  # The cube unit's fractal is 16 rows of 32 bytes.
_MAX_ENERGY_CHANGE = 0.1
_MIN_WRONG = 8


class _Layout(NamedTuple):
    split: Shape
    axes: tuple[int, ...]
    words: str
    """Completes "The output holds the golden's values ..."."""


def layout(failure: Failure) -> Finding | None:
    actual, golden, measured = failure.actual, failure.golden, failure.measured
    change = abs(measured.actual_energy - measured.golden_energy)
    if measured.warn_count < _MIN_WRONG or change > _MAX_ENERGY_CHANGE * measured.golden_energy:
        return None
    position = int(np.dot(measured.worst_index, row_major_strides(actual.shape)))
    worst = actual.values(box_at(measured.worst_index, (1,) * len(actual.shape)))
    for split, axes, words in _layouts(actual.shape, actual.dtype.bits):
        moved = Permuted(golden.reshaped(split), axes)
        index = tuple(map(int, np.unravel_index(position, moved.shape)))
        there = moved.values(box_at(index, (1,) * len(index)))
        if errors_of(worst, there, failure.tolerance).severity()[0] <= 1 and passes_here_first(
            actual.reshaped(moved.shape), moved, failure.tolerance, index
        ):
            return Finding(
                "layout",
                f"The output holds the golden's values {words}. Check the tensors' formats, and "
                "for a reshape where a transpose is needed.",
            )
    return None


def _layouts(shape: Shape, bits: int) -> Iterator[_Layout]:
    if len(shape) < 2:
        return
    *batch, rows, columns = shape
    count = int(np.prod(batch))
    for width in dict.fromkeys((8 * _NZ_BYTES // bits, _NZ_ROWS)):
        if columns % width == 0 and columns > width:
            blocks = columns // width
            nz = f"NZ order, in blocks of {width} columns"
            yield _Layout((count, rows, blocks, width), (0, 2, 1, 3), f"in {nz}")
            yield _Layout((count, blocks, rows, width), (0, 2, 1, 3), f"as if they had {nz}")

    if len(shape) <= _MAX_PERMUTED_RANK:
        for axes in list(itertools.permutations(range(len(shape))))[1:]:
            yield _Layout(shape, axes, f"with the axes in the order {axes}")
    for width in _block_lengths(columns):
        for split in ((rows, columns // width, width), (columns // width, rows, width)):
            words = f"as {shape_text(split)}, with the first two of those axes swapped"
            yield _Layout((count, *split), (0, 2, 1, 3), words)
    for height in _block_lengths(rows):
        words = f"with the rows as {rows // height}x{height}, and those two axes swapped"
        yield _Layout((count, rows // height, height, columns), (0, 2, 1, 3), words)
        for width in _block_lengths(columns) if height % _LEAST_BLOCK == 0 else ():
            if width % _LEAST_BLOCK == 0:
                split_twice = (count, rows // height, height, columns // width, width)
                yield _Layout(split_twice, (0, 1, 3, 2, 4), f"block by block, in {height}x{width}")


def _block_lengths(length: int) -> list[int]:
    return [n for n in range(2, min(length // 2, _MAX_BLOCK) + 1) if length % n == 0]
