"""The report as strict JSON."""

import dataclasses
import json
import math
from typing import Any

from ..report import RATIO_EDGES, Details, Report
from ..version import __version__

SCHEMA = 1


def render(report: Report) -> bytes:
    document = {"schema": SCHEMA, "version": __version__, **_plain(report)}
    text = json.dumps(document, ensure_ascii=False, allow_nan=False, indent=2)
    # A file name that is not UTF-8 has lone surrogates, and this gives their JSON escapes.
    return f"{text}\n".encode(errors="backslashreplace")


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Details):
        return {
            "worst": [_named(element) for element in value.worst],
            "actual": _named(value.actual),
            "golden": _named(value.golden),
            "histogram": {"edges": RATIO_EDGES, "counts": value.histogram[:-1]},
        }
    if dataclasses.is_dataclass(value):
        return {f.name: _plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    return [_plain(item) for item in value]


def _named(fields: Any) -> dict[str, Any]:
    return {name: _plain(value) for name, value in fields._asdict().items()}
