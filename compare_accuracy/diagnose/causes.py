"""Tries each explanation of a failure, the simplest first."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..measure import passes
from ..report import Finding
from ..rule import Tolerance
from ..words import number, round_up, tol_flag
from .casts import rounded, wrapped
from .failure import NEAR_FACTOR, Failure
from .linear import scale_or_offset
from .moves import reordered, transposed
from .places import Places
from .shifts import Shifts
from .unmatched import nonfinite


def causes(failure: Failure) -> tuple[Finding, ...]:
    """At most one explanation, which accounts for the whole failure, and NaN or Inf if seen."""
    places, shifts = Places(failure), Shifts(failure)
    explanations: list[Callable[[], Finding | None]] = [
        places.unwritten,
        partial(scale_or_offset, failure),
        partial(transposed, failure),
        shifts.wrapping,
        partial(rounded, failure),
        partial(wrapped, failure),
        partial(reordered, failure),
        # These three check only part of the tensor, or check it more loosely.
        shifts.with_new_edge,
        places.region,
        partial(near_miss, failure),
    ]
    with np.errstate(all="ignore"):
        cause = next(filter(None, (explain() for explain in explanations)), None)
        return tuple(filter(None, (cause, nonfinite(failure))))


def near_miss(failure: Failure) -> Finding | None:
    worst = failure.tally.worst_ratio
    if failure.tally.nonfinite_count or worst > NEAR_FACTOR:
        return None
    wider = Tolerance(*(round_up(value * worst * 1.001, 2) for value in failure.tolerance))
    if not passes(failure.actual, failure.golden, wider):
        return None
    return Finding(
        "near_miss",
        f"The worst error is only {number(worst)} times the tolerance, as rounding in another "
        f"order would give. If so, it passes with {tol_flag(failure.name, wider)}",
    )
