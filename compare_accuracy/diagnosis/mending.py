"""Finds the edit to offer: it mends the outputs on our evaluator, and then passes the test."""

import ast
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from ..dumps.listing import Line
from ..errors import CompareError
from ..files.tape import KERNEL
from ..reference.values import Known
from ..repair.edits import Edit, edited_texts
from ..repair.passes import proposals
from ..repair.passes.context import Context, Hints
from ..repair.plausibility import orphaned_names
from ..repair.search import Found, Search, score_of
from ..repair.sources import span_of
from ..repair.trial import MAX_TRIALS, Outcome, Trial, TrialResult
from .case import Case
from .leads import Lead

if TYPE_CHECKING:
    from .exact import Exact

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
    found: Found
    result: TrialResult


def tried(case: Case, candidates: Iterator[Found], trial: Trial | None) -> Mending | None:
    """The first edit that passes the test, or else the first that holds on our evaluator."""
    failed = None
    allowed = (found for found in candidates if not _touches_a_check(case, found.edit))
    for found in itertools.islice(allowed, MAX_TRIALS):
        texts = edited_texts(case.sources, found.edit)
        result = trial(texts) if trial else TrialResult(Outcome.UNDECIDED)
        is_screened = bool(found.setup.kernels or found.setup.steps)
        if result.gives_patch or (is_screened and result.outcome is Outcome.UNDECIDED):
            return Mending(found, result)
        failed = failed or (Mending(found, result) if is_screened else None)
    return failed


def _touches_a_check(case: Case, edit: Edit) -> bool:
    sites = {(check.site.file, check.site.line) for check in case.recording.checks if check.site}
    for node in edit.changes:
        statement = case.sources.statement_of(node)
        first, last = span_of(node if hasattr(statement, "body") else statement)
        if any((case.sources.files[node], line + 1) in sites for line in range(first, last)):
            return True
    return False


def candidates(
    case: Case,
    exact: "Exact | None",
    math_error: float,
    leads: Sequence[Lead],
    left_out: Sequence[Known],
) -> Iterator[Found]:
    """Those that make the mathematics the reference's come first. The calling code is edited only
    where the kernel's edits were tried, and none holds."""
    inexact: list[tuple[float, Found]] = []

    def surcharge(found: Found) -> float | None:
        if (cost := of_mathematics(found)) is None:
            return None
        return cost + _FOR_ONE_CASE * sum(not other.is_mended(found) for other in case.siblings)

    def of_mathematics(found: Found) -> float | None:
        if exact is None:
            return 0
        if exact.is_same(left := exact.math_error(found.setup)):
            is_general = exact.is_right_on_other_inputs(found.setup)
            return _PER_DECADE * math.log10(max(1, left / _EXACT)) if is_general else None
        if exact.has_unknown_inputs or left <= math_error / _NEARER:
            inexact.append((left, found))
        return None

    yield from _of_kernels(case, leads, left_out, surcharge)
    if not case.sketches.trouble:
        yield from (found for found in _of_calling_code(case) if of_mathematics(found) is not None)
        yield from _forgotten_options(case)
    best = min((left for left, _ in inexact), default=0)
    yield from (found for left, found in inexact if left <= 2 * best)


def _of_calling_code(case: Case) -> Iterator[Found]:
    if case.taped:
        from ..repair import calling_code
        from ..repair.traps import removes_a_trap

        preparing = [step for step in case.taped.calling_steps if step in case.taped.prepared]
        for found in calling_code.proposals(case.sources, preparing):
            with suppress(CompareError):
                if (
                    not _touches_a_check(case, found.edit)
                    and score_of(case.bench, found.setup).holds
                    and not removes_a_trap(case.taped, found.setup)
                ):
                    yield found


def _forgotten_options(case: Case) -> Iterator[Found]:
    if case.taped:
        from ..repair.bench import Setup
        from ..repair.calling_code import forgotten_options

        calls = (s for s in case.taped.tape.steps if s.op == KERNEL and s.state == case.number)
        for site in filter(None, (step.site for step in calls)):
            yield from (Found(edit, Setup()) for edit in forgotten_options(case.sources, site))


def _of_kernels(
    case: Case,
    leads: Sequence[Lead],
    left_out: Sequence[Known],
    surcharge: Callable[[Found], float | None],
) -> Iterator[Found]:
    if not case.sketches:
        return
    steps = {(step.site, step.op): step for step in case.reference.values.values()}
    hints = Hints(list(steps.values()), left_out, case.has_stray_nan)
    sketchers = {case.recording.calls[n].kernel: s for n, s in case.sketches.items()}.values()
    contexts = [Context(case.sources, sketcher.seen, hints) for sketcher in sketchers]
    edits = (edit for context in contexts for edit in proposals(context))
    loads = {name: count for context in contexts for name, count in context.local_loads.items()}
    extras = _extras_by_line(case, leads)

    @cache
    def place(node: ast.expr) -> float:
        first, last = span_of(statement := case.sources.statement_of(node))
        last = first + 1 if hasattr(statement, "body") else last
        own = [Line(case.sources.files[node], number + 1) for number in range(first, last)]
        return min((extras[line] for line in own if line in extras), default=_FAR_FROM_LEADS)

    def price(edit: Edit) -> float:
        return (
            edit.cost + min(map(place, edit.changes)) + _ORPHAN * bool(orphaned_names(edit, loads))
        )

    yield from Search(case.bench, case.sketches, case.sources).mending(edits, price, surcharge)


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
