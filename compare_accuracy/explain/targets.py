"""What an edit must reach: each golden of the failing call, as closely as its check asks."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..compare.closeness import are_alike, error_between, noise_of, outside_tolerance, without_masks
from ..ir.numbers import decoded
from ..ir.stores import Store
from ..reference.recording import Check, Recording, Value
from ..tensors.dtypes import Array, DType

_IMPROVEMENT = 4
"""Where a check's bound is unknown, a failing output's error must shrink so many times."""
_RMS_OVER_MEDIAN = 1.5
_WORST_ELEMENT = 4
"""Rounding leaves no element so many times as far off as it leaves the whole."""


@dataclass(eq=False)
class Target:
    check: Check
    name: str
    dtype: DType
    """Of the kernel's output."""
    actual: Array
    golden: Array
    mask: Array | None
    is_failing: bool
    undefined: Array | None = None
    """Which of the output's checked elements a device leaves undefined, if any."""

    @cached_property
    def base_error(self) -> float:
        return self.error(self.actual)

    @property
    def noise(self) -> float:
        return noise_of([self.dtype], is_quantized=self.dtype.kind != "float")

    @cached_property
    def is_within_rounding(self) -> bool:
        """As a whole and in each element: a few wrong ones add little to the whole's error."""
        if self.base_error > self.noise:
            return False
        actual, golden = self.finite_elements()
        sizes = np.abs(golden) + self.typical
        step = 0 if self.dtype.kind == "float" else 1
        return bool((np.abs(actual - golden) <= _WORST_ELEMENT * self.noise * sizes + step).all())

    @property
    def is_alike(self) -> bool:
        """Whether the two have more than their size in common."""
        return are_alike(self.compared(self.actual), self.compared(self.golden))

    @cached_property
    def typical(self) -> float:
        """The size of the golden's usual element. Masks and outliers would swamp a mean."""
        sizes = np.abs(without_masks(self.finite_elements()[1]))
        return _RMS_OVER_MEDIAN * float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0

    def finite_elements(self) -> tuple[Array, Array]:
        """Of the output and its golden, in float64, where the golden is finite."""
        actual, golden = self.compared(self.actual), self.compared(self.golden)
        is_finite = np.isfinite(golden)
        return actual[is_finite].astype("f8"), golden[is_finite].astype("f8")

    def compared(self, values: Array, box: Any = ...) -> Array:
        """The elements that the test looks at."""
        part: Array = values.reshape(self.golden.shape)[box]
        return part if self.mask is None else part[self.mask[box]]

    def between(self, ours: Array, theirs: Array, box: Any = ...) -> float:
        return error_between(self.compared(ours, box), self.compared(theirs, box))

    def error(self, values: Array, box: Any = ...) -> float:
        return self.between(values, self.golden, box)

    def holds(self, values: Array, box: Any = ...) -> bool:
        if self.check.tolerance and (self.check.verdict == "rejected") == self.is_failing:
            return not self.wrong_share(values, box)
        error = self.error(values, box)
        if self.is_failing:
            return error <= min(_IMPROVEMENT * self.noise, self.base_error / _IMPROVEMENT)
        return error <= max(self.noise, 2 * self.base_error)

    @property
    def used_tolerance(self) -> float:
        rtol, atol = self.check.tolerance or self.dtype.tolerance
        actual, golden = (self.compared(side).astype("f8") for side in (self.actual, self.golden))
        shares = np.abs(actual - golden) / (atol + rtol * np.abs(golden))
        return float(np.nan_to_num(shares).max(initial=0))

    def wrong_share(self, values: Array, box: Any = ...) -> float:
        rtol, atol = self.check.tolerance or self.dtype.tolerance
        sides = self.compared(values, box), self.compared(self.golden, box)
        return int(np.count_nonzero(outside_tolerance(*sides, rtol, atol))) / max(1, sides[0].size)

    def never_stored(self, stores: Iterable[Store]) -> Array:
        """Which of its wrong elements no store reaches."""
        left = self.wrong.copy()
        for store in stores:
            left[store.box] = False
        return left

    @cached_property
    def wrong(self) -> Array:
        """A mask of the elements outside the tolerance."""
        rtol, atol = self.check.tolerance or self.dtype.tolerance
        wrong = outside_tolerance(self.actual, self.golden, rtol, atol)
        return wrong if wrong.any() or not self.is_failing else self.actual != self.golden


def values_of(recording: Recording, value: Value) -> Array:
    return decoded(np.atleast_1d(recording.stored(value)), value.dtype)


def target_of(recording: Recording, check: Check, *, is_failing: bool) -> Target | None:
    """None if it has no golden that fits."""
    if check.golden is None or check.golden.size != check.actual.size:
        return None
    argument = recording.calls[check.output.call].arguments[check.output.place]
    ours = argument.after if check.is_direct and argument.after else check.actual
    actual = values_of(recording, ours)
    golden = values_of(recording, check.golden)
    if golden.size != actual.size:
        return None
    mask = values_of(recording, check.mask).reshape(actual.shape) if check.mask else None
    dtype = (argument.after or argument.before or ours).dtype
    golden, undefined = golden.reshape(actual.shape), undefined_checked(recording, check)
    return Target(check, argument.name, dtype, actual, golden, mask, is_failing, undefined)


def undefined_checked(recording: Recording, check: Check) -> Array | None:
    """The undefined elements of an output that reach this check, if any do."""
    argument = recording.calls[check.output.call].arguments[check.output.place]
    if argument.undefined is None or check.verdict == "guessed":
        return None
    found = np.atleast_1d(recording.stored(argument.undefined)) != 0
    if check.golden is None:
        return found if check.verdict == "rejected" else None
    if not check.is_direct:  # They are NaN, and so is all that is computed from them.
        is_reached = (
            check.verdict == "rejected" or np.isnan(values_of(recording, check.actual)).any()
        )
        return found if is_reached else None
    if check.mask and check.mask.size == found.size:
        found &= values_of(recording, check.mask).reshape(found.shape)
    return found if found.any() else None
