"""Tries each explanation of a failure, the simplest first."""

from collections.abc import Callable

import numpy as np

from ..measure import passes
from ..report import Finding
from ..rule import Tolerance
from ..words import number, round_up, tol_flag
from . import casts, linear, moves, places, shifts, unmatched
from .failure import Failure

NEAR_FACTOR = 4


def causes(failure: Failure) -> tuple[Finding, ...]:
    """At most one explanation, which accounts for the whole failure, and NaN or Inf if seen."""
    located = places.Places(failure)
    explanations: list[Callable[[Failure], Finding | None]] = [
        lambda _: located.unwritten(),
        linear.scale_or_offset,
        moves.transposed,
        shifts.shifted,
        casts.rounded,
        casts.wrapped,
        moves.reordered,
        lambda _: located.region(),
        near_miss,
    ]
    with np.errstate(all="ignore"):
        cause = next(filter(None, (explain(failure) for explain in explanations)), None)
        return tuple(filter(None, (cause, unmatched.nonfinite(failure))))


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
