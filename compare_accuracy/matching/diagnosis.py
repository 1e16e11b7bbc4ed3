"""Weighs the evidence from the matches, the coverage and the repairs, into an order of leads."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property

from ..base.words import box_text, number
from ..dumps.opcodes import STORE, VIEW
from ..files.recording import Value
from ..judging.tiles import place_that_passes
from . import coverage
from .leads import Lead
from .matcher import Matches
from .naming import Names
from .program import Site, Step, upstream
from .repair_leads import repair_leads
from .repairs import RepairSearch
from .tiles import Target, stored_tiles

_MAX_JOINS = 64
_SLIGHT_SHARE = 0.5  # Where no tile is plainly wrong, those within this of the worst count.


class Diagnosis:
    def __init__(
        self, matches: Matches, names: Names, targets: Sequence[Target], failing: Sequence[Target]
    ) -> None:
        """`targets` are all the call's outputs that have a golden."""
        self._matches, self._program, self._names, self._failing = (
            matches,
            matches.program,
            names,
            failing,
        )
        self._tiles = [
            tile
            for target in targets
            for tile in stored_tiles(self._program, target, matches.noise)
        ]
        of_failing = [tile for tile in self._tiles if any(tile.target is t for t in failing)]
        self._unwritten = [lead for target in failing for lead in self._unwritten_leads(target)]
        self.wrong = [tile for tile in of_failing if tile.is_wrong]
        self._is_slight = not self.wrong and not self._unwritten
        if self._is_slight:
            worst = max((tile.error for tile in of_failing), default=0)
            self.wrong = [tile for tile in of_failing if 0 < tile.error >= _SLIGHT_SHARE * worst]

        starts = [tile.step for tile in self.wrong]
        self.slice = upstream(starts)
        self.region = upstream(starts, lambda step: step in matches.found and step.computes)
        """What lies between the last values that agree and the wrong tiles."""
        matches.look_closer(self.region)

    def leads(self) -> list[Lead]:
        """The likeliest first. A line may come up more than once."""
        misreads = list(
            coverage.misreads(self._matches, [s for s in self.slice if s.opcode == VIEW])
        )
        misplaced = self._misplaced_leads()
        leads = list(self._unwritten) if not self.wrong or misplaced else []
        roundabout: list[Lead] = []
        if self.wrong and not leads:
            search = RepairSearch(
                self._program, self._names, self._tiles, self.wrong, self._matches.reference.scalars
            )
            shifts = [shift for misread in misreads for shift in misread.shifts]
            leads, roundabout = repair_leads(
                self._matches, search.search(self._repair_order(), shifts, self._matches.found)
            )
        repaired = len(leads) if leads and leads[0].is_repair else 0
        leads += [*self._unwritten, *misplaced]
        leads += coverage.overhang_leads(self._matches, self.region)
        from_reads = [lead for misread in misreads for lead in misread.leads]
        leads += sorted(from_reads, key=lambda lead: lead.certainty != "likely")
        leads += coverage.short_loop_leads(self._matches, self.slice)
        leads += self._rounding_leads() if self._is_slight else ()
        leads += self._parting_leads()
        leads += self._dropped_step_leads()
        at = max(1, repaired)
        leads[at:at] = roundabout
        if repaired:  # What else pointed elsewhere is explained by now.
            leads[repaired:] = [lead._replace(evidence=None) for lead in leads[repaired:]]
        rest = itertools.chain(self.region, reversed(self.slice))
        return leads + [
            Lead(step, certainty="possible") for step in sorted(rest, key=lambda s: not s.computes)
        ]

    def _unwritten_leads(self, target: Target) -> Iterator[Lead]:
        pieces = target.final.inputs() if target.final and target.final.is_join else []
        return coverage.unwritten_leads(
            self._program, target, [piece for piece in pieces if piece.op]
        )

    def _misplaced_leads(self) -> list[Lead]:
        """If a wrong tile would be right elsewhere in the golden."""
        for tile in self.wrong[:1] + self.wrong[-1:]:
            step, golden = tile.step, tile.target.golden
            source = self._program.tensor(step.parents[0]) if step.opcode == STORE else None
            if (
                source
                and not self._is_slight
                and (box := place_that_passes(source, golden, step.dtype.tolerance))
                and box != tile.box
            ):
                evidence = (
                    f"The tile stored at {box_text(tile.box, golden.shape)} holds the golden's "
                    f"{box_text(box, golden.shape)}. Check the offsets."
                )
                views = [
                    s for s in upstream([step]) if s.opcode == VIEW and s.shape != s.outer_shape
                ]
                return [
                    Lead(other, evidence, "possible") for other in (*views[:1], step, *views[1:])
                ]
        return []

    @cached_property
    def _harmless(self) -> set[Site | None]:
        """Sites that lack a counterpart also on the way to a tile that is right."""
        wrong = {tile.step for tile in self.wrong}
        right = [t.step for t in self._tiles if t.step not in wrong and not self._is_slight]
        return {
            step.site
            for step in upstream(right)
            if step.computes and self._matches.is_unmatched(step)
        }

    @cached_property
    def partings(self) -> list[Step]:
        """The ops that have no counterpart, those with the fewest such before them first."""
        matches, depths = self._matches, dict.fromkeys(self.region, 0)
        unmatched = []
        for step in self.region:
            depths[step] = max((depths.get(source, 0) for source in step.inputs()), default=0)
            is_concat = step.opcode == STORE and step in matches.found and step not in self._stores
            if is_concat and any(
                step in user.inputs() and matches.is_unmatched(user) for user in self._joins
            ):
                unmatched.append(step)
            elif step.computes and matches.is_unmatched(step):
                unmatched.append(step)
                depths[step] += step not in matches.scaled and step.site not in self._harmless

        def order(step: Step) -> tuple[int, ...]:
            is_excused = step in matches.scaled or step.site in self._harmless
            return is_excused, depths[step], step.id

        return sorted(unmatched, key=order)

    @cached_property
    def _stores(self) -> set[Step]:
        return {tile.step for tile in self._tiles}

    @cached_property
    def _joins(self) -> list[Step]:
        """Those whose users do not agree either."""
        users = (
            step for step in self.region if not step.computes and self._matches.is_unmatched(step)
        )
        return [source for user in users if user.op for source in user.parents if source.is_join][
            :_MAX_JOINS
        ]

    def _repair_order(self) -> list[Step]:
        suspects = (step for step in self.region if not step.is_raw)
        # Of two views that read the same, the later one is the copy that was not edited.
        return [*sorted(suspects, key=lambda step: step.site in self._harmless), *self.region[::-1]]

    def _parting_leads(self) -> Iterator[Lead]:
        if not self.partings:
            return
        matches, first = self._matches, self.partings[0]
        if first.opcode == STORE:
            yield Lead(
                first, "Its parts are in the reference, but not put together so. Check their order."
            )
            return
        executions = self._program.by_site[first.site] if first.site else []
        agreeing = sum(step in matches.found for step in executions)
        feeding = upstream([first], lambda step: step.computes and step not in matches.found)
        views = [
            step
            for step in feeding
            if step.opcode == VIEW and step.is_raw and step.shape != step.outer_shape
        ]
        if agreeing and views and first.line:
            evidence = (
                f"Line {first.line.number} agrees in {agreeing} of its {len(executions)} "
                "executions, "
                "so suspect what changes between them: the block that it is given."
            )
            yield from (
                Lead(view, evidence, "possible") for view in sorted(views, key=self._share_read)[:1]
            )
        is_direct = all(
            source.is_raw or not matches.is_unmatched(source) for source in first.inputs()
        )
        if location := matches.scaled.get(first):
            evidence = (
                f"Its values are {_factor_text(location.factor)}{_expression(location.value)}."
            )
        elif is_direct and matches.reference.computed:
            evidence = (
                "Its operands are in the reference, but its values are not, and nothing later "
                "agrees again."
            )
        else:
            evidence = "The reference has no value like it, nor like the ones before it."
        yield Lead(
            first, evidence, "likely" if is_direct and self.expected_for(first) else "possible"
        )
        yield from (Lead(step, certainty="possible") for step in self.partings[1:2])
        yield from (
            Lead(view, certainty="possible") for view in sorted(views, key=self._share_read)[:1]
        )
        yield from (Lead(step, certainty="possible") for step in self.partings[2:])

    def _share_read(self, view: Step) -> float:
        """Of its tensor, by all executions. A view that is stuck on one block reads little."""
        boxes = (
            {step.box: step.size for step in self._program.by_site[view.site]} if view.site else {}
        )
        return sum(boxes.values()) / max(1, math.prod(view.outer_shape))

    def expected_for(self, step: Step) -> Value | None:
        """The reference's op that it should have matched."""
        matched = {location.value for location in self._matches.found.values()}
        expected = [value for value in self._matches.expected_for(step) if value not in matched]
        return expected[0] if expected else None

    def _dropped_step_leads(self) -> Iterator[Lead]:
        """If what is stored is a value of the reference's, but not its last."""
        for tile in self.wrong[:1]:
            if (location := self._matches.found.get(tile.step)) is None or self._is_slight:
                return
            chain = [tile.step]
            while not chain[-1].computes and chain[-1].inputs():
                chain.append(chain[-1].inputs()[-1])
            later = self._matches.reference.following(location.value, 1)
            lacking = f" It goes on{_expression(later[0], 'with')}." if later else ""
            evidence = (
                f"What is stored is the reference's value{_expression(location.value)}, not its "
                f"last.{lacking}"
            )
            users = [step for step in reversed(chain) if step.line != chain[-1].line] or chain
            yield Lead(users[0], evidence)
            yield from (Lead(step, certainty="possible") for step in (*users[1:], chain[-1]))

    def _rounding_leads(self) -> Iterator[Lead]:
        """Where every op agrees as far as its dtypes allow, those dtypes may be the fault."""
        noise = self._matches.noise
        last = {tile.step.parents[0] for tile in self.wrong if tile.step.opcode == STORE}
        for step in self.slice:
            is_narrowing = step.op and noise[step.id] > max(
                (noise[p.id] for p in step.parents), default=1
            )
            if is_narrowing and step not in last:
                yield Lead(
                    step,
                    f"It rounds to {step.dtype.name}, which can account for errors of this size.",
                    "possible",
                )


def _factor_text(factor: float | None) -> str:
    return (
        "the reference's, times a factor for each row,"
        if factor is None
        else f"{number(factor, 4)} times the reference's"
    )


def _expression(value: Value, word: str = "of") -> str:
    return f" {word} `{value.site.text}`" if value.site else ""
