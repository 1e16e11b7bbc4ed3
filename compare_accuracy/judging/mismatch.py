"""Says how two tensors of different dtypes or shapes relate."""

from ..base.words import shape_text
from ..causes.moves import transposition
from ..measuring.measure import passes
from ..tensors.dtypes import DType
from ..tensors.tensor import Flattened, Tensor, comparable
from ..tensors.tolerance import Tolerance
from .judgement import Judgement, row_of
from .pairs import Pair


def judge_mismatch(pair: Pair) -> Judgement:
    actual, golden, tolerance = pair.actual, pair.golden, pair.allowance.tolerance
    message = f"The output is {_described(actual)}, but the golden is {_described(golden)}."
    steps = []
    if actual.dtype is not golden.dtype:
        steps.append("cast")
        tolerance = _across_dtypes(actual.dtype, golden.dtype, tolerance)
    if is_reshaped := actual.shape != golden.shape:
        steps.append("reshape")
    actual, golden = comparable(actual), comparable(golden)

    cause = None
    if actual.size != golden.size or actual.size == 0:
        advice = "Save the same block, with the same dtype, on both sides."
    else:
        flat = (Flattened(actual), Flattened(golden)) if is_reshaped else (actual, golden)
        change = " and ".join(steps)
        if passes(*flat, tolerance):
            advice = f"The values agree after a {change}: {change} the golden before saving it."
        else:
            cause = transposition(actual, golden, tolerance)
            advice = f"The values differ even after a {change}."
    findings = (cause,) if cause else ()
    return Judgement(row_of(pair, "mismatch", None, findings, f"{message} {advice}"))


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
