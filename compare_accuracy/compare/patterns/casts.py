"""Causes that lie in a cast: rounding the wrong way, and wrapping instead of saturating."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ...report import Finding
from ...tensors.boxes import Box
from ...tensors.dtypes import DTYPES, Array, DType
from ...tensors.rounding import StepSize, steps_of
from ..measure.elementwise import zero_unless
from .failure import Failure, Sample

_MIN_EVIDENCE = 8  # Fewer errors can all point one way by chance.


class _Direction(NamedTuple):
    words: str
    verb: str
    is_taken: Callable[[Array, Array], Array]


_DIRECTIONS = (
    _Direction("toward zero", "truncates", lambda actual, golden: abs(actual) < abs(golden)),
    _Direction("down", "rounds down", np.less),
    _Direction("up", "rounds up", np.greater),
    _Direction("away from zero", "rounds away from zero", lambda a, g: abs(a) > abs(g)),
)


def rounded(failure: Failure) -> Finding | None:
    sample = failure.sample
    actual, golden = sample.actual, sample.golden
    differing = np.count_nonzero(actual != golden)
    if differing < _MIN_EVIDENCE or np.abs(golden).max() > 2**52:
        return None
    for step in _grids(failure.actual.dtype, sample):
        matches = [(_off_by_a_step(actual, golden, step, way), way) for way in _DIRECTIONS]
        off, way = max(matches, key=lambda match: int(np.count_nonzero(match[0])))
        count = np.count_nonzero(off)
        unexplained = np.count_nonzero(sample.wrong & ~off)
        if count < max(_MIN_EVIDENCE, 0.9 * differing) or unexplained > failure.budget:
            continue
        if _passes_without(failure, partial(_off_by_a_step, step=step, way=way)):
            share = count / np.count_nonzero((actual != 0) | (golden != 0))
            amount = "Half" if 0.45 < share < 0.55 else f"About {max(share, 0.01):.0%} of"
            return Finding(
                "rounding",
                f"{amount} the values are one step {way.words}: the cast {way.verb} where the "
                "golden does not. Check the cast's rounding mode.",
            )
    return None


def _off_by_a_step(actual: Array, golden: Array, step: StepSize, way: _Direction) -> Array:
    nearer_zero = np.minimum(np.abs(actual), np.abs(golden))
    distance = np.maximum(actual, golden) - np.minimum(actual, golden)
    return np.asarray(way.is_taken(actual, golden) & (distance == step(nearer_zero)))


def _grids(dtype: DType, sample: Sample) -> Iterator[StepSize]:
    """The dtype's own, and coarser ones that the values may have been cast to on the way."""
    if dtype.kind == "bool":
        return
    values = np.r_[sample.actual, sample.golden]
    if (values == np.round(values)).all():
        yield lambda magnitude: 1
    if dtype.kind == "float" and dtype.bits <= 16:
        yield steps_of(dtype)
    elif dtype.kind == "float":
        for coarser in (DTYPES["bf16"], DTYPES["fp16"]):
            if not (values % steps_of(coarser)(np.abs(values))).any():
                yield steps_of(coarser)
        yield lambda magnitude: np.spacing(magnitude.astype(dtype.stored))


def wrapped(failure: Failure) -> Finding | None:
    sample = failure.sample
    values = np.r_[sample.actual, sample.golden]
    if not sample.wrong.any() or failure.actual.dtype.kind == "bool" or (values % 1).any():
        return None
    for low, high in _integer_ranges(float(values.min()), float(values.max())):
        saturated = partial(_is_saturated, low=low, high=high)
        at_limit = saturated(sample.actual, sample.golden)
        wrong = sample.wrong & at_limit
        # A wrapped value tends to land near the other limit.
        far = np.abs(sample.actual - sample.golden)[wrong] > (high - low) / 2
        if (
            np.count_nonzero(sample.wrong & ~at_limit) > failure.budget
            or far.sum() <= 0.4 * far.size
        ):
            continue
        # Unsigned values are often zero for other reasons, so most of those must be hit.
        if not sample.golden[wrong].any() and 2 * far.size < np.count_nonzero(at_limit):
            continue
        if _passes_without(failure, saturated):
            return Finding(
                "wrap",
                f"The output wraps round where the golden saturates at {low} and {high}. Clamp "
                "the values before the cast, or use its saturating mode.",
            )
    return None


def _is_saturated(actual: Array, golden: Array, low: int, high: int) -> Array:
    # Symmetric quantization stops one short of the lowest value.
    return np.asarray((golden == high) | (golden <= low + (low < 0)))


def _integer_ranges(least: float, most: float) -> list[tuple[int, int]]:
    """The ranges of the narrowest integer types that hold the values."""
    for bits in (4, 8, 16, 32):
        ranges = ((-(1 << bits - 1), (1 << bits - 1) - 1), (0, (1 << bits) - 1))
        if fitting := [(low, high) for low, high in ranges if low <= least and most <= high]:
            return fitting
    return []


def _passes_without(failure: Failure, explained: Callable[[Array, Array], Array]) -> bool:
    def repair(box: Box, actual: Array, golden: Array) -> tuple[Array, Array]:
        mask = explained(actual, golden) & np.isfinite(actual) & np.isfinite(golden)
        return zero_unless(golden, mask) + zero_unless(actual, ~mask), golden

    return failure.passes_with(repair)
