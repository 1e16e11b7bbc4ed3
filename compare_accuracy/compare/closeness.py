"""How close two tiles must be to count as the same, and when that is evidence."""

import math
from collections.abc import Iterable

import numpy as np

from ..tensors.dtypes import Array, DType

FLOOR = 5e-5
"""The relative L2 error that fp32 can reach by summing in another order."""
QUANTIZED = 4e-3
"""The same, where a few integers are rounded the other way."""
_MASK, _GAP = -5e3, -1e3
_CHUNK = 1 << 15  # It stays in the cache.
_MIN_CORRELATION = 0.5
_MIN_DISTINCT = 4
_MIN_VARIATION = 4  # In units of the error that is allowed.


def rounding_noise(dtype: DType) -> float:
    """The relative L2 error that a few roundings to it add up to, with a margin."""
    return 1.5 * min(dtype.epsilon, 0.125)


def noise_of(dtypes: Iterable[DType], *, is_quantized: bool = False) -> float:
    """What rounding may cause in a value that has been held in each of these."""
    return max(FLOOR, QUANTIZED * is_quantized, *map(rounding_noise, dtypes))


def without_masks(values: Array) -> Array:
    """Each side masks with a value of its own: -inf, -1e4, the lowest of its dtype."""
    if values.size == 0 or (values.min() > _GAP and values.max() < math.inf):
        return values
    is_masked = values <= _MASK
    if ((values < _GAP) & ~is_masked).any():
        is_masked = values < -1e30  # They are ordinary values, which go on without a gap.
    return np.where(is_masked | ~np.isfinite(values), 0, values)


def error_between(ours: Array, theirs: Array) -> float:
    """Relative L2. Infinite if the shapes differ, or for NaN or Inf on one side only."""
    if ours.shape != theirs.shape:
        return math.inf
    ours, theirs = ours.reshape(-1), theirs.reshape(-1)
    error = energy = 0.0
    for start in range(0, ours.size, _CHUNK):
        a, b = (side[start : start + _CHUNK].astype(np.float64) for side in (ours, theirs))
        if not math.isfinite(own := _energy(a - b)):
            is_same = (a == b) | (np.isnan(a) & np.isnan(b))
            is_left = ~is_same | np.isfinite(b)
            own, b = _energy((a - b)[is_left]), b[is_left]
        error, energy = error + own, energy + _energy(b)
    if not 0 < error < math.inf:
        return 0.0 if error == 0 else math.inf
    return math.sqrt(error / max(energy, 1e-12 * error))


def outside_tolerance(ours: Array, theirs: Array, rtol: float, atol: float) -> Array:
    """Which elements of these, of one shape, are outside the tolerance."""
    close, a, b = np.empty(ours.size, bool), ours.reshape(-1), theirs.reshape(-1)
    for part in (slice(start, start + _CHUNK) for start in range(0, a.size, _CHUNK)):
        close[part] = np.isclose(a[part], b[part], rtol, atol, equal_nan=True)
    return ~close.reshape(ours.shape)


def _energy(values: Array) -> float:
    return float(np.einsum("i,i", values, values))


def are_alike(ours: Array, theirs: Array) -> bool:
    """Whether the two have more than their size in common."""
    a, b = (np.nan_to_num(side.astype("f8").ravel(), posinf=0, neginf=0) for side in (ours, theirs))
    with np.errstate(all="ignore"):
        return bool(a.size > 1 and np.corrcoef(a, b)[0, 1] > _MIN_CORRELATION)


def is_distinctive(values: Array, noise: float) -> bool:
    """Constant tiles, masks and a few elements match anywhere."""
    sample = values.reshape(-1)[:: max(1, values.size // 251)].astype(np.float64)
    if sample.size < _MIN_DISTINCT or len(set(sample.tolist())) < _MIN_DISTINCT:
        return False
    return bool(sample.var() > (_MIN_VARIATION * noise) ** 2 * np.square(sample).mean())
