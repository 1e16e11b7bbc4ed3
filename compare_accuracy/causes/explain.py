"""Tries each explanation of a failure, the simplest first."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..base.words import number, round_up, tol_flag
from ..measuring.measure import passes
from ..report import Finding
from ..tensors.tolerance import Tolerance
from .blocks import WrongBlocks
from .casts import rounded, wrapped
from .failure import NEAR_FACTOR, Failure
from .linear import scale_or_offset
from .moves import reordered, transposed
from .shifts import Shifts
from .unmatched import nonfinite


class Explanation(NamedTuple):
    findings: tuple[Finding, ...]
    makes_nonfinite: bool
    """Whether the actual side has NaN or Inf that the golden lacks."""


def explain(failure: Failure) -> Explanation:
    """At most one explanation, which accounts for the whole failure, and NaN or Inf if seen."""
    blocks, shifts = WrongBlocks(failure), Shifts(failure)
    explanations: list[Callable[[], Finding | None]] = [
        blocks.unwritten,
        partial(scale_or_offset, failure),
        partial(transposed, failure),
        shifts.wrapping,
        partial(rounded, failure),
        partial(wrapped, failure),
        partial(reordered, failure),
        # These three check only part of the tensor, or check it more loosely.
        shifts.with_new_edge,
        blocks.region,
        partial(near_miss, failure),
    ]
    with np.errstate(all="ignore"):
        cause = next(filter(None, (attempt() for attempt in explanations)), None)
        unmatched, makes_nonfinite = nonfinite(failure)
    return Explanation(tuple(filter(None, (cause, unmatched))), makes_nonfinite)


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
