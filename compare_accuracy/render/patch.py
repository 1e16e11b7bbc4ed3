"""The patch: as a file, and as the changed lines for people to read."""

import os
import re
import textwrap
from collections.abc import Iterator

from ..report import Report
from .page import Page, printable

_HUNK = re.compile(r"@@ -(\d+)")


def render(report: Report) -> bytes:
    """Empty if there is none."""
    return report.patch_bytes


def shown_lines(patch: str | None) -> list[str]:
    """Its lines, safe to show."""
    lines = (patch or "").replace("\r\n", "\n").split("\n")[:-1]
    return ["\t".join(map(printable, line.split("\t"))) for line in lines]


def write_patch(page: Page, patch: str | None) -> None:
    for place, lines in changes(patch or ""):
        page.gap()
        page.say(place, style="cyan", indent=2)
        texts = textwrap.dedent("\n".join(line[1:] for line in lines)).split("\n")
        for sign, text in zip((line[0] for line in lines), texts, strict=True):
            page.add(page.span(f"  {sign}    {text}", "red" if sign == "-" else "green"))
        page.gap()


def changes(patch: str) -> Iterator[tuple[str, list[str]]]:
    """Each run of changed lines, after its file and line."""
    file, number, run = "", 0, list[str]()
    for line in (*patch.replace("\r\n", "\n").split("\n"), ""):
        is_header = line.startswith(("--- a/", "+++ b/"))
        if line.startswith(("-", "+")) and not is_header:
            run.append(line)
            continue
        if run and not line.startswith("\\"):
            yield f"{file}:{number}", run
            number, run = number + sum(old.startswith("-") for old in run), []
        if is_header:
            file = os.path.basename(line[6:].rstrip("\t"))
        elif hunk := _HUNK.match(line):
            number = int(hunk[1])
        else:
            number += line.startswith(" ")
