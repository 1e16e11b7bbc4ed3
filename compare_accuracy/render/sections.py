"""The words and figures that all formats for people share."""

from collections import Counter
from typing import NamedTuple

from ..dumps.index import KERNEL_PHASE
from ..dumps.verdicts import DECIDING_PASS
from ..report import RATIO_EDGES, Checkpoint, Details, PyptoCheck, Report, SuspectOp
from ..rule import FAIL_FACTOR
from ..words import counted, index_text, listing, location, number, setting, shape_text

LEGEND = f"warn: over the tolerance; fail: over {FAIL_FACTOR} times it; rate: share that is wrong"
BIN_LABELS = (
    *(f"<= {edge:g}" for edge in RATIO_EDGES),
    f"> {RATIO_EDGES[-1]:g}",
    "NaN/Inf",
)


class SuspectLine(NamedTuple):
    place: str
    opcodes: str
    source: str


def is_listing(report: Report) -> bool:
    """Whether it is from --list. Its verdict is "error" if a report could not be written."""
    return report.verdict is None or any(c.status is None for c in report.checkpoints)


def tally(report: Report) -> str:
    """The verdict and the counts, without any of the user's text."""
    total = counted(len(report.checkpoints), "checkpoint")
    if is_listing(report):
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
        return f"{tally(report)} First failure: {report.first_failure}."
    return f"ERROR: {report.error}" if report.error else tally(report)


def columns(report: Report) -> dict[str, list[str]]:
    """The table, without the names and statuses."""
    checkpoints = report.checkpoints
    table = {
        "dtype": [c.dtype or "-" for c in checkpoints],
        "shape": ["-" if c.shape is None else shape_text(c.shape) for c in checkpoints],
    }
    if is_listing(report):
        table["dumps"] = [str(c.dump_count) for c in checkpoints]
        table["golden"] = ["found" if c.golden_file else "missing" for c in checkpoints]
        return table
    table["rtol,atol"] = list(map(tolerance_text, checkpoints))
    if any((c.dump_count or 0) > 1 for c in checkpoints):
        table["iter"] = [_iteration(c) for c in checkpoints]
    table["warn/budget"] = [
        "-" if c.warn_count is None else f"{c.warn_count}/{c.warn_budget}" for c in checkpoints
    ]
    table["fail"] = [_count(c.fail_count) for c in checkpoints]
    if any(c.nonfinite_count for c in checkpoints):
        table["nan/inf"] = [_count(c.nonfinite_count) for c in checkpoints]
    table["rate"] = [_percentage(c.mismatch_rate) for c in checkpoints]
    table["max abs"] = [figure(c.max_abs_diff) for c in checkpoints]
    table["max rel"] = [figure(c.max_rel_diff) for c in checkpoints]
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
        f"Tolerance {values} from {source}: {listing(names, 4)}."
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
        key = (op.file, op.line) if op.line else key if isinstance(key, int) else place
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

    parts = [f"tensor graph {result(c)}" for c in checks if c.phase == KERNEL_PHASE]
    if passes := [check for check in checks if check.phase != KERNEL_PHASE]:
        passed = sum(check.passed for check in passes)
        last = next((result(c) for c in passes if c.phase.endswith(DECIDING_PASS)), "not checked")
        parts.append(f"{passed} of {len(passes)} compiler passes PASS")
        parts.append(f"{DECIDING_PASS}, the one that decides, {last}")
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


def _iteration(checkpoint: Checkpoint) -> str:
    many = (checkpoint.dump_count or 0) > 1 and checkpoint.iteration is not None
    return f"{checkpoint.iteration}" if many else "-"


def _percentage(rate: float | None) -> str:
    if rate is None:
        return "-"
    if 0 < rate < 1e-4 or 0.999 < rate < 1:
        return "<0.01%" if rate < 0.5 else ">99.9%"
    return f"{rate * 100:.2f}%" if 0 < rate < 0.01 else f"{rate * 100:.3g}%"
