"""Says when a pass proves less than it seems."""

import math
from collections.abc import Iterator

from ..base.words import counted, index_text, number, round_up, tol_flag
from ..report import Finding
from ..tensors.dtypes import DType
from ..tensors.tensor import Tensor, zeros_like
from ..tensors.tolerance import FAIL_FACTOR, Tolerance
from .measure.counts import Measurement, measure, passes
from .measure.rule import warn_budget
from .pairs import Pair

OUTLIER_FACTOR = 8
_MAX_RELATIVE_L2 = 0.02  # Honest drift in bf16 is about a tenth of this.


def notices(pair: Pair, measured: Measurement) -> tuple[Finding, ...]:
    if measured.size == 0:
        return (Finding("empty", "There are no elements, so nothing was checked."),)
    if measured.active_count == 0:
        return (Finding("all_zero", "Both sides are all zero. Test with inputs that reach it."),)
    return tuple(_of_values(pair, measured))


def _of_values(pair: Pair, measured: Measurement) -> Iterator[Finding]:
    name, golden, dtype = pair.label.name, pair.golden, pair.actual.dtype
    tolerance = pair.allowance.tolerance
    if pair.allowance.ulp is not None:
        pass  # A number of steps fits values of any size.
    elif _zeros_would_pass(golden, tolerance, measured):
        yield _loose("An all-zero output would pass too", pair, measured)
    elif (size := measured.relative_l2 or 0) > _largest_honest_error(dtype, measured):
        yield _loose(f"It passes with a relative L2 error of {size:.1%}", pair, measured)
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
    if measured.worst_ratio > OUTLIER_FACTOR and pair.allowance.ulp is None:
        yield Finding(
            "tolerated_outliers",
            f"The budget let {counted(measured.warn_count, 'error')} through; the worst, at "
            f"{index_text(measured.worst_index)}, is {number(measured.worst_ratio)} times the "
            "tolerance.",
        )
    if measured.shared_nan_count:
        places = counted(measured.shared_nan_count, "place")
        yield Finding("shared_nan", f"Both sides have NaN in {places}. Check the test's inputs.")


def _loose(reason: str, pair: Pair, measured: Measurement) -> Finding:
    dtype = pair.actual.dtype
    rtol = max(dtype.tolerance.rtol, round_up(min(dtype.epsilon, 0.25), 1))
    typical = math.sqrt(measured.golden_energy / measured.active_count)
    fitting = Tolerance(rtol, round_up(typical * rtol, 1) if typical < math.inf else 0.0)
    flag = tol_flag(pair.label.name, fitting)
    return Finding("loose_tolerance", f"{reason}, so use a tolerance that fits the values: {flag}")


def _largest_honest_error(dtype: DType, measured: Measurement) -> float:
    """Relative L2. An integer's step is 1, whatever its size."""
    step = dtype.epsilon
    if dtype.kind != "float" and measured.golden_energy:
        step = math.sqrt(measured.active_count / measured.golden_energy)
    return max(_MAX_RELATIVE_L2, 2 * step)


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
