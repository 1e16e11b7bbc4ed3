"""Counts errors in representable values, for --ulp."""

from typing import NamedTuple

import numpy as np

from ...tensors.boxes import Box
from ...tensors.dtypes import Array, DType, finite_range, finite_values, least_step
from ...tensors.stream import scan
from ...tensors.tensor import Tensor
from ...tensors.tolerance import Tolerance

_BF16_SHIFT = 16


class Distances(NamedTuple):
    over_count: int = 0
    largest: int = 0


def distances(actual: Tensor, golden: Tensor, limit: int) -> Distances:
    """Of the elements that are finite on both sides."""
    dtype = actual.dtype

    def visit(box: Box, ours: Array, theirs: Array) -> Distances:
        finite = np.isfinite(ours) & np.isfinite(theirs)
        if not finite.all():
            ours, theirs = ours[finite], theirs[finite]
        left, right = _ordinals(ours, dtype), _ordinals(theirs, dtype)
        # The subtraction may wrap round, but its bits are right when read as unsigned.
        apart = (np.maximum(left, right) - np.minimum(left, right)).view(np.uint64)
        # A golden of another dtype can lie beyond the range, and so beyond every ordinal.
        is_over = (apart > np.uint64(limit)) | (np.abs(theirs) > finite_range(dtype)[1])
        return Distances(int(np.count_nonzero(is_over)), int(apart.max(initial=0)))

    total = Distances()
    for part in scan(actual, golden, visit):
        total = Distances(total.over_count + part.over_count, max(total.largest, part.largest))
    return total


def nearest_tolerance(dtype: DType, limit: int) -> Tolerance:
    """The least tolerance that allows so many steps everywhere. Causes are checked under it."""
    return Tolerance(limit * dtype.epsilon, limit * least_step(dtype))


def _ordinals(values: Array, dtype: DType) -> Array:
    """Each value's place among the dtype's, in which both zeros have the same."""
    if dtype.bits <= 8:
        return np.searchsorted(finite_values(dtype), values).astype(np.int64)
    stored = np.dtype(np.float32) if dtype.name == "bf16" else dtype.stored
    size = np.abs(values).astype(stored).view(f"i{stored.itemsize}").astype(np.int64)
    if dtype.name == "bf16":
        size >>= _BF16_SHIFT
    return np.where(values < 0, -size, size)
