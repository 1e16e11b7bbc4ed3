"""A failure's details as text: tables, a histogram and a map."""

import math

import numpy as np

from ..report import Details, ErrorMap
from ..tensors.boxes import cell_length
from ..tensors.tolerance import FAIL_FACTOR
from . import sections
from .page import Page, Span

_BAR = 40
_ROWS, _COLUMNS = 16, 64


def add_details(page: Page, details: Details) -> None:
    page.gap()
    page.table(sections.worst_rows(details), left=1, indent=2)
    page.gap()
    page.table(sections.statistics_rows(details), left=1, indent=2)
    page.gap()
    _add_histogram(page, details.histogram)
    if details.error_map is not None:
        page.gap()
        _add_map(page, details.error_map)


def _add_histogram(page: Page, counts: tuple[int, ...]) -> None:
    page.say("error, in units of the tolerance", style="dim", indent=2)
    used = [place for place, count in enumerate(counts) if count]
    digits = len(str(max(counts)))
    for place in range(used[0], used[-1] + 1):
        bar = "#" * math.ceil(_BAR * counts[place] / max(counts))
        page.add(Span(f"  {sections.BIN_LABELS[place]:<8} {counts[place]:>{digits}} {bar}"))


def _add_map(page: Page, picture: ErrorMap) -> None:
    ratio = picture.ratio
    levels = np.where(np.isnan(ratio), 3, (ratio > 1).astype(int) + (ratio > FAIL_FACTOR))
    # A single column reads better laid on its side.
    is_column = picture.columns == 1
    levels = levels.T if is_column else levels
    sides = zip(levels.shape, (_ROWS, _COLUMNS), strict=True)
    starts = [np.arange(0, length, cell_length(length, most)) for length, most in sides]
    cells = np.maximum.reduceat(np.maximum.reduceat(levels, starts[0], 0), starts[1], 1)

    across = f"rows 0 to {picture.rows - 1}" if is_column else f"columns 0 to {picture.columns - 1}"
    legend = f". within  x over  X over {FAIL_FACTOR}x  N NaN/Inf"
    page.say(f"where, {across}:  {legend}", style="dim", indent=2)
    for start, row in zip(starts[0].tolist(), cells, strict=True):
        first = "" if is_column else start * picture.cell[0]
        label = f"  {first:>{len(str(picture.rows - 1))}} "
        page.add(Span(label, "dim"), Span("".join(".xXN"[level] for level in row)))
