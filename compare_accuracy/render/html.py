"""The report as one HTML file that needs no network and runs no script."""

from typing import Any

import jinja2

from ..report import Report
from ..tensors.tolerance import FAIL_FACTOR
from ..version import __version__
from . import chart, heatmaps, sections
from .page import printable

_MOST_PICTURES, _MOST_SECTIONS = 40, 300  # These keep the file within a few MB.


def render(report: Report) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    remarked = [c for c in report.checkpoints if c.failed or c.message or c.findings]
    remarked.sort(
        key=lambda c: (c.name != report.first_failure, c.passed, c.inherited_from is not None)
    )
    pictured = [
        (c.name, c.details.error_map) for c in remarked if c.details and c.details.error_map
    ]
    shown = remarked[:_MOST_SECTIONS]
    page = environment.get_template("report.html.jinja").render(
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
        anchors={checkpoint.name: f"c{place}" for place, checkpoint in enumerate(shown)},
        pictures={name: heatmaps.heat_maps(cells) for name, cells in pictured[:_MOST_PICTURES]},
    )
    return page.encode()


def _finalize(value: Any) -> Any:
    return printable(value) if type(value) is str else value
