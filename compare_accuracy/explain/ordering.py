"""Says what a simulator has found in a call: on which lines, pipes and cores, and when."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from ..base.facts import Fact, fact
from ..ir.numbers import decoded
from ..ir.simulation import Outcome, Side, Simulator
from ..source.lines import Line
from .case import Case
from .ranking import Lead, Rank, Strength

_MAX_FAULTS, _MAX_WAITS = 3, 3


class Simulated:
    def __init__(self, case: Case, simulator: Simulator) -> None:
        self.case, self.simulator, self.passed = case, simulator, case.bench.runners[-1].passed
        self.outcome = simulator.run(self.passed)

    @cached_property
    def faults(self) -> Sequence[Fact]:
        """Where there is a race, the values are those of one schedule, and say nothing."""
        targets = self.case.failing
        wanted = {t.check.output.place: t.undefined for t in targets if t.undefined is not None}
        if self.outcome.faults or not wanted:
            return self.outcome.faults
        return list(filter(None, [self.simulator.unwritten_read(self.passed, wanted)]))

    @cached_property
    def unwritten(self) -> Sequence[Fact]:
        """The read that is the fault; or where values are merely wrong, those that may be."""
        own = [fault for fault in self.faults if fault["kind"] == "unwritten_read"]
        return own if self.faults else self.outcome.unwritten[:1]

    @cached_property
    def overwritten(self) -> Sequence[Fact]:
        return () if self.outcome.faults else self.simulator.watch(self.passed, lambda _: None)

    def overlaps(self) -> list[Fact]:
        """Of two tiles that meet in a race, or of which one is read after the other is written."""
        races = (fault for fault in self.faults if fault["kind"] == "race")
        return [found for found in (*races, *self.overwritten) if _are_two_tiles(*found["sides"])]

    def remarks(self) -> list[Fact]:
        """What is no fault by itself, but may be why something goes wrong."""
        found = [fact("reads_unwritten", fault=read) for read in self.unwritten if not self.faults]
        for overlap in self.overlaps()[:1]:
            found.append(fact("tiles_overlap", sides=overlap["sides"]))
            found += [overlap] * (overlap["kind"] == "overwritten")
        return found

    def gives_the_golden(self, outcome: Outcome) -> bool:
        case, arguments = self.case, {}
        for place, given in enumerate(case.call.arguments):
            if given.before:
                stored = np.atleast_1d(outcome.outputs.get(place, self.passed[place].stored))
                arguments[place] = decoded(
                    stored.view(given.before.dtype.stored), given.before.dtype
                )
        for target in case.targets:
            values = arguments[place := target.check.output.place]
            undefined = outcome.undefined.get(place)
            if not target.check.is_direct:
                from .replayed_bench import checked_value

                values = checked_value(case.bench, target, arguments)
            elif undefined is not None and target.compared(undefined).any():
                return False
            if not target.holds(values):
                return False
        return True

    def described(self) -> list[Fact]:
        """The first few faults, each as a clause."""
        name = next(iter(self.case.names), None)
        faults = map(_with_waits, self.faults[:_MAX_FAULTS])
        return [fact(f"{fault['kind']}_found", fault=fault, name=name) for fault in faults]

    def leads(self) -> list[Lead]:
        faults = self.faults[:_MAX_FAULTS] or self.unwritten
        found = [lead for fault in faults for lead in self._of_fault(fault)]
        for overlap in self.overlaps()[:1]:
            sides = overlap["sides"]
            declared = [(s["declared"], "make_tile", [fact("declares", **s)]) for s in sides]
            found += [*declared, *((side["place"], side["op"], []) for side in sides)]
        strength = Strength.SHOWN if self.faults else Strength.POINTED
        leads = (
            Lead(Rank(strength, distance=distance - len(found)), Line(*place), opcode, evidence)
            for distance, (place, opcode, evidence) in enumerate(found)
            if place
        )
        return list(leads)

    def _of_fault(self, fault: Fact) -> Iterator[tuple[Line | None, str, list[Fact]]]:
        sides = fault["sides"][::-1] if fault["kind"] == "race" else fault["sides"][:_MAX_WAITS]
        for side in sides:
            evidence = [fact("waits_here", signal=side["signal"])] if "signal" in side else []
            evidence += [fact("one_side", side=side)] if "verb" in side else []
            yield side["place"], side["op"], evidence
        for side in sides:
            yield from ((line, side["op"], [fact("calls_it")]) for line in side["callers"])
        for side in self.outcome.unawaited if fault["kind"] in ("race", "deadlock") else ():
            if _concerns(side, sides):
                yield side["place"], side["op"], [fact("never_awaited")]
        for side in (side for side in sides if side["place"] and fault["kind"] == "outside"):
            yield from (
                (line, "SCALAR", []) for line in self.case.scalar_lines(Line(*side["place"]))
            )


def _are_two_tiles(first: Side, second: Side) -> bool:
    is_one = (first["name"], first["address"]) == (second["name"], second["address"])
    return bool(first["declared"] and second["declared"] and not is_one)


def _concerns(signal: Side, sides: Sequence[Side]) -> bool:
    waiter = signal["options"].get("wait_pipe")
    return any(side["pipe"] == (waiter or side["pipe"]) for side in sides)


def _with_waits(fault: Fact) -> Fact:
    if fault["kind"] != "deadlock":
        return fault
    return fact("deadlock", waits=[fact("waits", side=s) for s in fault["sides"][:_MAX_WAITS]])
