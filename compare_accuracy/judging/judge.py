"""Gives a pair its status, with its causes or its notices."""

from collections.abc import Collection
from dataclasses import replace

from ..base import progress
from ..errors import UnreadableError
from ..measuring.measure import Measurement, measure, passes
from ..report import Finding
from ..tensors.stream import held
from ..tensors.tensor import Tensor, comparable
from ..tensors.tolerance import Tolerance
from .judgement import Judgement, row_of, unmeasured_row
from .notices import notices
from .pairing import Pairer, from_bytes
from .pairs import Ambiguous, Pair, Pairing, Unpaired

_MAX_MAPS = 100  # Each takes up to 200 KB, and nobody looks at more.


def judge_all(pairer: Pairer, names: Collection[str]) -> list[Judgement]:
    judgements, map_count = [], 0
    for done, name in enumerate(names):
        progress.announce("checkpoints", done, len(names))
        judgement = judge(pairer.pair(name), details=pairer.settings.details)
        if details := judgement.row.details:
            map_count += 1
            if map_count > _MAX_MAPS:
                judgement = judgement.with_row(details=replace(details, error_map=None))
        judgements.append(judgement)
    return judgements


def judge(pairing: Pairing, *, details: bool = False) -> Judgement:
    if isinstance(pairing, Unpaired):
        return Judgement(unmeasured_row(pairing.label, pairing.status, pairing.message))
    first = pairing if isinstance(pairing, Pair) else pairing.pairs[0]
    try:
        if isinstance(pairing, Pair):
            judgement = _judge_pair(pairing, details)
        elif pairing.open_question == "padding":
            judgement = _judge_any_padding(pairing)
        else:
            judgement = _judge_any_format(pairing, details)
    except UnreadableError as error:
        return Judgement(unmeasured_row(first.label, "unreadable", str(error)))
    return replace(judgement, took_golden_format=True) if first.took_golden_format else judgement


def would_pass(actual: Tensor, golden: Tensor, tolerance: Tolerance) -> bool:
    golden = from_bytes(golden, actual.dtype)
    return _are_alike(actual, golden) and passes(comparable(actual), comparable(golden), tolerance)


def _are_alike(actual: Tensor, golden: Tensor) -> bool:
    return actual.dtype is golden.dtype and actual.shape == golden.shape


def _judge_pair(pair: Pair, details: bool, *, explain: bool = True) -> Judgement:
    if not _are_alike(pair.actual, pair.golden):
        # What only a failure needs is imported late, so that a passing run does not pay for it.
        from .mismatch import judge_mismatch

        return (
            _with_other_iteration(judge_mismatch(pair), pair) if explain else judge_mismatch(pair)
        )

    tolerance = pair.allowance.tolerance
    values = replace(
        pair, actual=comparable(held(pair.actual)), golden=comparable(held(pair.golden))
    )
    measured = measure(values.actual, values.golden, tolerance)
    if measured.passes(tolerance):
        return Judgement(row_of(pair, "pass", measured, notices(values, measured)))
    if not explain:
        return Judgement(row_of(pair, "fail", measured))
    return _with_other_iteration(_explained(values, measured, details), pair)


def _explained(pair: Pair, measured: Measurement, details: bool) -> Judgement:
    from ..causes.explain import explain
    from ..causes.failure import Failure
    from .details import details_of

    failure = Failure(pair.label.name, pair.actual, pair.golden, pair.allowance.tolerance, measured)
    findings, makes_nonfinite = explain(failure)
    judgement = Judgement(row_of(pair, "fail", measured, findings), makes_nonfinite)
    return judgement.with_row(details=details_of(failure)) if details else judgement


def _with_other_iteration(judgement: Judgement, pair: Pair) -> Judgement:
    row = judgement.row
    for position, other in pair.other_iterations():
        if would_pass(other, pair.golden, pair.allowance.tolerance):
            cause = Finding(
                "other_iteration",
                f"The golden matches iteration {position} of {row.dump_count}, not iteration "
                f"{row.iteration}. Save the same block on both sides, or give --iteration "
                f"{position}.",
            )
            kept = (f for f in row.findings if f.kind not in ("region", "near_miss"))
            return judgement.with_row(findings=(cause, *kept))
    return judgement


def _judge_any_padding(ambiguous: Ambiguous) -> Judgement:
    """Which layout fits the golden must not decide, so only a failure of all counts."""
    pairs, message = ambiguous.pairs, ambiguous.explanation
    if any(would_pass(pair.actual, pair.golden, pair.allowance.tolerance) for pair in pairs):
        raise UnreadableError(message)
    judgement = _judge_pair(pairs[0], details=False, explain=False)
    if judgement.row.status == "fail":
        message += " It fails in each of them; the figures are those of the first."
    return judgement.with_row(message=judgement.row.message or message)


def _judge_any_format(ambiguous: Ambiguous, details: bool) -> Judgement:
    first, second = (judge(option, details=details) for option in ambiguous.options)
    if first.row.status != second.row.status:
        raise UnreadableError(
            f"{ambiguous.explanation} The verdict depends on it. Save the golden with torch.save."
        )
    message = f"No file shows the FP8 format. Read as {second.row.dtype}, the status is the same."
    return first.with_row(message=first.row.message or message)
