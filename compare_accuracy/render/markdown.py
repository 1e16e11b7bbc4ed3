"""The report as Markdown, for a pull request or a job summary.

Users' text goes only into code spans and blocks: nothing else stops links and @mentions.
"""

import re
from dataclasses import replace

from ..base.words import counted
from ..report import Report, first_row, rows_of
from . import sections
from .page import Page, printable
from .patch import shown_lines
from .side_by_side import add_side_by_side
from .text import write_ending, write_precision, write_remarks

_WIDTH = 100
_MOST_ROWS = 200  # GitHub refuses a comment of more than 65,536 characters.
_MOST_PRECISIONS = 40


def render(report: Report) -> bytes:
    ending, remarks = Page(_WIDTH), Page(_WIDTH)
    write_ending(ending, replace(report, patch=None))
    write_remarks(remarks, report, verbose=False)
    for text in sections.tolerance_sources(report)[:12]:
        remarks.say(text)
    beside = Page(_WIDTH)
    if report.counterparts:
        add_side_by_side(beside, report, verbose=False)
    precision = Page(_WIDTH)
    measured = sorted((row for row in rows_of(report) if row.precision), key=bool)
    write_precision(precision, measured[:_MOST_PRECISIONS])
    if (hidden := len(measured) - _MOST_PRECISIONS) > 0:
        precision.say(f"Left out: {hidden} more, passing ones first.")
    parts = [
        f"### compare-accuracy {sections.summary(report)}",
        report.run and f"Run: {_code(report.run)}",
        _block(ending.text()),
        _block("\n".join(shown_lines(report.patch)), "diff"),
        _block(beside.text()),
        _table(report),
        _block(precision.text()),
        _block(remarks.text()),
    ]
    return ("\n\n".join(filter(None, parts)) + "\n").encode()


def _table(report: Report) -> str:
    checkpoints, columns = rows_of(report), sections.columns(report)
    first = first_row(report)
    if not checkpoints:
        return ""

    def urgency(place: int) -> tuple[bool, ...]:
        checkpoint = checkpoints[place]
        return checkpoint is not first, checkpoint.passed, not checkpoint.findings

    rows = [
        [sections.row_noun(report), "status", *(column.heading for column in columns)],
        ["---"] * 4 + ["--:"] * (len(columns) - 2),
    ]
    for place in sorted(sorted(range(len(checkpoints)), key=urgency)[:_MOST_ROWS]):
        checkpoint = checkpoints[place]
        status: str = checkpoint.status or "-"
        if checkpoint is first:
            status = f"**{status}, first**"
        elif checkpoint.inherited_from is not None:
            status += ", inherited"
        figures = (column.cells[place].replace("<", "&lt;") for column in columns)
        name = _code(checkpoint.name).replace("|", "\\|")
        rows.append(
            [name if place < len(report.checkpoints) else f"output {name}", status, *figures]
        )
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    if (hidden := len(checkpoints) - _MOST_ROWS) > 0:
        return f"{table}\n\nLeft out: {counted(hidden, 'checkpoint')}, passing ones first."
    return table


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    # A backslash before a pipe would undo the escape that keeps the pipe inside its cell.
    text = printable(text).replace("\\|", "\\x5c|") or " "
    padding = " " if "`" in text else ""
    return f"{_fence(text, 1)}{padding}{text}{padding}{_fence(text, 1)}"


def _block(text: str, language: str = "text") -> str:
    text = text.strip("\n")
    return text and f"{_fence(text, 3)}{language}\n{text}\n{_fence(text, 3)}"
