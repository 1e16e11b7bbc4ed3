"""Lays the table of checkpoints out as text, without ever cutting a name or a number."""

from ..report import Checkpoint, Report
from . import sections
from .page import Page, Span, aligned, column_widths

STATUS_STYLES = {
    "pass": "green",
    "fail": "bold red",
    "mismatch": "bold red",
    "missing": "yellow",
    "unreadable": "yellow",
}
_TOLERANCE = "rtol,atol"


def add_table(page: Page, report: Report) -> None:
    columns = sections.columns(report)
    names = [[Span("  checkpoint", "dim")]]
    for checkpoint in report.checkpoints:
        is_first = checkpoint.name == report.first_failure
        names.append([page.span(f"{' >'[is_first]} {checkpoint.name}", "bold" * is_first)])
    if not sections.is_listing(report):
        for row, status in zip(names, [None, *report.checkpoints], strict=True):
            row.append(Span("status", "dim") if status is None else _status(status))

    fewer = {heading: cells for heading, cells in columns.items() if heading != _TOLERANCE}
    name_widths = column_widths(names)
    for shown in (columns, fewer):
        figures = [[Span(heading, "dim") for heading in shown]]
        figures += [list(map(Span, row)) for row in zip(*shown.values(), strict=True)]
        widths = column_widths(figures)
        left = 3 if _TOLERANCE in shown else 2
        room = page.width - sum(name_widths) - sum(widths)
        if (gap := min(2, room // (len(name_widths) + len(widths) - 1))) > 0:
            for name, row in zip(names, figures, strict=True):
                page.add(*aligned(name + row, name_widths + widths, len(name) + left, gap))
            break
    else:
        # Two lines for each checkpoint: its name, and below it the rest.
        gap = 2 if sum(widths) + sum(name_widths[1:]) + 2 * len(widths) + 4 <= page.width else 1
        for name, row in zip(names, figures, strict=True):
            rest = aligned(name[1:] + row, name_widths[1:] + widths, len(name) + 1, gap)
            page.add(name[0])
            page.add(Span("    "), *rest)

    if not sections.is_listing(report):
        _add_legend(page, report, with_tolerances=shown is fewer)


def _status(checkpoint: Checkpoint) -> Span:
    status = checkpoint.status or ""
    if checkpoint.inherited_from is not None:
        return Span(f"{status} ^", "red")
    if checkpoint.passed and checkpoint.findings:
        return Span("pass !", "yellow")
    return Span(status, STATUS_STYLES[status])


def _add_legend(page: Page, report: Report, *, with_tolerances: bool) -> None:
    checkpoints = report.checkpoints
    marks = {
        "> first failure": report.first_failure is not None,
        "^ computed from an earlier failure": any(
            c.inherited_from is not None for c in checkpoints
        ),
        "! has a notice": any(c.passed and c.findings for c in checkpoints),
    }
    page.gap()
    if any(marks.values()):
        page.say("   ".join(mark for mark, used in marks.items() if used), style="dim")
    if report.first_failure is not None:
        page.say(sections.LEGEND, style="dim")
    defaults = {
        f"{c.dtype} {sections.tolerance_text(c)}": None
        for c in checkpoints
        if with_tolerances and c.rtol is not None and not c.tolerance_source
    }
    if defaults:
        page.say(f"{_TOLERANCE}: {'; '.join(defaults)}", style="dim")
    for text in sections.tolerance_sources(report):
        page.say(text)
