"""Causes that change every value alike: a constant factor, or a constant added."""

import math
from typing import NamedTuple

import numpy as np

from ...base.words import number
from ...report import Finding
from ...tensors.boxes import Box
from ...tensors.dtypes import Array, DType, finite_range, least_step
from .constants import simple_form
from .failure import Failure

_MIN_EVIDENCE = 3  # A line can be drawn through any two values.
_MAX_LEFT_OVER = 0.25  # Of the error's energy. More would be a cure by luck.
_MIN_COSINE = 0.9
_MAX_UNEXPLAINED = 0.02  # Beyond rounding: of the error, and of how the values vary.
_FLAT = 1e-4  # Of the error, for values that do not vary.
_OUTLIER_SIGMAS = 4  # Residuals beyond this are left out of a fit; and so far it may be off.
_EXACT_INTEGERS = 2**52  # Beyond this, float64 would hide the errors.
_COARSE_STEPS = (1e-4, 0.5)  # Finer dtypes need no slack, and coarser ones would pass anything.


class _Fit(NamedTuple):
    left_over: float
    is_scale: bool
    constant: float
    doubt: float
    """The true constant lies within this of the fitted one."""


def scale_or_offset(failure: Failure) -> Finding | None:
    sample, dtype = failure.sample, failure.actual.dtype
    if dtype.kind == "bool" or np.count_nonzero(sample.wrong) < _MIN_EVIDENCE:
        return None
    actual, golden = sample.actual, sample.golden
    if dtype.kind == "int" and max(np.abs(actual).max(), np.abs(golden).max()) > _EXACT_INTEGERS:
        return None

    # A saturated value says nothing about the constant.
    low, high = finite_range(dtype)
    free = (actual < high) & (actual > low) & (golden < high) & (golden > low)
    fits = [_fit(failure, actual[free], golden[free], is_scale) for is_scale in (True, False)]
    # On a constant golden both fit perfectly, and a scale is the likelier fault.
    for fit in sorted(filter(None, fits), key=lambda fit: round(fit.left_over, 9)):
        plain = (fit.constant, "")
        for constant, form in filter(None, (simple_form(fit.constant, fit.doubt), plain)):
            line = (constant, 0.0) if fit.is_scale else (1.0, constant)
            if _passes_as(failure, *line):
                return _finding(fit.is_scale, constant, form)
    return None


def _fit(failure: Failure, actual: Array, golden: Array, is_scale: bool) -> _Fit | None:
    """Least squares, with each error in units of the noise that its element may have."""
    dtype, (rtol, atol) = failure.actual.dtype, failure.tolerance
    noise = (np.abs(actual) + np.abs(golden)) * max(rtol, dtype.epsilon) / 2
    noise += max(atol, 1.0 if dtype.kind == "int" else 1e-300)
    error, lever = (actual - golden) / noise, (golden if is_scale else 1.0) / noise
    if np.count_nonzero(lever * error) < _MIN_EVIDENCE:
        return None

    change = float((error * lever).sum() / (lever * lever).sum())
    rest = error - change * lever
    left_over = float((rest * rest).sum() / (error * error).sum())
    if not left_over < _MAX_LEFT_OVER:
        return None
    # The few outliers that the budget allows should not bend the constant.
    calm = rest * rest <= _OUTLIER_SIGMAS**2 * (rest * rest).mean()
    weight = float((lever * lever)[calm].sum())
    if not weight > 0:
        return None
    change = float((error * lever)[calm].sum()) / weight
    rest = (error - change * lever)[calm]
    doubt = _OUTLIER_SIGMAS * math.sqrt(float((rest * rest * lever[calm] ** 2).sum())) / weight

    constant = change + is_scale
    expected = golden * constant if is_scale else golden + constant
    if not leaves_only_rounding(dtype, actual[calm], golden[calm], expected[calm]):
        return None
    if is_scale and not abs(_cosine(actual / noise, lever)) > _MIN_COSINE:
        return None  # A factor near 0 "explains" any output that is much smaller than the golden.
    if dtype.kind == "int" and is_scale:
        low, high = _factors_within_rounding(np.abs(actual[calm]), np.abs(golden[calm]))
        if low <= high < math.inf:
            constant, doubt = math.copysign((low + high) / 2, constant), (high - low) / 2
    elif dtype.kind == "int":
        constant = round(constant)
    doubt = max(doubt, abs(constant) * min(dtype.epsilon / 2, 1e-4), 1e-15)
    return _Fit(left_over, is_scale, constant, doubt) if math.isfinite(constant + doubt) else None


def leaves_only_rounding(dtype: DType, actual: Array, golden: Array, expected: Array) -> bool:
    """Whether a fit is more than a rough likeness that a wide tolerance lets through.

    Another activation, or a sigmoid with the wrong sign, can be near a multiple of the golden.
    """
    rest = float(np.square(actual - expected).sum())
    if dtype.kind == "int":
        rounding = float(actual.size)
    else:
        rounding = float((np.square(actual) + np.square(expected)).sum()) * dtype.epsilon**2
        rounding += actual.size * least_step(dtype) ** 2
    error = float(np.square(actual - golden).sum())
    variation = float(np.square(expected - expected.mean()).sum())
    return rest <= rounding + _MAX_UNEXPLAINED * min(error, variation + _FLAT * error)


def _factors_within_rounding(actual: Array, golden: Array) -> tuple[float, float]:
    """Rounding to integers biases least squares, but it also bounds the factor exactly."""
    low = ((actual - 0.5) / (golden + 0.5)).max()
    return float(low), float(((actual + 0.5) / np.maximum(golden - 0.5, 0)).min())


def _cosine(left: Array, right: Array) -> float:
    return float((left * right).sum() / np.sqrt((left * left).sum() * (right * right).sum()))


def _passes_as(failure: Failure, factor: float, addend: float) -> bool:
    def repair(box: Box, actual: Array, golden: Array) -> tuple[Array, Array]:
        return with_line_applied(failure.actual.dtype, actual, golden, factor, addend)

    return failure.passes_with(repair)


def with_line_applied(
    dtype: DType, actual: Array, golden: Array, factor: Array | float, addend: Array | float
) -> tuple[Array, Array]:
    """The two sides to compare, if the actual one is the golden times and plus these."""
    expected = golden * factor + addend
    if dtype.kind == "int" or dtype.bits <= 8:
        expected = np.where(np.isinf(golden), expected, np.clip(expected, *finite_range(dtype)))
    slack = _rounding_slack(dtype, actual, golden, factor)
    return actual - np.fmax(np.fmin(actual - expected, slack), -slack), expected


def _rounding_slack(
    dtype: DType, actual: Array, golden: Array, factor: Array | float
) -> Array | float:
    """The fault came before each side was rounded to the dtype: up to half a step on each."""
    if dtype.kind == "int":
        return 0.0 if np.all(factor == 1) else np.asarray((1 + np.abs(factor)) / 2)
    if not _COARSE_STEPS[0] < dtype.epsilon < _COARSE_STEPS[1]:
        return 0.0
    slack = (np.abs(actual) + np.abs(golden) * abs(factor)) * (dtype.epsilon / 2)
    return np.asarray(np.fmin(slack, 1e37))


def _finding(is_scale: bool, constant: float, form: str) -> Finding:
    def with_form(value: float) -> str:
        digits = 7 if abs(value - 1) < 0.01 or value == round(value) else 4
        signed = f"-{form}".replace("= ", "= -") if value < 0 else form
        return number(value, digits) + (f" ({signed})" if form else "")

    if is_scale:
        remedy = "the sign" if constant == -1 else "for a missing, repeated or wrong factor"
        text = f"The output is {with_form(constant)} times the golden. Check {remedy}."
        return Finding("scale", text)
    return Finding(
        "offset",
        f"The output is the golden {'plus' if constant > 0 else 'minus'} "
        f"{with_form(abs(constant))}. Check for a wrong bias, epsilon or zero point.",
    )
