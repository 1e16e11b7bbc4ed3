"""Words how a traced test ended, and the next step."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..base.words import joined, shape_text
from ..diagnosis.answer import PATCH, Answer
from ..files.recording import Argument, Ending, Recording
from ..report import Checkpoint, Finding, Report, SuspectOp, location
from ..tensors.boxes import whole
from .trace_rows import Judged

NO_KERNEL_CALL = (
    "The test called no kernel, so there is nothing to judge. trace follows the functions that "
    "are decorated with pypto.frontend.jit."
)
_LACKED_BY_PYPTO = re.compile(
    r"module '?pypto[\w.]*'? has no attribute|No module named 'pypto|cannot import name .* 'pypto"
    r"|type object '\w+' has no attribute|unexpected keyword argument"
    r"|[Ii]nvalid option|key not found"
)


def bad_ending(ending: Ending) -> str:
    text = f"{ending.message.rstrip('.!')}."
    if _LACKED_BY_PYPTO.search(ending.message):
        text += " If PyPTO raised that, the test was written for another release than this one."
    return text


def notes(recording: Recording) -> Iterator[str]:
    finished = [call for call in recording.calls if call.has_finished]
    if finished and not recording.has_device:
        is_ours = any(call.program for call in finished)
        engine = "our evaluator" if is_ours else "PyPTO's interpreter"
        yield f"No device was used: the kernels ran on the CPU, on {engine}."
    yield from recording.notes


def no_golden(recording: Recording, outputs: Sequence[Checkpoint]) -> str:
    kernels = joined(dict.fromkeys(call.kernel for call in recording.calls))
    if not outputs:
        return (
            f"{kernels} changed none of its arguments, or all are ignored, so there is no verdict. "
            "Check that it stores its result."
        )
    seen = joined(f"{row.name} ({shape_text(row.shape or ())})" for row in outputs)
    return (
        f"{kernels} wrote {seen}, but no golden was found, so there is no verdict. Compare it with "
        "the reference in the test, as with torch.testing.assert_close."
    )


def unseen_check(row: Checkpoint) -> str:
    return (
        f"We saw no check of {row.name}, and it differs from what seems to be its golden, so there "
        "is no verdict. Compare the two in the test, as with torch.testing.assert_close."
    )


def unchecked_notices(recording: Recording, judged: Sequence[Judged]) -> list[Finding]:
    """An output that a later call takes is checked through that call."""
    last_use = {
        given.before.start: number
        for number, call in enumerate(recording.calls)
        for given in call.arguments
        if given.before
    }
    rivals = {check.rival for check in recording.checks}
    names = [
        j.row.name
        for j in judged
        if j.check is None and j.argument.after and j.output not in rivals
        if last_use.get(j.argument.after.start, -1) <= j.output.call
    ]
    if not names or not any(j.check for j in judged):
        return []
    return [Finding("unchecked_output", f"We saw no check of {joined(names)} against a golden.")]


def calls_with_constant_inputs(recording: Recording) -> set[int]:
    def is_constant(given: Argument) -> bool:
        tensor = recording.tensor(given.before)
        if tensor is None or not tensor.size:
            return False
        row = tensor.read((*(range(1) for _ in tensor.shape[:-1]), *whole(tensor.shape[-1:])))
        first = row.flat[0]
        return bool((row == first).all() and (tensor.read(whole(tensor.shape)) == first).all())

    found = set()
    for number, call in enumerate(recording.calls):
        read = [a for a in call.arguments if a.before and a.before.size > 1 and not a.is_unread]
        read = [a for a in read if a.before and a.before.dtype.kind == "float"] or read
        if call.has_finished and any(not a.after for a in read) and all(map(is_constant, read)):
            found.add(number)
    return found


def constant_input_notices(recording: Recording, calls: Collection[int]) -> list[Finding]:
    names = joined(dict.fromkeys(recording.calls[call].kernel for call in sorted(calls)))
    text = (
        f"Each input of {names} holds one value throughout, so a wrong offset or axis may not "
        "show, and no patch is sought. Use random inputs."
    )
    return [Finding("constant_inputs", text)] if calls else []


def when_passing(report: Report, recording: Recording) -> tuple[str, ...]:
    if report.verdict == "fail":
        return ("Deal with the notices: with --strict, they fail the run.",)
    if recording.has_device:
        return ()
    if any(call.passes for call in recording.calls):
        return ("If it is wrong on a device, trace it there.",)
    return (
        "If it is wrong on a device, the fault is in a compiler pass or on the device: trace it "
        "with --passes, and then on the device.",
    )


def with_device_failure(report: Report, row: Checkpoint) -> Report:
    return replace(
        report,
        conclusion=f"{row.name} is right on the CPU and wrong on the device.",
        next_step=(
            "The fault is in a compiler pass or on the device, not in the kernel's arithmetic.",
            "Trace it with --passes. If that finds nothing, look at synchronisation and memory "
            "reuse.",
        ),
    )


def with_other_assertion(
    report: Report, ending: Ending, judged: Sequence[Judged], recording: Recording
) -> Report:
    """No output fails, and yet the test does."""
    notice = Finding("assertion_failed", f"{ending.message.rstrip('.!')}.")
    if any(j.check and j.check.verdict == "rejected" for j in judged):
        conclusion = "The outputs are within the tolerance that you gave, but not the test's own."
        step = "To get a line, leave that tolerance out."
    elif any(check.verdict == "rejected" for check in recording.checks):
        conclusion, step = "The test rejects an output that is ignored.", "Leave --ignore out."
    elif all(j.row.passed for j in judged):
        conclusion = "The test fails, though no output that we compared is wrong."
        step = "Look at what that assertion checks."
    else:
        conclusion = "The test fails, at an assertion that we could not tie to an output."
        step = (
            "If it is about one, compare that with the reference directly, as with "
            "torch.testing.assert_close."
        )
    findings = (notice, *report.findings)
    return replace(
        report, verdict="fail", findings=findings, conclusion=conclusion, next_step=(step,)
    )


def with_patch(report: Report, answer: Answer, run: Path) -> Report:
    """And with the answer's steps."""
    steps = list(answer.steps)
    if (patch := answer.patch) is None:
        return replace(report, next_step=tuple(steps))
    if os.path.isfile(run / PATCH):
        steps += ["The patch takes the reference to be right."] * (answer.blame == "kernel")
        steps.append(f"Apply it with: {patch.command(run / PATCH)}")
    return replace(report, patch=patch.text, patch_bytes=patch.content, next_step=tuple(steps))


def where_rivals_part(suspects: Sequence[SuspectOp]) -> list[str]:
    advice = "To tell which is right, compare one of them with a reference in torch."
    return [*([f"They part at {joined(map(location, suspects))}."] if suspects else ()), advice]
