"""Finds the edit to offer: it mends the outputs on our evaluator, and then passes the test."""

import ast
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from ..dumps.listing import Line
from ..errors import CompareError
from ..files.tape import KERNEL
from ..reference.values import Known
from ..repair.edits import Edit, edited_texts
from ..repair.passes import proposals
from ..repair.passes.context import Context, Hints
from ..repair.search import Found, Search, score_of
from ..repair.sources import span_of
from .case import Case

if TYPE_CHECKING:
    from .exact import Exact

Trial: TypeAlias = Callable[[Mapping[str, str]], bool]
"""Runs the user's test with these texts for its files, and says whether it passes."""

MAX_TRIALS = 3
_FAR_FROM_LEADS, _CLEARED = 0.3, 0.9
"""What is added to an edit's cost for its place."""
_LEADS = 4
_MAX_INEXACT = 50
_NEARER = 30
"""An edit that leaves the mathematics different must bring it so many times nearer."""


class Mending(NamedTuple):
    found: Found
    has_passed: bool | None
    """None if the test was not run with it."""


def tried(case: Case, candidates: Iterator[Found], trial: Trial | None) -> Mending | None:
    """The first that passes the test; or else the first of all, unless only a trial could tell."""
    failed = None
    allowed = (found for found in candidates if not _touches_a_check(case, found.edit))
    for found in itertools.islice(allowed, MAX_TRIALS):
        is_screened = bool(found.setup.kernels or found.setup.steps)
        if trial is None:
            return Mending(found, None) if is_screened else None
        if trial(edited_texts(case.sources, found.edit)):
            return Mending(found, True)
        failed = failed or (Mending(found, False) if is_screened else None)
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
    case: Case, exact: "Exact | None", slip: float, lines: Sequence[Line], left_out: Sequence[Known]
) -> Iterator[Found]:
    """Those that make the mathematics the reference's come first. `lines` are the leads'."""
    from_exact = exact and math.isfinite(slip)
    inexact: list[tuple[float, int, Found]] = []
    for found in itertools.chain(_of_calling_code(case), _of_kernels(case, lines, left_out)):
        left = exact.slip(found.setup) if exact else 0.0
        if exact is None or exact.is_same(left):
            yield found
        elif exact.has_unknown_inputs or not from_exact or left <= slip / _NEARER:
            inexact.append((left, len(inexact), found))
            if len(inexact) == _MAX_INEXACT:
                break
    best = min((left for left, *_ in inexact), default=0)
    yield from (found for left, _, found in inexact if left <= 2 * best)
    yield from _unscreened(case)


def _of_calling_code(case: Case) -> Iterator[Found]:
    if case.taped:
        from ..repair import calling_code

        for found in calling_code.proposals(case.sources, case.taped.calling_steps):
            with suppress(CompareError):
                if score_of(case.bench, found.setup).holds:
                    yield found


def _unscreened(case: Case) -> Iterator[Found]:
    if case.taped:
        from ..repair.bench import Setup
        from ..repair.calling_code import forgotten_options

        calls = (s for s in case.taped.tape.steps if s.op == KERNEL and s.state == case.number)
        for site in filter(None, (step.site for step in calls)):
            yield from (Found(edit, Setup()) for edit in forgotten_options(case.sources, site))


def _of_kernels(case: Case, lines: Sequence[Line], left_out: Sequence[Known]) -> Iterator[Found]:
    if not case.sketches:
        return
    steps = {(step.site, step.op): step for step in case.reference.values.values()}
    hints = Hints(list(steps.values()), left_out)
    sketchers = {case.recording.calls[n].kernel: s for n, s in case.sketches.items()}.values()
    edits = (e for s in sketchers for e in proposals(Context(case.sources, s.seen, hints)))
    leading = list(dict.fromkeys(lines))[:_LEADS]
    statuses: dict[Line | None, set[str]] = {}
    for op in (op for op in case.ops if op.computes):
        statuses.setdefault(op.line, set()).add(case.matches[op].status)

    def place(node: ast.expr) -> float:
        first, last = span_of(statement := case.sources.statement_of(node))
        last = first + 1 if hasattr(statement, "body") else last
        own = [Line(case.sources.files[node], number + 1) for number in range(first, last)]
        if ranks := [leading.index(line) for line in own if line in leading]:
            return _FAR_FROM_LEADS * min(ranks) / _LEADS
        found = set().union(*(statuses.get(line, ()) for line in own))
        return _CLEARED if found == {"agrees"} else _FAR_FROM_LEADS

    def price(edit: Edit) -> float:
        return edit.cost + min(map(place, edit.changes))

    yield from Search(case.bench, case.sketches, case.sources).mending(edits, price)
