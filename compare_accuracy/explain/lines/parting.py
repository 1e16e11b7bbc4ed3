"""Works back from the wrong elements to the ops that are not known to be right."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto

from ...base.facts import Fact, fact
from ...base.walk import parting, upstream
from ...base.words import number
from ...ir.graph import VIEW
from ...ir.ops import KINDS, Group
from ...reference.values import ReferenceValue
from ..case import Case
from ..ranking import Lead, Rank, Strength
from .samples import Sampled

_FORGIVING = ("amax", "amin", "maximum", "minimum", "where", "cast")
"""They can be right where an operand is partly wrong."""
_MOSTLY = 0.5
_DEPTHS = ("0", "1", "2 or 3", "4 to 7", "8 or more")


class Reading(Enum):
    """Of the ops that agree."""

    PLAIN = auto()
    LENIENT = auto()
    """A wrong formula is wrong in every execution, so one that mostly agrees is right."""
    WARY = auto()
    """A shifted tile does not agree. And an op is not cleared if it also reaches the wrong output
    by another way: what agrees may hardly depend on it, as a decayed state does."""


class Parting:
    """An op is open unless it is cleared: it feeds a value that agrees, or an output that passes.

    That the reference lacks an op's values proves nothing, as the two may take other ways. But all
    that follows a fault is lacking too, so the fewer such lines before an op, the likelier it is.
    """

    def __init__(
        self, case: Case, left_out: Sequence[ReferenceValue], reading: Reading = Reading.PLAIN
    ) -> None:
        self._case, self._matches, self._left_out = case, case.matches, left_out
        self._order = {op: place for place, op in enumerate(case.ops)}
        own = (r for r in case.bench.runners if r.call.kernel == case.call.kernel)
        ops = [op for runner in own for op in case.ops_by_call[runner.number]]
        self._stores = [op for op in ops if op.writes in case.names]
        self._behind = upstream(self._stores, _sources)
        share, is_wary = _MOSTLY if reading is Reading.LENIENT else 1, reading is Reading.WARY
        self._shifted = {op for op in self._behind if is_wary and self._matches.is_shifted(op)}
        agreeing = {op for op in case.ops if self._matches.agrees(op, share)} - self._shifted
        self._idle = set(filter(self._matches.changes_nothing, agreeing))
        agreeing -= self._idle
        passing = {target.name for target in case.targets} - set(case.names)
        right = [op for op in case.ops if op in agreeing or op.writes in passing]
        self._cleared = {*right, *upstream(filter(_is_telling, right), self._sources_within_tile)}
        bypassing = parting(self._stores, _sources, agreeing.__contains__)
        # A norm hides a factor from what follows it, but not from what goes round it.
        self._cleared -= {op for op in bypassing if self._matches[op].scaled}
        reopened = [
            op for op in bypassing & self._cleared if is_wary and self._matches.can_tell(op)
        ]
        self._cleared -= parting(reopened, _sources, agreeing.__contains__)
        self._shifting = parting(self._shifted, _sources, agreeing.__contains__) - self._shifted
        self._open = [op for op in self._behind if op not in self._cleared and op.count]
        self._depths = self._count_depths()
        first = (op for op in self._open if self._depths[op] == 0)
        self._last_right = {near for op in first for near in self._matches.computed_from(op)}
        """A step that is left out belongs between a line that is right and one that is not."""

    def leads(self) -> Iterator[Lead]:
        computing = [op for op in self._open if self._is_lacking(op)]
        nearest = min(map(self._depths.__getitem__, computing), default=0)
        omissions = list(self._omissions())
        for op in sorted(self._behind, key=self._order.__getitem__):
            if not (op.line and op.count):
                continue
            if op in self._cleared:
                kind = "cleared view" if op.opcode == VIEW else "cleared"
                rank = Rank(Strength.UPSTREAM, True, not op.computes, -self._order[op])
                yield Lead(
                    rank, op.line, op.opcode, (), (kind, *["last right"] * (op in self._last_right))
                )
                continue
            depth = self._depths[op] - nearest
            traits = (f"depth {_DEPTHS[min(max(0, depth).bit_length(), 4)]}", *self._traits(op))
            is_first = depth <= 0 and (op in computing or not computing)
            evidence = [*self._evidence(op), *omissions] if is_first else []
            omissions = [] if is_first else omissions
            strength = Strength.POINTED if depth <= 0 else Strength.UPSTREAM
            distance = (
                2 * depth + ("only where wrong" not in traits) if computing else -self._order[op]
            )
            only_moves = bool(computing) and (op not in computing or op in self._idle)
            rank = Rank(strength, False, only_moves, distance)
            yield Lead(
                rank, op.line, op.opcode, evidence, (*traits, *["all agree"] * (not computing))
            )

    def doubted_arguments(self) -> set[str]:
        """Those that go as they are into the first ops that may be wrong."""
        return {op.reads for op in self._last_right if op.reads and op not in self._cleared}

    def last_right(self) -> Sampled | None:
        """The op nearest to the wrong output whose whole line is known to be right."""
        doubted = {op.line for op in self._open if op.computes}
        right = (op for op in self._behind if self._matches.agrees(op) and _is_telling(op))
        right = (op for op in right if op not in self._shifted and op not in self._idle)
        return next((op for op in right if op.line and op.line not in doubted), None)

    def _sources_within_tile(self, op: Sampled) -> list[Sampled]:
        """What is carried from a later op is vouched for only in the sampled iterations."""
        is_sampled_later = len(op.samples) > 1 or op.count == 1
        return [s for s in op.sources if is_sampled_later or self._order[s] < self._order[op]]

    def _is_lacking(self, op: Sampled) -> bool:
        """Whether the reference lacks its values, and that may be why the output is wrong."""
        match = self._matches[op]
        is_by_row = match.scaled is not None and match.scaled.factor is None
        is_harmless = any(tile in self._case.right_tiles for tile in match.missed_tiles)
        return self._matches.can_tell(op) and not (is_by_row or is_harmless)

    def _count_depths(self) -> dict[Sampled, int]:
        """For each open op, the lines before it that lack a counterpart. An op that has no values
        to tell by is as deep as the nearest that it feeds."""
        before: dict[Sampled, frozenset[object]] = {}
        for op in sorted(self._open, key=self._order.__getitem__):
            sources = [source for source in op.sources if source in before]
            lines = (before[s] | {s.line} if self._is_lacking(s) else before[s] for s in sources)
            before[op] = frozenset().union(*lines)
        depths = {op: len(lines - {op.line}) for op, lines in before.items()}
        readers: dict[Sampled, int] = {}
        for op in reversed(list(before)):
            if not self._is_lacking(op) and not before[op]:
                depths[op] = readers.get(op, 0)
            for source in op.sources:
                readers[source] = min(depths[op], readers.get(source, depths[op]))
        return depths

    def _traits(self, op: Sampled) -> Iterator[str]:
        match, case = self._matches[op], self._case
        yield "shifted" if op in self._shifted else match.status if op.computes else "moves"
        yield from ["changes nothing"] * (op in self._idle)
        if op in self._shifting:
            yield "feeds a shifted tile"
        if match.scaled:
            yield "scaled by row" if match.scaled.factor is None else "scaled"
        if op.computes and match.tiles and not self._is_lacking(op):
            yield "harmless"
        if case.right_tiles and op.tiles and case.right_tiles.isdisjoint(op.tiles | set()):
            yield from ["only where wrong"] * (not case.wrong_tiles.isdisjoint(op.tiles))
        elif match.found and case.right_tiles and case.wrong_tiles.issuperset(match.missed_tiles):
            yield "only where wrong"
        if any(self._matches.agrees(near) for near in self._matches.computed_from(op)):
            yield "after agreement"

    def _evidence(self, op: Sampled) -> Iterator[Fact]:
        match = self._matches[op]
        factor = match.scaled and match.scaled.factor
        if op in self._shifted:
            yield fact("shifted")
        elif match.status == "partly" and op.computes:
            yield fact("partly", agreeing=len(match.found), executions=len(match.tiles))
        elif factor and number(factor, 4) != "1":
            yield fact("scaled", factor=factor)
        elif op in self._idle:
            yield fact("changes_nothing")
        elif op.computes and "after agreement" in self._traits(op):
            yield fact("first_unmatched")

    def _omissions(self) -> Iterator[Fact]:
        for step in self._left_out[:1]:
            if step.site:
                yield fact("left_out", op=step.op, text=step.site.text, line=step.site.line)
        case = self._case
        for given in case.call.arguments:
            values = case.argument_values.get(given.name, ())
            readers = (r for value in values for r in case.reference.consumers.get(value, ()))
            is_read = any(not reader.op.endswith("_like") for reader in readers)
            if given.is_unread and not given.after and is_read:
                yield fact("never_read", name=given.name)


def _sources(op: Sampled) -> list[Sampled]:
    return op.sources


def _is_telling(op: Sampled) -> bool:
    kind = KINDS.get(op.opcode)
    is_forgiving = kind and (
        kind.name in _FORGIVING or kind.group & (Group.ORDERING | Group.STEPPING)
    )
    return bool(op.writes) or not is_forgiving
