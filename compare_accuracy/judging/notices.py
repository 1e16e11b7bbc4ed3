"""Says when a pass proves less than it seems."""

import math
from collections.abc import Iterator

from ..base.words import counted, index_text, number, round_up, tol_flag
from ..measuring.measure import Measurement, measure, passes
from ..measuring.rule import warn_budget
from ..report import Finding
from ..tensors.tensor import Tensor, zeros_like
from ..tensors.tolerance import FAIL_FACTOR, Tolerance
from .pairs import Pair

OUTLIER_FACTOR = 8


def notices(pair: Pair, measured: Measurement) -> tuple[Finding, ...]:
    if measured.size == 0:
        return (Finding("empty", "There are no elements, so nothing was checked."),)
    if measured.active_count == 0:
        return (Finding("all_zero", "Both sides are all zero. Test with inputs that reach it."),)
    return tuple(_of_values(pair, measured))


def _of_values(pair: Pair, measured: Measurement) -> Iterator[Finding]:
    name, golden, dtype = pair.label.name, pair.golden, pair.actual.dtype
    tolerance = pair.allowance.tolerance
    if _zeros_would_pass(golden, tolerance, measured):
        rtol = max(dtype.tolerance.rtol, round_up(min(dtype.epsilon, 0.25), 1))
        typical = math.sqrt(measured.golden_energy / measured.active_count)
        fitting = Tolerance(rtol, round_up(typical * rtol, 1) if typical < math.inf else 0.0)
        yield Finding(
            "loose_tolerance",
            "An all-zero output would pass too, so use a tolerance that fits the values: "
            + tol_flag(name, fitting),
        )
    elif (
        dtype.kind == "int"
        and dtype.bits > 8
        and measured.max_abs_diff
        and pair.allowance.is_blanket
    ):
        yield Finding(
            "loose_tolerance",
            f"These integers differ by up to {measured.max_abs_diff:.0f} and pass only by "
            f"{pair.allowance.source}. If they are indices, compare them exactly: "
            + tol_flag(name, dtype.tolerance),
        )
    if measured.worst_ratio > OUTLIER_FACTOR:
        yield Finding(
            "tolerated_outliers",
            f"The budget let {counted(measured.warn_count, 'error')} through; the worst, at "
            f"{index_text(measured.worst_index)}, is {number(measured.worst_ratio)} times the "
            "tolerance.",
        )
    if measured.shared_nan_count:
        places = counted(measured.shared_nan_count, "place")
        yield Finding("shared_nan", f"Both sides have NaN in {places}. Check the test's inputs.")


def _zeros_would_pass(golden: Tensor, tolerance: Tolerance, measured: Measurement) -> bool:
    def largest_square(factor: int) -> float:
        """Of a golden value that is within `factor` times the tolerance of zero."""
        room = 1 - factor * tolerance.rtol / 2
        largest = factor * tolerance.atol / room if room > 0 else math.inf
        return largest * largest

    # The golden's energy nearly always rules it out without another look at the values.
    limit = measured.active_count * largest_square(1)
    if budget := warn_budget(measured.active_count, tolerance):
        limit += budget * largest_square(FAIL_FACTOR)
    if measured.golden_energy > 1.01 * limit:
        return False
    zeros = zeros_like(golden)
    if not passes(zeros, golden, tolerance):
        return False
    return measured.golden_energy > 0 or measure(zeros, golden, tolerance).active_count > 0
