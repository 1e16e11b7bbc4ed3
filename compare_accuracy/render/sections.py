"""The words and figures that all formats for people share."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import astuple
from typing import Literal, NamedTuple, TypeAlias

from ..base.words import counted, index_text, joined, number, setting, shape_text
from ..report import RATIO_EDGES, Checkpoint, Details, PyptoCheck, Report, first_row, rows_of
from ..tensors.tolerance import FAIL_FACTOR

LEGEND = f"warn: over the tolerance; fail: over {FAIL_FACTOR} times it; rate: share that is wrong"
PRECISION_LEGEND = (
    "Errors against the exact result. MARE, MERE: the largest and the mean relative error; "
    "ratio: actual over golden, whose error counts as at least the dtype's floor."
)
BIN_LABELS = (
    *(f"<= {edge:g}" for edge in RATIO_EDGES),
    f"> {RATIO_EDGES[-1]:g}",
    "NaN/Inf",
)


Role: TypeAlias = Literal["word", "tolerance", "figure"]


class Column(NamedTuple):
    heading: str
    cells: list[str]
    role: Role

    @property
    def width(self) -> int:
        return max(len(self.heading), *map(len, self.cells))


def is_list_only(report: Report) -> bool:
    """Whether it is from --list. Its verdict is "error" if a report could not be written."""
    return any(row.status is None for row in report.checkpoints) or (
        report.verdict is None and report.job == "checkpoints"
    )


def row_noun(report: Report) -> str:
    return "tensor" if report.job == "diff" else "checkpoint"


def summary(report: Report) -> str:
    """The verdict and the counts, without any of the user's text."""
    verdict, rows = str(report.verdict).upper(), rows_of(report)
    if is_list_only(report):
        with_golden = sum(bool(row.golden_file) for row in rows)
        return f"{counted(len(rows), 'checkpoint')}, {with_golden} with a golden."
    if report.job == "lint" and (report.findings or not report.error):
        return f"{verdict}: --lint has {counted(len(report.findings), 'finding')}."
    if not rows:
        return f"{verdict}: nothing was compared."
    if report.job == "trace" and report.verdict != "pass" and not any(row.failed for row in rows):
        return f"{verdict}: {_why_not_passed(report)}."
    groups = ((report.checkpoints, row_noun(report)), (report.outputs, "output"))
    parts = [_counts(group, noun) for group, noun in groups if group]
    if notices := len(report.findings) + sum(len(row.findings) for row in rows if row.passed):
        parts.append(counted(notices, "notice"))
    return f"{verdict}: {'; '.join(parts)}."


def _why_not_passed(report: Report) -> str:
    if report.verdict == "error":
        return "there is no verdict"
    if report.blame == "compiler":
        return "a compiler pass breaks the kernel"
    if any(finding.kind == "assertion_failed" for finding in report.findings):
        return "an assertion of the test fails"
    return "--strict fails a run that has notices"


def _counts(rows: Sequence[Checkpoint], noun: str) -> str:
    statuses = Counter(row.status for row in rows)
    passes = f"{statuses.pop('pass', 0)} of {counted(len(rows), noun)} pass"
    return ", ".join([passes, *(f"{count} {status}" for status, count in statuses.items())])


def headline(report: Report) -> str:
    if report.first_failure is not None:
        noun = "First failure" if report.has_order else "Failing"
        return f"{summary(report)} {noun}: {report.first_failure}."
    return f"ERROR: {report.error}" if report.error else summary(report)


def columns(report: Report) -> list[Column]:
    """The table, without the names and statuses."""
    rows = rows_of(report)

    def column(heading: str, cell: Callable[[Checkpoint], str], role: Role = "figure") -> Column:
        return Column(heading, list(map(cell, rows)), role)

    table = [
        column("dtype", lambda c: c.dtype or "-", "word"),
        column("shape", lambda c: "-" if c.shape is None else shape_text(c.shape), "word"),
    ]
    if is_list_only(report):
        return [
            *table,
            column("dumps", lambda c: str(c.dump_count)),
            column("golden", lambda c: "found" if c.golden_file else "missing", "word"),
        ]
    table.append(column("rtol,atol", tolerance_text, "tolerance"))
    if any((c.dump_count or 0) > 1 for c in rows):
        table.append(column("iter", _iteration))
    table.append(column("warn/budget", _warnings))
    table.append(column("fail", lambda c: _count(c.fail_count)))
    if any(c.nonfinite_count for c in rows):
        table.append(column("nan/inf", lambda c: _count(c.nonfinite_count)))
    if any(c.max_ulp is not None for c in rows):
        table.append(column("max ulp", lambda c: _count(c.max_ulp)))
    table.append(column("rate", lambda c: _percentage(c.mismatch_rate)))
    table.append(column("max abs", lambda c: figure(c.max_abs_diff)))
    table.append(column("max rel", lambda c: figure(c.max_rel_diff)))
    return table


def tolerance_text(checkpoint: Checkpoint) -> str:
    if checkpoint.max_ulp is not None:
        return checkpoint.tolerance_source or "-"
    if checkpoint.rtol is None or checkpoint.atol is None:
        return "-"
    return f"{setting(checkpoint.rtol)},{setting(checkpoint.atol)}"


def tolerance_sources(report: Report) -> list[str]:
    groups: dict[tuple[str, str], list[str]] = {}
    for c in rows_of(report):
        if c.tolerance_source and c.rtol is not None:
            groups.setdefault((tolerance_text(c), c.tolerance_source), []).append(c.name)
    return [
        f"Tolerance {values} from {source}: {joined(names, 4)}."
        for (values, source), names in groups.items()
    ]


def role(checkpoint: Checkpoint, report: Report) -> str:
    if checkpoint is first_row(report):
        return "first failure"
    if checkpoint.inherited_from is not None:
        return f"computed from {checkpoint.inherited_from}"
    return (
        "independent failure"
        if checkpoint.suspect_ops and checkpoint.failed
        else checkpoint.status or ""
    )


def likeness(row: Checkpoint) -> str | None:
    if row.cosine is None or row.relative_l2 is None:
        return None
    return f"Cosine {row.cosine:.6f}, relative L2 error {number(row.relative_l2)}."


def precision_rows(rows: Sequence[Checkpoint]) -> list[list[str]]:
    """Under a heading, three lines for each row that was measured against an exact result."""
    lines = [
        [name, side, *("-" if math.isnan(value) else figure(value) for value in astuple(errors))]
        for row in rows
        if row.precision
        for name, side, errors in (
            (row.name, "actual", row.precision.actual),
            ("", "golden", row.precision.golden),
            ("", "ratio", row.precision.ratios),
        )
    ]
    return [["", "", "MARE", "MERE", "RMSE"], *lines] if lines else []


def says_no_cause(row: Checkpoint, report: Report) -> bool:
    """Whether causes were sought, and none was found."""
    is_void = any(finding.kind == "zero_inputs" for finding in report.findings)
    return row.status == "fail" and not row.findings and not is_void and report.job != "trace"


def pypto_text(checks: tuple[PyptoCheck, ...]) -> str | None:
    def result(check: PyptoCheck) -> str:
        if check.passed and check.finite is False:
            return "PASS, which proves nothing, as an output holds NaN or Inf"
        if check.passed and check.partial:
            return "PASS, which may cover only one tile of an output"
        return "PASS" if check.passed else "FAILED"

    parts = [f"tensor graph {result(c)}" for c in checks if c.role == "kernel"]
    if passes := [check for check in checks if check.role != "kernel"]:
        passed = sum(check.passed for check in passes)
        parts.append(f"{passed} of {len(passes)} compiler passes PASS")
        deciding = [check for check in passes if check.role == "deciding_pass"]
        parts += [f"{check.phase}, the one that decides, {result(check)}" for check in deciding]
        if not deciding:
            parts.append("the one that decides was not checked")
    return f"{'; '.join(parts)}." if parts else None


def worst_rows(details: Details) -> list[list[str]]:
    rows = [["worst at", "actual", "golden", "x tolerance"]]
    for at, actual, golden, ratio in details.worst:
        digits = next((n for n in (6, 9) if figure(actual, n) != figure(golden, n)), 17)
        rows.append([index_text(at), figure(actual, digits), figure(golden, digits), figure(ratio)])
    return rows


def statistics_rows(details: Details) -> list[list[str]]:
    return [["", "min", "max", "mean", "std", "NaN", "Inf"]] + [
        [name, *(figure(value, 4) for value in side)]
        for name, side in (("actual", details.actual), ("golden", details.golden))
    ]


def figure(value: float | None, digits: int = 3) -> str:
    if value is None:
        return "-"
    if isinstance(value, int) and (digits > 3 or value < 10**6):
        return str(value)
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e6 else number(value, digits)


def _count(count: int | None) -> str:
    return "-" if count is None else str(count)


def _warnings(row: Checkpoint) -> str:
    return "-" if row.warn_count is None else f"{row.warn_count}/{row.warn_budget}"


def _iteration(checkpoint: Checkpoint) -> str:
    many = (checkpoint.dump_count or 0) > 1 and checkpoint.iteration is not None
    return f"{checkpoint.iteration}" if many else "-"


def _percentage(rate: float | None) -> str:
    if rate is None:
        return "-"
    if 0 < rate < 1e-4 or 0.999 < rate < 1:
        return "<0.01%" if rate < 0.5 else ">99.9%"
    return f"{rate * 100:.2f}%" if 0 < rate < 0.01 else f"{rate * 100:.3g}%"
