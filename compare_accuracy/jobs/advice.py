"""Words the next step, with which every report ends."""

from ..base.words import counted, joined, tol_flag
from ..dumps.verdicts import DECIDING_PASS, deciding_failure
from ..report import PyptoCheck, Report, location
from ..suspects.upstream import Upstream
from ..tensors.tolerance import Tolerance


def without_checkpoints(checks: tuple[PyptoCheck, ...]) -> tuple[str, ...]:
    kernel = _kernel_check(checks)
    if kernel and not (kernel.passed and kernel.finite is not False):
        problem = "hold NaN or Inf" if kernel.passed else "are wrong"
        return (
            f"The outputs {problem} before any compiler pass, so the fault is in the kernel's "
            "code. Add checkpoints, starting halfway through it.",
        )
    return _after_the_kernel(checks) or ("Add checkpoints, and run the kernel again.",)


def when_incomplete(report: Report) -> tuple[str, ...]:
    names = [checkpoint.name for checkpoint in report.checkpoints if not checkpoint.passed]
    return (f"There is no verdict until {joined(names)} can be compared: see above for how.",)


def when_all_pass(report: Report) -> tuple[str, ...]:
    last = report.checkpoints[-1].name
    steps = [
        f"The fault, if any, lies after the last checkpoint ({last}), in a compiler pass or on "
        "the device."
    ]
    kernel = _kernel_check(report.pypto)
    if kernel and not kernel.passed:
        steps.append(
            "PyPTO's tensor graph check failed, so it is in the kernel's code: add checkpoints "
            f"after {last}, and check how the outputs are written and the blocks not saved."
        )
    elif kernel and kernel.finite is False:
        steps.append(
            "PyPTO's PASS proves nothing, as an output holds NaN or Inf: add checkpoints after "
            f"{last} to find where they arise."
        )
    else:
        steps += _after_the_kernel(report.pypto)
    if report.verdict == "fail":
        steps.insert(0, "Deal with the notices: with --strict, they fail the run.")
    return tuple(steps)


def when_failing(report: Report, lead: Upstream | None) -> tuple[str, ...]:
    first = report[report.first_failure or ""]
    earlier = report.checkpoints[: report.checkpoints.index(first)]
    if lead and lead.has_gaps:
        lead = None
    passes = lead.last_passes if lead else [c.name for c in earlier if c.passed][-1:]
    if passes:
        before = f"Last pass before it: {joined(passes)}."
    elif any(earlier):
        before = "It is computed from no checkpoint that passes."
    else:
        before = "Nothing passes before it."
    if lead and lead.weak_passes:
        weak = f"The pass of {joined(lead.weak_passes)} has a notice, so it clears nothing."
        before = f"{before} {weak}" if passes else weak
    causes = f" ({joined(f.kind for f in first.findings)})" if first.findings else ""
    steps = [f"First failure: {first.name}{causes}. {before}"]

    lines = list(dict.fromkeys(location(op) for op in first.suspect_ops if op.line))
    start = joined(passes) or "the kernel's inputs"
    if any(finding.kind in ("other_iteration", "other_stage") for finding in first.findings):
        steps.append("First check that both sides save the same block, at the same stage.")
    if first.status == "mismatch" and not first.findings:
        steps.append("Make both sides save the same dtype and shape, then compare again.")
    elif lead and not first.suspect_ops:
        steps.append("No op computes it: check that both sides are given the same input.")
    elif lead and lead.halfway:
        steps.append(
            f"Put the next checkpoint after {location(lead.halfway)}: it halves the "
            f"{len(lines)} suspect lines."
        )
    elif lead and lines and all(op.line or op.opcode == "ASSEMBLE" for op in first.suspect_ops):
        step = f"Compare {joined(lines)} with the reference."
        if len(lines) == 1 and sum(bool(op.line) for op in first.suspect_ops) > 1:
            step += " To tell its ops apart, split it and save a checkpoint between them."
        steps.append(step)
    else:
        steps.append(f"Put the next checkpoints between {start} and {first.name}.")

    if first.dtype in ("int8", "uint8", "int4") and first.max_abs_diff == 1 and not first.findings:
        flag = tol_flag(first.name, Tolerance(0, 1))
        steps.append(f"No value is off by more than 1. If it is quantized, allow that: {flag}")
    others = [c.name for c in report.checkpoints if c.suspect_ops and c is not first]
    if others:
        count = counted(len(others), "failure")
        steps.append(f"Then look at {count} not computed from it: {joined(others)}.")
    return tuple(steps)


def _kernel_check(checks: tuple[PyptoCheck, ...]) -> PyptoCheck | None:
    return next((check for check in checks if check.role == "kernel"), None)


def _after_the_kernel(checks: tuple[PyptoCheck, ...]) -> tuple[str, ...]:
    """What is left to look at when the kernel's code gives the right outputs."""
    if failure := deciding_failure(checks):
        first = next(check for check in checks if not check.passed)
        return (
            f"PyPTO's check of {failure.phase} failed, so look at the compiler's passes, "
            f"starting with {first.phase}, the first that fails.",
        )
    if any(check.role == "deciding_pass" for check in checks):
        return (
            f"PyPTO's check of {DECIDING_PASS}, the pass that decides, holds too. That leaves the "
            "device: look at synchronisation and memory reuse.",
        )
    if _kernel_check(checks):
        return (
            "PyPTO's tensor graph check holds, so look at the compiler's passes next: have "
            f"pass_verify_pass_filter include {DECIDING_PASS}, the only one that decides.",
        )
    return ()
