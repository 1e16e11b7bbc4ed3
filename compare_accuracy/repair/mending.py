"""Finds the edit to offer: it mends the outputs on our evaluator, and then passes the test."""

import ast
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple

from ..base.facts import fact
from ..errors import CompareError
from ..explain.bench import Bench, Setup
from ..explain.case import Case
from ..explain.lines.leads import Lead
from ..explain.targets import Target
from ..reference.tape import KERNEL
from ..reference.values import ReferenceValue
from ..source.lines import Line
from ..source.nodes import own_lines
from .edits import Edit, edited_texts
from .plausibility import orphaned_names
from .search import Candidate, Search, score_of
from .sketches import Sketches
from .slips import proposals
from .slips.context import Context, Hints
from .trial import MAX_TRIALS, Trial, TrialOutcome, TrialResult

if TYPE_CHECKING:
    from ..explain.precision.exact import Exact

_FAR_FROM_LEADS, _CLEARED = 0.3, 0.9
"""Added to the cost of an edit that is far from the leads, or on a line that is cleared."""
_LEADS = 4
_ORPHAN = 0.8
"""Added to the cost of an edit that leaves a variable unused."""
_EXACT, _PER_DECADE = 1e-9, 0.5
"""Added for each tenfold by which the error in float64 stays above _EXACT."""
_FOR_ONE_CASE = 3
"""Added for each other call of the kernel that is wrong with the edit."""
_NEARER = 8
"""An edit that leaves the mathematics different must bring it so many times nearer."""


class Mending(NamedTuple):
    candidate: Candidate
    result: TrialResult


class Mender:
    def __init__(self, case: Case, trial: Trial | None) -> None:
        self._case, self._trial = case, trial

    @cached_property
    def sketches(self) -> Sketches:
        return Sketches(self._case.bench, self._case.source)

    def first_passing(self, candidates: Iterable[Candidate]) -> Mending | None:
        """The first edit that passes the test, or else the first that holds on our evaluator."""
        failed, untried = None, TrialResult(TrialOutcome.UNDECIDED, [fact("not_tried")])
        allowed = (found for found in candidates if not self._touches_a_check(found.edit))
        for found in itertools.islice(allowed, MAX_TRIALS):
            texts = edited_texts(self._case.source, found.edit)
            result = self._trial(texts) if self._trial else untried
            is_screened = bool(found.setup.kernels or found.setup.steps)
            if result.gives_patch or (is_screened and result.outcome is TrialOutcome.UNDECIDED):
                return Mending(found, result)
            failed = failed or (Mending(found, result) if is_screened else None)
        return failed

    def candidates(
        self,
        exact: "Exact | None",
        math_error: float,
        leads: Sequence[Lead],
        left_out: Sequence[ReferenceValue],
    ) -> Iterator[Candidate]:
        """Those that make the mathematics the reference's come first. The calling code is edited
        only where the kernel's edits were tried, and none holds."""
        inexact: list[tuple[float, Candidate]] = []

        def surcharge(found: Candidate) -> float | None:
            cost = of_mathematics(found)
            return None if cost is None else cost + _FOR_ONE_CASE * self._calls_left_wrong(found)

        def of_mathematics(found: Candidate) -> float | None:
            if exact is None:
                return 0
            if exact.is_same(left := exact.math_error(found.setup)):
                is_general = exact.is_right_on_other_inputs(found.setup)
                return _PER_DECADE * math.log10(max(1, left / _EXACT)) if is_general else None
            if exact.has_unknown_inputs or left <= math_error / _NEARER:
                inexact.append((left, found))
            return None

        yield from self._of_kernels(leads, left_out, surcharge)
        if not self.sketches.trouble and self._case.bench.tape.is_computable:
            for found in self._of_calling_code():
                if not found.setup.steps or of_mathematics(found) is not None:
                    yield found
        best = min((left for left, _ in inexact), default=0)
        yield from (found for left, found in inexact if left <= 2 * best)

    @cached_property
    def _siblings(self) -> list[tuple[Bench, Sketches]]:
        return [(c.bench, Sketches(c.bench, c.source)) for c in self._case.siblings]

    def _calls_left_wrong(self, found: Candidate) -> int:
        count = len(self._siblings)
        for bench, sketches in self._siblings:
            with suppress(CompareError):
                results = bench.results(Setup(sketches.edited(found.edit)))
                count -= all(map(Target.holds, bench.targets, results))
        return count

    def _touches_a_check(self, edit: Edit) -> bool:
        sites = {check.site.place for check in self._case.recording.checks if check.site}
        return any(not sites.isdisjoint(self._lines_around(node)) for node in edit.changes)

    def _lines_around(self, node: ast.expr) -> list[Line]:
        source = self._case.source
        return [Line(source.files[node], n) for n in own_lines(source.statement_of(node))]

    def _of_calling_code(self) -> Iterator[Candidate]:
        from .calling_code import forgotten_options, proposals
        from .traps import removes_a_trap

        case, bench = self._case, self._case.bench
        preparing = [step for step in bench.calling_steps if step in bench.prepared]
        for found in proposals(case.source, preparing):
            with suppress(CompareError):
                if score_of(bench, found.setup).holds and not removes_a_trap(bench, found.setup):
                    yield found
        calls = (s for s in bench.tape.steps if s.op == KERNEL and s.state == case.number)
        for site in filter(None, (step.site for step in calls)):
            yield from (Candidate(edit, Setup()) for edit in forgotten_options(case.source, site))

    def _of_kernels(
        self,
        leads: Sequence[Lead],
        left_out: Sequence[ReferenceValue],
        surcharge: Callable[[Candidate], float | None],
    ) -> Iterator[Candidate]:
        case, sketches = self._case, self.sketches
        if not sketches:
            return
        steps = {(step.site, step.op): step for step in case.reference.values.values()}
        hints = Hints(list(steps.values()), left_out, case.has_stray_nan)
        sketchers = {case.recording.calls[n].kernel: s for n, s in sketches.items()}.values()
        contexts = [Context(case.source, sketcher.seen, hints) for sketcher in sketchers]
        edits = (edit for context in contexts for edit in proposals(context))
        loads = {name: n for context in contexts for name, n in context.local_loads.items()}
        extras = _extras_by_line(case, leads)

        @cache
        def place(node: ast.expr) -> float:
            own = (extras[line] for line in self._lines_around(node) if line in extras)
            return min(own, default=_FAR_FROM_LEADS)

        def price(edit: Edit) -> float:
            orphans = _ORPHAN * bool(orphaned_names(edit, loads))
            return edit.cost + min(map(place, edit.changes)) + orphans

        yield from Search(case.bench, sketches, case.source).mending(edits, price, surcharge)


def _extras_by_line(case: Case, leads: Sequence[Lead]) -> dict[Line, float]:
    """A line that computes an offset or a constant counts as the lines that use it do."""
    extras: dict[Line, float] = {}
    for lead in leads:
        near = _FAR_FROM_LEADS * min(1, len(extras) / _LEADS)
        extras.setdefault(lead.line, _CLEARED if lead.rank.is_cleared else near)
    for line, extra in list(extras.items()):
        for scalar in case.scalar_lines(line):
            extras[scalar] = min(extra, extras.get(scalar, _FAR_FROM_LEADS))
    return extras
