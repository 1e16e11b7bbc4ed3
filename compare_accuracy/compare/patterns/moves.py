"""Causes that leave the right values in the wrong places: swapped axes, reordered rows."""

import itertools

import numpy as np

from ...report import Finding
from ...tensors.boxes import Box, row_major_tile, with_axis
from ...tensors.dtypes import Array
from ...tensors.stream import SLAB
from ...tensors.tensor import Permuted, Tensor
from ...tensors.tolerance import Tolerance
from ..measure.elementwise import errors_of
from .failure import Failure, passes_here_first

_WINDOW = 1 << 14


def transposed(failure: Failure) -> Finding | None:
    at = failure.measured.worst_index
    return transposition(failure.actual, failure.golden, failure.tolerance, at)


def transposition(
    actual: Tensor, golden: Tensor, tolerance: Tolerance, worst: tuple[int, ...] | None = None
) -> Finding | None:
    rank = len(golden.shape)
    # The last axes are swapped most often.
    for second, first in itertools.combinations(reversed(range(rank)), 2):
        axes = with_axis(with_axis(tuple(range(rank)), first, second), second, first)
        swapped = Permuted(golden, axes)
        if swapped.shape != actual.shape or golden.shape[first] == golden.shape[second] == 1:
            continue
        if passes_here_first(actual, swapped, tolerance, worst or (0,) * rank):
            how = "transposed" if rank == 2 else f"with axes {first} and {second} swapped"
            return Finding(
                "transpose",
                f"The output is the golden {how}. Check the transposes, and the order of a "
                "matmul's operands.",
            )
    return None


def reordered(failure: Failure) -> Finding | None:
    shape, tolerance = failure.actual.shape, failure.tolerance
    if not 1 < shape[-1] <= SLAB:
        return None
    tile = with_axis(row_major_tile(shape, _WINDOW), len(shape) - 1, shape[-1])
    window = failure.near_worst(tile)
    if not _look_reordered(failure.actual.values(window), failure.golden.values(window), tolerance):
        return None

    def repair(box: Box, actual: Array, golden: Array) -> tuple[Array, Array]:
        return np.sort(actual), np.sort(golden)

    if not failure.passes_with(repair, whole_rows=True):
        return None
    return Finding(
        "reorder",
        "Each row has the right values in another order. Check the sort order or the "
        "interleaving; if top-k ties are the reason, sort both sides before saving.",
    )


def _look_reordered(actual: Array, golden: Array, tolerance: Tolerance) -> bool:
    """Sorting makes any two long rows from one distribution close, so ask for more.

    Reordering keeps a row's sum of any function of its values, whereas unrelated errors add up.
    """
    errors = errors_of(actual, golden, tolerance)
    wrong = (errors.ratio > 1).reshape(-1, actual.shape[-1])
    if np.count_nonzero(wrong) < 2:
        return False
    sides = [side.reshape(wrong.shape).astype("f8") for side in (errors.actual, errors.golden)]
    centre = np.median(sides[1][wrong])
    spread = np.abs(sides[1][wrong] - centre).mean() or 1.0
    for feature in (np.arcsinh, np.cos, np.sin):
        ours, theirs = (feature((side - centre) / spread) for side in sides)
        change = ours - theirs
        # Values that moved but stayed within the tolerance count in one sum, noise in the other.
        sums = np.minimum(change.sum(-1) ** 2, (change * wrong).sum(-1) ** 2)
        if sums.sum() > 0.01 * ((change * wrong) ** 2).sum() + 1e-3 * feature(0.0):
            return False
    return True
