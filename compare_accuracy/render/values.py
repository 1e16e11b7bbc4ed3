"""Prints the values of a kernel's line, with the reference's beside them."""

import os
from collections.abc import Sequence

import numpy as np

from ..base.words import index_text, number, shape_text
from ..report import Shown, SourceLine
from .page import Page
from .text import PLAIN_WIDTH

_ROWS, _COLUMNS = 4, 8
_RELATIONS = {
    "agrees": "It agrees with",
    "proportional": "It is a multiple of",
    "differs": "It differs from",
}


def as_text(shown: Shown) -> str:
    write_values(page := Page(PLAIN_WIDTH), [shown], verbose=False)
    return page.text()


def write_values(page: Page, shown: Sequence[Shown], verbose: bool) -> None:
    for item in shown:
        page.gap()
        if item.line:
            page.say(item.line.source or "", label=f"{_place(item.line)}  ", style="bold")
        at = ", ".join(f"{name}={index}" for name, index in item.iteration.items())
        about = [f"{item.dtype} {shape_text(item.values.shape)}", *[f"at {at}"] * bool(at)]
        page.say("; ".join(about + [f"offset {index_text(item.offset)}"] * bool(item.offset)))
        worst = _add_relation(page, item) if item.values.size else None
        if worst is not None:
            _add_grid(page, item, worst, verbose)


def _place(line: SourceLine) -> str:
    return f"{os.path.basename(line.file)}:{line.line}"


def _add_relation(page: Page, item: Shown) -> int:
    """Gives the place of the element that is most worth a look."""
    if item.reference is None or item.relation is None:
        page.say("We found no counterpart in the reference.")
        return int(np.argmax(~np.isfinite(item.values)))
    line, sides = item.reference_line, (item.values.astype("f8"), item.reference.astype("f8"))
    theirs = f"`{line.source}`, at {_place(line)}" if line else "the golden"
    theirs = "a step inside " * item.is_inner + theirs
    with np.errstate(invalid="ignore"):
        gaps = np.where(sides[0] == sides[1], 0, np.abs(sides[0] - sides[1]))
    worst = int(gaps.argmax())
    where = index_text(tuple(map(int, np.unravel_index(worst, gaps.shape))))
    gap = f"The largest difference is {number(gaps.flat[worst])}, at {where}."
    page.say(f"{_RELATIONS[item.relation]} {theirs}. {gap}")
    return worst if item.relation == "differs" else 0


def _add_grid(page: Page, item: Shown, worst: int, verbose: bool) -> None:
    """The rows and columns around one element, or all."""
    shape = item.values.shape or (1,)
    sides = {"kernel": item.values, "reference": item.reference}
    grids = {name: x.reshape(-1, shape[-1]) for name, x in sides.items() if x is not None}
    spans = [
        range(length) if verbose else range(start := at - at % most, min(length, start + most))
        for length, at, most in zip(
            grids["kernel"].shape, divmod(worst, shape[-1]), (_ROWS, _COLUMNS), strict=True
        )
    ]
    rows = [["", "", *map(str, spans[1])]]
    for row in spans[0]:
        index = index_text(tuple(map(int, np.unravel_index(row, shape[:-1] or (1,)))))
        for name, grid in grids.items():
            cells = (x if grid.dtype.kind != "f" else number(x, 5) for x in grid[row, spans[1]])
            rows.append([index * (name == "kernel"), name * (len(grids) > 1), *map(str, cells)])
    page.gap()
    page.table(rows, left=2, indent=2)
    if len(spans[0]) * len(spans[1]) < item.values.size:
        page.say("-v shows every element.", style="dim")
