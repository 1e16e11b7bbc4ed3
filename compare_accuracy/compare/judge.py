"""Gives a pair its status, with its causes or its notices."""

from collections.abc import Collection
from dataclasses import replace

from ..base import progress
from ..errors import UnreadableError
from ..report import Finding
from ..tensors.tensor import Tensor, comparable, zeros_like
from ..tensors.tolerance import Tolerance
from .judgement import Judgement, row_of, unmeasured_row
from .measure.counts import passes
from .pairing import Pairer, are_alike, from_bytes
from .pairs import Ambiguous, Pair, Pairing, Tiling, Unpaired
from .values import HARMLESS_CAUSES, judge_values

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


def judge(pairing: Pairing, *, details: bool = False, explain: bool = True) -> Judgement:
    """Without `explain` it seeks no cause."""
    if isinstance(pairing, Unpaired):
        return Judgement(unmeasured_row(pairing.label, pairing.status, pairing.message))
    first = pairing if isinstance(pairing, Pair) else pairing.pairs[0]
    try:
        if isinstance(pairing, Pair):
            judgement = _judge_pair(pairing, details, explain=explain)
        elif pairing.open_question == "padding":
            judgement = _judge_any_padding(pairing)
        else:
            judgement = _judge_any_format(pairing, details)
    except UnreadableError as error:
        return Judgement(unmeasured_row(first.label, "unreadable", str(error)))
    return replace(judgement, took_golden_format=True) if first.took_golden_format else judgement


def would_pass(actual: Tensor, golden: Tensor, tolerance: Tolerance) -> bool:
    golden = from_bytes(golden, actual.dtype)
    return are_alike(actual, golden) and passes(comparable(actual), comparable(golden), tolerance)


def _judge_pair(pair: Pair, details: bool, *, explain: bool = True) -> Judgement:
    if pair.is_aligned:
        judgement = judge_values(pair, details=details, explain=explain)
    elif are_alike(pair.actual, pair.golden):
        actual, golden = comparable(pair.actual), comparable(pair.golden)
        is_unchanged = actual is pair.actual and golden is pair.golden
        values = pair if is_unchanged else replace(pair, actual=actual, golden=golden)
        judgement = judge_values(values, details=details, explain=explain)
    else:
        from .mismatch import judge_mismatch

        judgement = judge_mismatch(pair, details=details)
    if pair.tiling:
        judgement = replace(judgement, iterations=pair.tiling.positions)
    if judgement.row.passed or judgement.values_agree or not explain:
        return judgement
    if pair.tiling:
        return _with_wrong_tiles(judgement, pair.tiling, pair.allowance.tolerance)
    return _with_other_dtype(pair) or _with_other_iteration(judgement, pair)


def _with_cause(judgement: Judgement, cause: Finding) -> Judgement:
    """That the values belong elsewhere says more than any vague likeness."""
    kept = (f for f in judgement.row.findings if f.kind not in ("region", *HARMLESS_CAUSES))
    return replace(judgement.with_row(findings=(cause, *kept)), cause=cause)


def _with_wrong_tiles(judgement: Judgement, tiling: Tiling, tolerance: Tolerance) -> Judgement:
    from .tiles import wrong_tiles

    positions, sentence, cause = wrong_tiles(tiling, tolerance)
    message = " ".join(filter(None, (judgement.row.message, sentence)))
    judgement = replace(judgement.with_row(message=message), iterations=positions)
    return _with_cause(judgement, cause) if cause else judgement


def _with_other_dtype(pair: Pair) -> Judgement | None:
    actual, tolerance = pair.actual, pair.allowance.tolerance
    for golden in pair.other_goldens():
        from ..tensors.rounding import by_value

        sides = comparable(actual), by_value(comparable(golden), actual.dtype)
        # Tiny values agree as anything.
        if passes(*sides, tolerance) and not passes(zeros_like(sides[0]), sides[0], tolerance):
            message = (
                f"The golden is raw bytes. They fail as {actual.dtype.name}, but agree as "
                f"{golden.dtype.name}: save it as {actual.dtype.name}, or with torch.save."
            )
            return Judgement(row_of(pair, "mismatch", None, message=message), values_agree=True)
    return None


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
            return _with_cause(judgement, cause)
    return judgement


def _judge_any_padding(ambiguous: Ambiguous) -> Judgement:
    """Which layout fits the golden must not decide, so only a failure of all counts."""
    pairs, message = ambiguous.pairs, ambiguous.explanation
    if any(_judge_pair(pair, details=False, explain=False).row.passed for pair in pairs):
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
