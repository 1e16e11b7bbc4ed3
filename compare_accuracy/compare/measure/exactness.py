"""How far two results each are from the exact one, in the figures of Ascend's operator tests."""

import math
from dataclasses import astuple
from typing import NamedTuple

import numpy as np

from ...report import Errors, Precision
from ...tensors.boxes import Box
from ...tensors.dtypes import Array, DType
from ...tensors.stream import scan
from ...tensors.tensor import Tensor

_DIVISOR_GUARD = 1e-7
_FP32_FLOOR = 2.0**-14


class _Sums(NamedTuple):
    size: int = 0
    max_relative: float = 0.0
    total_relative: float = 0.0
    norm: float = 0.0


_UNBOUNDED = _Sums(1, math.inf, math.inf, math.inf)


def precision_of(actual: Tensor, golden: Tensor, exact: Tensor) -> Precision:
    """The three must have one shape and an element for each value. Their dtypes may differ."""
    floor = _floor(actual.dtype)
    ours, theirs = (_errors(side, exact, floor) for side in (actual, golden))
    # Without the floor, any error would be infinitely worse than a golden that happens to be exact.
    ratios = (a / max(b, floor) for a, b in zip(astuple(ours), astuple(theirs), strict=True))
    return Precision(ours, theirs, Errors(*ratios))


def _floor(dtype: DType) -> float:
    """Exact values below it are left out, as their relative errors are mostly cancellation."""
    return dtype.epsilon / 2 if dtype.kind == "float" and dtype.name != "fp32" else _FP32_FLOOR


def _errors(side: Tensor, exact: Tensor, floor: float) -> Errors:
    def visit(box: Box, values: Array, wanted: Array) -> _Sums:
        return _sums(values.astype(np.float64).ravel(), wanted.astype(np.float64).ravel(), floor)

    total = _Sums()
    for part in scan(side, exact, visit):
        total = _Sums(
            total.size + part.size,
            max(total.max_relative, part.max_relative),
            total.total_relative + part.total_relative,
            math.hypot(total.norm, part.norm),
        )
    if not total.size:
        return Errors(math.nan, math.nan, math.nan)
    mean_relative = total.total_relative / total.size
    return Errors(total.max_relative, mean_relative, total.norm / math.sqrt(total.size))


def _sums(values: Array, exact: Array, floor: float) -> _Sums:
    difference, magnitude = np.abs(values - exact), np.abs(exact)
    is_finite = np.isfinite(difference)
    if not np.array_equal(values[~is_finite], exact[~is_finite], equal_nan=True):
        return _UNBOUNDED
    counts = is_finite & (magnitude >= floor)
    difference, magnitude = difference[counts], magnitude[counts]
    if not (largest := float(difference.max(initial=0))):
        return _Sums(difference.size)
    relative = difference / (magnitude + _DIVISOR_GUARD)
    norm = largest * math.sqrt(np.square(difference / largest).sum())  # Squares may overflow.
    return _Sums(difference.size, float(relative.max()), float(relative.sum()), norm)
