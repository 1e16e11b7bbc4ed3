"""Puts judgements into a Report. All jobs do that alike."""

from collections.abc import Sequence
from dataclasses import replace

from ..compare.judgement import Judgement
from ..report import Report, rows_of


def with_rows(report: Report, judgements: Sequence[Judgement]) -> Report:
    return replace(
        report,
        checkpoints=tuple(j.row for j in judgements if not j.is_output),
        outputs=tuple(j.row for j in judgements if j.is_output),
    )


def first_failure(judgements: Sequence[Judgement]) -> int:
    """Its position. A mismatch whose values agree counts only when nothing else fails."""
    failed = (place for place, judgement in enumerate(judgements) if judgement.row.failed)
    return min(
        failed,
        key=lambda p: (judgements[p].values_agree, judgements[p].row.inherited_from is not None),
    )


def failing(report: Report, first: Judgement) -> Report:
    row = first.row
    return replace(report, verdict="fail", first_failure=row.name, suspect_ops=row.suspect_ops)


def passing(report: Report, *, strict: bool) -> Report:
    has_notice = report.findings or any(row.findings for row in rows_of(report) if row.passed)
    return replace(report, verdict="fail" if strict and has_notice else "pass")
