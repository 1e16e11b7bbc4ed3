"""Says of each op of a kernel where its values lie in the reference, if anywhere."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

from ...base import progress
from ...base.walk import upstream
from ...compare.closeness import FLOOR, QUANTIZED, is_distinctive, rounding_noise
from ...ir.graph import CAST
from ...reference.tape import MOVES
from ...reference.values import Reference, ReferenceValue
from ...tensors.dtypes import Array
from .samples import OutputTile, Sampled
from .search import Haystack, Location, Stacker, Tile, Tiles

MatchStatus: TypeAlias = Literal["raw", "untestable", "agrees", "partly", "unmatched"]
"""An op is raw if nothing has been computed on the way to it."""

_MAX_KEPT_ELEMENTS = 1 << 24
_FEW = 1 << 16
"""A computed tile is seldom a mere part of an input, so no larger part is searched for it."""
_REACH = 4
"""How many of the reference's steps a harmless difference may span."""


class _AllFoundError(Exception):
    """The rest of the reference need not be computed."""


@dataclass
class Match:
    status: MatchStatus = "raw"
    tiles: list[Tile] = field(default_factory=list)
    """Those of its samples that would not match just anywhere."""
    output_tiles: list[OutputTile | None] = field(default_factory=list)
    """For each, the iteration that it is from."""
    found: dict[int, Location] = field(default_factory=dict)
    """By the tile's place."""
    scaled: Location | None = None

    @property
    def missed_tiles(self) -> list[OutputTile | None]:
        return [tile for place, tile in enumerate(self.output_tiles) if place not in self.found]

    @property
    def is_off_the_grid(self) -> bool:
        """Whether a tile starts in the middle of another's place."""
        found = [(self.tiles[place].values.shape, at) for place, at in self.found.items()]
        axes = [
            axis for shape, at in found for axis in zip(at.strides, shape, at.starts, strict=True)
        ]
        whole = {stride: length for stride, length, _ in sorted(axes)}
        return any(start % whole[stride] for stride, _, start in axes)

    @property
    def counterpart(self) -> ReferenceValue | None:
        values = Counter(location.value for location in self.found.values())
        return values.most_common(1)[0][0] if values else None


class Matches(dict[Sampled, Match]):
    def __init__(
        self,
        ops: Sequence[Sampled],
        reference: Reference,
        arguments: Mapping[str, Sequence[int]],
        *,
        seeks_inputs: bool = False,
    ) -> None:
        """`arguments` gives, by name, the reference's values that each is or was copied from."""
        super().__init__({op: Match() for op in ops})
        self.reference, self._arguments = reference, arguments
        noise = _noise_of_ops(ops)
        for op in ops:
            if op.computes:
                tiles = ((Tile(values, noise[op]), place) for values, place in op.samples)
                telling = [(t, place) for t, place in tiles if is_distinctive(t.values, t.noise)]
                self[op].tiles = [tile for tile, _ in telling]
                self[op].output_tiles = [place for _, place in telling]
        self._places = [(match, at) for match in self.values() for at in range(len(match.tiles))]
        self._tiles = Tiles([match.tiles[at] for match, at in self._places])
        self._kept: list[Haystack] = []
        self._kept_elements = 0
        stacker = Stacker(self._search, _noise_of_values(reference))

        def add(value: ReferenceValue, values: Array) -> None:
            is_input = value.size > _FEW and value.id in reference.lookups
            if seeks_inputs or not is_input:
                stacker.add(value, values)

        with suppress(_AllFoundError):
            reference.visit(add)
            stacker.flush()
        self._drop_repeats()
        for op in (*ops, *ops):  # A state is read before the op that writes it.
            self[op].status = self._status(op)
        self._look_for_factors()
        del self._kept

    def _search(self, haystack: Haystack) -> None:
        last = haystack.values[-1].id
        progress.announce("matching", last, max(last, next(reversed(self.reference.values))))
        for number, location in haystack.find(self._tiles):
            match, place = self._places[number]
            if place not in match.found or not location.value.is_inner:
                match.found[place] = location
            self._tiles.is_sought[number] = location.value.is_inner
        if not self._tiles.is_sought.any():
            raise _AllFoundError
        if self._kept_elements + haystack.size <= _MAX_KEPT_ELEMENTS:
            self._kept.append(haystack)
            self._kept_elements += haystack.size

    def _drop_repeats(self) -> None:
        """An op that gives one tile each time, where the reference has many, is right only once."""
        sizes: Counter[object] = Counter()
        for value in self.reference.values.values():
            sizes[value.site, value.op, value.size] += value.size
        for match in self.values():
            places = {(at.value, at.offset) for at in match.found.values()}
            if len(places) == 1 and len(match.found) == len(match.tiles) > 2:
                value = match.found[0].value
                if (
                    value.site
                    and sizes[value.site, value.op, value.size] > 2 * match.tiles[0].values.size
                ):
                    match.found = {0: match.found[0]}

    def _status(self, op: Sampled) -> MatchStatus:
        match = self[op]
        if op.computes:
            if not match.tiles:
                return "untestable"
            if len(match.found) == len(match.tiles):
                return "agrees"
            return "partly" if match.found else "unmatched"
        # What only moves or casts a value is as right as that value.
        statuses = {self[source].status for source in op.sources}
        worst: tuple[MatchStatus, ...] = ("unmatched", "partly", "agrees", "untestable")
        return next((status for status in worst if status in statuses), "raw")

    def agrees(self, op: Sampled, least_share: float = 1) -> bool:
        return self.can_tell(op) and len(self[op].found) >= least_share * len(self[op].tiles)

    def changes_nothing(self, op: Sampled) -> bool:
        """Whether it agrees only as its operand does, as a product with 1 would."""

        def places(own: Sampled) -> dict[int, object]:
            return {tile: (at.value, at.offset) for tile, at in self[own].found.items()}

        sources = (near for near in self.computed_from(op) if near is not op)
        return op.opcode != CAST and bool(places(op)) and places(op) in map(places, sources)

    def is_shifted(self, op: Sampled) -> bool:
        """Whether its tiles may be from other places than they should. A view that is a row off has
        values that the reference has too. But so has a sliding window, which is right."""
        match = self[op]
        value = match.counterpart if len(match.tiles) == len(op.samples) else None
        return match.is_off_the_grid or bool(value and (value.site, value.op) in self._not_begun)

    @cached_property
    def _not_begun(self) -> set[object]:
        """The reference's expressions whose very first element is in no tile."""
        firsts = {(v.site, v.op): v for v in reversed(self.reference.values.values())}
        begun = {at.value for own in self.values() for at in own.found.values() if not at.offset}
        return {key for key, value in firsts.items() if value not in begun}

    def can_tell(self, op: Sampled) -> bool:
        """Whether it has values that would not match just anywhere."""
        return op.computes and bool(self[op].tiles)

    def computed_from(self, op: Sampled) -> list[Sampled]:
        """The nearest ops before it that compute, or that read an argument."""
        found = upstream(op.sources, lambda near: () if near.computes else near.sources)
        return [near for near in (op, *found) if near.reads or (near.computes and near is not op)]

    def expected_for(self, op: Sampled) -> list[ReferenceValue]:
        """What the reference computes next from the same operands, the likeliest first."""
        votes: Counter[ReferenceValue] = Counter()
        for source in self.computed_from(op):
            starts = list(self._arguments.get(source.reads or "", ()))
            if source is not op:
                location = self[source].scaled
                starts += [
                    v.id for v in (self[source].counterpart, location and location.value) if v
                ]
            votes.update(self.reference.following(starts, _REACH))
        return sorted((v for v in votes if v.size > 1), key=lambda value: (-votes[value], value.id))

    def _look_for_factors(self) -> None:
        for op, match in self.items():
            if op.computes and match.status == "unmatched":
                near = {value.id for value in self.expected_for(op)}
                near.update(
                    location.value.id
                    for source in self.computed_from(op)
                    if (location := self[source].scaled or self[source].found.get(0))
                )
                haystacks = (h for h in self._kept if any(v.id in near for v in h.values))
                found = (haystack.find_scaled(match.tiles[0]) for haystack in haystacks)
                match.scaled = next(filter(None, found), None)


def _noise_of_ops(ops: Sequence[Sampled]) -> dict[Sampled, float]:
    """By how much the roundings on the way can have changed each."""
    noise = dict.fromkeys(ops, FLOOR)
    for op in (*ops, *ops):
        if op.opcode == CAST and op.computes:
            own = QUANTIZED
        else:
            is_narrowed = op.opcode == CAST and any(
                s.dtype.bits > op.dtype.bits for s in op.sources
            )
            own = rounding_noise(op.dtype) if op.computes or is_narrowed else FLOOR
        noise[op] = max(own, FLOOR, *(noise.get(source, FLOOR) for source in op.sources))
    return noise


def _noise_of_values(reference: Reference) -> dict[int, float]:
    noise: dict[int, float] = {}
    for value in reference.values.values():
        sources = (reference.values.get(number) for number in value.inputs)
        bits = max((source.dtype.bits for source in sources if source and source.dtype), default=0)
        is_exact = value.dtype is None or (value.op in MOVES and bits <= value.dtype.bits)
        own = 0.0 if is_exact or value.dtype is None else rounding_noise(value.dtype)
        inherited = (noise.get(number, 0.0) for number in value.inputs)
        noise[value.id] = max(QUANTIZED if value.op == "round" else own, 0.0, *inherited)
    return noise
