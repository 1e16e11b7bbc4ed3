"""Scores an edit on as little as still shows the fault: a draft of the kernel, and one wrong tile.

A draft has no unrolled loops, and so a fraction of the ops to build and to load.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from ..errors import CompareError
from ..explain.bench import Bench, Setup
from ..explain.case import Case
from ..explain.focus import Focus, Score
from ..ir.evaluator import Options
from ..ir.graph import Kernel
from ..ir.stores import Stores
from .edits import Edit
from .rebuilding import Rebuild, Rebuilder

_SHORT_RUN = 2000
"""Of so many ops, a run in full takes no longer than building the edit."""
_SAME_ERROR = 0.05
_NEAR = 0.25
"""Of the wrong elements or of the error, the most that an edit leaves if it nearly holds."""


class Run(NamedTuple):
    setup: Setup
    score: Score


class Screen:
    def __init__(self, case: Case, rebuilder: Rebuilder, is_exact: Callable[[Setup], bool]) -> None:
        """`is_exact` says whether an edit has made the kernel's mathematics the reference's."""
        self._case, self.rebuilder, self._is_exact = case, rebuilder, is_exact
        self.kernels = {r.number: r.kernel for r in case.bench.runners if r.kernel}
        """As `start` gives them with no edit."""
        is_long = case.steps > _SHORT_RUN or case.is_large
        self.focus = _if_faithful(case.focus) if is_long and case.bench.is_plain else None
        wrong = sum(float(target.wrong.mean()) for target in case.failing)
        self._recorded = Score(False, case.bench.base_error, wrong, len(case.call.faults))
        self._is_drafted, base = False, None
        with suppress(CompareError):
            base = self._take_if_alike(rebuilder.drafts())
        self.base = base or self.score(Setup(self.kernels))
        """The score with no edit."""

    def _take_if_alike(self, drafts: Mapping[int, Kernel]) -> Score | None:
        """Gives their score if it takes them. The fault may lie in the unrolling itself."""
        sizes = ((len(draft.ops), len(self.kernels[at].ops)) for at, draft in drafts.items())
        if not any(2 * ours <= theirs for ours, theirs in sizes):
            return None
        case, focus = self._case, None
        if case.bench.is_plain and case.failing:
            runner, (draft,) = case.bench.runners[-1], drafts.values()
            runner.run(draft, None, Options({}, stores := Stores(draft), stores.offsets))
            focus = _if_faithful(Focus(runner, draft, case.targets, stores))
        score = focus.score(draft, None) if focus else score_of(case.bench, Setup(drafts))
        if not (focus or self._fails_alike(score)):
            return None
        self._is_drafted, self.focus, self.kernels = True, focus, {**self.kernels, **drafts}
        return score

    def _fails_alike(self, score: Score) -> bool:
        has_faults = bool(score.faults) == bool(self._recorded.faults)
        return has_faults and math.isclose(score.error, self._recorded.error, rel_tol=_SAME_ERROR)

    def start(self, edit: Edit) -> Rebuild:
        return self.rebuilder.start(edit, is_draft=self._is_drafted)

    def score(self, setup: Setup) -> Score:
        if not self.focus:
            return score_of(self._case.bench, setup)
        (kernel,) = setup.kernels.values()
        return self.focus.score(kernel, setup.max_iterations)

    def confirmed(self, edit: Edit, setup: Setup, score: Score) -> Run:
        """If the edit holds here, or nearly: the kernels as they are written, and all of their run.

        A test may let some elements be wrong, or compare indices as sets. Then the right kernel
        does not give the golden either, but it does give the exact result.
        """
        if not (score.holds or _is_near(score, self.base)):
            return Run(setup, score)
        if self._is_drafted or self.focus:
            kernels = self.rebuilder.start(edit).kernels() if self._is_drafted else setup.kernels
            setup = Setup(kernels, max_iterations=setup.max_iterations)
            score = score_of(self._case.bench, setup)
        holds = score.holds or (_is_near(score, self._recorded) and self._is_exact(setup))
        return Run(setup, score._replace(holds=holds))


def _is_near(score: Score, before: Score) -> bool:
    is_much_less = score.wrong < _NEAR * before.wrong or score.error < _NEAR * min(1, before.error)
    return is_much_less and not (score.faults or score.breaks)


def _if_faithful(focus: Focus | None) -> Focus | None:
    return focus if focus and focus.iterations else None


def score_of(bench: Bench, setup: Setup) -> Score:
    pairs = list(zip(bench.targets, bench.results(setup), strict=True))
    failing = [(target, values) for target, values in pairs if target.is_failing]
    error = sum(target.error(values) for target, values in failing)
    missed = [(target, values) for target, values in pairs if not target.holds(values)]
    wrong = sum(target.wrong_share(values) for target, values in missed)
    holds = error <= bench.base_error and not setup.faults and not missed
    breaks = any(not target.is_failing for target, _ in missed)
    return Score(holds, error, wrong, len(setup.faults), breaks)
