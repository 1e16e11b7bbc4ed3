"""Says how two tensors of different dtypes or shapes relate."""

from dataclasses import replace

from ..base.words import shape_text
from ..tensors.boxes import whole
from ..tensors.dtypes import DType
from ..tensors.rounding import by_value
from ..tensors.tensor import Cropped, Tensor, comparable
from ..tensors.tolerance import Tolerance
from .align import aligned_whole, have_as_many_values
from .judgement import Judgement, row_of
from .measure.counts import passes
from .pairs import Pair
from .patterns.moves import transposition
from .values import judge_values


def judge_mismatch(pair: Pair, *, details: bool) -> Judgement:
    sides = f"The output is {_described(pair.actual)}, but the golden is {_described(pair.golden)}."
    if have_as_many_values(pair) and pair.actual.size:
        judgement, advice = _as_if_aligned(pair, details)
    else:
        judgement, advice = _of_other_size(pair)
    return judgement.with_row(status="mismatch", message=f"{sides} {advice}")


def _as_if_aligned(pair: Pair, details: bool) -> tuple[Judgement, str]:
    actual, golden, tolerance = pair.actual, pair.golden, pair.allowance.tolerance
    differences = {
        "cast": actual.dtype is not golden.dtype,
        "reshape": actual.shape != golden.shape,
    }
    change = " and ".join(step for step, is_needed in differences.items() if is_needed)
    aligned = aligned_whole(pair)
    judgement = judge_values(aligned, details=details)
    if judgement.row.passed:
        advice = f"The values agree after a {change}: give --align, or {change} the golden."
        return replace(judgement, values_agree=True), advice

    if differences["cast"]:
        tolerance = _across_dtypes(actual.dtype, golden.dtype, tolerance)
        if passes(aligned.actual, comparable(golden).reshaped(aligned.actual.shape), tolerance):
            advice = (
                "The values agree as far as both dtypes can: save the golden as "
                f"{actual.dtype.name}."
            )
            return Judgement(replace(judgement.row, findings=()), values_agree=True), advice
    if differences["reshape"] and (
        cause := transposition(aligned.actual, comparable(golden), tolerance)
    ):
        judgement = replace(judgement.with_row(findings=(cause,)), cause=cause)
    return judgement, f"The values differ even after a {change}."


def _of_other_size(pair: Pair) -> tuple[Judgement, str]:
    judgement = Judgement(row_of(pair, "mismatch", None))
    actual, golden = comparable(pair.actual), comparable(pair.golden)
    if len(actual.shape) == len(golden.shape) and golden.size:
        excess = [a - g for a, g in zip(actual.shape, golden.shape, strict=True) if a != g]
        if len(excess) == 1 and excess[0] > 0:
            shared = Cropped(actual, whole(golden.shape))
            if passes(shared, by_value(golden, actual.dtype), pair.allowance.tolerance):
                advice = (
                    "They agree where both have values, so the kernel may compute on padding: "
                    "check for a missing or wrong valid_shape."
                )
                return replace(judgement, is_too_large=True), advice
            return judgement, (
                "Check for a missing valid_shape, and that both sides save the same block."
            )
    if pair.can_be_tiled():
        return judgement, "If the golden is the whole tensor, give --align."
    return judgement, "Save the same block on both sides."


def _described(tensor: Tensor) -> str:
    text = f"{tensor.dtype.name} {shape_text(tensor.shape)}"
    return f"{text} (bytes)" if tensor.dtype.packed else text


def _across_dtypes(first: DType, second: DType, tolerance: Tolerance) -> Tolerance:
    """A cast rounds to the coarser of the two types."""
    half_a_step = 0.5 if {first.kind, second.kind} == {"int", "float"} else 0.0
    return Tolerance(
        max(tolerance.rtol, second.tolerance.rtol, min(max(first.epsilon, second.epsilon), 0.25)),
        max(tolerance.atol, second.tolerance.atol, half_a_step),
    )
