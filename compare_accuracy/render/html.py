"""The report as one HTML file that needs no network and runs no script."""

import html
from typing import Any

import jinja2

from ..report import Report, first_row, rows_of
from ..tensors.tolerance import FAIL_FACTOR
from ..version import __version__
from . import chart, heatmaps, sections
from .page import printable
from .patch import shown_lines
from .side_by_side import listings
from .suspects import suspect_lines

_MOST_PICTURES, _MOST_SECTIONS = 40, 300  # These keep the file within a few MB.
_PASS_HEIGHT, _FAILURE_HEIGHT = 420, 900  # Pixels. A frame cannot size itself without a script.


def render(report: Report) -> bytes:
    return _page(report, has_verdict=True).encode()


def fragment(report: Report, *, has_verdict: bool = True) -> str:
    """For a notebook. The frame keeps the page's styles and the notebook's apart."""
    height = _FAILURE_HEIGHT if any(row.failed for row in rows_of(report)) else _PASS_HEIGHT
    return (
        f'<iframe sandbox srcdoc="{html.escape(_page(report, has_verdict))}" '
        f'style="width: 100%; height: {height}px; border: 0"></iframe>'
    )


def _page(report: Report, has_verdict: bool) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    rows, first = rows_of(report), first_row(report)
    remarked = [
        (place, c)
        for place, c in enumerate(rows)
        if c.failed or c.message or c.findings or c.suspect_ops
    ]
    remarked.sort(key=lambda r: (r[1] is not first, r[1].passed, r[1].inherited_from is not None))
    pictured = [(p, c.details.error_map) for p, c in remarked if c.details and c.details.error_map]
    shown = dict(remarked[:_MOST_SECTIONS])
    return environment.get_template("report.html.jinja").render(
        patch_lines=shown_lines(report.patch),
        report=report,
        version=__version__,
        fail_factor=FAIL_FACTOR,
        words=sections,
        geometry=chart,
        colours=heatmaps,
        columns=sections.columns(report),
        chart=chart.chart_of(report),
        remarked=shown,
        left_out=len(remarked) - len(shown),
        listings=list(listings(report)) if report.counterparts else [],
        rows=rows,
        first=first,
        has_verdict=has_verdict,
        suspect_lines=suspect_lines,
        pictures={place: heatmaps.heat_maps(cells) for place, cells in pictured[:_MOST_PICTURES]},
    )


def _finalize(value: Any) -> Any:
    return printable(value) if type(value) is str else value
