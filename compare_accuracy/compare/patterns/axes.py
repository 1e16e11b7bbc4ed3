"""Causes that change each row, column or channel by a value of its own."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...base.words import number
from ...report import Finding
from ...tensors.boxes import Box, Shape, slices, with_axis
from ...tensors.dtypes import Array, finite_range
from ...tensors.stream import scan
from ..measure.elementwise import zero_unless
from .failure import Failure
from .linear import leaves_only_rounding, with_line_applied

_MAX_GROUPS = 1 << 21
_WINDOW = 1 << 15
_MIN_PER_GROUP = 4  # Elements that inform each free value. Chance takes 1/n off the error.
_MAX_LEFT_OVER = 0.2  # Of the error's energy, and of the output's.
_MAX_UNCHANGED = 0.2  # With more rows right than this, "only these are wrong" says more.
_NEGLIGIBLE = 1e-4  # As a share of an energy.
_MIN_SPREAD = 1e-3  # Below this, the values are one constant, which was not the cause.


class _Model(NamedTuple):
    is_scale: bool
    across: tuple[int, ...]
    """The axes along which the value stays the same."""
    noun: str


class AlongAxes:
    def __init__(self, failure: Failure) -> None:
        self._failure = failure

    def everywhere(self) -> Finding | None:
        finding, unchanged = self._result
        return finding if unchanged <= _MAX_UNCHANGED else None

    def anywhere(self) -> Finding | None:
        return self._result[0]

    @cached_property
    def _result(self) -> tuple[Finding | None, float]:
        """Also the share of rows or columns that are right as they are."""
        failure = self._failure
        if failure.actual.dtype.kind == "bool" or len(failure.actual.shape) < 2:
            return None, 0.0
        window = failure.near_worst(_window_shape(failure.actual.shape))
        sides = self._free(failure.actual.values(window), failure.golden.values(window))
        for model in _models(failure.actual.shape):
            if not self._fits_window(model, *sides):
                continue
            values, is_known, is_unchanged = self._fit(model)
            known = values[is_known]
            is_varied = known.size > 1 and np.ptp(known) > _MIN_SPREAD * np.abs(known).max()
            if is_varied and self._passes(model, values):
                return _finding(model, known), float(is_unchanged[is_known].mean())
        return None, 0.0

    def _free(self, actual: Array, golden: Array) -> tuple[Array, Array, Array]:
        """Both sides, with zeros for what is saturated or not finite; and where they are not."""
        low, high = finite_range(self._failure.actual.dtype)
        is_free = (actual < high) & (golden < high) & (actual > low) & (golden > low)
        return zero_unless(actual, is_free), zero_unless(golden, is_free), is_free

    def _fits_window(self, model: _Model, actual: Array, golden: Array, is_free: Array) -> bool:
        actual, golden = actual.astype("f8"), golden.astype("f8")
        top, bottom, _ = _sums(model, actual, golden, is_free)
        values = top / np.where(bottom > 0, bottom, 1)
        expected = golden * values if model.is_scale else (golden + values) * is_free
        differs = actual != golden
        if differs.sum() < _MIN_PER_GROUP * max(2, differs.any(model.across).sum()):
            return False
        rest = np.square(actual - expected).sum()
        least = min(np.square(actual - golden).sum(), np.square(actual).sum())
        top, bottom = top.sum(), bottom.sum()
        by_one_value = (
            golden * (top / bottom) if model.is_scale else (golden + top / bottom) * is_free
        )
        least = min(least, np.square(actual - by_one_value).sum())
        # A value for each row would "explain" any output whose rows are nearly constant.
        variation = np.square(expected - expected.mean(model.across, keepdims=True)).sum()
        dtype = self._failure.actual.dtype
        return bool(
            rest < _MAX_LEFT_OVER * least
            and leaves_only_rounding(dtype, actual, golden, expected)
            and rest <= _MAX_LEFT_OVER * variation + _NEGLIGIBLE * least
        )

    def _fit(self, model: _Model) -> tuple[Array, Array, Array]:
        """Least squares on the whole tensor: the values, which are known, and which do nothing."""
        failure = self._failure

        def visit(box: Box, actual: Array, golden: Array) -> tuple[Box, tuple[Array, ...]]:
            return box, _sums(model, *self._free(actual, golden))

        shape = [1 if axis in model.across else n for axis, n in enumerate(failure.actual.shape)]
        totals = np.zeros((3, *shape))
        for box, sums in scan(failure.actual, failure.golden, visit):
            for total, part in zip(totals, sums, strict=True):
                total[slices(_of_groups(model, box))] += part
        top, bottom, error = totals
        is_known = bottom > 0
        values = np.where(is_known, top / bottom, float(model.is_scale))
        if failure.actual.dtype.kind == "int" and not model.is_scale:
            values = np.rint(values)
        return values, is_known, error < _NEGLIGIBLE * error.max()

    def _passes(self, model: _Model, values: Array) -> bool:
        dtype = self._failure.actual.dtype

        def repair(box: Box, actual: Array, golden: Array) -> tuple[Array, Array]:
            part = values[slices(_of_groups(model, box))]
            part = part.astype(np.float32) if golden.dtype == np.float32 else part
            line = (part, 0.0) if model.is_scale else (1.0, part)
            return with_line_applied(dtype, actual, golden, *line)

        return self._failure.passes_with(repair)


def _models(shape: Shape) -> Iterator[_Model]:
    """Those with the fewest free values first."""
    axes = range(len(shape))
    nouns = {axes[-1]: "column", **({0: "row"} if len(shape) == 2 else {})}
    by_across = {
        tuple(a for a in axes if a != axis): nouns.get(axis, f"index of axis {axis}")
        for axis in axes
    }
    by_across.setdefault((axes[-1],), "row")
    sizes = {across: math.prod(shape[axis] for axis in across) for across in by_across}
    for across in sorted(by_across, key=sizes.__getitem__, reverse=True):
        if sizes[across] >= _MIN_PER_GROUP and 1 < math.prod(shape) // sizes[across] <= _MAX_GROUPS:
            yield from (_Model(is_scale, across, by_across[across]) for is_scale in (True, False))


def _window_shape(shape: Shape) -> Shape:
    """As long on every axis as it can be."""
    while math.prod(shape) > _WINDOW:
        longest = shape.index(max(shape))
        shape = with_axis(shape, longest, (shape[longest] + 1) // 2)
    return shape


def _of_groups(model: _Model, box: Box) -> Box:
    return tuple(range(1) if axis in model.across else span for axis, span in enumerate(box))


def _sums(model: _Model, actual: Array, golden: Array, is_free: Array) -> tuple[Array, ...]:
    """For each group: the two terms of its value's quotient, and its error's energy."""
    error = actual - golden
    terms = (actual * golden, golden * golden) if model.is_scale else (error, is_free)
    return tuple(t.sum(model.across, dtype="f8", keepdims=True) for t in (*terms, error * error))


def _finding(model: _Model, values: Array) -> Finding:
    span = f"for each {model.noun}, from {number(values.min())} to {number(values.max())}"
    if model.is_scale:
        return Finding(
            "axis_scale",
            f"The output is the golden times a factor {span}. Check the value that each "
            f"{model.noun} is multiplied or divided by.",
        )
    return Finding(
        "axis_offset",
        f"The output is the golden plus a value {span}. Check the value that is added to or "
        f"taken from each {model.noun}.",
    )
