"""The report as strict JSON."""

import json
import math
from typing import Any

from ..report import (
    RATIO_EDGES,
    Checkpoint,
    Counterpart,
    Details,
    Element,
    Errors,
    Finding,
    Precision,
    PyptoCheck,
    Report,
    Share,
    SourceLine,
    Statistics,
    SuspectOp,
)
from ..version import __version__

SCHEMA = 1

# Each key is a promise to users, so a new field joins the schema only by being listed here.
_KEYS: dict[type, str] = {
    Report: """run golden_dir verdict first_failure error findings suspect_ops pypto notes warnings
        next_step checkpoints outputs counterparts certainty blame patch shares conclusion""",
    Checkpoint: """name status dtype shape rtol atol tolerance_source warn_count fail_count
        nonfinite_count warn_budget mismatch_rate max_abs_diff max_rel_diff max_error_ratio cosine
        inherited_from message findings suspect_ops dump_file golden_file dump_count iteration
        details relative_l2 max_ulp precision""",
    Share: "file line source share remark",
    Precision: "actual golden ratios",
    Errors: "max_relative mean_relative rmse",
    Finding: "kind text",
    SuspectOp: "opcode file line source composite between offset valid_shape related evidence",
    SourceLine: "file line source",
    Counterpart: """file line source name opcode executions agreeing relation remark reference
        reference_op is_inner""",
    PyptoCheck: "phase passed finite partial",
    Element: "at actual golden ratio",
    Statistics: "min max mean std nan_count inf_count",
}


def render(report: Report) -> bytes:
    document = {"schema": SCHEMA, "version": __version__, **_plain(report)}
    text = json.dumps(document, ensure_ascii=False, allow_nan=False, indent=2)
    text = text.replace("##", "#\\u0023")  # On standard output, CI systems would obey ##vso[...].
    # A file name that is not UTF-8 has lone surrogates, and this gives their JSON escapes.
    return f"{text}\n".encode(errors="backslashreplace")


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Details):
        return {
            "worst": _plain(value.worst),
            "actual": _plain(value.actual),
            "golden": _plain(value.golden),
            "histogram": {"edges": RATIO_EDGES, "counts": value.histogram[:-1]},
        }
    if keys := _KEYS.get(type(value)):
        return {key: _plain(getattr(value, key)) for key in keys.split()}
    return [_plain(item) for item in value]
