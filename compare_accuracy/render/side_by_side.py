"""The kernel's lines beside the reference's, as rows for every format that people read."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from ..base.words import counted
from ..report import Counterpart, Report, SourceLine, location
from .page import Page, Span, aligned, column_widths, width_of

_CONTEXT = 14  # Lines shown before the first suspect, without -v.
_MOST_WITHOUT_A_SUSPECT = 24
_LEAST_EXPRESSION = 16


class Row(NamedTuple):
    counterpart: Counterpart
    outcome: str
    is_first_suspect: bool


def rows(report: Report) -> list[Row]:
    first = report.suspect_ops[0] if report.suspect_ops else None
    blamed = (first.file, first.line) if first else None
    return [Row(c, _outcome(c), (c.file, c.line) == blamed) for c in report.counterparts]


def _outcome(row: Counterpart) -> str:
    count = f"{row.agreeing} of {row.executions}"
    match row.relation:
        case "agrees":
            return f"{count} agree"
        case "proportional":
            return f"{count}: {row.remark}"
        case "differs":
            return row.remark or f"{count}: differs"
        case "inherited":
            return f"{count}: downstream"
        case "unmatched":
            return f"{count} agree" if row.agreeing else "no counterpart"
    return row.remark or ""


def add_side_by_side(page: Page, report: Report, *, verbose: bool) -> None:
    every = rows(report)
    at = next((place for place, row in enumerate(every) if row.is_first_suspect), None)
    start, stop = 0, len(every)
    if not verbose and at is None:
        stop = min(stop, _MOST_WITHOUT_A_SUSPECT)
    elif not verbose and at is not None:
        start, stop = max(0, at - _CONTEXT), min(stop, at + 4)

    shown = every[start:stop]
    sides = [row.counterpart for row in shown], [row.counterpart.reference for row in shown]
    files = [{os.path.basename(line.file) for line in side if line} for side in sides]
    is_one_file = len(files[0]) == 1 and len(files[1]) <= 1
    if is_one_file:
        page.say(f"Lines of {' and '.join(dict.fromkeys([*files[0], *files[1]]))}", style="dim")
    headings = ("  kernel", "", "", "reference", "", "executions")
    cells = [[Span(heading, "dim") for heading in headings]]
    cells += (list(_cells(page, row, is_one_file)) for row in shown)
    widths = column_widths(cells)
    room = max(_LEAST_EXPRESSION, page.width - sum(widths) + widths[4] - 2 * len(widths))
    for line in cells:
        line[4] = _shortened(line[4], room)
    widths = column_widths(cells)
    for place, line in enumerate(cells):
        page.add(*aligned(line, widths, left=len(line)))
        if place == 0 and start:
            page.say(f"... {counted(start, 'earlier line')}", style="dim", indent=2)
    if stop < len(every):
        page.say(
            f"... {counted(len(every) - stop, 'later line')}; -v shows all", style="dim", indent=2
        )


def _cells(page: Page, row: Row, is_one_file: bool) -> Iterator[Span]:
    def place(at: Counterpart | SourceLine) -> str:
        return str(at.line) if is_one_file else location(at)

    line, reference = row.counterpart, row.counterpart.reference
    style = "bold red" if row.is_first_suspect else ""
    yield page.span(f"{'>' if row.is_first_suspect else ' '} {place(line)}", style or "cyan")
    yield page.span(line.name or "", style)
    yield page.span(line.opcode, style or "dim")
    yield page.span(place(reference) if reference else "", "cyan")
    step = f"{line.reference_op} in " if line.is_inner else ""
    yield page.span(f"{step}{reference.source}" if reference else "")
    yield page.span(row.outcome, style or ("green" if line.relation == "agrees" else "dim"))


def _shortened(cell: Span, room: int) -> Span:
    """The op is named at an expression's start or at its end, so the middle goes."""
    head, tail = cell.text[: len(cell.text) // 2], cell.text[len(cell.text) // 2 :]
    if width_of(cell.text) <= room:
        return cell
    while width_of(f"{head}...{tail}") > room:
        head, tail = (head[:-1], tail) if len(head) > len(tail) else (head, tail[1:])
    return Span(f"{head}...{tail}", cell.style)


class Listed(NamedTuple):
    """A line of a source file, as the HTML report shows it."""

    number: int | None
    text: str
    relation: str
    note: str


def listings(report: Report) -> Iterator[tuple[str, list[Listed]]]:
    """The kernel's source and then the reference's, each line with what it corresponds to."""
    kernel: dict[tuple[str, int], tuple[str, str]] = {}
    reference: dict[tuple[str, int], tuple[str, str]] = {}
    for line, outcome, is_first in rows(report):
        relation = "suspect" if is_first else line.relation
        beside = f"{location(line.reference)}, " if line.reference else ""
        kernel[line.file, line.line] = relation, beside + outcome
        if line.reference and (
            is_first or (line.reference.file, line.reference.line) not in reference
        ):
            reference[line.reference.file, line.reference.line] = relation, location(line)
    for op in report.suspect_ops[: report.blame != "reference"]:
        kernel.setdefault((op.file or "", op.line or 0), ("suspect", ""))
    for share in report.shares:
        marks, at = reference if report.blame == "reference" else kernel, (share.file, share.line)
        style = "suspect" if share is report.shares[0] else marks.get(at, ("", ""))[0]
        marks[at] = style, f"{share.share:.0%} of the error: {share.remark}"
    for title, marks in (("Kernel", kernel), ("Reference", reference)):
        yield title, list(_excerpts(report, marks))


def _excerpts(report: Report, marks: dict[tuple[str, int], tuple[str, str]]) -> Iterator[Listed]:
    shown = sorted({(file, n + step) for file, n in marks for step in range(-2, 3)})
    previous = None
    for file, number in shown:
        lines = report.source_files.get(file, ())
        if 0 < number <= len(lines):
            if previous != (file, number - 1):
                yield Listed(None, os.path.basename(file), "file", "")
            previous = file, number
            yield Listed(number, lines[number - 1], *marks.get(previous, ("", "")))
