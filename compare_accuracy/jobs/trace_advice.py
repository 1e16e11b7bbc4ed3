"""Words how a traced test ended, and the next step."""

from collections.abc import Sequence

from ..base.words import joined, shape_text
from ..dumps.verdicts import DECIDING_PASS
from ..files.recording import Recording
from ..matching.goldens import Output
from ..report import Checkpoint, Report, location

NO_KERNEL_CALL = (
    "The test called no kernel, so there is nothing to judge. trace follows the functions that "
    "are decorated with pypto.frontend.jit."
)
_OPENINGS = {
    "proven": "The fault is at {}: one edit there gives the goldens.",
    "likely": "The kernel leaves the reference at {}.",
    "possible": "The likeliest line is {}, but the evidence is weak.",
}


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


def missing_golden(output: Output) -> str | None:
    if output.feeds_a_call:
        return None
    return "The test compares it with nothing, and no one value of the reference's stands out."


def golden_remark(output: Output) -> str | None:
    if output.is_guessed and output.golden and output.golden.site:
        text = output.golden.site.text
        return (
            "The test compares it with nothing, so its golden is the reference's final value of "
            f"that size: {text}"
        )
    return (
        f"The test compares {output.share:.0%} of it, and so do we." if output.share < 1 else None
    )


def when_passing(report: Report, recording: Recording) -> tuple[str, ...]:
    if report.verdict == "fail":
        return ("Deal with the notices: with --strict, they fail the run.",)
    if recording.has_device:
        return ()
    return (
        "If it is wrong on a device, the fault is in a compiler pass or on the device: trace it "
        "there.",
    )


def when_only_the_device_fails(row: Checkpoint) -> tuple[str, ...]:
    return (
        f"PyPTO's interpreter gives the right {row.name} and the device does not, so the fault is "
        "in a compiler pass or on the device, not in the kernel's arithmetic.",
        f"Have pass_verify_pass_filter include {DECIDING_PASS}. If that holds, look at "
        "synchronisation and memory reuse.",
    )


def when_only_the_assertion_fails(report: Report) -> tuple[str, ...]:
    if any(row.passed for row in report.outputs):
        return (
            "The outputs that we compared are right, so look at what else that assertion checks.",
        )
    return (
        "To get a line, compare the output with the reference directly, as with "
        "torch.testing.assert_close.",
    )


def when_failing(report: Report) -> tuple[str, ...]:
    if not report.suspect_ops or report.certainty is None:
        if not report.counterparts:
            return ()
        return (
            "No op stores to it: use out[:] = ... or assemble, not out = ..., and check that the "
            "loop runs.",
        )
    first = report.suspect_ops[0]
    steps = [_OPENINGS[report.certainty].format(location(first))]
    beside = next(
        (c for c in report.counterparts if (c.file, c.line) == (first.file, first.line)), None
    )
    if beside and beside.reference and beside.relation != "agrees":
        steps.append(
            f"The reference has there, at {location(beside.reference)}: {beside.reference.source}"
        )
    unmatched = [row for row in report.counterparts if row.relation == "unmatched"]
    has_reference = any(row.reference for row in report.counterparts)
    if unmatched and has_reference and report.certainty != "proven":
        steps.append(
            f"The reference has no counterpart for {joined(map(location, unmatched), 3)}, as for "
            "the running values of an online softmax, so a fault there cannot be seen. To see it, "
            "write the reference with the same steps, or make the loop run once."
        )
    return tuple(steps)
