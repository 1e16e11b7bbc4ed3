"""Judges one tensor against its golden."""

from dataclasses import replace

from .boxes import whole
from .dtypes import DType
from .measure import Tally, measure, passes
from .notices import notices
from .report import Checkpoint, Finding
from .rule import Tolerance, warn_budget
from .stream import CHUNK
from .tensor import Flattened, InMemory, Retyped, Tensor, comparable
from .words import shape_text


def judge(
    checkpoint: Checkpoint,
    actual: Tensor,
    golden: Tensor,
    *,
    explain: bool = True,
    details: bool = False,
) -> Checkpoint:
    """Fill in the status, figures and findings of a checkpoint that has its tolerance."""
    tolerance = tolerance_of(checkpoint)
    golden = _as_dtype(golden, actual.dtype)
    if not _alike(actual, golden):
        return _mismatch(checkpoint, actual, golden, tolerance)

    actual, golden = comparable(_held(actual)), comparable(_held(golden))
    tally = measure(actual, golden, tolerance)
    if tally.passes(tolerance):
        found = notices(checkpoint, golden, tolerance, tally)
        return _with_figures(checkpoint, tally, tolerance, actual.size, found)
    if not explain:
        return _with_figures(checkpoint, tally, tolerance, actual.size, ())

    # Imported here, so that a passing run does not pay for it.
    from .diagnose.causes import causes
    from .diagnose.details import details_of
    from .diagnose.failure import Failure

    failure = Failure(checkpoint.name, actual, golden, tolerance, tally)
    checkpoint = _with_figures(checkpoint, tally, tolerance, actual.size, causes(failure))
    return replace(checkpoint, details=details_of(failure)) if details else checkpoint


def would_pass(actual: Tensor, golden: Tensor, tolerance: Tolerance) -> bool:
    golden = _as_dtype(golden, actual.dtype)
    return _alike(actual, golden) and passes(comparable(actual), comparable(golden), tolerance)


def tolerance_of(checkpoint: Checkpoint) -> Tolerance:
    return Tolerance(checkpoint.rtol or 0.0, checkpoint.atol or 0.0)


def _alike(actual: Tensor, golden: Tensor) -> bool:
    return actual.dtype is golden.dtype and actual.shape == golden.shape


def _as_dtype(golden: Tensor, dtype: DType) -> Tensor:
    """torch lacks hf8 and most 4-bit types, so their goldens come as bytes."""
    as_bytes = golden.dtype.name == "uint8" and (dtype.packed or dtype.name == "hf8")
    if as_bytes or (golden.dtype.name, dtype.name) == ("fp4_e2m1x2", "fp4_e2m1"):
        return Retyped(golden, dtype)
    return golden


def _held(tensor: Tensor) -> Tensor:
    """A small tensor is read just once, however often it is looked at."""
    if not 0 < tensor.size <= CHUNK:
        return tensor
    return InMemory(tensor.read(whole(tensor.shape)), tensor.dtype)


def _with_figures(
    checkpoint: Checkpoint,
    tally: Tally,
    tolerance: Tolerance,
    size: int,
    findings: tuple[Finding, ...],
) -> Checkpoint:
    return replace(
        checkpoint,
        status="pass" if tally.passes(tolerance) else "fail",
        warn_count=tally.warn_count,
        fail_count=tally.fail_count,
        nonfinite_count=tally.nonfinite_count,
        warn_budget=warn_budget(tally.active_count, tolerance),
        mismatch_rate=(tally.warn_count + tally.nonfinite_count) / max(size, 1),
        max_abs_diff=tally.max_abs_diff,
        max_rel_diff=tally.max_rel_diff,
        max_error_ratio=tally.worst_ratio,
        cosine=tally.cosine,
        findings=findings,
    )


def _mismatch(
    checkpoint: Checkpoint, actual: Tensor, golden: Tensor, tolerance: Tolerance
) -> Checkpoint:
    from .diagnose.moves import transposition

    def described(tensor: Tensor) -> str:
        return f"{tensor.dtype.name} {shape_text(tensor.shape)}{' (bytes)' * tensor.dtype.packed}"

    message = f"The output is {described(actual)}, but the golden is {described(golden)}."
    steps = ["cast"] * (actual.dtype is not golden.dtype)
    if steps:
        tolerance = _across_dtypes(actual.dtype, golden.dtype, tolerance)
    reshaped = actual.shape != golden.shape
    actual, golden = comparable(actual), comparable(golden)

    cause = None
    if actual.size != golden.size or actual.size == 0:
        advice = "Save the same block, with the same dtype, on both sides."
    else:
        flat = (Flattened(actual), Flattened(golden)) if reshaped else (actual, golden)
        change = " and ".join(steps + ["reshape"] * reshaped)
        if passes(*flat, tolerance):
            advice = f"The values agree after a {change}: {change} the golden before saving it."
        else:
            cause = transposition(actual, golden, tolerance)
            advice = f"The values differ even after a {change}."
    findings = (cause,) if cause else ()
    return replace(checkpoint, status="mismatch", message=f"{message} {advice}", findings=findings)


def _across_dtypes(first: DType, second: DType, tolerance: Tolerance) -> Tolerance:
    """A cast rounds to the coarser of the two types."""
    half_a_step = 0.5 if {first.kind, second.kind} == {"int", "float"} else 0.0
    return Tolerance(
        max(tolerance.rtol, second.tolerance.rtol, min(max(first.epsilon, second.epsilon), 0.25)),
        max(tolerance.atol, second.tolerance.atol, half_a_step),
    )
