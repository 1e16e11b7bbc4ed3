"""Says, when a test has ended, what it made of each comparison."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ...reference.recording import CheckVerdict
from ...reference.tape import Ref
from ..tape.flow import Intent
from .guards import Lines
from .observations import Compared, Observation


class Ruling(NamedTuple):
    observation: Observation
    verdict: CheckVerdict


def rulings(
    observations: Sequence[Observation],
    failed_at: Lines,
    is_golden: Callable[[Compared, bool], bool],
) -> list[Ruling]:
    """`failed_at` are the lines of the traceback, if the test ended in one.

    `is_golden` is also told whether the test found the two sides equal.
    """
    fatal = _fatal(observations, failed_at)
    groups: dict[tuple[Ref, Ref], list[Observation]] = {}
    for observation in observations:
        if observation.compared and _is_a_check(observation.compared):
            groups.setdefault(observation.compared.pair, []).append(observation)
    for observation in fatal:
        if observation.compared:
            groups.pop(observation.compared.pair, None)
    kept = [
        group
        for group in groups.values()
        if group[-1].compared and is_golden(group[-1].compared, _is_found_equal(group))
    ]
    found = [Ruling(observation, "rejected") for observation in fatal]
    found += _without_remarks([ruling for group in kept if (ruling := _ruling(group))])
    return found or [Ruling(s, "accepted") for s in observations if _is_a_property(s)][-1:]


def _fatal(observations: Sequence[Observation], failed_at: Lines) -> list[Observation]:
    """Those because of which the test ended."""
    there = [s for s in observations if not s.guards.ending.isdisjoint(failed_at)]
    latest = {s.compared.pair: s for s in there if s.compared}.values()
    # A line in a loop has been passed before, so the last that may have failed is the one.
    if unsatisfied := [s for s in there if s.is_satisfied is False]:
        return [s for s in unsatisfied if s.guards == unsatisfied[-1].guards]
    undecided = [s for s in latest if s.is_satisfied is None]
    if together := _judged_together(undecided, failed_at):
        return [max(together, key=_distance)]
    apart = [s for s in undecided if s.compared and not s.compared.is_close]
    if undecided:
        return (apart or undecided)[-1:]
    # The test wanted the output not to be what it is, or something else on that line failed.
    return [s for s in there[-1:] if s.compared is None or s.compared.is_constant]


def _judged_together(undecided: Sequence[Observation], failed_at: Lines) -> list[Observation]:
    """The errors that the failing statement had before it, as `max(errors) < bound` has several."""
    latest = {
        s.wait.origin or id(s): s
        for s in undecided
        if s.wait and not s.wait.judges.isdisjoint(failed_at)
    }
    return list(latest.values())[::-1]


def _distance(observation: Observation) -> tuple[bool, float]:
    compared = observation.compared
    return (not compared.is_close, compared.error) if compared else (False, 0)


def _is_a_check(compared: Compared) -> bool:
    return compared.meeting.intent >= Intent.MAGNITUDE or compared.is_alike


def _is_found_equal(group: Sequence[Observation]) -> bool:
    return any(s.is_satisfied for s in group) and not any(s.is_satisfied is False for s in group)


def _is_a_property(observation: Observation) -> bool:
    """As that each row sums to one. That nothing is NaN says too little for a verdict."""
    is_measured = observation.compared is None and observation.is_measured
    return is_measured and observation.guards.can_end_the_test


def _ruling(group: Sequence[Observation]) -> Ruling | None:
    """Of all that the test did with one pair of tensors, and survived."""
    last = group[-1]
    if failed := [s for s in group if s.is_called_a_failure]:
        return Ruling(failed[-1], "rejected")
    if binding := [s for s in group if s.guards.can_end_the_test]:
        if satisfied := [s for s in binding if s.is_satisfied]:
            return Ruling(satisfied[-1], "accepted")
        if binding[-1].is_satisfied is None:
            return Ruling(binding[-1], "accepted")
        if not last.is_worded:
            return None  # The test asserts that they differ.
    decided = [s for s in group if s.is_satisfied or (s.is_satisfied is False and _counts(s))]
    if decided and decided[-1].is_satisfied and _has_the_last_word(decided):
        return Ruling(decided[-1], "accepted")
    if decided and (
        decided[-1].is_worded or not any(s.is_satisfied or s.is_passed for s in decided)
    ):
        return Ruling(decided[-1], "rejected")
    if not decided and any(s.is_passed and _is_open(s) for s in group):
        return Ruling(last, "accepted")
    if last.compared and last.compared.is_by_element:
        return None  # It may have read only a few of the elements.
    return Ruling(last, "shown")


def _has_the_last_word(decided: Sequence[Observation]) -> bool:
    """A looser bound may follow a tighter one. But of two measures, either may be the verdict."""
    last = decided[-1]
    lines = {(last.site.file, last.site.line)} if last.site else set()
    failed = (s for s in decided if not s.is_satisfied)
    return last.is_passed or last.is_worded or all(lines & s.guards.steered for s in failed)


def _counts(unsatisfied: Observation) -> bool:
    """That floats are not equal bit for bit is often printed, and is no failure."""
    return unsatisfied.is_worded or not (unsatisfied.is_exact or unsatisfied.guards.is_dropped)


def _is_open(observation: Observation) -> bool:
    """Whether the test held it against a bound, with an outcome that we did not see."""
    return observation.is_satisfied is None and observation.guards.is_compared


def _without_remarks(found: Sequence[Ruling]) -> Iterator[Ruling]:
    """A test that accepts an output may still show how far it is from something else."""
    accepted = [observation for observation, verdict in found if verdict == "accepted"]
    outputs = {output for observation in accepted for output in observation.outputs}
    for observation, verdict in found:
        is_final = verdict == "accepted" or observation.is_called_a_failure or observation.is_worded
        if is_final or not (observation.outputs <= outputs and _is_covered(observation, accepted)):
            yield Ruling(observation, verdict)


def _is_covered(observation: Observation, accepted: Sequence[Observation]) -> bool:
    """Whether the test accepts the same tensor against another golden."""
    if observation.compared is None:
        return False
    ours = observation.compared.meeting.ours
    others = (s.compared.meeting.ours for s in accepted if s.compared)
    return any(
        other.size >= ours.size and (other.node != ours.node or other.offset == ours.offset)
        for other in others
    )
