"""A closer look at a failure, in one more pass: worst elements, statistics, histogram, map."""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..report import RATIO_EDGES, Details, Element, Statistics
from ..tensors.boxes import Box, Shape, index_at
from ..tensors.dtypes import Array
from ..tensors.nonfinite import nonfinite_in
from ..tensors.stream import scan
from .error_map import MapBuilder, MapPart
from .measure.counts import dot
from .measure.elementwise import errors_of
from .patterns.failure import Failure

_WORST_COUNT = 5


class _Moments(NamedTuple):
    """Of finite values. `spread` is their summed squared distance from the mean."""

    size: int = 0
    low: float = math.inf
    high: float = -math.inf
    mean: float = 0.0
    spread: float = 0.0
    nan: int = 0
    inf: int = 0


class _Part(NamedTuple):
    worst: list[Element]
    actual: _Moments
    golden: _Moments
    at_least: list[int]
    """How many errors lie beyond each of RATIO_EDGES."""
    patch: MapPart


def details_of(failure: Failure) -> Details:
    shape: Shape = failure.actual.shape
    picture = MapBuilder(shape)
    worst: list[Element] = []

    def visit(box: Box, actual: Array, golden: Array) -> _Part:
        errors = errors_of(actual, golden, failure.tolerance)
        peak = errors.ratio[errors.worst]
        beyond = [int(np.count_nonzero(errors.ratio > e)) if peak > e else 0 for e in RATIO_EDGES]
        actual, golden, severity = actual.reshape(-1), golden.reshape(-1), errors.severity()
        patch = picture.patch(box, actual, golden, severity, errors.nonfinite)
        # Threads may see an older `worst`, which only makes them offer more.
        floor = worst[-1].ratio if len(worst) == _WORST_COUNT else 1
        could_rank = peak >= floor or errors.nonfinite is not None
        offered = _take_worst(box, actual, golden, severity, floor) if could_rank else []
        return _Part(offered, _moments(actual), _moments(golden), beyond, patch)

    sides, beyond = [_Moments(), _Moments()], np.zeros(len(RATIO_EDGES), np.int64)
    for part in scan(failure.actual, failure.golden, visit):
        worst = sorted(worst + part.worst, key=lambda e: (-e.ratio, e.at))[:_WORST_COUNT]
        sides = [reduce(_merged, pair) for pair in zip(sides, part[1:3], strict=True)]
        beyond += part.at_least
        picture.add(part.patch)

    nonfinite = failure.measured.nonfinite_count
    bins = -np.diff(np.r_[failure.actual.size - nonfinite, beyond, 0])
    actual, golden = map(_statistics, sides)
    return Details(tuple(worst), actual, golden, (*bins.tolist(), nonfinite), picture.result())


def _take_worst(
    box: Box, actual: Array, golden: Array, severity: Array, floor: float
) -> list[Element]:
    """Overwrites their severity: a few argmax passes are far cheaper than a partition."""
    worst = []
    for _ in range(_WORST_COUNT):
        at = int(severity.argmax())
        if severity[at] <= 1 or severity[at] < floor:
            break
        worst.append(
            Element(index_at(box, at), actual.item(at), golden.item(at), severity.item(at))
        )
        severity[at] = 0
    return worst


def _moments(values: Array) -> _Moments:
    low, high, nan, inf = values.min().item(), values.max().item(), 0, 0
    if not math.isfinite(low) or not math.isfinite(high):
        nan, inf = nonfinite_in(values)
        rest = values.compress(np.isfinite(values))
        return (_moments(rest) if rest.size else _Moments())._replace(nan=nan, inf=inf)
    if values.dtype != np.float32 or not 1e-15 < max(-low, high) < 1e15:
        values = values.astype(np.float64)
    mean = values.mean()
    centred = values - mean
    return _Moments(values.size, low, high, float(mean), dot(centred, centred))


def _merged(first: _Moments, second: _Moments) -> _Moments:
    size, gap = first.size + second.size, second.mean - first.mean
    share = second.size / max(size, 1)
    return _Moments(
        size,
        min(first.low, second.low),
        max(first.high, second.high),
        first.mean + gap * share,
        first.spread + second.spread + gap * (gap * first.size * share),
        first.nan + second.nan,
        first.inf + second.inf,
    )


def _statistics(side: _Moments) -> Statistics:
    if not side.size:
        return Statistics(None, None, None, None, side.nan, side.inf)
    deviation = math.sqrt(side.spread / side.size)
    return Statistics(side.low, side.high, side.mean, deviation, side.nan, side.inf)
