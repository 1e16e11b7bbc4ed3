"""Finds the edit to offer: it mends the outputs on our evaluator, and then passes the test."""

import ast
import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from ..base.facts import Fact, fact
from ..base.walk import in_turns
from ..errors import CompareError
from ..explain.bench import Setup
from ..explain.case import Case
from ..explain.lines.counterparts import counterpart_of_line
from ..explain.ranking import Lead
from ..explain.runner import Runner
from ..explain.targets import Target
from ..ir.evaluator import Options
from ..ir.graph import Kernel
from ..ir.ops import computes
from ..reference.values import ReferenceValue
from ..source.lines import Line, Site
from ..source.nodes import own_lines
from .edits import Edit, clumsiness, edited_texts, in_shorter_lines
from .evidence import Traits
from .generality import (
    adds_empty_stores,
    conduct_of,
    fails_at_other_lengths,
    inputs_read,
    makes_one_tile_of_all,
    outputs_read,
    overflows,
    stores_in_place,
)
from .hints import Hints, literals_in
from .names import with_their_names
from .ranking import Ranked, Ranking, is_on_the_way, likeliest, moves_later_tiles, pads
from .rebuilding import Rebuilder
from .screen import Screen, score_of
from .search import Candidate, Gain, Search
from .slips.context import SLIPS, Context
from .trial import MAX_TRIALS, Trial, TrialOutcome, TrialResult
from .tries import SHARE_FOR_SINGLES

if TYPE_CHECKING:
    from ..explain.precision.exact import Exact

_FP32_CONSTANTS = 1e-7
"""The error that they leave. A little more shows an epsilon too many, or too few."""
_TRIES_FOR_A_BETTER = 60
_MOST_FITTING = 30
"""So many edits that fit a fact take turns with the likeliest. The fact may have another cause."""
_NEARER = 8
"""An edit that leaves the mathematics different must bring it so many times nearer."""


class Mending(NamedTuple):
    candidate: Candidate
    result: TrialResult
    counterpart: Site | None
    """The reference's expression whose values the edited line gives."""
    is_around: bool
    """Whether it edits only the code around the kernel."""


class Goal(NamedTuple):
    """What is known of the fault."""

    leads: Sequence[Lead]
    symptoms: Traits = ()
    left_out: Sequence[ReferenceValue] = ()
    exact: "Exact | None" = None
    math_error: float = 0
    is_precision: bool = False
    other_leads: Sequence[Lead] = ()
    """Those of a second fault, if there may be one."""


class Means(NamedTuple):
    """What may be done to find a patch."""

    trial: Trial | None = None
    seconds: float = 0
    """For the search. With none, there is no search."""
    rebuilder: Rebuilder | None = None
    """If one is at work already."""


class Merit(NamedTuple):
    """Of an edit that gives the golden. The least is best."""

    calls_left_wrong: int
    math_error: float
    overflows: bool
    """On far larger inputs."""
    stores_in_place: int
    outputs_less_inputs_read: int
    traffic: int


def _steps_in(kernels: Iterable[Kernel | None]) -> int:
    return sum(computes(op) for kernel in kernels if kernel for op in kernel.ops)


class Mender:
    def __init__(self, case: Case, goal: Goal, means: Means) -> None:
        self.case, self._goal, self._trial, self._seconds = case, goal, means.trial, means.seconds
        self._rebuilder = means.rebuilder or Rebuilder(case)
        self._search: Search | None = None
        self._has_promise = False
        self.hard_coding: list[Edit] = []
        """Those that give the golden with a constant in place of an argument."""

    @cached_property
    def _hints(self) -> Hints:
        return Hints(self.case, self._goal.left_out, self._goal.leads)

    @cached_property
    def _ranking(self) -> Ranking:
        contexts = [Context(values, self._hints) for values in self._rebuilder.values.values()]
        return Ranking(self.case.source, contexts)

    @cached_property
    def statements(self) -> dict[ast.stmt, Traits]:
        return self._ranking.statements(self._goal.leads, self._goal.symptoms)

    @cached_property
    def edits(self) -> list[Ranked]:
        goal = self._goal
        likely = self._ranking.edits(goal.leads, goal.symptoms)
        others = self._ranking.edits(goal.other_leads, ()) if goal.other_leads else []
        # With many outputs, even a likely edit may have nothing to do with the wrong one.
        on_the_way = [found for found in likely if is_on_the_way(found.edit)]
        fitting = [found for found in on_the_way if moves_later_tiles(found.edit)]
        orders = [likely, others, on_the_way, fitting[:_MOST_FITTING]]
        firsts = dict[object, Ranked]()
        for found in in_turns(orders):
            firsts.setdefault(found.edit.key, found)
        edits = list(firsts.values())
        # Any other edit could only hide a loss of precision, on these inputs.
        if self.case.has_stray_nan:  # An overflow has other remedies, such as a shift.
            return edits
        widening = {slip.__name__ for slip, family in SLIPS.items() if family == "dtype"}
        return [
            found
            for found in edits
            if not goal.is_precision or found.edit.traits[0] in (*widening, "swapped_steps")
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
        """The likeliest first."""
        return list(map(self.case.source.line_of, likeliest(self.statements)))

    def origin(self, edit: Edit) -> ast.AST:
        """Of the number that it puts a constant for."""
        node = next(iter(edit.changes))
        statement = self.case.source.statement_of(node)
        own = (
            values for values in self._rebuilder.values.values() if statement in values.statements
        )
        return next(own).origin(node)

    def first_passing(self, candidates: Iterable[Candidate] | None = None) -> Mending | None:
        """The first edit that passes the test, or else the first that holds on our evaluator."""
        failed = None
        candidates = self._candidates() if candidates is None else candidates
        allowed = (found for found in candidates if not self._touches_a_check(found.edit))
        for found in itertools.islice(allowed, MAX_TRIALS):
            edit = self._as_typed(found.edit)
            texts = edited_texts(self.case.source, edit)
            result = TrialResult(TrialOutcome.UNDECIDED, [fact("not_tried")])
            if self._trial:
                self._trial.begin(texts)
            site = self._counterpart(found)  # While the trial runs.
            if self._trial:
                result = self._trial.run(texts)
            mending = Mending(found._replace(edit=edit), result, site, self._is_around(found))
            is_screened = bool(found.setup.kernels or found.setup.simulators or found.setup.steps)
            if result.gives_patch or (is_screened and result.outcome is TrialOutcome.UNDECIDED):
                return mending
            failed = failed or (mending if is_screened else None)
        return failed

    def much_nearer(self) -> Iterator[Candidate]:
        """Those that take away most of the error. Any other may pass by luck of the rounding."""
        for found in self._candidates():
            yield from [found] * (2 * found.error <= self.case.bench.base_error)

    def _as_typed(self, edit: Edit) -> Edit:
        for values in self._rebuilder.values.values() if self._search else ():
            edit = with_their_names(values, edit)
        return in_shorter_lines(self.case.source, edit)

    def _is_around(self, found: Candidate) -> bool:
        if not found.setup.kernels:
            return bool(found.setup.steps) or found.edit.traits[:1] == ("cleared_memory",)
        return all(
            values.kernel_statements.isdisjoint(map(values.statement_that_ran, found.edit.changes))
            for values in self._rebuilder.values.values()
        )

    def _try_early(self, edit: Edit) -> None:
        """To weigh an edit of a large kernel takes as long as its trial, so that does not wait."""
        source, is_first, self._has_promise = self.case.source, not self._has_promise, True
        if self._trial and is_first and self.case.is_large:
            self._trial.begin(edited_texts(source, self._as_typed(edit)))

    def _counterpart(self, found: Candidate) -> Site | None:
        if self._goal.is_precision:
            return None
        source = self.case.source
        node = min(found.edit.changes, key=source.span)
        line, old = source.line_of(node), f"{source.segment(node)}\n"
        if found.edit.changes[node].startswith(old):  # The new statement comes after it.
            line = Line(line.file, line.number + old.count("\n"))
        return counterpart_of_line(self.case, found.setup, line)

    def _candidates(self) -> Iterator[Candidate]:
        """The calling code is edited only where the kernel's edits were tried, and none holds."""
        case = self.case
        if not all(runner.kernel for runner in case.bench.runners):  # Only the test can try them.
            yield from (Candidate(found.edit, Setup()) for found in self.edits)
        elif self.edits:
            for rivals in self.holding(self.edits):
                if self._types_a_variable(rivals[0].edit):  # A caller may have failed to pass it.
                    yield from self._of_calling_code(only="other_argument")
                yield from rivals
        yield from self._of_calling_code()

    def _types_a_variable(self, edit: Edit) -> bool:
        """Whether it brings in, as a literal, a number that the reference has by a name."""
        old = literals_in(map(self.case.source.segment, edit.changes))
        new = literals_in(edit.changes.values()) - old - self._hints.literals
        return not new.isdisjoint(map(abs, self._hints.numbers))

    def holding(self, edits: Sequence[Ranked]) -> Iterator[list[Candidate]]:
        """Each time, rivals that give the golden for a good reason, the best first."""
        screen = Screen(self.case, self._rebuilder, self._is_exact)
        self._search = Search(self.case, screen, self._seconds, self._try_early)
        postponed = []
        for batch in self._search.holding(edits):
            self.hard_coding += (c.edit for c in batch if self._ranking.hard_codes(c.edit))
            free = [found for found in batch if found.edit not in self.hard_coding]
            graphs = {found.graph: found for found in free}
            merits = {key: self._merit(found, len(graphs) > 1) for key, found in graphs.items()}
            sound = self._best_first([(m, found) for found in free if (m := merits[found.graph])])
            found = [found for _, found in sound]
            if sound and sound[0][0].overflows:
                # It may only have frozen a running maximum, so the search goes on for a while.
                self._search.tries.end_within(_TRIES_FOR_A_BETTER)
                postponed.append(found)
            elif found:
                yield found
        yield from postponed

    def _best_first(self, sound: list[tuple[Merit, Candidate]]) -> list[tuple[Merit, Candidate]]:
        errors = [found.error for _, found in sound]

        def key(pair: tuple[Merit, Candidate]) -> tuple[object, ...]:
            merit, (edit, setup, error, _) = pair
            runners = self.case.bench.runners
            least = _steps_in(r.kernel for r in runners if r.number in setup.kernels)
            # A step less may be an epsilon, so it counts only if both compute the same.
            steps = _steps_in(setup.kernels.values())
            is_padded = any(pads(self.case.source, edit, other.edit) for _, other in sound)
            style = is_padded, clumsiness(self.case.source, edit)
            return merit, max(least, steps), errors.index(error), steps, style

        return sorted(sound, key=key)

    def _merit(self, found: Candidate, has_rivals: bool) -> Merit | None:
        """None if it only happens to give the golden.

        A bound that is too wide gives it too, but moves more elements than it needs. A constant
        that equals what should be read from an argument reads less.
        """
        traffic, overflowing, kernels = 0, False, found.setup.kernels
        try:
            for runner in (r for r in self.case.bench.runners if r.number in kernels):
                kernel, limit = kernels[runner.number], found.setup.max_iterations or 0
                now = conduct_of(runner, kernel, self.case.targets)
                before = self.case.stores_by_call[runner.number]
                if not now.is_defined or adds_empty_stores(now.stores, before):
                    return None
                were_tiles_right = not (runner.call.faults or self.case.gaps)
                if were_tiles_right and makes_one_tile_of_all(now.stores, before):
                    return None
                is_moved = [s.box for s in now.stores] != [s.box for s in before]
                if is_moved and not self.case.targets:  # Else it would do to store nothing.
                    return None
                if (is_moved or runner.call.faults) and fails_at_other_lengths(
                    runner, kernel, limit
                ):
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
        unmoved = sum(map(stores_in_place, kernels.values()))
        return Merit(left_wrong, left, overflowing, unmoved, reading, traffic)

    def _overflows(self, runner: Runner, setup: Setup) -> bool | None:
        """Whether it does on far larger inputs. None if it does and the kernel did not."""
        iterations = self.case.quick_iterations
        options = Options(iterations, max_iterations=setup.max_iterations)
        after = overflows(runner, setup.kernels[runner.number], options)
        if not any(mask.any() for mask in after.values()) or not runner.kernel:
            return False
        before = overflows(runner, runner.kernel, Options(iterations))
        # A NaN that is the fault itself does not show that the kernel was prone to overflow.
        prone = {at for at, mask in before.items() if mask.any() and not self.case.has_stray_nan}
        is_new = any((after[at] & ~before[at]).any() for at in (after.keys() & before) - prone)
        return None if is_new else True

    def _is_exact(self, setup: Setup) -> bool:
        exact = None if self._goal.is_precision else self._goal.exact
        return bool(exact and exact.is_same(exact.math_error(setup, in_full=True)))

    def _mathematics_left(self, found: Candidate) -> float | None:
        """What is left if it makes that the reference's, 1 if it comes much nearer, else None."""
        exact, before = self._goal.exact, self._goal.math_error
        if exact is None:
            return 0
        if exact.is_same(left := exact.math_error(found.setup)):
            coarse = float(f"{max(left, _FP32_CONSTANTS):.0e}")
            return coarse if exact.is_right_on_other_inputs(found.setup) else None
        return 1 if exact.has_unknown_inputs or left <= before / _NEARER else None

    def _calls_left_wrong(self, found: Candidate) -> int:
        """Of the kernel's other calls."""
        count = len(self.case.siblings)
        for sibling in self.case.siblings:
            with suppress(CompareError):
                kernels = self._rebuilder.start(found.edit, sibling).kernels()
                results = sibling.bench.results(Setup(kernels))
                count -= all(map(Target.holds, sibling.bench.targets, results))
        return count

    def _touches_a_check(self, edit: Edit) -> bool:
        sites = {check.site.place for check in self.case.recording.checks if check.site}
        return any(not sites.isdisjoint(self._lines_around(node)) for node in edit.changes)

    def _lines_around(self, node: ast.AST) -> list[Line]:
        source = self.case.source
        return [Line(source.files[node], n) for n in own_lines(source.statement_of(node))]

    def _of_calling_code(self, only: str | None = None) -> Iterator[Candidate]:
        """With `only`, the edits of that slip."""
        if self._rebuilder.troubles or not self.case.bench.tape.is_computable:
            return
        from .calling_code import cleared_memory, proposals
        from .traps import removes_a_trap

        case, bench = self.case, self.case.bench
        until = time.monotonic() + (1 - SHARE_FOR_SINGLES) * self._seconds
        for values in list(self._rebuilder.values.values())[-1:]:
            edits = (
                c for c in proposals(values, bench.preparing) if only in (None, *c.edit.traits)
            )
            for found in itertools.takewhile(lambda _: time.monotonic() < until, edits):
                with suppress(CompareError):
                    score = score_of(bench, found.setup)
                    holds = score.holds and not removes_a_trap(bench, found.setup)
                    if holds and self._mathematics_left(found) is not None:
                        yield found._replace(error=score.error)
        yield from () if only else cleared_memory(case.source, self._goal.leads)
