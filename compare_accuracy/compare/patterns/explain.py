"""Tries each explanation of a failure, the simplest first."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ...base.words import number, round_up, tol_flag
from ...report import Finding
from ...tensors.tolerance import Tolerance
from ..measure.counts import passes
from .axes import AlongAxes
from .blocks import WrongBlocks
from .casts import rounded, wrapped
from .failure import NEAR_FACTOR, Failure
from .layouts import layout
from .linear import scale_or_offset
from .moves import reordered, transposed
from .noise import noise
from .shifts import Shifts
from .unmatched import nonfinite


class Explanation(NamedTuple):
    cause: Finding | None
    """It accounts for the whole failure."""
    nonfinite: Finding | None
    makes_nonfinite: bool
    """Whether the actual side has NaN or Inf that the golden lacks."""


def explain(failure: Failure) -> Explanation:
    blocks, shifts, axes = WrongBlocks(failure), Shifts(failure), AlongAxes(failure)
    with np.errstate(all="ignore"):
        cause = _first(
            blocks.unwritten,
            partial(scale_or_offset, failure),
            partial(transposed, failure),
            shifts.wrapping,
            partial(rounded, failure),
            partial(wrapped, failure),
            partial(reordered, failure),
            partial(layout, failure),
            axes.everywhere,
            # These check only part of the tensor, or check it more loosely.
            shifts.with_new_edge,
            partial(blocks.region, _cause_in_region),
            axes.anywhere,
            partial(near_miss, failure),
            partial(noise, failure),
        )
        return Explanation(cause, *nonfinite(failure))


def _cause_in_region(failure: Failure) -> Finding | None:
    return _first(
        partial(scale_or_offset, failure),
        partial(transposed, failure),
        Shifts(failure).wrapping,
        partial(rounded, failure),
        AlongAxes(failure).anywhere,
    )


def _first(*attempts: Callable[[], Finding | None]) -> Finding | None:
    return next(filter(None, (attempt() for attempt in attempts)), None)


def near_miss(failure: Failure) -> Finding | None:
    worst = failure.measured.worst_ratio
    if failure.measured.nonfinite_count or worst > NEAR_FACTOR:
        return None
    wider = Tolerance(*(round_up(value * worst * 1.001, 2) for value in failure.tolerance))
    if not passes(failure.actual, failure.golden, wider):
        return None
    return Finding(
        "near_miss",
        f"The worst error is only {number(worst)} times the tolerance, as rounding in another "
        f"order would give. If so, it passes with {tol_flag(failure.name, wider)}",
    )
