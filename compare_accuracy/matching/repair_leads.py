"""Chooses among the edits that all give the goldens, by what they do to the values on the way."""

from collections.abc import Sequence
from typing import NamedTuple

from ..base.words import number
from ..dumps.listing import Line
from .leads import Certainty, Lead
from .matcher import Matches
from .repairs import Repair
from .search import Location

_MARGIN = 1  # A line stands out if its repair scores this much more than any other line's.
_FREEZING = 100
_MAX_LINES = 3
_INNER_WEIGHT = 0.5


class RepairLeads(NamedTuple):
    sound: list[Lead]
    roundabout: list[Lead]
    """They mend the outputs by spoiling values that agreed, as when one fault cancels another."""


def repair_leads(matches: Matches, repairs: Sequence[Repair]) -> RepairLeads:
    changes = _changes_in_agreement(matches, repairs)
    scores = [
        sum(change) - repair.edit.oddness - _FREEZING * repair.freezes
        for repair, change in zip(repairs, changes, strict=True)
    ]
    best: dict[Line | None, int] = {}
    for place in sorted(range(len(repairs)), key=lambda place: -scores[place]):
        best.setdefault(repairs[place].edit.blamed.line, place)
    places = list(best.values())[:_MAX_LINES]
    sound = [place for place in places if -1 not in changes[place] and not repairs[place].freezes]

    leads = RepairLeads([], [])
    for place in places:
        repair = repairs[place]
        if place not in sound:
            leads.roundabout.append(_lead(repair, "possible"))
        else:
            stands_out = all(
                scores[place] >= scores[other] + _MARGIN for other in sound if other != place
            )
            is_sure = stands_out and repair.is_whole and min(changes[place], default=0) >= 0
            leads.sound.append(_lead(repair, "proven" if is_sure else "likely"))
    return leads


def _changes_in_agreement(matches: Matches, repairs: Sequence[Repair]) -> list[list[float]]:
    """For each repair, and each op that it changes: how much better that op agrees."""
    examples = [example for repair in repairs for example in repair.examples.items()]
    if len(repairs) == 1 and not any(step in matches.found for step, _ in examples):
        return [[]]
    after = iter(matches.locations_of(examples))
    return [
        [_weight(next(after)) - _weight(matches.found.get(step)) for step in r.examples]
        for r in repairs
    ]


def _weight(location: Location | None) -> float:
    """A step inside a fused op is our guess at how it is computed, so it counts for less."""
    if location is None:
        return 0
    return _INNER_WEIGHT if location.value.is_inner else 1


def _lead(repair: Repair, certainty: Certainty) -> Lead:
    extent = "the goldens" if repair.is_whole else "the golden in the tiles that we tried"
    errors = f"{number(repair.error_before, 2)} to {number(repair.error_after, 2)}"
    evidence = (
        f"With {repair.edit.words}, a replay of the kernel gives {extent}: a wrong tile's relative "
        f"error goes from {errors}."
    )
    return Lead(
        repair.edit.blamed, evidence, certainty, handed_on=repair.edit.handed_on, is_repair=True
    )
