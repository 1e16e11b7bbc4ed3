"""Words the next step, with which the report on a run's checkpoints ends."""

import itertools
from collections.abc import Iterator, Sequence

from ...base.words import counted, joined, tol_flag
from ...compare.judgement import Judgement
from ...explain.checkpoints.upstream import Upstream
from ...frontends.pypto.dumps.verdicts import DECIDING_PASS, deciding_failure
from ...report import Checkpoint, PyptoCheck, Report, SuspectOp, location, op_text, rows_of
from ...tensors.tolerance import Tolerance

_TRACE = "`compare-accuracy trace` on the test finds the line without any."


def without_checkpoints(checks: Sequence[PyptoCheck]) -> tuple[str, ...]:
    kernel = _kernel_check(checks)
    if kernel and not (kernel.passed and kernel.finite is not False):
        problem = "hold NaN or Inf" if kernel.passed else "are wrong"
        return (
            f"The outputs {problem} before any compiler pass, so the fault is in the kernel's "
            f"code. Add checkpoints, starting halfway through it. {_TRACE}",
        )
    return _after_the_kernel(checks) or (f"Add checkpoints, and run the kernel again. {_TRACE}",)


def when_crashed(op: SuspectOp | None) -> tuple[str, ...]:
    where = location(op) if op and op.line else "the op that raised"
    return (f"Check the shapes, valid shapes and offsets of the operands of {where}.",)


def when_inputs_are_zero() -> tuple[str, ...]:
    return (
        "Give the interpreter the real inputs and run it again: until then, nothing is known of "
        "the kernel.",
    )


def when_incomplete(report: Report) -> tuple[str, ...]:
    names = [row.name for row in rows_of(report) if not row.passed and not row.failed]
    return (f"There is no verdict until {joined(names)} can be compared: see above for how.",)


def when_all_pass(report: Report) -> tuple[str, ...]:
    last = report.checkpoints[-1].name
    kernel = _kernel_check(report.pypto)
    if kernel and not kernel.passed:
        steps = [
            "PyPTO's tensor graph check failed, so any fault is in the kernel's code: add "
            f"checkpoints after {last}, and check how the outputs are written and the blocks not "
            "saved."
        ]
        if report.outputs and all(report.outputs):
            steps = [
                "PyPTO's check of the outputs failed under its own tolerance, though they pass "
                "ours: compare pass_verify_error_tol with the table's."
            ]
    elif kernel and kernel.finite is False:
        steps = [
            "PyPTO's PASS proves nothing, as an output holds NaN or Inf: add checkpoints after "
            f"{last} to find where they arise."
        ]
    else:
        steps = list(_after_the_kernel(report.pypto)) or [
            f"The fault, if any, lies after the last checkpoint ({last}), in a compiler pass or on "
            "the device."
        ]
    if report.verdict == "fail":
        steps.insert(0, "Deal with the notices: with --strict, they fail the run.")
    return tuple(steps)


def when_failing(report: Report, first: Judgement, upstream: Upstream | None) -> tuple[str, ...]:
    row = first.row
    if upstream and upstream.has_gaps:
        upstream = None
    earlier = list(itertools.takewhile(lambda other: other is not row, rows_of(report)))
    passes = upstream.last_passes if upstream else [c.name for c in earlier if c.passed][-1:]
    steps = [_opening(row, passes, any(earlier), upstream)]

    if {"other_iteration", "other_stage"} & {finding.kind for finding in row.findings}:
        steps.append("First check that both sides save the same block, at the same stage.")
    if first.is_too_large:
        steps.append("Check the valid_shape of the views that it is computed from.")
    elif first.cause and first.cause.kind == "other_block":
        steps.append("Check the offsets of the views and stores that head its suspects.")
    elif row.status == "mismatch" and (first.values_agree or row.warn_count is None):
        steps.append("Do what its message says, then compare again.")
    elif upstream:
        steps += _narrowing(first, upstream)
    else:
        steps.append(
            f"Put the next checkpoints between {joined(passes) or 'the inputs'} and {row.name}."
        )

    kinds = {finding.kind for finding in row.findings}
    if row.dtype in ("int8", "uint8", "int4") and row.max_abs_diff == 1 and kinds <= {"noise"}:
        flag = tol_flag(row.name, Tolerance(0, 1))
        steps.append(f"No value is off by more than 1. If it is quantized, allow that: {flag}")
    if others := [
        other.name for other in rows_of(report) if other.suspect_ops and other is not row
    ]:
        count = counted(len(others), "failure")
        steps.append(f"Then look at {count} not computed from it: {joined(others)}.")
    return tuple(steps)


def _opening(
    row: Checkpoint, passes: Sequence[str], any_pass: bool, upstream: Upstream | None
) -> str:
    sentences = [first_failure_sentence(row)]
    weak = upstream.weak_passes if upstream else ()
    if passes:
        sentences.append(f"Last pass before it: {joined(passes)}.")
    elif not weak:
        sentences.append(
            "It is computed from no checkpoint that passes."
            if any_pass
            else "Nothing passes before it."
        )
    if weak:
        sentences.append(f"The pass of {joined(weak)} has a notice, so it clears nothing.")
    return " ".join(sentences)


def first_failure_sentence(row: Checkpoint) -> str:
    causes = joined(finding.kind for finding in row.findings)
    return f"First failure: {row.name} ({causes})." if causes else f"First failure: {row.name}."


def _narrowing(first: Judgement, upstream: Upstream) -> Iterator[str]:
    ops, open_lines = first.row.suspect_ops, upstream.open_lines
    if not ops and first.is_output:
        yield (
            "No op writes it: store it with out[:] = ... or assemble, and check that the loop runs."
        )
    elif not ops:
        yield "No op computes it: check that both sides are given the same input."
    elif upstream.halfway and upstream.halfway.line:
        count = len(open_lines)
        yield (
            f"Put the next checkpoint after {location(upstream.halfway)}: it splits the {count} "
            "suspect lines."
        )
    elif open_lines:
        step = f"Compare {joined(map(location, open_lines))} with the reference."
        on_the_line = [op for op in ops if op.line == open_lines[0].line and not op.composite]
        if len(open_lines) == 1 and len(on_the_line) > 1:
            step += " To tell its ops apart, split it and save a checkpoint between them."
        yield step
    elif not upstream.uncompared:
        yield f"Compare {op_text(ops[0])} with the reference."
    if upstream.uncompared:
        yield (
            f"Some suspects lie in iterations of {joined(upstream.uncompared, 4)} that were not "
            "compared. To compare them, save without a cond and give --align with whole goldens; "
            "or put $i in the name, and save a golden for each iteration."
        )


def _kernel_check(checks: Sequence[PyptoCheck]) -> PyptoCheck | None:
    return next((check for check in checks if check.role == "kernel"), None)


def _after_the_kernel(checks: Sequence[PyptoCheck]) -> tuple[str, ...]:
    """What is left to look at when the kernel's code gives the right outputs."""
    if failure := deciding_failure(checks):
        first = next(check for check in checks if not check.passed)
        return (
            f"PyPTO's check of {failure.phase} failed, so look at the compiler's passes, "
            f"starting with {first.phase}, the first that fails.",
        )
    deciding = [check for check in checks if check.role == "deciding_pass"]
    if any(check.partial for check in deciding):
        return (
            f"PyPTO's PASS of {DECIDING_PASS} does not clear the compiler: from InferParamIndex "
            "on, this release compares only one tile of an output. To compare all of it, run the "
            "test with compare-accuracy trace --passes.",
        )
    if deciding:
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
