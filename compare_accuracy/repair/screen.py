"""Scores an edit on as little as still shows the fault: a draft of the kernel, and one wrong tile.

A draft has no unrolled loops, and so a fraction of the ops to build and to load.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress

from ..errors import CompareError
from ..explain.bench import Bench, Setup
from ..explain.case import Case
from ..explain.focus import Focus, Score
from ..ir.evaluator import Options
from ..ir.graph import Kernel
from ..ir.stores import Stores
from .edits import Edit
from .rebuilding import Rebuilder

_SHORT_RUN = 2000
"""Of so many ops, a run in full takes no longer than building the edit."""
_SAME_ERROR = 0.05


class Screen:
    def __init__(self, case: Case, rebuilder: Rebuilder) -> None:
        self._case, self._rebuilder, self._is_drafted = case, rebuilder, False
        self.kernels = {r.number: r.kernel for r in case.bench.runners if r.kernel}
        """As `start` gives them with no edit."""
        is_long = case.steps > _SHORT_RUN or case.is_large
        self.focus = _if_faithful(case.focus) if is_long and case.bench.is_plain else None
        with suppress(CompareError):
            self._take_if_alike(rebuilder.drafts())

    def _take_if_alike(self, drafts: Mapping[int, Kernel]) -> None:
        """The fault may lie in the unrolling itself."""
        sizes = ((len(draft.ops), len(self.kernels[at].ops)) for at, draft in drafts.items())
        if not any(2 * ours <= theirs for ours, theirs in sizes):
            return
        case, focus = self._case, None
        if case.bench.is_plain and case.failing:
            runner, (draft,) = case.bench.runners[-1], drafts.values()
            runner.run(draft, None, Options({}, stores := Stores(draft), stores.offsets))
            focus = _if_faithful(Focus(runner, draft, case.targets, stores))
        if focus or self._fails_alike(score_of(case.bench, Setup(drafts))):
            self._is_drafted, self.focus, self.kernels = True, focus, {**self.kernels, **drafts}

    def _fails_alike(self, score: Score) -> bool:
        error = sum(target.base_error for target in self._case.failing)
        has_faults = bool(score.faults) == bool(self._case.call.faults)
        return has_faults and math.isclose(score.error, error, rel_tol=_SAME_ERROR)

    def start(self, edit: Edit) -> Callable[[], dict[int, Kernel]]:
        return self._rebuilder.start(edit, is_draft=self._is_drafted)

    def score(self, setup: Setup) -> Score:
        if not self.focus:
            return score_of(self._case.bench, setup)
        (kernel,) = setup.kernels.values()
        return self.focus.score(kernel, setup.max_iterations)

    def confirmed(self, edit: Edit, setup: Setup, score: Score) -> tuple[Setup, Score]:
        """For an edit that holds here: the kernels as they are written, and all of their run."""
        if not (self._is_drafted or self.focus):
            return setup, score
        kernels = self._rebuilder.start(edit)() if self._is_drafted else setup.kernels
        real = Setup(kernels, max_iterations=setup.max_iterations)
        whole = score_of(self._case.bench, real)
        return real, score._replace(holds=whole.holds, faults=whole.faults)


def _if_faithful(focus: Focus | None) -> Focus | None:
    return focus if focus and focus.iterations else None


def score_of(bench: Bench, setup: Setup) -> Score:
    pairs = list(zip(bench.targets, bench.results(setup), strict=True))
    failing = [(target, values) for target, values in pairs if target.is_failing]
    error = sum(target.error(values) for target, values in failing)
    missed = [(target, values) for target, values in pairs if not target.holds(values)]
    wrong = sum(target.wrong_share(values) for target, values in missed)
    is_better = not failing or error <= sum(target.base_error for target, _ in failing)
    holds = is_better and not setup.faults and not missed
    return Score(holds, error, wrong, len(setup.faults))
