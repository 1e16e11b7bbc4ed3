"""Says when a pass proves less than it seems."""

import math
from collections.abc import Iterator

from .measure import Tally, measure, passes
from .report import Checkpoint, Finding
from .rule import FAIL_FACTOR, Tolerance, warn_budget
from .tensor import Tensor, zeros_like
from .words import counted, index_text, number, round_up, tol_flag

OUTLIER_FACTOR = 8


def notices(
    checkpoint: Checkpoint, golden: Tensor, tolerance: Tolerance, tally: Tally
) -> tuple[Finding, ...]:
    if golden.size == 0:
        return (Finding("empty", "There are no elements, so nothing was checked."),)
    if tally.active_count == 0:
        return (Finding("all_zero", "Both sides are all zero. Test with inputs that reach it."),)
    return tuple(_of_values(checkpoint, golden, tolerance, tally))


def _of_values(
    checkpoint: Checkpoint, golden: Tensor, tolerance: Tolerance, tally: Tally
) -> Iterator[Finding]:
    dtype = golden.dtype
    if _zeros_would_pass(golden, tolerance, tally):
        rtol = max(dtype.tolerance.rtol, round_up(min(dtype.epsilon, 0.25), 1))
        typical = math.sqrt(tally.golden_energy / tally.active_count)
        fitting = Tolerance(rtol, round_up(typical * rtol, 1) if typical < math.inf else 0.0)
        yield Finding(
            "loose_tolerance",
            "An all-zero output would pass too, so use a tolerance that fits the values: "
            + tol_flag(checkpoint.name, fitting),
        )
    elif (
        dtype.kind == "int"
        and dtype.bits > 8
        and tally.max_abs_diff
        and any(flag in (checkpoint.tolerance_source or "") for flag in ("--rtol", "--atol"))
    ):
        yield Finding(
            "loose_tolerance",
            f"These integers differ by up to {tally.max_abs_diff:.0f} and pass only by "
            f"{checkpoint.tolerance_source}. If they are indices, compare them exactly: "
            + tol_flag(checkpoint.name, dtype.tolerance),
        )
    if tally.worst_ratio > OUTLIER_FACTOR:
        yield Finding(
            "tolerated_outliers",
            f"The budget let {counted(tally.warn_count, 'error')} through; the worst, at "
            f"{index_text(tally.worst_index)}, is {number(tally.worst_ratio)} times the tolerance.",
        )
    if tally.shared_nan_count:
        places = counted(tally.shared_nan_count, "place")
        yield Finding("shared_nan", f"Both sides have NaN in {places}. Check the test's inputs.")


def _zeros_would_pass(golden: Tensor, tolerance: Tolerance, tally: Tally) -> bool:
    def largest_square(factor: int) -> float:
        """Of a golden value that is within `factor` times the tolerance of zero."""
        room = 1 - factor * tolerance.rtol / 2
        largest = factor * tolerance.atol / room if room > 0 else math.inf
        return largest * largest

    # The golden's energy nearly always rules it out without another look at the values.
    limit = tally.active_count * largest_square(1)
    if budget := warn_budget(tally.active_count, tolerance):
        limit += budget * largest_square(FAIL_FACTOR)
    if tally.golden_energy > 1.01 * limit:
        return False
    zeros = zeros_like(golden)
    if not passes(zeros, golden, tolerance):
        return False
    return tally.golden_energy > 0 or measure(zeros, golden, tolerance).active_count > 0
