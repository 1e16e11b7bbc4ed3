"""The cause that moves all values along an axis, as a wrong offset does."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...base.words import axis_noun, counted
from ...report import Finding
from ...tensors.boxes import row_major_tile, whole, with_axis
from ...tensors.dtypes import Array
from ...tensors.tensor import Cropped, Rolled
from ..measure.elementwise import errors_of
from .failure import Failure, passes_here_first

_WINDOW = 1 << 15
_REACH, _REACH_ALONG_ROWS = 1 << 12, 1 << 16  # How much of an axis is searched.
_MAX_MISFIT = 0.1
_MIN_BITS = 16  # Of evidence, before a match of only part of the tensor is believed.


class _Shift(NamedTuple):
    axis: int
    lag: int
    actual: Array
    golden: Array
    """The lines in which it was seen."""


class Shifts:
    """Both kinds rest on one search for likely distances."""

    def __init__(self, failure: Failure) -> None:
        self._failure = failure
        self._shape = failure.actual.shape

    @cached_property
    def _candidates(self) -> list[_Shift]:
        candidates = []
        for axis in reversed(range(len(self._shape))):
            if self._shape[axis] > 1:
                actual, golden = _lines(self._failure, axis)
                lags = _likely_lags(actual, golden, self._failure.tolerance.atol)
                candidates += [_Shift(axis, lag, actual, golden) for lag in lags]
        return candidates

    def wrapping(self) -> Finding | None:
        for axis, lag, *_ in self._candidates:
            if self._failure.passes_against(Rolled(self._failure.golden, axis, lag)):
                half = self._shape[axis] // 2
                nearest = (lag + half) % self._shape[axis] - half
                return _finding(axis, len(self._shape), nearest, wraps=True)
        return None

    def with_new_edge(self) -> Finding | None:
        """The values that come in at the edge cannot be checked, so the rest must convince."""
        for axis, lag, actual, golden in self._candidates:
            length = self._shape[axis]
            overlap = length - abs(lag)
            if (
                overlap >= min(length / 2, max(2, length / 4))
                and _has_evidence(self._failure, actual, golden, lag)
                and _overlap_passes(self._failure, axis, lag)
            ):
                return _finding(axis, len(self._shape), lag, wraps=False)
        return None


def _lines(failure: Failure, axis: int) -> tuple[Array, Array]:
    """Both sides around the worst element, as rows that run along the axis."""
    shape = failure.actual.shape
    length = min(shape[axis], _REACH_ALONG_ROWS if axis == len(shape) - 1 else _REACH)
    across = row_major_tile(with_axis(shape, axis, 1), max(1, _WINDOW // length))
    window = failure.near_worst(with_axis(across, axis, length))
    actual, golden = (
        np.moveaxis(side.values(window), axis, -1).reshape(-1, length)
        for side in (failure.actual, failure.golden)
    )
    return actual, golden


def _likely_lags(actual: Array, golden: Array, atol: float) -> Iterator[int]:
    """The k for which actual[i] best resembles golden[i + k], by cross-correlation."""
    length = actual.shape[-1]
    finite = golden[np.isfinite(golden)].astype("f8")
    centre = float(np.median(finite)) if finite.size else 0.0
    distances = np.abs(finite[finite != centre] - centre)
    spread = max(float(np.median(distances)) if distances.size else 1.0, atol)
    # arcsinh keeps a few huge values from drowning the rest.
    ours, theirs = (
        np.nan_to_num(np.arcsinh((side.astype("f8") - centre) / spread), nan=7, posinf=9, neginf=-9)
        for side in (actual, golden)
    )

    size = 1 << (2 * length - 1).bit_length()
    spectrum = (np.fft.rfft(ours, size).conj() * np.fft.rfft(theirs, size)).sum(0)
    lags = np.r_[1:length, -1:-length:-1]
    products = np.fft.irfft(spectrum, size)[lags]

    def energy_of_overlap(side: Array, lags: Array) -> Array:
        running = np.r_[0, (side * side).sum(0).cumsum()]
        return np.asarray(running[length + np.minimum(lags, 0)] - running[np.maximum(lags, 0)])

    energy = energy_of_overlap(ours, -lags) + energy_of_overlap(theirs, lags)
    misfit = 1 - 2 * products / np.maximum(energy, 1e-6)
    good = np.flatnonzero(misfit < _MAX_MISFIT)
    # Smooth values fit at many lags, so ask which fits best; sparse ones, which explains most.
    wide = good[np.abs(lags[good]) <= 0.75 * length]
    closest = wide[np.argsort(misfit[wide] + 1e-9 * np.abs(lags[wide]))[:2]]
    fullest = good[np.argsort(-energy[good])[:1]]
    yield from dict.fromkeys(int(lags[place]) for place in (*closest, *fullest))


def _has_evidence(failure: Failure, actual: Array, golden: Array, lag: int) -> bool:
    """Whether the shift mends enough of the overlap. Leaving out a bad edge is no explanation."""
    kept = slice(max(0, -lag), actual.shape[-1] - max(0, lag))
    wrong = errors_of(actual[:, kept], golden[:, kept], failure.tolerance).severity() > 1
    moved = np.roll(golden, -lag, -1)[:, kept]
    still_wrong = errors_of(actual[:, kept], moved, failure.tolerance).severity() > 1
    mended = np.count_nonzero(wrong) - 4 * np.count_nonzero(still_wrong)
    return bool(mended * min(6, math.log2(np.unique(golden).size)) >= _MIN_BITS)


def _overlap_passes(failure: Failure, axis: int, lag: int) -> bool:
    shape = failure.actual.shape

    def part(start: int) -> tuple[range, ...]:
        return with_axis(whole(shape), axis, range(start, start + shape[axis] - abs(lag)))

    actual, golden = Cropped(failure.actual, part(max(0, -lag))), failure.golden
    worst = failure.measured.worst_index
    return passes_here_first(actual, Cropped(golden, part(max(0, lag))), failure.tolerance, worst)


def _finding(axis: int, rank: int, lag: int, *, wraps: bool) -> Finding:
    noun = axis_noun(axis, rank)
    distance = counted(abs(lag), noun) if noun else f"{abs(lag)} along axis {axis}"
    rule = f"output[i] is golden[i {'+' if lag > 0 else '-'} {abs(lag)}]"
    edge, suspect = (
        (", wrapping round", "the direction of a rotation, and the order of a concat's parts")
        if wraps
        else ("", "the offset of a view or an assemble")
    )
    return Finding(
        "shift", f"The output is the golden moved by {distance}{edge}: {rule}. Check {suspect}."
    )
