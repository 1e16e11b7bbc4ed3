"""The geometry of the chart of each checkpoint's largest error, in units of its tolerance."""

import math
from typing import NamedTuple

from ..report import Checkpoint, Report, rows_of

WIDTH, LEFT, TOP, BOTTOM = 1100, 70, 14, 170
_LOWEST, _HIGHEST = -2, 4  # Powers of ten. Points beyond them sit on the edge.
_MOST_LABELS = 12


class Point(NamedTuple):
    x: float
    y: float
    checkpoint: Checkpoint
    label: str


class Chart(NamedTuple):
    points: list[Point]
    ticks: list[tuple[float, str]]
    tolerance_y: float


def chart_of(report: Report) -> Chart:
    count = len(rows_of(report))
    points = []
    for place, checkpoint in enumerate(rows_of(report)):
        if (ratio := checkpoint.max_error_ratio) is None:
            continue
        x = LEFT + (place + 0.5) * (WIDTH - LEFT - 10) / count
        is_named = count <= _MOST_LABELS or checkpoint.name == report.first_failure
        room = 150 // min(count, _MOST_LABELS)
        name = (
            checkpoint.name if len(checkpoint.name) <= room else checkpoint.name[: room - 1] + "…"
        )
        y = _y(math.inf if checkpoint.nonfinite_count else ratio)
        points.append(Point(round(x, 1), y, checkpoint, name if is_named else ""))
    signs = {_LOWEST: "≤ ", _HIGHEST: "≥ "}
    ticks = [(_y(10.0**n), f"{signs.get(n, '')}{10.0**n:g}") for n in range(_LOWEST, _HIGHEST + 1)]
    return Chart(points, ticks, _y(1))


def _y(ratio: float) -> float:
    power = math.log10(min(max(ratio, 10.0**_LOWEST), 10.0**_HIGHEST))
    return round(BOTTOM - (power - _LOWEST) / (_HIGHEST - _LOWEST) * (BOTTOM - TOP), 1)
