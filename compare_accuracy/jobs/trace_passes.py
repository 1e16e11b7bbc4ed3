"""Brings what `--passes` found into a trace's report."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from ..base.words import capitalized, counted, joined
from ..diagnosis.answer import save_answer, saved_answer
from ..files.recording import Output, Recording
from ..repair.trial import TrialResult
from ..report import Report
from . import trace_advice
from .trace_rows import Judged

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


def with_fault(
    report: Report,
    recording: Recording,
    number: int,
    rerun: Callable[[int, Mapping[str, str]], TrialResult] | None,
    *,
    saves: bool,
) -> Report:
    call = recording.calls[number]
    assert call.passes
    assert call.passes.fault
    about = [Output(number, -1)]  # The wrong tensor may be no argument.
    if (answer := saved_answer(recording.folder, about)) is None:
        from ..diagnosis.compiler import explain_fault

        trial = partial(rerun, number) if rerun else None
        answer = explain_fault(call.kernel, call.passes.fault, recording.sources, trial)
        if saves and report.run:
            save_answer(answer, recording.folder, about)
    files = {op.file for op in answer.suspects[:1] if op.file}
    return replace(
        trace_advice.with_patch(report, answer, recording.folder.parent),
        verdict="fail",
        suspect_ops=tuple(answer.suspects),
        certainty=answer.certainty,
        blame=answer.blame,
        conclusion=answer.conclusion,
        source_files={file: recording.sources.get(file, []) for file in files},
    )


def notes(recording: Recording, blamed: int | None) -> Iterator[str]:
    """What was checked, and what could not be."""
    right: Counter[str] = Counter()
    results, others = 0, dict[str, None]()
    for number, call in enumerate(recording.calls):
        if (check := call.passes) is None:
            continue
        reasons = " ".join(f"{capitalized(text)}." for text in check.reasons[:_MAX_REASONS])
        if check.outcome == "right":
            right[call.kernel] += 1
            results += check.total
        elif check.outcome == "unchecked":
            others[f"The compiler was not checked on {call.kernel}. {reasons}"] = None
        elif check.fault and number != blamed:
            others[
                f"In call {number + 1}, of {call.kernel}, the compiled graph gives another "
                f"{check.fault.tensor} than the tensor graph: {check.fault.elements}."
            ] = None
        elif reasons:
            others[
                f"The compiler was checked on {check.compared} of the "
                f"{counted(check.total, 'result')} of {call.kernel}'s loop bodies. {reasons}"
            ] = None
    if right:
        yield (
            f"The compiler was checked on {counted(right.total(), 'call')} of {joined(right)}: "
            f"after its last pass, what the loop bodies give ({counted(results, 'result')}) is "
            "what they give in the tensor graph, up to rounding."
        )
    yield from others
