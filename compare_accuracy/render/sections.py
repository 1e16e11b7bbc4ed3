"""The words and figures that all formats for people share."""

from collections import Counter
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from ..base.words import counted, index_text, joined, number, setting, shape_text
from ..report import RATIO_EDGES, Checkpoint, Details, PyptoCheck, Report, SuspectOp, location
from ..tensors.tolerance import FAIL_FACTOR

LEGEND = f"warn: over the tolerance; fail: over {FAIL_FACTOR} times it; rate: share that is wrong"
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


class SuspectLine(NamedTuple):
    place: str
    opcodes: str
    source: str


def is_list_only(report: Report) -> bool:
    """Whether it is from --list. Its verdict is "error" if a report could not be written."""
    return report.verdict is None or any(c.status is None for c in report.checkpoints)


def summary(report: Report) -> str:
    """The verdict and the counts, without any of the user's text."""
    total = counted(len(report.checkpoints), "checkpoint")
    if is_list_only(report):
        return f"{total}, {sum(bool(c.golden_file) for c in report.checkpoints)} with a golden."
    if not report.checkpoints and report.verdict == "error":
        return "ERROR: nothing was compared."
    if not report.checkpoints:
        return (
            f"{str(report.verdict).upper()}: --lint has {counted(len(report.findings), 'finding')}."
        )
    statuses = Counter(checkpoint.status for checkpoint in report.checkpoints)
    parts = [f"{statuses.pop('pass', 0)} of {total} pass"]
    parts += [f"{count} {status}" for status, count in statuses.items()]
    notices = len(report.findings) + sum(len(c.findings) for c in report.checkpoints if c.passed)
    ending = f"; {counted(notices, 'notice')}." if notices else "."
    return f"{str(report.verdict).upper()}: {', '.join(parts)}{ending}"


def headline(report: Report) -> str:
    if report.first_failure is not None:
        return f"{summary(report)} First failure: {report.first_failure}."
    return f"ERROR: {report.error}" if report.error else summary(report)


def columns(report: Report) -> list[Column]:
    """The table, without the names and statuses."""
    rows = report.checkpoints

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
    table.append(column("rate", lambda c: _percentage(c.mismatch_rate)))
    table.append(column("max abs", lambda c: figure(c.max_abs_diff)))
    table.append(column("max rel", lambda c: figure(c.max_rel_diff)))
    return table


def tolerance_text(checkpoint: Checkpoint) -> str:
    if checkpoint.rtol is None or checkpoint.atol is None:
        return "-"
    return f"{setting(checkpoint.rtol)},{setting(checkpoint.atol)}"


def tolerance_sources(report: Report) -> list[str]:
    groups: dict[tuple[str, str], list[str]] = {}
    for c in report.checkpoints:
        if c.tolerance_source:
            groups.setdefault((tolerance_text(c), c.tolerance_source), []).append(c.name)
    return [
        f"Tolerance {values} from {source}: {joined(names, 4)}."
        for (values, source), names in groups.items()
    ]


def role(checkpoint: Checkpoint, report: Report) -> str:
    if checkpoint.name == report.first_failure:
        return "first failure"
    if checkpoint.inherited_from is not None:
        return f"computed from {checkpoint.inherited_from}"
    return "independent failure" if checkpoint.suspect_ops else checkpoint.status or ""


def suspect_lines(ops: tuple[SuspectOp, ...]) -> list[SuspectLine]:
    groups: dict[object, list[SuspectOp]] = {}
    key: object = None
    for place, op in enumerate(ops):
        # Ops without a line keep their place in the order, a run of them together.
        if op.line:
            key = (op.file, op.line)
        elif not isinstance(key, int):
            key = place
        groups.setdefault(key, []).append(op)
    return [
        SuspectLine(
            location(group[0]) if group[0].line else "(no line)",
            " ".join(op.opcode for op in group),
            group[0].source or "",
        )
        for group in groups.values()
    ]


def pypto_text(checks: tuple[PyptoCheck, ...]) -> str | None:
    def result(check: PyptoCheck) -> str:
        if check.passed and check.finite is False:
            return "PASS, which proves nothing, as an output holds NaN or Inf"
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
