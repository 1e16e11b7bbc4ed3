"""The one search: it has edits built, the likeliest first, and runs each on the evaluator."""

import ast
import itertools
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..base.walk import in_turns, upstream
from ..errors import CompareError, InternalError
from ..explain.bench import Setup
from ..explain.case import Case
from ..explain.focus import FAILURE, Score
from ..ir.graph import Kernel
from ..ir.outline import outline
from ..source.nodes import bound_names, names_in
from .edits import Edit, are_apart, clumsiness
from .limits import Limits
from .ranking import Ranked, pads
from .screen import Screen
from .tries import SHARE_FOR_SINGLES, Tries

_MOST_EDITS, _FIRST_HALVES, _SECOND_HALVES = 2000, 3, 40
_RIVALS, _RIVALS_SECONDS, _RIVALS_SCORE = 12, 2, 4
"""The first edit that holds may do so by chance, so a few others are tried."""
_MOST_COPIES = 3
"""What stands in more places is no slip that was copied."""
_REFUSALS = 3
"""If so many edits of one slip and place do not compile, and none does, the others there wait."""
_PLAIN_SLIPS = ("extra_step", "other_operator")
_PARTIAL_GAIN, MUCH_MENDED = 0.9, 0.5
"""The share of what was wrong that such an edit leaves, at most."""


class Candidate(NamedTuple):
    edit: Edit
    setup: Setup
    error: float = 0
    """That it leaves. Two edits that compute the same have the same."""
    graph: int = 0
    """The same for two edits that build the same."""


class Gain(NamedTuple):
    """An edit that mends a part of the fault."""

    wrong: float
    error: float
    """Both as shares of what they were."""
    edit: Edit
    mends_values: bool
    """Whether it leaves no wrong element, and as many other faults as there were."""


class Search:
    def __init__(
        self,
        case: Case,
        screen: Screen,
        seconds: float,
        on_promise: Callable[[Edit], None],
    ) -> None:
        """`on_promise` hears at once of each edit that holds on the screen."""
        self._case, self._screen, self._on_promise = case, screen, on_promise
        self._values = screen.rebuilder.values.values()
        self.gains: list[Gain] = []
        self._refusals: Counter[Hashable] = Counter()
        self._compiled: set[Hashable] = set()
        self._tried: set[Hashable] = set()
        self._urgent, kernels = deque[Edit](), self._screen.kernels
        self._limits = Limits(case)
        self._seen = {_key({number: kernel}) for number, kernel in kernels.items()}
        self._base = screen.base
        self.tries = Tries(self._screen.start, seconds)

    def holding(self, edits: Sequence[Ranked]) -> Iterator[list[Candidate]]:
        """Each time, one edit that gives the golden, or two together; with its rivals that do."""
        singles = (ranked.edit for ranked in edits[:_MOST_EDITS])
        yield from self._with_rivals(singles, SHARE_FOR_SINGLES * self.tries.seconds, edits)
        halves = {
            frozenset(gain.edit.changes): gain.edit for gain in sorted(self.gains, key=_size)[::-1]
        }
        firsts = list(halves.values())[::-1][:_FIRST_HALVES]
        seconds = [*list(halves.values())[::-1][: _SECOND_HALVES // 4], *(e for _, e in edits)]
        source = self._case.source
        partners = [
            [first.joined(e) for e in seconds if are_apart(source, first, e)][:_SECOND_HALVES]
            for first in firsts
        ]
        rest = (edit for _, edit in edits[:_MOST_EDITS] if edit.key not in self._tried)
        waiting = itertools.chain(in_turns(partners), rest)
        yield from self._with_rivals(waiting, self.tries.seconds, edits)

    def _with_rivals(
        self, waiting: Iterable[Edit], until: float, edits: Sequence[Ranked]
    ) -> Iterator[list[Candidate]]:
        for found in self._holding(waiting, until):
            rivals = self._rivals(found.edit, edits)
            batch = [found, *self._holding(rivals, self.tries.elapsed + _RIVALS_SECONDS, found)]
            shorter = (e for known in batch for _, e in edits if self._is_shorter(e, known.edit))
            batch += list(self._holding(shorter, self.tries.elapsed + _RIVALS_SECONDS, found))
            with self.tries.paused():
                yield batch

    def _rivals(self, edit: Edit, edits: Sequence[Ranked]) -> Iterator[Edit]:
        """Others of its statements; and plain ones around, as it may cancel a slip."""
        own = self._statements(edit)
        left = [found for found in edits if found.edit.key not in self._tried]
        score = next((score for score, known in edits if known is edit), None)
        if score is None:  # Each of its parts has rivals, and one edit may do for them all.
            turns: list[Iterable[Edit]] = [
                self._in_place_of(statement, edit, edits) for statement in own
            ]
            turns.append(e for _, e in left if self._statements(e) < own)
        else:
            near = (e for s, e in left if s > score - _RIVALS_SCORE and self._statements(e) == own)
            plain = (e for _, e in left if e.traits[0] in _PLAIN_SLIPS)
            around = set() if edit.traits[0] in _PLAIN_SLIPS else self._around(edit)
            turns = [(e for e in plain if self._statements(e) <= around), _akin_first(near, edit)]
            numbers = (e for _, e in left if e.traits[0] == "other_constant")
            turns.append(e for e in numbers if self._statements(e) <= around - own)
            if "cleared" in edit.traits:  # It may spoil a right line to make up for a wrong one.
                turns.append(e for _, e in left if "cleared" not in e.traits)
        if makers := self._left_unused(edit):
            there = (e for _, e in left if self._statements(e) <= makers)
            turns.insert(
                0, sorted(there, key=lambda e: {*e.changes.values()} != {*edit.changes.values()})
            )
        return in_turns(itertools.islice(turn, _RIVALS) for turn in turns)

    def _in_place_of(self, part: ast.stmt, edit: Edit, edits: Sequence[Ranked]) -> Iterator[Edit]:
        statement_of = self._case.source.statement_of
        rest = {node: new for node, new in edit.changes.items() if statement_of(node) is not part}
        others = _akin_first((e for _, e in edits if self._statements(e) == {part}), edit)
        return (other.joined(Edit(rest)) for other in others) if rest else iter(())

    def _left_unused(self, edit: Edit) -> set[ast.stmt]:
        """Those whose results it replaces in each use. Their author would rather mend them."""
        names, found = [node for node in edit.changes if isinstance(node, ast.Name)], set()
        for values in self._values:
            uses = Counter(b for name in names for b in values.flow.bindings(name.id, name))
            found |= {binding for binding in uses if uses[binding] == values.use_counts[binding]}
        return set(map(self._case.source.statement_of, found))

    def _around(self, edit: Edit) -> set[ast.stmt]:
        """Its statements, those that use their results, and for a new step those before it."""
        own, source = self._statements(edit), self._case.source
        bound = {name for statement in own for name, _ in bound_names(statement)}
        found = own | {n for s in own for n in source.after(s) if bound & names_in(n)}
        if all(source.segment(node) in new for node, new in edit.changes.items()):
            for values in self._values:
                found.update(map(source.statement_of, upstream(edit.changes, values.flow.sources)))
        return found

    def _holding(
        self, edits: Iterable[Edit], until: float, rival: Candidate | None = None
    ) -> Iterator[Candidate]:
        waiting, postponed = iter(edits), deque[Edit]()

        def following() -> Edit | None:
            if self._urgent:
                return self._urgent.popleft()
            for edit in waiting:
                kind = self._kind_of(edit)
                if kind in self._compiled or self._refusals[kind] < _REFUSALS:
                    return edit
                postponed.append(edit)
            return postponed.popleft() if postponed else None

        for edit, built in self.tries.of(iter(following, None), until):
            self._tried.add(edit.key)
            try:
                setup = Setup(
                    built.kernels(), max_iterations=self._limits.iterations(rival and rival.setup)
                )
                key = _key(setup.kernels)
                self._compiled.add(self._kind_of(edit))
                if rival and key == rival.graph and self._is_neater(edit, rival.edit):
                    yield rival._replace(edit=edit)
                kernels = setup.kernels.values()
                if not kernels or key in self._seen or not self._limits.allow(kernels):
                    continue
                self._seen.add(key)
                if (score := self._screen.score(setup)).holds:
                    self._on_promise(edit)
                whole = self._screen.confirmed(edit, setup, score)
            except (CompareError, InternalError, LookupError):  # Such a graph makes no sense.
                self._refusals[self._kind_of(edit)] += 1
                continue
            if whole.score.holds:
                yield Candidate(edit, whole.setup, whole.score.error, key)
            elif gain := self._gain(edit, score._replace(faults=whole.score.faults)):
                self._urgent.extendleft(self._with_other_gains(gain))
                if min(gain.wrong, score.error) < _PARTIAL_GAIN:  # Zeros, too, tame a wild output.
                    self._urgent.extendleft(self._elsewhere_too(edit))
                self.gains.append(gain)

    def _is_shorter(self, edit: Edit, other: Edit) -> bool:
        is_a_part = edit.changes.items() < other.changes.items() and edit.key not in self._tried
        is_in_its_place = edit.changes.keys() == other.changes.keys()
        return is_a_part or (is_in_its_place and pads(self._case.source, other, edit))

    def _is_neater(self, edit: Edit, other: Edit) -> bool:
        source = self._case.source
        return pads(source, other, edit) or clumsiness(source, edit) < clumsiness(source, other)

    def _gain(self, edit: Edit, score: Score) -> Gain | None:
        base = self._base
        wrong = score.wrong / base.wrong if base.wrong else 1 + score.wrong
        error = score.error / base.error if 0 < base.error < FAILURE.error else wrong
        if score.faults < base.faults and not self._screen.focus and wrong <= 1:
            wrong *= score.faults / base.faults
        mends_values = base.wrong > score.wrong == 0 and 0 < score.faults == base.faults
        return Gain(wrong, error, edit, mends_values) if min(wrong, error) < _PARTIAL_GAIN else None

    def _with_other_gains(self, gain: Gain) -> Iterator[Edit]:
        """There may be two faults, such as wrong values and a store outside."""
        singles = (known for known in self.gains if len(known.edit.changes) == 1)
        apart = [known for known in singles if are_apart(self._case.source, known.edit, gain.edit)]
        if gain.wrong <= MUCH_MENDED and len(gain.edit.changes) == 1:
            for other in sorted(apart, key=_size)[:_FIRST_HALVES]:
                yield from [gain.edit.joined(other.edit)] * (other.wrong <= MUCH_MENDED)

    def _elsewhere_too(self, edit: Edit) -> Iterator[Edit]:
        """A slip is often copied along with its line."""
        (node, new), *others = edit.changes.items()
        old = self._case.source.segment(node)
        nodes = (n for own in self._values for n in own.expressions if _is_like(n, node))
        same = [n for n in nodes if n is not node and self._case.source.segment(n) == old]
        if same and not others:
            nearest = min(same, key=lambda other: abs(other.lineno - getattr(node, "lineno", 0)))
            for twins in [same, [nearest]] if 1 < len(same) <= _MOST_COPIES else [[nearest]]:
                yield edit.joined(Edit(dict.fromkeys(twins, new)))

    def _kind_of(self, edit: Edit) -> Hashable:
        return next(iter(edit.changes)), edit.traits[:1]

    def _statements(self, edit: Edit) -> set[ast.stmt]:
        return set(map(self._case.source.statement_of, edit.changes))


def _akin_first(others: Iterable[Edit], edit: Edit) -> Iterator[Edit]:
    """Those that undo the same slip in the same place, perhaps with a step less."""

    def is_akin(other: Edit) -> bool:
        return other.traits[0] in edit.traits and other.changes.keys() <= edit.changes.keys()

    return iter(sorted(others, key=is_akin, reverse=True))


def _is_like(other: ast.AST, node: ast.AST) -> bool:
    """A use of a name is not like its binding."""
    kinds = {(type(own), type(getattr(own, "ctx", None))) for own in (other, node)}
    return len(kinds) == 1


def _key(kernels: Mapping[int, Kernel]) -> int:
    return hash(tuple((number, outline(kernel)) for number, kernel in kernels.items()))


def _size(gain: Gain) -> tuple[float, float]:
    return gain.wrong, gain.error
