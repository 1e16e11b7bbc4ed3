"""Brings what `--passes` found into a trace's report."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ...base.facts import Fact, fact
from ...explain.answer import Answer
from ...reference.recording import Recording
from ...repair.trial import Trial
from ...source.index import SourceIndex
from .outputs import Judged

_MAX_REASONS = 3


def faulty_calls(recording: Recording) -> list[int]:
    """Those whose compiled graph is wrong."""
    calls = enumerate(recording.calls)
    return [
        n for n, call in calls if call.passes and call.passes.fault if call.outcome != "skipped"
    ]


def blamed_call(recording: Recording, judged: Sequence[Judged]) -> int | None:
    """The compiler is blamed only if nothing fails on the tensor graph."""
    fails = any(j.row.failed and not j.is_device_only for j in judged)
    any_output_fails = any(j.row.failed for j in judged)
    ends_badly = any(end.outcome in ("assertion", "error") for end in recording.endings)
    if fails or (ends_badly and not any_output_fails):
        return None
    return next(iter(faulty_calls(recording)), None)


def is_cleared(before: Recording, after: Recording, number: int) -> bool:
    """Whether a trial shows the fault of this call to be gone. Tile shapes that PyPTO cannot
    compile or interpret show no fault either."""

    def counts(recording: Recording) -> Counter[str]:
        own = (call for call in recording.calls if (call.kernel, call.test) == key)
        return Counter(call.passes.outcome if call.passes else "unchecked" for call in own)

    key = before.calls[number].kernel, before.calls[number].test
    old, new = counts(before), counts(after)
    return new["right"] >= old["right"] + old["wrong"]


def explain(recording: Recording, number: int, trial: Trial | None) -> Answer:
    from ...repair.compiler import explain_fault

    call = recording.calls[number]
    assert call.passes
    assert call.passes.fault
    return explain_fault(call.kernel, call.passes.fault, SourceIndex(recording.sources), trial)


def notes(recording: Recording, blamed: int | None) -> Iterator[Fact]:
    """What was checked, and what could not be."""
    checks = [
        (n, call.kernel, call.passes) for n, call in enumerate(recording.calls) if call.passes
    ]
    if right := [(kernel, check.total) for _, kernel, check in checks if check.outcome == "right"]:
        results = sum(total for _, total in right)
        yield fact("passes_right", calls=len(right), kernels=list(dict(right)), results=results)
    for number, kernel, check in checks:
        about = {"kernel": kernel, "reasons": check.reasons[:_MAX_REASONS]}
        if check.outcome == "unchecked":
            yield fact("passes_unchecked", **about)
        elif (fault := check.fault) and number != blamed:
            where = {"tensor": fault.tensor, "elements": fault.elements}
            yield fact("passes_wrong", call=number + 1, **where, **about)
        elif check.reasons and check.outcome != "right":
            yield fact("passes_in_part", compared=check.compared, total=check.total, **about)
