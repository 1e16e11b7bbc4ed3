"""Where in a tensor something is, as a count for each index of each axis."""

import numpy as np

from ..boxes import Box, Shape
from ..dtypes import Array

_MAX_LENGTH = 1 << 20  # A longer axis keeps only its first and last index, to bound the memory.


def marginals_of(mask: Array) -> list[Array]:
    """One chunk's part. Each sum works on what the one before has left."""
    rest, sums = mask.view(np.uint8), []
    for _ in range(mask.ndim - 1):
        sums.append(rest.reshape(len(rest), -1).sum(1, dtype=np.uint32))
        rest = rest.sum(0, dtype=np.uint32)
    return [*sums, rest]


class Marginals:
    def __init__(self, shape: Shape) -> None:
        self.total = 0
        self.counts = [np.zeros(n, np.int64) if n <= _MAX_LENGTH else None for n in shape]
        self._starts, self._stops = list(shape), [0] * len(shape)

    def add(self, box: Box, sums: list[Array]) -> None:
        if not (total := int(sums[0].sum())):
            return
        self.total += total
        for axis, (span, part, counts) in enumerate(zip(box, sums, self.counts, strict=True)):
            if counts is not None:
                counts[span.start : span.stop] += part
            present = part > 0
            self._starts[axis] = min(self._starts[axis], span.start + int(present.argmax()))
            self._stops[axis] = max(self._stops[axis], span.stop - int(present[::-1].argmax()))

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
