"""Says, when a test has ended, what it made of each comparison."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from ..files.recording import Output, Verdict
from ..files.tape import Ref
from .flow import Certainty
from .sightings import Compared, Sighting


class Ruling(NamedTuple):
    sighting: Sighting
    verdict: Verdict


def rulings(
    sightings: Sequence[Sighting],
    failed_at: Collection[tuple[str, int]],
    is_no_golden: Callable[[Compared], bool],
) -> Iterator[Ruling]:
    """`failed_at` are the lines of the traceback, if the test ended in one."""
    fatal = _fatal(sightings, failed_at)
    yield from (Ruling(sighting, "rejected") for sighting in fatal)
    by_pair: dict[tuple[Ref, Ref], list[Sighting]] = {}
    for sighting in sightings:
        if (compared := sighting.compared) and _is_a_check(compared) and not is_no_golden(compared):
            by_pair.setdefault(compared.meeting[:2], []).append(sighting)
    for sighting in fatal:
        by_pair.pop(sighting.compared.meeting[:2] if sighting.compared else None, None)  # type: ignore[arg-type]

    found = [ruling for group in by_pair.values() if (ruling := _ruling(group))]
    accepted: set[Output] = {
        o for r in found if r.verdict == "accepted" for o in r.sighting.outputs
    }
    for sighting, verdict in found:
        is_remark = sighting.said_pass is not False and sighting.outputs <= accepted
        if verdict == "accepted" or not (is_remark and _covers_no_more(sighting, found)):
            yield Ruling(sighting, verdict)


def _fatal(sightings: Sequence[Sighting], failed_at: Collection[tuple[str, int]]) -> list[Sighting]:
    """Those because of which the test ended."""
    there = [s for s in sightings if not s.guards.lines.isdisjoint(failed_at)]
    # A line in a loop has been passed before.
    for sighting in reversed(there):
        if sighting.is_satisfied is False:
            return [s for s in there if s.is_satisfied is False and s.guards == sighting.guards]
    undecided = [s for s in there if s.compared and s.is_satisfied is None]
    wrong = [s for s in there if s.compared and not s.compared.is_close and s.is_satisfied is None]
    if wrong or undecided:
        return (wrong or undecided)[-1:]
    # The test wanted the output not to be what it is, or something else on that line failed.
    return [s for s in there[-1:] if s.compared is None or s.compared.is_constant]


def _is_a_check(compared: Compared) -> bool:
    return compared.meeting.certainty >= Certainty.MAGNITUDE or compared.is_alike


def _ruling(group: Sequence[Sighting]) -> Ruling | None:
    """Of all that the test did with one pair of tensors, and survived."""
    decided = [s for s in group if s.is_satisfied is not None]
    if failing := [s for s in group if s.said_pass is False and _is_decision(s)]:
        return Ruling(failing[-1], "rejected")
    binding = [s for s in group if s.guards.can_end_the_test or s.is_weighed]
    if satisfied := [s for s in binding if s.is_satisfied]:
        return Ruling(satisfied[-1], "accepted")
    if any(s.is_satisfied is False for s in binding):
        return None  # The test asserts that they differ.
    if binding:
        return Ruling(binding[-1], "accepted")
    if decided and all(s.is_satisfied for s in decided):
        return Ruling(decided[-1], "accepted")
    if decided and not any(s.is_satisfied or s.said_pass or _is_exact(s) for s in decided):
        return Ruling(decided[-1], "rejected")
    if not decided and any(s.guards.is_compared and s.said_pass for s in group):
        return Ruling(group[-1], "accepted")
    return Ruling(group[-1], "shown")


def _is_decision(sighting: Sighting) -> bool:
    """Whether a FAIL that is printed after it can be about it."""
    if sighting.is_satisfied is None and sighting.compared:
        return sighting.guards.is_compared and not sighting.compared.is_close
    return sighting.is_satisfied is False


def _is_exact(sighting: Sighting) -> bool:
    """That floats are not equal bit for bit is often printed, and is no failure."""
    meeting = sighting.compared.meeting if sighting.compared else None
    return bool(meeting and meeting.tolerance == (0, 0) and "float" in meeting.ours.dtype)


def _covers_no_more(sighting: Sighting, found: Sequence[Ruling]) -> bool:
    """Whether the test accepts the same tensor against another golden."""
    ours = sighting.compared.meeting.ours if sighting.compared else None
    accepted = (r.sighting.compared for r in found if r.verdict == "accepted")
    return any(
        c
        and ours
        and c.meeting.ours.size >= ours.size
        and (c.meeting.ours.node != ours.node or c.meeting.ours.offset == ours.offset)
        for c in accepted
    )
