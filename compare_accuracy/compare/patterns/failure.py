"""A failed comparison, with the means to guess at its cause and to check the guess."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...tensors.boxes import Box, around, index_at, row_major_tile, whole
from ...tensors.dtypes import Array
from ...tensors.tensor import Tensor
from ...tensors.tolerance import Tolerance
from ..measure.counts import Measurement, Repair, passes
from ..measure.elementwise import errors_of
from ..measure.rule import warn_budget

NEAR_FACTOR = 4
"""Errors this small, in units of the tolerance, may be noise that just crossed it."""

_WINDOW = 2048
_WINDOW_COUNT = 16


@dataclass
class Sample:
    """Flat float64 values, of elements that are finite on both sides."""

    actual: Array
    golden: Array
    wrong: Array
    """Where the error is over the tolerance."""


@dataclass
class Failure:
    name: str
    actual: Tensor
    golden: Tensor
    tolerance: Tolerance
    measured: Measurement

    @property
    def budget(self) -> int:
        return warn_budget(self.measured.active_count, self.tolerance)

    def near_worst(self, tile: tuple[int, ...]) -> Box:
        return around(self.measured.worst_index, tile, self.actual.shape)

    @cached_property
    def sample(self) -> Sample:
        """All of a small tensor; of a large one, windows spread over it and one at its worst."""
        shape, size = self.actual.shape, self.actual.size
        boxes = [whole(shape)]
        if size > _WINDOW * _WINDOW_COUNT:
            tile = row_major_tile(shape, _WINDOW)
            places = (size * (2 * i + 1) // (2 * _WINDOW_COUNT) for i in range(_WINDOW_COUNT))
            boxes = [around(index_at(boxes[0], place), tile, shape) for place in places]
            boxes = list(dict.fromkeys([self.near_worst(tile), *boxes]))
        actual, golden = (
            np.concatenate([side.values(box).reshape(-1) for box in boxes])
            for side in (self.actual, self.golden)
        )
        wrong = errors_of(actual, golden, self.tolerance).ratio > 1
        finite = np.isfinite(actual) & np.isfinite(golden)
        return Sample(actual[finite].astype("f8"), golden[finite].astype("f8"), wrong[finite])

    def passes_with(self, repair: Repair, *, whole_rows: bool = False) -> bool:
        """Whether the rule holds for the whole tensor once a supposed fault is undone."""
        return passes(self.actual, self.golden, self.tolerance, repair, whole_rows=whole_rows)

    def passes_against(self, golden: Tensor) -> bool:
        """Whether the rule holds against a rearranged golden."""
        return passes_here_first(self.actual, golden, self.tolerance, self.measured.worst_index)


def passes_here_first(
    actual: Tensor, golden: Tensor, tolerance: Tolerance, index: tuple[int, ...]
) -> bool:
    """Like `passes`, but a look around one element spares most wrong guesses a long read."""
    if actual.size > _WINDOW * _WINDOW_COUNT:
        box = around(index, row_major_tile(actual.shape, _WINDOW), actual.shape)
        errors = errors_of(actual.values(box), golden.values(box), tolerance)
        if np.count_nonzero(errors.severity() > 1) > warn_budget(actual.size, tolerance):
            return False
    return passes(actual, golden, tolerance)
