"""The report as text, for the terminal and the log."""

from collections.abc import Sequence

from ..base.words import counted
from ..report import Checkpoint, Report, Share, first_row, location, rows_of
from . import sections
from .page import Page, Span, aligned, column_widths, width_of
from .patch import write_patch
from .suspects import SuspectLine, suspect_lines
from .table import STATUS_STYLES, add_table

PLAIN_WIDTH = 110
_MOST_SECTIONS, _MOST_LINES = 12, 5  # Without -v.
_VERDICT_STYLES = {"pass": "bold green", "fail": "bold red", "error": "bold yellow", None: "bold"}


def plain_text(report: Report) -> str:
    verbose = any(checkpoint.details for checkpoint in rows_of(report))
    return write_report(Page(PLAIN_WIDTH), report, verbose=verbose).text()


def write_report(page: Page, report: Report, *, verbose: bool) -> Page:
    labels = ("Actual  ", "Golden  ") if report.job == "diff" else ("Run     ", "Goldens ")
    if report.run is not None:
        page.add(Span(labels[0], "dim"), page.span(report.run))
    if (report.checkpoints or report.job == "diff") and report.golden_dir is not None:
        page.add(Span(labels[1], "dim"), page.span(report.golden_dir))
    if report.counterparts:
        from .side_by_side import add_side_by_side

        page.gap()
        add_side_by_side(page, report, verbose=verbose)
    if rows_of(report):
        page.gap()
        add_table(page, report)
    if verbose or report.job != "trace" or report.shares or report.blame == "tolerance":
        write_precision(page, rows_of(report))
    if verbose:
        _write_likeness(page, report)
    write_remarks(page, report, verbose=verbose)
    page.gap()
    if rows_of(report) and not report.conclusion:
        page.say(sections.summary(report), style=_VERDICT_STYLES[report.verdict])
    write_ending(page, report)
    return page


def write_precision(page: Page, rows: Sequence[Checkpoint]) -> None:
    if lines := sections.precision_rows(rows):
        page.gap()
        page.say(sections.PRECISION_LEGEND, style="dim")
        page.table(lines, left=2, indent=2)


def _write_likeness(page: Page, report: Report) -> None:
    rows = [
        [row.name, f"{row.cosine:.6f}", sections.figure(row.relative_l2)]
        for row in rows_of(report)
        if row.cosine is not None
    ]
    if rows:
        page.gap()
        page.table([["", "cosine", "relative L2"], *rows], left=1, indent=2)


def write_remarks(page: Page, report: Report, *, verbose: bool) -> None:
    """All that is said below the table about checkpoints and the run."""
    first = first_row(report)
    has_answer = bool(report.patch or report.shares)
    shown = [
        row
        for row in rows_of(report)
        if (row is first and not report.conclusion)
        or (row.failed and row.inherited_from is None and not report.has_order)
        or _is_shown(row, verbose, has_answer)
    ]
    if not verbose and len(shown) > _MOST_SECTIONS:
        shown.sort(key=lambda row: (row is not first, row.passed))
    for checkpoint in shown if verbose else shown[:_MOST_SECTIONS]:
        page.gap()
        write_checkpoint(page, checkpoint, report, verbose=verbose)
    page.gap()
    if not verbose and len(shown) > _MOST_SECTIONS:
        page.say(f"-v shows the remarks on {len(shown) - _MOST_SECTIONS} more.", style="dim")
    for finding in report.findings:
        page.say(finding.text, label=f"Notice {finding.kind}: ", style="yellow")
    for warning in report.warnings:
        page.say(warning, label="Warning: ", style="yellow")
    for note in report.notes:
        page.say(note, label="Note: ", style="cyan")
    if verdict := sections.pypto_text(report.pypto):
        page.say(verdict, label="PyPTO's own check: ", style="cyan")


def write_ending(page: Page, report: Report) -> None:
    if report.error:
        page.say(report.error, label="Error: ", style="bold red")
    if report.conclusion:
        label = "" if report.error else f"{str(report.verdict).upper()}: "
        page.say(report.conclusion, label=label, style=_VERDICT_STYLES[report.verdict])
    write_patch(page, report.patch)
    _write_shares(page, report.shares)
    for step in report.next_step:
        page.say(step, label="- ", style="bold")


def _write_shares(page: Page, shares: Sequence[Share]) -> None:
    if shares:
        page.gap()
        page.say("share  line", style="dim", indent=2)
        for share in shares:
            place = page.span(f"  {location(share)}  ", "cyan")
            page.add(Span(f"{share.share:7.0%}"), place, page.span(share.source or ""))
            page.say(share.remark, style="yellow", indent=9)
        page.gap()


def write_checkpoint(page: Page, checkpoint: Checkpoint, report: Report, *, verbose: bool) -> None:
    style = STATUS_STYLES.get(checkpoint.status or "", "") if not checkpoint.passed else "yellow"
    role = page.span(f" ({sections.role(checkpoint, report)})", style)
    page.add(page.span(checkpoint.name, "bold"), role)
    if checkpoint.message:
        page.say(checkpoint.message, indent=2)
    for finding in checkpoint.findings:
        page.say(finding.text, label=f"{finding.kind}: ", style=style, indent=2)
    if sections.says_no_cause(checkpoint, report):
        hint = "" if verbose else " -v shows the worst elements and where they lie."
        page.say(f"No simple cause fits.{hint}", indent=2)
    repeats = (
        report.first_failure is not None
        and checkpoint is not first_row(report)
        and checkpoint.suspect_ops == report.suspect_ops
    )
    if checkpoint.suspect_ops and repeats:
        page.say(f"Suspect ops: the same as for {report.first_failure}.", indent=2)
    elif checkpoint.suspect_ops and (verbose or not (report.patch or report.shares)):
        lines = suspect_lines(checkpoint.suspect_ops)
        _write_suspects(page, lines, len(lines) if verbose else _MOST_LINES)
    if verbose and checkpoint.details:
        from .plots import add_details

        add_details(page, checkpoint.details)


def _is_shown(row: Checkpoint, verbose: bool, has_answer: bool) -> bool:
    if row.failed and verbose:
        return True
    if row.inherited_from is not None:
        return row.status == "mismatch" or any(f.kind == "other_stage" for f in row.findings)
    return bool(row.message or row.findings or (row.suspect_ops and not has_answer))


def _write_suspects(page: Page, lines: list[SuspectLine], most: int) -> None:
    shown = lines[:most]
    page.say("Suspects, the likeliest first:", indent=2, style="bold")
    rows = [[page.span(line.place, "cyan"), page.span(line.opcodes, "bold")] for line in shown]
    widths = column_widths(rows)
    for row, line in zip(rows, shown, strict=True):
        source = page.span(line.source)
        if 8 + sum(widths) + width_of(source.text) <= page.width:
            page.add(Span("    "), *aligned(row, widths, left=2), Span("  "), source)
        else:
            page.say(row[1].text, label=f"{row[0].text}  ", style="cyan", indent=4)
            page.say(line.source, indent=8)
        for remark in line.remarks:
            page.say(remark, indent=8)
        for place, text in line.related:
            page.say(text, label=f"with {place}  ", style="dim", indent=8)
    if len(shown) < len(lines):
        page.say(f"-v shows {counted(len(lines) - len(shown), 'more line')}.", indent=4)
