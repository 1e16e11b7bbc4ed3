"""What judging gives: a row of the report, and the facts that later steps go by."""

from dataclasses import dataclass, replace
from typing import Any

from ..measuring.measure import Measurement
from ..measuring.rule import warn_budget
from ..report import Checkpoint, Finding, Status
from .pairs import Label, Pair


@dataclass(frozen=True)
class Judgement:
    row: Checkpoint
    makes_nonfinite: bool = False
    """Whether the actual side has NaN or Inf that the golden lacks."""
    took_golden_format: bool = False

    def with_row(self, **changes: Any) -> "Judgement":
        return replace(self, row=replace(self.row, **changes))


def unmeasured_row(label: Label, status: Status | None, message: str | None) -> Checkpoint:
    return Checkpoint(**label._asdict(), status=status, message=message)


def row_of(
    pair: Pair,
    status: Status,
    measured: Measurement | None,
    findings: tuple[Finding, ...] = (),
    message: str | None = None,
) -> Checkpoint:
    tolerance = pair.allowance.tolerance
    figures: dict[str, Any] = {}
    if measured:
        figures = {
            "warn_count": measured.warn_count,
            "fail_count": measured.fail_count,
            "nonfinite_count": measured.nonfinite_count,
            "warn_budget": warn_budget(measured.active_count, tolerance),
            "mismatch_rate": measured.wrong_share,
            "max_abs_diff": measured.max_abs_diff,
            "max_rel_diff": measured.max_rel_diff,
            "max_error_ratio": measured.worst_ratio,
            "cosine": measured.cosine,
        }
    return Checkpoint(
        **pair.label._asdict(),
        **figures,
        status=status,
        rtol=tolerance.rtol,
        atol=tolerance.atol,
        tolerance_source=pair.allowance.source,
        findings=findings,
        message=message,
    )
