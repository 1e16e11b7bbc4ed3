"""Says of each op that the kernel executed where its output lies in the reference, if anywhere."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..base import progress
from ..dumps.opcodes import CAST, MOVERS, STORE
from ..files.recording import Value
from ..tensors.dtypes import Array
from .closeness import FLOOR, QUANTIZED, is_distinctive, rounding_noise
from .program import Program, Site, Step
from .reference import Reference, copied_from
from .search import Batch, Haystack, Location, Tile, batches

_ALL_PAIRS_UP_TO = 20_000  # Of steps and batches. Beyond that, a few executions scout for the rest.
_SCOUTS = 4
_MAX_CLOSE_LOOKS = 400
_MAX_CLOSE_ELEMENTS = 1 << 28
_REACH = 6  # How many of the reference's ops a harmless difference may span.
_MAX_NEAR = 16


class Overhang(NamedTuple):
    location: Location
    axis: int
    """Of the step's output, counted from the last as -1."""
    length: int


class Matches:
    def __init__(self, program: Program, reference: Reference) -> None:
        self.program, self.reference = program, reference
        self.noise = self._noise_of_steps()
        self.found: dict[Step, Location] = {}
        self.scaled: dict[Step, Location] = {}
        self.overhanging: dict[Step, Overhang] = {}
        self.untestable: set[Step] = set()
        self._search([step for step in program.steps if self._is_sought(step)])
        for step in program.steps:
            self._inherit(step)

    def is_unmatched(self, step: Step) -> bool:
        return not (step.is_raw or step in self.found or step in self.untestable)

    def _noise_of_steps(self) -> list[float]:
        noise: list[float] = []
        for step in self.program.steps:
            own = FLOOR
            if step.op is None and step.value and not step.parents:
                # The reference may have been given it before it was rounded for the kernel.
                base = (
                    step.value
                    if step.value.base is None
                    else self.program.recording.values[step.value.base]
                )
                own = FLOOR if base in self.reference else rounding_noise(step.dtype)
            elif step.opcode == CAST and step.parents and step.computes:
                own = QUANTIZED
            elif step.op and step.opcode not in MOVERS:
                is_widened = step.opcode == CAST and step.parents[0].dtype.bits < step.dtype.bits
                own = FLOOR if is_widened else rounding_noise(step.dtype)
            noise.append(max(own, FLOOR, *(noise[parent.id] for parent in step.parents)))
        return noise

    def _is_sought(self, step: Step) -> bool:
        if step.is_raw or step.op is None or step.opcode == STORE:
            return False
        return step.computes or any(parent.is_join for parent in step.parents)

    def _inherit(self, step: Step) -> None:
        """What only moves or casts a value is as right as that value."""
        sources = [source for source in step.inputs() if not source.is_raw]
        if step.is_raw or self._is_sought(step) or not sources:
            return
        if all(source in self.untestable for source in sources):
            self.untestable.add(step)
        elif not step.is_join and not any(map(self.is_unmatched, sources)):
            self.found[step] = next(self.found[s] for s in reversed(sources) if s in self.found)

    def _tile(self, step: Step) -> Tile | None:
        if step in self.untestable or not step.size:
            self.untestable.add(step)
            return None
        tile = Tile(self.program.values(step), self.noise[step.id])
        if is_distinctive(tile.values, tile.noise):
            return tile
        self.untestable.add(step)
        return None

    def _haystack(self, batch: Batch) -> Haystack:
        noise = max(self.reference.noise[value.id] for value in batch.values)
        return Haystack(self.program.recording, batch.values, batch.span, noise)

    def _search(self, steps: Sequence[Step]) -> None:
        all_batches = list(batches(self.reference.computed))
        by_site: dict[tuple[Site | None, int], list[Step]] = {}
        for step in steps:
            by_site.setdefault((step.site, step.visit), []).append(step)
        is_small = (
            len(steps) * len(all_batches) <= _ALL_PAIRS_UP_TO
            and sum(s.size for s in steps) <= 1 << 24
        )
        scouts = (
            steps if is_small else [scout for group in by_site.values() for scout in _spread(group)]
        )
        tiles = [(step, tile) for step in scouts if (tile := self._tile(step))]

        # The reference's expressions in which each site's scouts were found.
        homes: dict[object, dict[tuple[Site | None, int], None]] = {}
        for done, batch in enumerate(all_batches):
            progress.announce("matching", done, 2 * len(all_batches))
            haystack = self._haystack(batch)
            for step, tile in tiles:
                if location := haystack.find(tile):
                    self._offer(step, location)
        for step, _ in tiles:
            if location := self.found.get(step):
                homes.setdefault(_expression(location.value), {})[step.site, step.visit] = None
        if is_small:
            return

        scouted = set(scouts)
        waiting = {key: [s for s in group if s not in scouted] for key, group in by_site.items()}
        for done, batch in enumerate(all_batches, len(all_batches)):
            progress.announce("matching", done, 2 * len(all_batches))
            keys = [key for key in homes.get(_expression(batch.values[0]), ()) if waiting[key]]
            if keys:
                haystack = self._haystack(batch)
                waiting |= {key: list(self._not_found_in(haystack, waiting[key])) for key in keys}

    def _not_found_in(self, haystack: Haystack, steps: Iterable[Step]) -> Iterator[Step]:
        for step in steps:
            if tile := self._tile(step):
                if location := haystack.find(tile):
                    self.found[step] = location
                else:
                    yield step

    def _offer(self, step: Step, location: Location) -> None:
        """An earlier value keeps its place against one that is merely as good."""
        so_far = self.found.get(step)
        is_better = so_far is None or location.error < so_far.error / 2
        if so_far and so_far.value.is_inner and not location.value.is_inner:
            is_better = location.error <= 2 * so_far.error + FLOOR / 100
        if is_better:
            self.found[step] = location

    def locations_of(self, examples: Sequence[tuple[Step, Array]]) -> list[Location | None]:
        """Where other values than these steps had would be found."""
        tiles = [Tile(values, self.noise[step.id]) for step, values in examples]
        found: list[Location | None] = [None] * len(tiles)
        telling = [
            place for place, tile in enumerate(tiles) if is_distinctive(tile.values, tile.noise)
        ]
        for batch in batches(self.reference.computed) if telling else ():
            haystack = self._haystack(batch)
            for place in telling:
                if (so_far := found[place]) is None or so_far.value.is_inner:
                    found[place] = haystack.find(tiles[place]) or so_far
        return found

    def look_closer(self, steps: Iterable[Step]) -> None:
        """For ops that were not found: a factor, or a tile that goes beyond the reference's end."""
        looks: Counter[Site | None] = Counter()
        elements = 0
        for step in steps:
            if step.computes and self.is_unmatched(step) and looks[step.site] < 2 * _SCOUTS:
                if looks.total() >= _MAX_CLOSE_LOOKS or elements > _MAX_CLOSE_ELEMENTS:
                    return
                near = self.expected_for(step)
                looks[step.site] += bool(near)
                if near and (tile := self._tile(step)):
                    for batch in batches(near):
                        elements += len(batch.span) * len(batch.values)
                        if self._look_at(step, tile, self._haystack(batch)):
                            break
            elif (
                not step.computes
                and step.op
                and (sources := step.inputs())
                and sources[-1] in self.scaled
            ):
                self.scaled[step] = self.scaled[sources[-1]]

    def _look_at(self, step: Step, tile: Tile, haystack: Haystack) -> bool:
        if location := haystack.find_scaled(tile):
            self.scaled[step] = location
        elif overhang := haystack.find_overhanging(tile):
            long_axes = [axis - len(step.shape) for axis, n in enumerate(step.shape) if n > 1]
            self.overhanging[step] = Overhang(overhang[0], long_axes[overhang[1]], overhang[2])
        return step in self.scaled or step in self.overhanging

    def expected_for(self, step: Step) -> list[Value]:
        """What the reference computes next from the same operands, the likeliest first."""
        votes: Counter[Value] = Counter()
        for sources in map(self._counterparts_of, step.inputs()):
            votes.update(
                {v for source in sources for v in self.reference.following(source, _REACH)}
            )
        usable = (
            value
            for value in votes
            if value.start is not None and value.base is None and value.size >= step.size > 1
        )
        return sorted(usable, key=lambda value: (-votes[value], value.id))[:_MAX_NEAR]

    def _counterparts_of(self, step: Step) -> list[Value]:
        if location := self.found.get(step) or self.scaled.get(step):
            return [location.value]
        if not step.is_raw:
            return []
        while step.value is None and step.inputs():
            step = step.inputs()[-1]
        return list(copied_from(self.program.recording, step.value)) if step.value else []


def _expression(value: Value) -> object:
    return value.site, value.op


def _spread(steps: Sequence[Step]) -> list[Step]:
    """The first two, the last, and some between."""
    places = (
        0,
        1,
        *(len(steps) * n // (_SCOUTS - 2) for n in range(1, _SCOUTS - 2)),
        len(steps) - 1,
    )
    return list(dict.fromkeys(steps[min(place, len(steps) - 1)] for place in places))
