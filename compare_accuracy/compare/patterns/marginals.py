"""Where in a tensor something is, as a count for each index of each axis."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...tensors.boxes import Box, Shape
from ...tensors.dtypes import Array

_MAX_LENGTH = 1 << 20  # A longer axis keeps only its first and last index, to bound the memory.


class Part(NamedTuple):
    """One chunk's share, kept small, as many wait to be added."""

    total: int = 0
    spans: Box = ()
    counts: Sequence[Array | int] = ()
    """For each axis, the count at each index of its span."""


def part_of(box: Box, mask: Array) -> Part:
    total = int(np.count_nonzero(mask))
    if total in (0, mask.size):
        return Part(total, box, [total // len(span) for span in box]) if total else Part()

    # Each sum works on what the one before has left.
    rest, spans, counts = mask.view(np.uint8), [], []
    for span in box:
        small = np.min_scalar_type(mask.size // len(span))
        sums = rest.reshape(len(span), -1).sum(1, dtype=small) if len(span) > 1 else np.r_[total]
        rest = rest.sum(0, dtype=np.uint32) if len(span) > 1 else rest[0]
        present = sums > 0
        start, stop = int(present.argmax()), len(span) - int(present[::-1].argmax())
        spans.append(span[start:stop])
        counts.append(sums[start:stop])
    return Part(total, tuple(spans), counts)


class Marginals:
    def __init__(self, shape: Shape) -> None:
        self.total = 0
        self.counts = [np.zeros(n, np.int64) if n <= _MAX_LENGTH else None for n in shape]
        self._starts, self._stops = list(shape), [0] * len(shape)

    def add(self, part: Part) -> None:
        self.total += part.total
        for axis, (span, sums) in enumerate(zip(part.spans, part.counts, strict=True)):
            if (counts := self.counts[axis]) is not None:
                counts[span.start : span.stop] += sums
            self._starts[axis] = min(self._starts[axis], span.start)
            self._stops[axis] = max(self._stops[axis], span.stop)

    @property
    def bounds(self) -> Box:
        return tuple(map(range, self._starts, self._stops))

    def core(self, axis: int) -> range:
        """The stretch in which the counts are dense, without the strays around it."""
        counts = self.counts[axis]
        if counts is None:
            return self.bounds[axis]
        first, last = np.searchsorted(counts.cumsum(), (self.total / 4, self.total * 3 / 4))
        running = np.r_[0, (counts - counts[first : last + 1].mean() / 8).cumsum()]
        stop = int((running - np.minimum.accumulate(running)).argmax())
        return range(int(running[:stop].argmin()), stop)

    def with_step(self, axis: int, span: range) -> range:
        """The span, with a step if the indices in it are evenly spaced."""
        counts = self.counts[axis]
        places = np.flatnonzero(counts[span.start : span.stop]) if counts is not None else None
        if places is None or places.size < 4:
            return span
        step = int(np.gcd.reduce(np.diff(places)))
        return range(span.start + int(places[0]), span.stop, step)
