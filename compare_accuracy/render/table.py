"""Lays the table of checkpoints out as text, without ever cutting a name or a number."""

import itertools

from ..report import Checkpoint, Report, first_row, rows_of
from . import sections
from .page import Page, Span, aligned, column_widths

STATUS_STYLES = {
    "pass": "green",
    "fail": "bold red",
    "mismatch": "bold red",
    "missing": "yellow",
    "unreadable": "yellow",
}
_INDENT = 3


def add_table(page: Page, report: Report) -> None:
    """As the page gets narrower: smaller gaps, tolerances in the legend, two lines a row."""
    is_list_only, columns = sections.is_list_only(report), sections.columns(report)
    first = first_row(report)
    heads: list[list[Span]] = []
    places: list[int | None] = []
    for group, noun in (
        (report.checkpoints, sections.row_noun(report)),
        (report.outputs, "output"),
    ):
        if group:
            done = len(places) - places.count(None)
            places += [None, *range(done, done + len(group))]
            heads.append([Span(f"  {noun}", "dim"), Span("" if is_list_only else "status", "dim")])
        for row in group:
            name = (
                page.span(f"> {row.name}", "bold") if row is first else page.span(f"  {row.name}")
            )
            heads.append([name, Span("") if is_list_only else _status(row)])
    head_widths = column_widths(heads)

    fewer = [column for column in columns if column.role != "tolerance"]
    layouts = itertools.product((head_widths[0], _INDENT), (columns, fewer), (2, 1))
    for name_width, shown, gap in layouts:
        if name_width + head_widths[1] + gap + sum(c.width + gap for c in shown) <= page.width:
            break

    fields = (f"{{:{'>' if c.role == 'figure' else '<'}{c.width}}}" for c in shown)
    template = "".join(" " * gap + field for field in fields)
    cells = list(zip(*(column.cells for column in shown), strict=True))
    for (name, status), place in zip(heads, places, strict=True):
        if name_width < head_widths[0]:
            page.add(name)
            name = Span("")
        head = aligned([name, status], [name_width, head_widths[1]], 2, 0 if is_list_only else gap)
        if place is None:
            page.add(*head, Span(template.format(*(column.heading for column in shown)), "dim"))
        else:
            page.add(*head, Span(template.format(*cells[place])))

    if not is_list_only:
        _add_legend(page, report, with_tolerances=shown is fewer)


def _status(checkpoint: Checkpoint) -> Span:
    status = checkpoint.status or ""
    if checkpoint.inherited_from is not None:
        return Span(f"{status} ^", "red")
    if checkpoint.passed and checkpoint.findings:
        return Span("pass !", "yellow")
    return Span(status, STATUS_STYLES[status])


def _add_legend(page: Page, report: Report, *, with_tolerances: bool) -> None:
    checkpoints = rows_of(report)
    marks = {
        "> first failure": report.first_failure is not None and report.has_order,
        "^ computed from an earlier failure": any(
            c.inherited_from is not None for c in checkpoints
        ),
        "! has a notice": any(c.passed and c.findings for c in checkpoints),
    }
    page.gap()
    if any(marks.values()):
        page.say("   ".join(mark for mark, used in marks.items() if used), style="dim")
    if report.first_failure is not None or not report.has_order:
        page.say(sections.LEGEND, style="dim")
    defaults = {
        f"{c.dtype} {sections.tolerance_text(c)}": None
        for c in checkpoints
        if with_tolerances and c.rtol is not None and not c.tolerance_source
    }
    if defaults:
        page.say(f"rtol,atol: {'; '.join(defaults)}", style="dim")
    for text in sections.tolerance_sources(report):
        page.say(text)
