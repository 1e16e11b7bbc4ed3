"""The error of each element of a chunk, exactly as the rule defines it.

Most chunks are screened in float32, and only the elements that lie too near a threshold are
decided in float64. A chunk whose values float32 arithmetic could overflow or underflow goes
to float64 whole. Callers silence numpy's floating-point warnings.
"""

from typing import NamedTuple

import numpy as np

from ...tensors.dtypes import Array
from ...tensors.tolerance import FAIL_FACTOR, Tolerance

_THRESHOLDS = (1, FAIL_FACTOR)
_MARGIN = 1e-5  # The screen rounds seven times, each by at most 6e-8.
_SMALL, _LARGE = 1e-15, 1e15  # Products and squares of these stay normal in float32.


class ElementErrors(NamedTuple):
    """Flat arrays. Where either side is NaN or infinite, both count as zero here."""

    actual: Array
    golden: Array
    difference: Array
    magnitude: Array
    """|actual| + |golden|"""
    ratio: Array
    """The difference over the allowed one. Exact in how it compares with 1 and FAIL_FACTOR."""
    worst: int
    """The position of the largest ratio."""
    nonfinite: Array | None = None
    """Where a NaN or an infinity is not matched by the other side, if the chunk has any."""
    set_aside_count: int = 0
    shared_nan_count: int = 0

    def severity(self) -> Array:
        """The ratio, but infinite for an unmatched NaN or infinity."""
        if self.nonfinite is None:
            return self.ratio
        infinity = np.array(np.inf, self.ratio.dtype).view(f"u{self.ratio.itemsize}")
        return np.asarray(self.ratio + (self.nonfinite * infinity).view(self.ratio.dtype))


def errors_of(actual: Array, golden: Array, tolerance: Tolerance) -> ElementErrors:
    actual, golden = actual.reshape(-1), golden.reshape(-1)
    if actual.dtype != golden.dtype:
        actual, golden = actual.astype(np.float64), golden.astype(np.float64)
    if actual.dtype.kind != "f":
        return _of_long_integers(actual, golden, tolerance)

    magnitude = np.abs(actual)
    magnitude += np.abs(golden)
    peak = float(magnitude.max())
    if not peak < np.inf and not (finite := np.isfinite(actual) & np.isfinite(golden)).all():
        return _with_nonfinite(actual, golden, finite, tolerance)
    if actual.dtype == np.float32 and _can_screen(peak, tolerance):
        return _screened(actual, golden, magnitude, tolerance)
    return _in_float64(actual, golden, tolerance)


def _can_screen(peak: float, tolerance: Tolerance) -> bool:
    values_fit = peak == 0 or _SMALL < peak < _LARGE
    return values_fit and _SMALL < tolerance.atol < _LARGE and tolerance.rtol < _LARGE


def _screened(
    actual: Array, golden: Array, magnitude: Array, tolerance: Tolerance
) -> ElementErrors:
    difference = actual - golden
    np.abs(difference, out=difference)
    allowed = magnitude * np.float32(tolerance.rtol / 2)
    allowed += np.float32(tolerance.atol)
    ratio = np.divide(difference, allowed, out=allowed)
    worst = int(ratio.argmax())

    for threshold in _THRESHOLDS:
        low, high = threshold * (1 - _MARGIN), threshold * (1 + _MARGIN)
        if ratio[worst] > low and (near := np.flatnonzero((ratio > low) & (ratio < high))).size:
            over = _in_float64(actual[near], golden[near], tolerance).ratio > threshold
            ratio[near] = np.where(over, high, np.minimum(ratio[near], threshold))
            worst = int(ratio.argmax())
    return ElementErrors(actual, golden, difference, magnitude, ratio, worst)


def _in_float64(actual: Array, golden: Array, tolerance: Tolerance) -> ElementErrors:
    actual, golden = actual.astype(np.float64, copy=False), golden.astype(np.float64, copy=False)
    difference, magnitude = np.abs(actual - golden), np.abs(actual) + np.abs(golden)
    ratio = _ratio(difference, magnitude * tolerance.rtol / 2 + tolerance.atol)
    if magnitude.max() > 1e300:
        # Scaling by a power of two changes no rounding, and keeps the sums finite.
        huge, shrink = np.flatnonzero(magnitude > 1e300), 2.0**-64
        shrunk = Tolerance(tolerance.rtol, tolerance.atol * shrink)
        ratio[huge] = _in_float64(actual[huge] * shrink, golden[huge] * shrink, shrunk).ratio
    return ElementErrors(actual, golden, difference, magnitude, ratio, int(ratio.argmax()))


def _of_long_integers(actual: Array, golden: Array, tolerance: Tolerance) -> ElementErrors:
    # The subtraction may wrap round, but its bits are right when read as unsigned.
    difference = (np.maximum(actual, golden) - np.minimum(actual, golden)).view(np.uint64)
    magnitude = np.abs(actual.astype(np.float64)) + np.abs(golden.astype(np.float64))
    allowed = magnitude * tolerance.rtol / 2 + tolerance.atol
    ratio = _ratio(difference.astype(np.float64), allowed)
    for threshold in _THRESHOLDS:
        # float64 may have rounded a difference onto the threshold, though never past it.
        for tie in np.flatnonzero((ratio == threshold) & (difference > np.uint64(1 << 53))):
            if difference.item(tie) > allowed.item(tie) * threshold:
                ratio[tie] = threshold * (1 + _MARGIN)
    return ElementErrors(actual, golden, difference, magnitude, ratio, int(ratio.argmax()))


def _ratio(difference: Array, allowed: Array) -> Array:
    """No difference where none is allowed (0/0) is no error."""
    return np.asarray(np.fmax(difference / allowed, 0.0))


def _with_nonfinite(
    actual: Array, golden: Array, finite: Array, tolerance: Tolerance
) -> ElementErrors:
    shared_nan = np.isnan(actual) & np.isnan(golden)
    errors = errors_of(zero_unless(actual, finite), zero_unless(golden, finite), tolerance)
    return errors._replace(
        nonfinite=~(finite | shared_nan | (actual == golden)),
        set_aside_count=finite.size - int(np.count_nonzero(finite)),
        shared_nan_count=int(np.count_nonzero(shared_nan)),
    )


def zero_unless(values: Array, where: Array) -> Array:
    """`np.where(where, values, 0)`, but ten times as fast on an irregular mask."""
    return np.asarray(values.view(f"u{values.itemsize}") * where).view(values.dtype)
