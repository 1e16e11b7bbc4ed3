"""Finds the edit to offer: it mends the outputs on our evaluator, and then passes the test."""

import ast
import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple

from ..base.facts import Fact, fact
from ..errors import CompareError
from ..explain.bench import Setup
from ..explain.case import Case
from ..explain.ranking import Lead
from ..explain.runner import Runner
from ..explain.targets import Target
from ..ir.evaluator import Options
from ..ir.ops import computes
from ..reference.values import ReferenceValue
from ..source.lines import Line
from ..source.nodes import own_lines
from .edits import Edit, edited_texts
from .generality import conduct_of, fails_at_other_lengths, inputs_read, outputs_read, overflows
from .hints import Hints
from .ranking import Ranked, likeliest_lines, ranked
from .rebuilding import Rebuilder
from .search import Candidate, Gain, Search, score_of
from .slips.context import SLIPS, Context
from .trial import MAX_TRIALS, Trial, TrialOutcome, TrialResult

if TYPE_CHECKING:
    from ..explain.precision.exact import Exact

_NEARER = 8
"""An edit that leaves the mathematics different must bring it so many times nearer."""


class Mending(NamedTuple):
    candidate: Candidate
    result: TrialResult


class Goal(NamedTuple):
    """What is known of the fault."""

    leads: Sequence[Lead]
    symptoms: Sequence[str] = ()
    left_out: Sequence[ReferenceValue] = ()
    exact: "Exact | None" = None
    math_error: float = 0
    is_precision: bool = False


def _steps(found: Candidate) -> int:
    """It decides only between edits that compute the same: a small epsilon is no step too many."""
    return sum(computes(op) for kernel in found.setup.kernels.values() for op in kernel.ops)


class Mender:
    def __init__(self, case: Case, trial: Trial | None, goal: Goal, seconds: float) -> None:
        self.case, self._trial, self._goal, self._seconds = case, trial, goal, seconds
        self._search: Search | None = None
        self._unedited = cache(lambda runner: conduct_of(runner, runner.kernel, case.targets))

    @cached_property
    def _rebuilder(self) -> Rebuilder:
        return Rebuilder(self.case)

    @cached_property
    def _contexts(self) -> list[Context]:
        hints = Hints(self.case, self._goal.left_out)
        return [Context(values, hints) for values in self._rebuilder.values.values()]

    @cached_property
    def edits(self) -> list[Ranked]:
        edits = ranked(self._contexts, self._goal.leads, self._goal.symptoms)
        if self.case.call.faults and any(t.check.verdict == "rejected" for t in self.case.failing):
            # The wrong values may have a cause of their own, so the two orders take turns.
            leads = [lead for lead in self._goal.leads if "undefined" not in lead.traits]
            both = itertools.chain(*zip(edits, ranked(self._contexts, leads, ()), strict=True))
            edits = list({frozenset(e.edit.changes.items()): e for e in both}.values())
        # Any other edit could only hide a loss of precision, on these inputs.
        if self.case.has_stray_nan:  # An overflow has other remedies, such as a shift.
            return edits
        widening = {slip.__name__ for slip, family in SLIPS.items() if family == "dtype"}
        return [
            found
            for found in edits
            if not self._goal.is_precision or found.edit.traits[0] in (*widening, "swapped_steps")
        ]

    def notes(self) -> list[Fact]:
        """Of a search that has found no patch."""
        tried = [fact("tried_in_vain", count=self._search.tries.count)] if self._search else []
        return [*self._rebuilder.troubles, *tried]

    def gain(self) -> Gain | None:
        """The edit that has mended most."""
        gains = self._search.gains if self._search else ()
        return min(gains, key=lambda gain: gain.wrong, default=None)

    def lines(self) -> list[Line]:
        return likeliest_lines(self._contexts[0], self.edits) if self._contexts else []

    def first_passing(self, candidates: Iterable[Candidate] | None = None) -> Mending | None:
        """The first edit that passes the test, or else the first that holds on our evaluator."""
        failed, untried = None, TrialResult(TrialOutcome.UNDECIDED, [fact("not_tried")])
        candidates = self._candidates() if candidates is None else candidates
        allowed = (found for found in candidates if not self._touches_a_check(found.edit))
        for found in itertools.islice(allowed, MAX_TRIALS):
            texts = edited_texts(self.case.source, found.edit)
            result = self._trial(texts) if self._trial else untried
            is_screened = bool(found.setup.kernels or found.setup.simulators or found.setup.steps)
            if result.gives_patch or (is_screened and result.outcome is TrialOutcome.UNDECIDED):
                return Mending(found, result)
            failed = failed or (Mending(found, result) if is_screened else None)
        return failed

    def _candidates(self) -> Iterator[Candidate]:
        """The calling code is edited only where the kernel's edits were tried, and none holds."""
        case = self.case
        if not all(runner.kernel for runner in case.bench.runners):  # Only the test can try them.
            yield from (Candidate(found.edit, Setup()) for found in self.edits)
        elif self.edits:
            yield from itertools.chain.from_iterable(self.holding(self.edits))
        if not self._rebuilder.troubles and case.bench.tape.is_computable:
            yield from self._of_calling_code()

    def holding(self, edits: Sequence[Ranked]) -> Iterator[list[Candidate]]:
        """Each time, rivals that give the golden for a good reason, the best first."""
        self._search = Search(self.case, self._rebuilder, self._seconds)
        for batch in self._search.holding(edits):
            merits = {id(found): self._merit(found, len(batch) > 1) for found in batch}
            if sound := [found for found in batch if merits[id(found)] is not None]:
                errors = [found.error for found in sound]
                keys = {id(c): (merits[id(c)], errors.index(c.error), _steps(c)) for c in sound}
                yield sorted(sound, key=lambda found: keys[id(found)])

    def _merit(self, found: Candidate, has_rivals: bool) -> tuple[float, ...] | None:
        """The least is best. None if it only happens to give the golden.

        A bound that is too wide gives it too, but moves more elements than it needs. So does a
        constant that equals what should be read from an argument.
        """
        traffic, overflowing, kernels = 0, False, found.setup.kernels
        try:
            for runner in (r for r in self.case.bench.runners if r.number in kernels):
                kernel, limit = kernels[runner.number], found.setup.max_iterations or 0
                now, before = conduct_of(runner, kernel, self.case.targets), self._unedited(runner)
                is_longer = len(now.boxes) > len(before.boxes)
                if not now.is_defined or (is_longer and now.empty_stores > before.empty_stores):
                    return None
                is_moved = now.boxes != before.boxes or runner.call.faults
                if is_moved and fails_at_other_lengths(runner, kernel, limit):
                    return None
                if (still := self._overflows(runner, found.setup)) is None:
                    return None
                traffic, overflowing = traffic + now.traffic, overflowing or still
            if (left := self._mathematics_left(found)) is None:
                return None
        except CompareError:
            return None
        left_wrong = self._calls_left_wrong(found) if has_rivals else 0
        reading = sum(outputs_read(kernel) - inputs_read(kernel) for kernel in kernels.values())
        return left_wrong, left, overflowing, reading, traffic

    def _overflows(self, runner: Runner, setup: Setup) -> bool | None:
        """Whether it does on far larger inputs. None if it does where the kernel did not."""
        focus = self.case.focus if self.case.is_large else None
        iterations = focus.iterations if focus else {}
        options = Options(iterations, max_iterations=setup.max_iterations)
        after = overflows(runner, setup.kernels[runner.number], options)
        if not any(mask.any() for mask in after.values()) or not runner.kernel:
            return False
        before = overflows(runner, runner.kernel, Options(iterations))
        is_new = any((mask & ~before[at]).any() for at, mask in after.items() if at in before)
        return None if is_new else True

    def _mathematics_left(self, found: Candidate) -> int | None:
        """0 if it makes that the reference's, 1 if it comes much nearer, and else None."""
        exact, before = self._goal.exact, self._goal.math_error
        if exact is None:
            return 0
        if exact.is_same(left := exact.math_error(found.setup)):
            return 0 if exact.is_right_on_other_inputs(found.setup) else None
        return 1 if exact.has_unknown_inputs or left <= before / _NEARER else None

    def _calls_left_wrong(self, found: Candidate) -> int:
        """Of the kernel's other calls."""
        count = len(self.case.siblings)
        for sibling in self.case.siblings:
            with suppress(CompareError):
                results = sibling.bench.results(Setup(self._rebuilder.start(found.edit, sibling)()))
                count -= all(map(Target.holds, sibling.bench.targets, results))
        return count

    def _touches_a_check(self, edit: Edit) -> bool:
        sites = {check.site.place for check in self.case.recording.checks if check.site}
        return any(not sites.isdisjoint(self._lines_around(node)) for node in edit.changes)

    def _lines_around(self, node: ast.AST) -> list[Line]:
        source = self.case.source
        return [Line(source.files[node], n) for n in own_lines(source.statement_of(node))]

    def _of_calling_code(self) -> Iterator[Candidate]:
        from .calling_code import cleared_memory, proposals
        from .traps import removes_a_trap

        case, bench = self.case, self.case.bench
        preparing = [step for step in bench.calling_steps if step in bench.prepared]
        for values in list(self._rebuilder.values.values())[-1:]:
            for found in proposals(values, preparing):
                with suppress(CompareError):
                    holds = score_of(bench, found.setup).holds and not removes_a_trap(
                        bench, found.setup
                    )
                    if holds and self._mathematics_left(found) is not None:
                        yield found
        yield from cleared_memory(case.source, self._goal.leads)
