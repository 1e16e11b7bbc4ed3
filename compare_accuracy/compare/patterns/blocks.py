"""Causes that are a matter of where: an unwritten block, or a wrong region."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from ...base.words import axis_noun, capitalized, index_text, joined, place_text, span_text
from ...report import Finding
from ...tensors.boxes import Box, shape_of, size_of, whole, with_axis
from ...tensors.dtypes import Array
from ...tensors.stream import scan
from ...tensors.tensor import Cropped, zeros_like
from ..measure.counts import measure
from ..measure.elementwise import errors_of, zero_unless
from .facts import Zeros
from .failure import NEAR_FACTOR, Failure
from .marginals import Marginals, Part, part_of

_MAX_SHARE = 0.75  # Of the tensor. A larger "region" would say nothing of where to look.
_MAX_STRAYS = 0.25  # Errors outside a block, as a share of those that it accounts for.
_MIN_ERRORS_PER_STRIPE = 4  # Where there are several: fewer are zeros dropped here and there.
_MAX_STRIPES_TO_MASK = 16  # Each one costs time in every chunk of the proof.
_CORE_GAIN = 1.5  # A box without its strays is tried first if it is this much smaller.
_DENSE, _SPARSE = 0.5, 0.25  # Shares of a box's elements that are wrong.
_MIN_SLIGHT_ERRORS = 8  # Fewer errors that barely cross the tolerance can meet by chance.
_MASK_VALUE = -1e3
_LEAST_TILE = 4
_MAX_CHANCE = 1e-4  # That errors scattered at random would keep as close together.


class WrongBlocks:
    """Both causes rest on one pass over the tensors, made only if either is possible."""

    def __init__(self, failure: Failure) -> None:
        self._failure = failure
        self._shape = failure.actual.shape

    @cached_property
    def _survey(self) -> tuple[Marginals, Marginals]:
        """Of the wrong elements, and of those that the kernel wrote."""
        failure = self._failure

        def visit(box: Box, actual: Array, golden: Array) -> tuple[Part, Part]:
            wrong = errors_of(actual, golden, failure.tolerance).severity() > 1
            return part_of(box, wrong.reshape(actual.shape)), part_of(box, actual != 0)

        wrong, written = Marginals(self._shape), Marginals(self._shape)
        for wrong_part, written_part in scan(failure.actual, failure.golden, visit):
            wrong.add(wrong_part)
            written.add(written_part)
        return wrong, written

    def unwritten(self) -> Finding | None:
        failure, sample = self._failure, self._failure.sample
        if failure.actual.size < 2 or not failure.measured.warn_count:
            return None
        if np.count_nonzero(sample.actual[sample.wrong]) > failure.budget:
            return None
        if _is_mask_value(failure):
            return None
        _, written = self._survey
        if written.total == 0:
            return _zeros(
                "The output is all zero",
                "nothing was written to it. Check that the result is stored (out[:] = ..., not "
                "out = ...) and that the loop runs",
            )
        for axis in range(len(self._shape)):
            if stripes := self._empty_stripes(axis):
                return self._unwritten_finding(axis, stripes)
        for box in self._boxes():
            if size_of(box) > 1 and self._is_zero(box) and self._passes_outside([box]):
                return _zeros(
                    f"{capitalized(place_text(box, self._shape))} are all zero",
                    "they were never written. Check the loop counts, the offsets and valid_shape",
                )
        return None

    def region(self, explain: Callable[[Failure], Finding | None]) -> Finding | None:
        """`explain` looks for a cause again, inside the region."""
        measured, size = self._failure.measured, self._failure.actual.size
        if not 0 < measured.warn_count <= _MAX_SHARE * size + self._failure.budget:
            return None
        for box in self._boxes():
            if size_of(box) <= _MAX_SHARE * size and self._passes_outside([box]):
                if size_of(box) == 1:
                    index = index_text([span.start for span in box])
                    return Finding("region", f"Only element {index} is wrong. Check its inputs.")
                place = f"Only {place_text(box, self._shape)} are wrong."
                if inner := self._cause_inside(box, explain):
                    return Finding("region", f"{place} Within them: {inner.text}")
                if all(map(_can_end_in_a_partial_tile, box, self._shape)):
                    return Finding("region", f"{place} Check valid_shape in the last tile.")
                return Finding("region", f"{place} Check what reads and writes that block.")
        return None

    def _cause_inside(
        self, box: Box, explain: Callable[[Failure], Finding | None]
    ) -> Finding | None:
        if any(span.step > 1 for span in box):
            return None
        outer = self._failure
        actual, golden = Cropped(outer.actual, box), Cropped(outer.golden, box)
        measured = measure(actual, golden, outer.tolerance)
        return explain(Failure(outer.name, actual, golden, outer.tolerance, measured))

    def _empty_stripes(self, axis: int) -> list[range]:
        """The runs of all-zero slices along an axis, if they account for the failure."""
        wrong, written = (marginals.counts[axis] for marginals in self._survey)
        if wrong is None or written is None:
            return []
        edges = np.flatnonzero(np.diff(np.r_[False, written == 0, False]))
        running = np.r_[0, wrong.cumsum()]
        errors = running[edges[1::2]] - running[edges[::2]]
        inside, runs = int(errors.sum()), edges.reshape(-1, 2)[errors > 0]
        outside = int(running[-1]) - inside
        least = 2 if len(runs) == 1 else _MIN_ERRORS_PER_STRIPE * len(runs)
        if inside < least or outside > inside * _MAX_STRAYS:
            return []
        stripes = [range(start, stop) for start, stop in runs.tolist()]
        if outside > self._failure.budget or (outside and len(stripes) > _MAX_STRIPES_TO_MASK):
            return []
        boxes = [with_axis(whole(self._shape), axis, stripe) for stripe in stripes]
        return stripes if outside == 0 or self._passes_outside(boxes) else []

    def _unwritten_finding(self, axis: int, stripes: list[range]) -> Finding:
        shape, first = self._shape, stripes[0]
        noun = axis_noun(axis, len(shape))
        spans = joined((f"[{span_text(stripe)}]" for stripe in stripes), 3)
        place = f"{noun}s {spans}" if noun else f"slices {spans} of axis {axis}"
        if first.stop < shape[axis]:
            what = "they were never written. Check the loop's range and the offsets"
        elif _can_end_in_a_partial_tile(first, shape[axis]):
            what = "the last, partial tile was never written. Check the loop count"
        else:
            what = "the end was never written. Check the loop count and valid_shape"
        return _zeros(f"{capitalized(place)} are all zero", what)

    def _boxes(self) -> list[Box]:
        """Boxes that hold the errors too closely for chance, the better one first."""
        wrong, _ = self._survey
        if not wrong.total:
            return []
        bounds = wrong.bounds
        candidates = [(bounds, wrong.total)]
        if self._failure.budget:
            core = tuple(map(wrong.core, range(len(self._shape))))
            strays = sum(
                wrong.total - int(counts[span.start : span.stop].sum())
                for span, counts in zip(core, wrong.counts, strict=True)
                if counts is not None
            )
            if 0 < strays < wrong.total * _MAX_STRAYS:
                place = 0 if _CORE_GAIN * size_of(core) < size_of(bounds) else 1
                candidates.insert(place, (core, wrong.total - strays))
        boxes = (self._beyond_chance(box, count) for box, count in candidates)
        return [box for box in boxes if box]

    def _beyond_chance(self, box: Box, count: int) -> Box | None:
        """The box, widened along each axis on which it may be narrow just by luck."""
        wrong, _ = self._survey
        box = tuple(wrong.with_step(axis, span) for axis, span in enumerate(box))
        is_gross = self._failure.measured.worst_ratio > NEAR_FACTOR
        if count > size_of(box) * _DENSE and (is_gross or count >= _MIN_SLIGHT_ERRORS):
            return box
        if not is_gross and count < size_of(box) * _SPARSE:
            return None

        def is_narrow(width: int, length: int) -> bool:
            return math.log(count) + (count - 1) * math.log(width / length) < math.log(_MAX_CHANCE)

        narrow = list(map(is_narrow, shape_of(box), self._shape))
        spans = zip(narrow, box, whole(self._shape), strict=True)
        return tuple(span if cut else full for cut, span, full in spans) if any(narrow) else None

    def _is_zero(self, box: Box) -> bool:
        if any(span.step > 1 for span in box):
            return False
        part = Cropped(self._failure.actual, box)
        return not any(scan(part, zeros_like(part), lambda _, values, zeros: bool(values.any())))

    def _passes_outside(self, boxes: list[Box]) -> bool:
        wrong, _ = self._survey
        if all(_covers(span, inner) for span, inner in zip(boxes[0], wrong.bounds, strict=True)):
            return True

        def repair(chunk: Box, actual: Array, golden: Array) -> tuple[Array, Array]:
            outside = np.ones(actual.shape, bool)
            for box in boxes:
                outside[tuple(map(_part_in, box, chunk))] = False
            return zero_unless(actual, outside), zero_unless(golden, outside)

        return self._failure.passes_with(repair)


def _zeros(fact: str, guess: str) -> Zeros:
    computed = f"{fact}. Check for a factor of zero, a mask, an underflow or a cast to integers."
    return Zeros("unwritten", f"{fact}, as if {guess}.", computed)


def _is_mask_value(failure: Failure) -> bool:
    """Whether the golden has one very low value wherever the sides differ."""
    differing = failure.sample.golden[failure.sample.wrong]
    return differing.size > 0 and differing.min() == differing.max() <= _MASK_VALUE


def _can_end_in_a_partial_tile(span: range, length: int) -> bool:
    """Whether the span is the whole axis, or what a larger tile leaves at its end."""
    if span.stop < length or span.step > 1:
        return False
    tile = max(_LEAST_TILE, 1 << len(span).bit_length())
    return span.start % tile == 0


def _covers(span: range, inner: range) -> bool:
    return span.start <= inner.start and inner.stop <= span.stop and span.step == 1


def _part_in(span: range, chunk: range) -> slice:
    start = span.start - chunk.start
    return slice(
        start if start >= 0 else start % span.step, max(0, span.stop - chunk.start), span.step
    )
