"""Judges two tensors of one shape by their values."""

from dataclasses import replace

from ..report import Finding
from ..tensors.stream import held
from .judgement import Judgement, row_of
from .measure.counts import Measurement, measure
from .notices import notices
from .pairs import Pair

HARMLESS_CAUSES = ("near_miss", "noise")
_MIN_ERRORS_IN_A_REGION = 8  # A quantizer's stray step is "only one element", but no fault.


def judge_values(pair: Pair, *, details: bool = False, explain: bool = True) -> Judgement:
    """The sides must have an element for each value."""
    pair = replace(pair, actual=held(pair.actual), golden=held(pair.golden))
    if pair.allowance.ulp is not None:
        return _judge_by_ulp(pair, pair.allowance.ulp, details, explain)
    measured = measure(pair.actual, pair.golden, pair.allowance.tolerance)
    if not measured.passes(pair.allowance.tolerance):
        return _failure(pair, measured, details, explain)
    found = notices(pair, measured)
    cause = _tolerated_cause(pair, measured) if explain else None
    if cause:
        text = (
            f"It passes only by {pair.allowance.source}, and the errors have a cause: {cause.text}"
        )
        found = (Finding("tolerated_fault", text), *found)
    return Judgement(row_of(pair, "pass", measured, found), cause=cause)


def _failure(pair: Pair, measured: Measurement, details: bool, explain: bool) -> Judgement:
    for file in pair.files:
        file.check_intact()
    if not explain:
        return Judgement(row_of(pair, "fail", measured))
    # What only a failure needs is imported late, so that a passing run does not pay for it.
    from .details import details_of
    from .patterns.explain import explain as explain_failure
    from .patterns.failure import Failure

    failure = Failure(pair.label.name, pair.actual, pair.golden, pair.allowance.tolerance, measured)
    cause, nonfinite, makes_nonfinite = explain_failure(failure)
    if cause and cause.kind == "near_miss" and pair.allowance.ulp is not None:
        cause = None  # Its advice is a --tol, which --ulp would override.
    row = row_of(pair, "fail", measured, tuple(filter(None, (cause, nonfinite))))
    judgement = Judgement(row, makes_nonfinite, cause=cause)
    return judgement.with_row(details=details_of(failure)) if details else judgement


def _tolerated_cause(pair: Pair, measured: Measurement) -> Finding | None:
    given, default = pair.allowance.tolerance, pair.actual.dtype.tolerance
    if not measured.max_abs_diff or (given.rtol <= default.rtol and given.atol <= default.atol):
        return None
    strictly = measure(pair.actual, pair.golden, default)
    if strictly.passes(default):
        return None
    from .patterns.explain import explain
    from .patterns.failure import Failure

    cause = explain(Failure(pair.label.name, pair.actual, pair.golden, default, strictly)).cause
    if cause is None or cause.kind in HARMLESS_CAUSES:
        return None
    return (
        None if cause.kind == "region" and strictly.warn_count < _MIN_ERRORS_IN_A_REGION else cause
    )


def _judge_by_ulp(pair: Pair, limit: int, details: bool, explain: bool) -> Judgement:
    from .measure.ulp import distances, nearest_tolerance

    tolerance = nearest_tolerance(pair.actual.dtype, limit)
    pair = replace(pair, allowance=pair.allowance._replace(tolerance=tolerance))
    measured = measure(pair.actual, pair.golden, tolerance)
    over_count, largest = distances(pair.actual, pair.golden, limit)
    if over_count or measured.nonfinite_count:
        # A cause is proven under the tolerance, which says nothing if that passes anyway.
        judgement = _failure(pair, measured, details, explain and not measured.passes(tolerance))
    else:
        judgement = Judgement(row_of(pair, "pass", measured, notices(pair, measured)))
    return judgement.with_row(
        rtol=None,
        atol=None,
        warn_count=over_count,
        warn_budget=0,
        fail_count=0,
        mismatch_rate=(over_count + measured.nonfinite_count) / max(measured.size, 1),
        max_ulp=largest,
    )
