"""What judging gives: a row of the report, and the facts that later steps go by."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..report import Checkpoint, Finding, Status
from .measure.counts import Measurement
from .measure.rule import warn_budget
from .pairs import Label, Pair


@dataclass(frozen=True)
class Judgement:
    row: Checkpoint
    makes_nonfinite: bool = False
    """Whether the actual side has NaN or Inf that the golden lacks."""
    took_golden_format: bool = False
    cause: Finding | None = None
    """Of its failure, or of the errors that a wider tolerance let through."""
    values_agree: bool = False
    """Of a mismatch: whether only the dtype or the shape differs."""
    is_too_large: bool = False
    """Of a mismatch: whether it agrees with the golden, but goes on beyond it."""
    argument: str | None = None
    """The kernel's, if it is one of its outputs."""
    iterations: Sequence[int] = ()
    """Those that the status is about, if several were compared as one tensor."""

    @property
    def is_output(self) -> bool:
        return self.argument is not None

    @property
    def has_wrong_values(self) -> bool:
        return self.row.failed and not self.values_agree

    @property
    def is_trusted(self) -> bool:
        """Whether it clears the ops before it."""
        return (self.row.passed or self.values_agree) and not self.row.findings

    def with_row(self, **changes: Any) -> "Judgement":
        return replace(self, row=replace(self.row, **changes))

    def with_sentence(self, kind: str, sentence: str) -> "Judgement":
        """Added to its finding of that kind."""
        findings = (
            replace(finding, text=f"{finding.text} {sentence}") if finding.kind == kind else finding
            for finding in self.row.findings
        )
        return self.with_row(findings=tuple(findings))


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
            "relative_l2": measured.relative_l2,
        }
    return Checkpoint(
        **pair.label._asdict(),
        **figures,
        status=status,
        rtol=tolerance.rtol,
        atol=tolerance.atol,
        tolerance_source=pair.allowance.source,
        findings=tuple(Finding(finding.kind, finding.text) for finding in findings),
        message=message or pair.remark,
    )
