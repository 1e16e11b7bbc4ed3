"""The one streaming pass that counts a checkpoint's errors."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ...tensors.boxes import Box, Index, index_at
from ...tensors.dtypes import Array
from ...tensors.stream import scan
from ...tensors.tensor import Tensor
from ...tensors.tolerance import FAIL_FACTOR, Tolerance
from . import rule
from .elementwise import ElementErrors, errors_of

Repair: TypeAlias = Callable[[Box, Array, Array], tuple[Array, Array]]
"""Undoes a supposed fault in one chunk's actual and golden values."""


@dataclass(slots=True)
class Measurement:
    active_count: int = 0
    """Elements that are not zero on both sides."""
    warn_count: int = 0
    fail_count: int = 0
    nonfinite_count: int = 0
    shared_nan_count: int = 0
    max_abs_diff: float = 0.0
    max_rel_diff: float = 0.0
    worst_ratio: float = 0.0
    worst_index: Index = ()
    size: int = 0
    actual_energy: float = 0.0
    golden_energy: float = 0.0
    error_energy: float = 0.0
    dot: float = 0.0

    def add(self, other: "Measurement") -> None:
        self.active_count += other.active_count
        self.warn_count += other.warn_count
        self.fail_count += other.fail_count
        self.nonfinite_count += other.nonfinite_count
        self.shared_nan_count += other.shared_nan_count
        self.max_abs_diff = max(self.max_abs_diff, other.max_abs_diff)
        self.max_rel_diff = max(self.max_rel_diff, other.max_rel_diff)
        if other.worst_ratio > self.worst_ratio or not self.worst_index:
            self.worst_ratio, self.worst_index = other.worst_ratio, other.worst_index
        self.actual_energy += other.actual_energy
        self.golden_energy += other.golden_energy
        self.error_energy += other.error_energy
        self.dot += other.dot

    def passes(self, tolerance: Tolerance) -> bool:
        return self.is_within(rule.warn_budget(self.active_count, tolerance))

    def is_within(self, budget: int) -> bool:
        return rule.counts_pass(self.warn_count, self.fail_count, self.nonfinite_count, budget)

    @property
    def wrong_share(self) -> float:
        return (self.warn_count + self.nonfinite_count) / max(self.size, 1)

    @property
    def relative_l2(self) -> float | None:
        if not 0 < self.golden_energy < math.inf:
            return None
        return math.sqrt(self.error_energy / self.golden_energy)

    @property
    def cosine(self) -> float | None:
        norms = math.sqrt(self.actual_energy) * math.sqrt(self.golden_energy)
        return max(-1.0, min(1.0, self.dot / norms)) if 0 < norms < math.inf else None


def measure(actual: Tensor, golden: Tensor, tolerance: Tolerance) -> Measurement:
    def visit(box: Box, actual: Array, golden: Array) -> Measurement:
        errors = errors_of(actual, golden, tolerance)
        return _with_figures(_count(errors), errors, box)

    total = Measurement(size=actual.size)
    for measured in scan(actual, golden, visit):
        total.add(measured)
    return total


def passes(
    actual: Tensor,
    golden: Tensor,
    tolerance: Tolerance,
    repair: Repair | None = None,
    *,
    whole_rows: bool = False,
) -> bool:
    """Whether the rule holds. Stops reading as soon as it cannot."""

    def visit(box: Box, actual: Array, golden: Array) -> Measurement:
        if repair:
            actual, golden = repair(box, actual, golden)
        return _count(errors_of(actual, golden, tolerance))

    parts: Iterator[Measurement] = scan(actual, golden, visit, whole_rows=whole_rows)
    total, largest_budget = Measurement(), rule.warn_budget(actual.size, tolerance)
    for measured in parts:
        total.add(measured)
        if not total.is_within(largest_budget):
            return False
    return total.passes(tolerance)


def _count(errors: ElementErrors) -> Measurement:
    # numpy counts non-zero integers four times as fast as floats.
    nonzero = np.count_nonzero(errors.magnitude.view(f"i{errors.magnitude.itemsize}"))
    measured = Measurement(
        int(nonzero) + errors.set_aside_count, shared_nan_count=errors.shared_nan_count
    )
    measured.worst_ratio = errors.ratio.item(errors.worst)
    if measured.worst_ratio > 1:
        measured.warn_count = int(np.count_nonzero(errors.ratio > 1))
    if measured.worst_ratio > FAIL_FACTOR:
        measured.fail_count = int(np.count_nonzero(errors.ratio > FAIL_FACTOR))
    if errors.nonfinite is not None:
        measured.nonfinite_count = int(np.count_nonzero(errors.nonfinite))
    return measured


def _with_figures(measured: Measurement, errors: ElementErrors, box: Box) -> Measurement:
    """Find the largest errors in the arrays, then compute just those at full precision."""
    actual, golden = errors.actual, errors.golden
    measured.worst_index = index_at(box, errors.worst)

    at = int(errors.difference.argmax())
    measured.max_abs_diff = abs(actual.item(at) - golden.item(at))

    relative = np.divide(errors.difference, errors.magnitude, out=errors.ratio)
    if actual.dtype == np.float64 and (huge := np.flatnonzero(errors.magnitude == np.inf)).size:
        left, right = actual[huge] / 4, golden[huge] / 4
        relative[huge] = np.abs(left - right) / (np.abs(left) + np.abs(right))
    if measured.active_count - errors.set_aside_count < relative.size:
        np.fmax(relative, 0, out=relative)  # 0/0, where both sides are zero
    at = int(relative.argmax())
    measured.max_rel_diff = 2 * relative.item(at)
    if relative.dtype == np.float32 and measured.max_rel_diff:
        left, right = actual.item(at), golden.item(at)
        measured.max_rel_diff = 2 * abs(left - right) / (abs(left) + abs(right))

    difference = errors.difference
    if actual.dtype.kind != "f":
        actual, golden, difference = (x.astype(np.float64) for x in (actual, golden, difference))
    measured.error_energy = dot(difference, difference)
    measured.actual_energy = dot(actual, actual)
    measured.golden_energy = dot(golden, golden)
    # Where the sides are close, the law of cosines is as exact, and saves a pass.
    energies = measured.actual_energy + measured.golden_energy
    is_close = measured.error_energy < energies / 4 < math.inf
    measured.dot = (energies - measured.error_energy) / 2 if is_close else dot(actual, golden)
    return measured


def dot(left: Array, right: Array) -> float:
    # BLAS starts threads of its own for a long float64 product, and they fight with ours.
    return float(np.dot(left, right) if left.dtype == np.float32 else np.einsum("i,i", left, right))
