"""Has edits of a simulated kernel built, and finds those that give the golden with no fault."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from ... import frontends
from ...errors import CompareError, InternalError
from ...explain.bench import Setup
from ...explain.ordering import Simulated
from ...explain.ranking import Lead
from ...harness.process.workshop import EDIT_SECONDS, Pending, Workshop
from ...ir.simulation import Outcome
from ..edits import Edit, are_apart, edited_texts
from ..hints import Hints
from ..search import Candidate
from ..tries import SHARE_FOR_SINGLES, Tries
from . import buffers, signals
from .arithmetic import Arithmetic
from .text import Changes, KernelText

_LONGER, _MORE_STEPS = 4, 100_000
"""An edit may make a kernel run so many times as long, and so much more: it may have hung."""
_COST_OF_A_LINE = 0.5

_ORDERING: Sequence[Callable[[KernelText], Iterator[Changes]]] = (
    signals.missing_wait,
    signals.other_phase,
    signals.too_few_signals,
    signals.misplaced_signal,
    buffers.overlapping_tiles,
    buffers.parted_views,
    buffers.missing_mutexes,
    signals.other_event,
    signals.other_pipe,
    signals.missing_set,
    signals.missing_order,
)
"""What mends an order that is there comes before what adds one."""


def proposals(found: Simulated, leads: Sequence[Lead]) -> Iterator[Edit]:
    kernel = KernelText(found)
    arithmetic = Arithmetic(kernel, Hints(found.case, ()).numbers)
    named = [(slip.__name__, slip(kernel)) for slip in _ORDERING]
    of_values = [
        ("tail_or_first_value", arithmetic.of_faults()),
        ("second_slot", buffers.second_slot(kernel)),
        ("arithmetic", _by_cost(kernel, arithmetic, leads)),
    ]
    seen = set()
    for name, changes in [*of_values, *named] if _is_misplaced(found) else [*named, *of_values]:
        for change in changes:
            key = frozenset((n, new) for n, new in change.items() if new != kernel.text(n))
            if key and key not in seen:
                seen.add(key)
                yield Edit(dict(key), (name,))


def _is_misplaced(found: Simulated) -> bool:
    """Where one op of two cores writes to one place, no order helps."""
    sides = (fault["sides"] for fault in found.faults if fault["kind"] == "race")
    is_shared = any(first["place"] == second["place"] for first, second in sides)
    return is_shared or any(fault["kind"] == "outside" for fault in found.faults[:1])


def _by_cost(kernel: KernelText, slips: Arithmetic, leads: Sequence[Lead]) -> Iterator[Changes]:
    case, own = kernel.found.case, set(kernel.statements)
    lines = (line for lead in leads for line in (lead.line, *case.scalar_lines(lead.line)))
    suspected = (s for s in map(case.source.statement_at, lines) if s and s in own)
    statements = dict.fromkeys([*suspected, *kernel.statements])
    costed = (
        (cost + _COST_OF_A_LINE * place, changes)
        for place, statement in enumerate(statements)
        for cost, changes in slips.of_statement(statement)
    )
    yield from (changes for _, changes in sorted(costed, key=lambda pair: pair[0]))


class SimulatedSearch:
    def __init__(self, found: Simulated, seconds: float) -> None:
        self._found, self._case = found, found.case
        recording, standby = self._case.recording, self._case.call.standby
        assert recording.scratch
        self._workshop = Workshop(recording.scratch, standby or 0)
        self._recorded = self._case.bench.runners[-1].program
        self._gains: list[tuple[int, Edit]] = []
        """The edits that leave fewer faults, each after how many."""
        self.tries = Tries(self._start, seconds)

    def holding(self, edits: Iterable[Edit]) -> Iterator[Candidate]:
        """Single edits; then those that mend a part, joined one by one."""
        yield from self._tried(edits, SHARE_FOR_SINGLES * self.tries.seconds)
        source, gains = self._case.source, sorted(self._gains, key=lambda gain: gain[0])
        for left, joined in gains[:1]:
            for _, edit in (gain for gain in gains[1:] if are_apart(source, joined, gain[1])):
                self._gains.clear()
                yield from self._tried([joined.joined(edit)], self.tries.seconds)
                left, joined = min([(left, joined), *self._gains], key=lambda gain: gain[0])

    def _start(self, edit: Edit) -> Pending:
        return self._workshop.ask("program", edited_texts(self._case.source, edit), EDIT_SECONDS)

    def _tried(self, edits: Iterable[Edit], until: float) -> Iterator[Candidate]:
        for edit, job in self.tries.of(edits, until):
            if setup := self._screened(edit, job):
                with self.tries.paused():
                    yield Candidate(edit, setup)

    def _screened(self, edit: Edit, job: Pending) -> Setup | None:
        if "program" not in (reply := job.reply()):
            return None
        before = self._found.outcome
        try:
            simulator = frontends.simulator(reply["program"], self._recorded)
            after = simulator.run(self._found.passed, _LONGER * before.steps + _MORE_STEPS)
        except (CompareError, InternalError):
            return None  # The edit makes no sense.
        if _left_set(after, before) > _left_set(before, before):
            return None
        if 0 < len(after.faults) < len(before.faults) and not _hangs(after):
            self._gains.append((len(after.faults), edit))
        holds = not after.faults and self._found.gives_the_golden(after)
        return Setup(simulators={self._case.number: simulator}) if holds else None


def _left_set(outcome: Outcome, before: Outcome) -> int:
    """A flag that stays set misleads the next kernel. Between cores, one often stays at the end,
    which a kernel that hung had not come to."""
    kinds = (side["signal"]["kind"] for side in outcome.unawaited)
    return sum(kind == "flag_signal" or not _hangs(before) for kind in kinds)


def _hangs(outcome: Outcome) -> bool:
    return any(fault["kind"] == "deadlock" for fault in outcome.faults)
