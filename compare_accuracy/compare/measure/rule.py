"""PyPTO's dual-threshold rule: the budget and the verdict."""

import math

from ...tensors.tolerance import Tolerance


def warn_budget(active_count: int, tolerance: Tolerance) -> int:
    """How many elements may exceed the tolerance, of those that are not zero on both sides."""
    cap = max(16, math.isqrt(active_count) // 2)
    return int(min(cap, active_count * min(tolerance)))


def counts_pass(warn_count: int, fail_count: int, nonfinite_count: int, budget: int) -> bool:
    return warn_count <= budget and fail_count == 0 and nonfinite_count == 0
