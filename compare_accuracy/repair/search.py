"""The one search: it tries edits on the evaluator, the likeliest first, within a fixed budget."""

import ast
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ..base import progress
from ..errors import CompareError, InternalError
from ..explain.bench import Bench, Setup
from ..source.index import SourceIndex
from .edits import Edit, Kept
from .focus import Focus, Profile, Score
from .generality import inputs_read, leaves_gaps
from .plausibility import overflows
from .sketches import Sketches

_BUDGET_SECONDS = 24
_SECONDS_TO_READ_AN_OP = 6e-5
_LONG_RUN_SECONDS = 0.02
_LONGER_LOOPS = 4
"""An edit may make a kernel run so many times as long."""
_RIVALS_PRICE, _RIVALS_SECONDS = 1.5, 1.5
_OVERFLOWING = 2
"""Added to the price of an edit that leaves an overflow on large inputs."""
_FIRST_HALVES, _PARTIAL_GAIN = 3, 0.9
"""So many edits that each shrink the error to this share at least are tried with a second."""


class Candidate(NamedTuple):
    edit: Edit
    setup: Setup


class _Holding(NamedTuple):
    found: Candidate
    price: float
    surcharge: float
    traffic: int
    inputs_read: int
    deadline: float


def _best_first(batch: Sequence[_Holding]) -> Iterator[Candidate]:
    """A bound that is too wide gives the golden too, but moves more elements than it needs. So
    does a constant that equals what should be read from an argument."""
    least = min((holding.traffic for holding in batch), default=0)
    most = max((holding.inputs_read for holding in batch), default=0)

    def rank(h: _Holding) -> float:
        return h.price + h.surcharge + (h.traffic > least) + _RIVALS_PRICE * (h.inputs_read < most)

    for holding in sorted(batch, key=rank):
        yield holding.found


class Search:
    def __init__(self, bench: Bench, sketches: Sketches, sources: SourceIndex) -> None:
        self._bench, self._sketches, self._sources = bench, sketches, sources
        runners = [runner for runner in bench.runners if runner.number in sketches]
        profiles = [Profile(runner, sketches[runner.number].kernel) for runner in runners]
        self._profiles = dict(zip(runners, profiles, strict=True))
        self._overflows = cache(
            lambda runner: overflows(runner, sketches[runner.number].kernel, None)
        )
        self._max_iterations = _LONGER_LOOPS * max(p.op_count for p in profiles) + 64
        self._full_seconds = sum(profile.seconds for profile in profiles)
        self._full_seconds += sum(target.golden.size for target in bench.targets) * 1e-8
        self._seconds = sum(len(s.kernel.ops) for s in sketches.values()) * _SECONDS_TO_READ_AN_OP
        self._spent, self._focus = 0.0, None
        if bench.is_plain and self._full_seconds > _LONG_RUN_SECONDS:
            kernel = sketches[runners[0].number].kernel
            if (focus := Focus(runners[0], kernel, bench.targets, profiles[0])).iterations:
                self._focus, self._seconds = focus, self._seconds + focus.seconds

    def mending(
        self,
        edits: Iterable[Edit],
        price: Callable[[Edit], float],
        surcharge: Callable[[Candidate], float | None],
    ) -> Iterator[Candidate]:
        """Those that hold, alone or in pairs. `surcharge` is None for one that is refused.

        The first that holds may do so by chance, so those that cost little more are tried too.
        """
        ordered = _distinct(sorted(edits, key=price))
        base = self._tried(Edit({}, 0))[0].error
        halves: list[tuple[float, float, int, Edit]] = []
        batch: list[_Holding] = []
        for edit in self._within(ordered, _BUDGET_SECONDS * 2 / 3):
            if batch and (
                price(edit) > batch[0].price + _RIVALS_PRICE or self._spent > batch[0].deadline
            ):
                yield from _best_first(batch)
                batch = []
            score, setup = self._tried(edit)
            if score.holds:
                batch += self._assessed(Candidate(edit, setup), price(edit), surcharge)
            elif score.error < _PARTIAL_GAIN * base:
                halves.append((score.error, price(edit), len(halves), edit))
        yield from _best_first(batch)
        for first in _on_other_nodes([edit for *_, edit in sorted(halves)])[:_FIRST_HALVES]:
            partners = [edit for edit in ordered if self._are_apart(first, edit)]
            for second in self._within(partners, _BUDGET_SECONDS / 3 / _FIRST_HALVES):
                score, setup = self._tried(both := first.joined(second))
                if score.holds:
                    yield from _best_first(self._assessed(Candidate(both, setup), 0, surcharge))

    def _assessed(
        self, found: Candidate, price: float, surcharge: Callable[[Candidate], float | None]
    ) -> list[_Holding]:
        deadline, kernels = self._spent + _RIVALS_SECONDS, found.setup.kernels
        self._spent += 3 * self._full_seconds
        traffic, extra = 0, 0.0
        for runner, unedited in self._profiles.items():
            profile = Profile(runner, kernels[runner.number])
            after = overflows(runner, kernels[runner.number], self._max_iterations)
            before = self._overflows(runner) if any(x.any() for x in after.values()) else {}
            is_new = any((x & ~before.get(at, np.False_)).any() for at, x in after.items())
            reads_nothing = profile.empty_reads > unedited.empty_reads
            if is_new or reads_nothing or profile.overhang > unedited.overhang:
                return []
            moves_stores = [s.box for s in profile.stores] != [s.box for s in unedited.stores]
            resize = partial(self._sketches[runner.number].resized, found.edit.changes)
            with suppress(CompareError):
                kernel = kernels[runner.number]
                if moves_stores and leaves_gaps(runner, kernel, resize, self._max_iterations):
                    return []
            extra += _OVERFLOWING * bool(before)
            is_longer = len(profile.stores) > len(unedited.stores)
            if is_longer and profile.empty_stores > unedited.empty_stores:
                return []  # Too high a bound only adds iterations that store nothing.
            traffic += profile.traffic
        try:
            more = surcharge(found)
        except CompareError:
            return []
        read = sum(map(inputs_read, kernels.values()))
        return (
            [] if more is None else [_Holding(found, price, extra + more, traffic, read, deadline)]
        )

    def _within(self, edits: Sequence[Edit], seconds: float) -> Iterator[Edit]:
        end = self._spent + seconds
        for edit in edits:
            if self._spent > end:
                return
            progress.announce("repairing", min(int(self._spent), _BUDGET_SECONDS), _BUDGET_SECONDS)
            yield edit

    def _tried(self, edit: Edit) -> tuple[Score, Setup]:
        self._spent += self._seconds
        try:
            setup = Setup(self._sketches.edited(edit), max_iterations=self._max_iterations)
            if self._focus:
                (kernel,) = setup.kernels.values()
                if not (score := self._focus.score(kernel, self._max_iterations)).holds:
                    return score, setup
            self._spent += self._full_seconds
            return score_of(self._bench, setup), setup
        except (CompareError, InternalError):  # The edit makes no sense.
            return Score(False, math.inf), Setup()

    def _are_apart(self, first: Edit, second: Edit) -> bool:
        return not any(
            inner in outer.changes
            for edit, outer in ((first, second), (second, first))
            for node in edit.changes
            for inner in self._sources.around(node)
        )


def score_of(bench: Bench, setup: Setup) -> Score:
    pairs = list(zip(bench.targets, bench.results(setup), strict=True))
    error = sum(target.error(values) for target, values in pairs if target.is_failing)
    is_better = error < sum(target.base_error for target in bench.targets if target.is_failing)
    return Score(is_better and all(target.holds(values) for target, values in pairs), error)


def _distinct(edits: Iterable[Edit]) -> list[Edit]:
    def key(old: ast.expr, new: ast.expr) -> object:
        kept = tuple(node.node for node in ast.walk(new) if isinstance(node, Kept))
        return old, ast.dump(new), kept

    found: dict[object, Edit] = {}
    for edit in edits:
        found.setdefault(frozenset(key(*change) for change in edit.changes.items()), edit)
    return list(found.values())


def _on_other_nodes(edits: Sequence[Edit]) -> list[Edit]:
    """The first for each place."""
    found: dict[object, Edit] = {}
    for edit in edits:
        found.setdefault(frozenset(edit.changes), edit)
    return list(found.values())
