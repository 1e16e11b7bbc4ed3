"""The cause that is only rounding: small, unbiased errors with no structure."""

import math

import numpy as np

from ...base.words import joined
from ...tensors.boxes import Box
from ...tensors.dtypes import DTYPES, Array
from ...tensors.stream import scan
from ..measure.counts import dot
from ..measure.elementwise import errors_of
from .facts import Noise
from .failure import Failure

MAX_RELATIVE_L2 = 0.01
_MIN_ELEMENTS = 64
_ROUNDING = 0.21  # One rounding's relative L2 error, in units of the dtype's epsilon.
_ROUNDING_COUNTS = (0.2, 4096)  # How many of them can plausibly add up.
_MAX_STRUCTURE = 0.1  # The share of the error's energy that a bias or a pattern may explain.
_CHANCE = 12  # Times the share that such a fit explains of pure noise.
_BINS = 16
_MAX_PEAKEDNESS = 40  # Kurtosis. Rounding gives under 10, and a few outliers far more.
_MAX_OUTLIER = 12


def noise(failure: Failure) -> Noise | None:
    measured, dtype = failure.measured, failure.actual.dtype
    size = measured.relative_l2
    if measured.nonfinite_count or size is None or not 0 < size < MAX_RELATIVE_L2:
        return None
    is_quantized = dtype.kind == "int" and dtype.bits <= 8 and measured.max_abs_diff == 1
    if failure.sample.actual.size < _MIN_ELEMENTS or not (is_quantized or dtype.kind == "float"):
        return None
    if not (is_quantized or _is_patternless(failure)) or not _is_unbiased(failure, size):
        return None
    if is_quantized:
        text = "Some values are off by 1, in both directions, as two correct quantizers can be."
        return Noise("noise", text, ())

    counts = {n: (size / _ROUNDING / DTYPES[n].epsilon) ** 2 for n in ("bf16", "fp16", "fp32")}
    low, high = _ROUNDING_COUNTS
    counts = {name: count for name, count in counts.items() if low <= count <= high}
    sizes = (
        f"rounding to {name} once" if count < 2 else f"about {count:.0f} roundings to {name}"
        for name, count in counts.items()
    )
    text = f"The errors are unbiased and show no pattern, at {size:.2g} relative L2."
    if counts:
        text += f" That is the size of {joined(sizes, conjunction='or of')}."
    return Noise("noise", text, tuple(counts))


def _is_patternless(failure: Failure) -> bool:
    sample = failure.sample
    is_active = (sample.actual != 0) | (sample.golden != 0)
    error, golden = (sample.actual - sample.golden)[is_active], sample.golden[is_active]
    if error.size < _MIN_ELEMENTS // 2:
        return False
    energy = np.square(error).sum()
    relative = np.square(error / (np.abs(golden) + np.sqrt(np.square(golden).mean())))
    if not np.square(relative).mean() < _MAX_PEAKEDNESS * relative.mean() ** 2:
        return False
    # Another activation gives errors that are a smooth function of the value.
    bins = np.array_split(error[np.argsort(golden)], _BINS)
    explained = sum(part.sum() ** 2 / part.size for part in bins)
    return bool(explained < energy * (_MAX_STRUCTURE + 3 * _BINS / error.size))


def _is_unbiased(failure: Failure, size: float) -> bool:
    """On the whole tensor: no constant added, no factor, and no error far beyond the others."""

    def visit(box: Box, actual: Array, golden: Array) -> tuple[float, float, int, float]:
        finite = errors_of(actual, golden, failure.tolerance)
        error = finite.actual - finite.golden
        excess = float((finite.difference - _MAX_OUTLIER * size * finite.magnitude).max())
        count = int(np.count_nonzero(error))
        return float(error.sum(dtype="f8")), dot(error, np.sign(finite.golden)), count, excess

    sums, outward, counts, excesses = zip(*scan(failure.actual, failure.golden, visit), strict=True)
    energy, count = failure.measured.error_energy, sum(counts)
    bias = max(sum(sums) ** 2, sum(outward) ** 2) / count / energy
    typical = math.sqrt(energy / failure.measured.active_count)
    is_even = failure.actual.dtype.kind == "int" or max(excesses) <= _MAX_OUTLIER * typical
    return is_even and bias < _MAX_STRUCTURE + _CHANCE / count
