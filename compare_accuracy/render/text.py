"""The report as text, for the terminal and the log."""

from ..base.words import counted
from ..report import Checkpoint, Report
from . import sections
from .page import Page, Span, aligned, column_widths, width_of
from .table import STATUS_STYLES, add_table

PLAIN_WIDTH = 110
_MOST_SECTIONS, _MOST_LINES = 12, 12  # Without -v.
_VERDICT_STYLES = {"pass": "bold green", "fail": "bold red", "error": "bold yellow", None: "bold"}


def plain_text(report: Report) -> str:
    verbose = any(checkpoint.details for checkpoint in report.checkpoints)
    return write_report(Page(PLAIN_WIDTH), report, verbose=verbose).text()


def write_report(page: Page, report: Report, *, verbose: bool) -> Page:
    if report.run is not None:
        page.add(Span("Run     ", "dim"), page.span(report.run))
    if report.checkpoints:
        page.add(Span("Goldens ", "dim"), page.span(report.golden_dir or ""))
        page.gap()
        add_table(page, report)
    write_remarks(page, report, verbose=verbose)
    page.gap()
    if report.checkpoints:
        page.say(sections.summary(report), style=_VERDICT_STYLES[report.verdict])
    write_ending(page, report)
    return page


def write_remarks(page: Page, report: Report, *, verbose: bool) -> None:
    """All that is said below the table about checkpoints and the run."""
    shown = [
        checkpoint for checkpoint in report.checkpoints if _is_shown(checkpoint, report, verbose)
    ]
    if not verbose and len(shown) > _MOST_SECTIONS:
        shown.sort(key=lambda c: (c.name != report.first_failure, c.passed))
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
    for step in report.next_step:
        page.say(step, label="- ", style="bold")


def write_checkpoint(page: Page, checkpoint: Checkpoint, report: Report, *, verbose: bool) -> None:
    style = STATUS_STYLES.get(checkpoint.status or "", "") if not checkpoint.passed else "yellow"
    role = page.span(f" ({sections.role(checkpoint, report)})", style)
    page.add(page.span(checkpoint.name, "bold"), role)
    if checkpoint.message:
        page.say(checkpoint.message, indent=2)
    for finding in checkpoint.findings:
        page.say(finding.text, label=f"{finding.kind}: ", style=style, indent=2)
    if checkpoint.status == "fail" and not checkpoint.findings and not checkpoint.message:
        hint = "" if verbose else " -v shows the worst elements and where they lie."
        page.say(f"No simple cause fits.{hint}", indent=2)
    repeats = (
        checkpoint.name != report.first_failure and checkpoint.suspect_ops == report.suspect_ops
    )
    if checkpoint.suspect_ops and repeats:
        page.say(f"Suspect ops: the same as for {report.first_failure}.", indent=2)
    elif checkpoint.suspect_ops:
        _write_suspects(page, sections.suspect_lines(checkpoint.suspect_ops), verbose)
    if verbose and checkpoint.details:
        from .plots import add_details

        add_details(page, checkpoint.details)


def _is_shown(checkpoint: Checkpoint, report: Report, verbose: bool) -> bool:
    is_first = checkpoint.name == report.first_failure
    if checkpoint.message or (checkpoint.failed and verbose) or is_first:
        return True
    if checkpoint.inherited_from is not None:
        return any(finding.kind == "other_stage" for finding in checkpoint.findings)
    return bool(checkpoint.findings or checkpoint.suspect_ops)


def _write_suspects(page: Page, lines: list[sections.SuspectLine], verbose: bool) -> None:
    shown = lines if verbose else lines[:_MOST_LINES]
    page.say("Suspect ops:", indent=2, style="bold")
    rows = [[page.span(line.place, "cyan"), page.span(line.opcodes, "bold")] for line in shown]
    widths = column_widths(rows)
    sources = [page.span(line.source) for line in shown]
    fits = 8 + sum(widths) + max(width_of(source.text) for source in sources) <= page.width
    for row, source in zip(rows, sources, strict=True):
        if fits:
            page.add(Span("    "), *aligned(row, widths, left=2), Span("  "), source)
        else:
            page.say(row[1].text, label=f"{row[0].text}  ", style="cyan", indent=4)
            if source.text:
                page.say(source.text, indent=6)
    if len(shown) < len(lines):
        page.say(f"-v shows {counted(len(lines) - len(shown), 'more line')}.", indent=4)
