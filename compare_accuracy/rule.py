"""PyPTO's dual-threshold rule: tolerances, the budget and the verdict."""

import math
from typing import NamedTuple

FAIL_FACTOR = 128
"""One error of more than this many times the allowed error fails a checkpoint."""


class Tolerance(NamedTuple):
    """An element may be off by `(|actual| + |golden|) * rtol / 2 + atol`."""

    rtol: float
    atol: float


def warn_budget(active_count: int, tolerance: Tolerance) -> int:
    """How many elements may exceed the tolerance, of those that are not zero on both sides."""
    cap = max(16, math.isqrt(active_count) // 2)
    return int(min(cap, active_count * min(tolerance)))


def holds(warn_count: int, fail_count: int, nonfinite_count: int, budget: int) -> bool:
    return warn_count <= budget and fail_count == 0 and nonfinite_count == 0
