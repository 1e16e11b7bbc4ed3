"""Lays the table of checkpoints out as text, without ever cutting a name or a number."""

import itertools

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
_FLUSH_LEFT = ("dtype", "shape", "golden", _TOLERANCE)
_INDENT = 3


def add_table(page: Page, report: Report) -> None:
    """As the page gets narrower: smaller gaps, tolerances in the legend, two lines a row."""
    is_listing, columns = sections.is_listing(report), sections.columns(report)
    heads = [[Span("  checkpoint", "dim"), Span("" if is_listing else "status", "dim")]]
    for checkpoint in report.checkpoints:
        is_first = checkpoint.name == report.first_failure
        name = page.span(f"{' >'[is_first]} {checkpoint.name}", "bold" * is_first)
        heads.append([name, Span("") if is_listing else _status(checkpoint)])
    head_widths = column_widths(heads)

    widths = {key: max(len(key), *map(len, cells)) for key, cells in columns.items()}
    fewer = {key: width for key, width in widths.items() if key != _TOLERANCE}
    layouts = itertools.product((head_widths[0], _INDENT), (widths, fewer), (2, 1))
    for name_width, shown, gap in layouts:
        if name_width + head_widths[1] + sum(shown.values()) + gap * (len(shown) + 1) <= page.width:
            break

    fields = (f"{{:{'<' if key in _FLUSH_LEFT else '>'}{width}}}" for key, width in shown.items())
    template = "".join(" " * gap + field for field in fields)
    rows = [list(shown), *zip(*(columns[key] for key in shown), strict=True)]
    for place, ((name, status), row) in enumerate(zip(heads, rows, strict=True)):
        if name_width < head_widths[0]:
            page.add(name)
            name = Span("")
        head = aligned([name, status], [name_width, head_widths[1]], 2, gap * (not is_listing))
        page.add(*head, Span(template.format(*row), "" if place else "dim"))

    if not is_listing:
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
