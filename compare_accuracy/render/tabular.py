"""The report as a data frame, and as CSV for a spreadsheet."""

import re
from collections.abc import Sequence
from dataclasses import replace

import pandas

from ..base.words import shape_text
from ..report import Checkpoint, Report, first_row, op_text
from .page import printable

_COLUMNS = {
    **dict.fromkeys(("name", "status", "dtype", "shape"), "string"),
    **dict.fromkeys(("rtol", "atol"), "float64"),
    **dict.fromkeys(("warn_count", "fail_count", "nonfinite_count", "warn_budget"), "Int64"),
    **dict.fromkeys(("mismatch_rate", "max_abs_diff", "max_rel_diff"), "float64"),
    **dict.fromkeys(("max_error_ratio", "cosine"), "float64"),
    "first_failure": "bool",
    **dict.fromkeys(("inherited_from", "findings", "message", "suspect_ops"), "string"),
    "tolerance_source": "string",
    "relative_l2": "float64",
    "max_ulp": "UInt64",
    "is_output": "bool",
}
# Spreadsheets also take the full-width signs. Where ";" separates cells, one starts after it.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def data_frame(report: Report) -> pandas.DataFrame:
    return _frame(report, ())


def _frame(report: Report, outputs: Sequence[Checkpoint]) -> pandas.DataFrame:
    first = first_row(replace(report, has_order=True))  # The column follows `first_failure`.
    rows = [_row(row, is_first=row is first, is_output=False) for row in report.checkpoints]
    rows += [_row(row, is_first=row is first, is_output=True) for row in outputs]
    return pandas.DataFrame(rows, columns=list(_COLUMNS), dtype=object).astype(_COLUMNS)


def render(report: Report) -> bytes:
    frame = _frame(report, report.outputs)
    if report.error:
        # Without a row, a failed run's file would look like that of a run with nothing wrong.
        frame = frame.astype(object)
        frame.loc[len(frame), ["status", "message"]] = ["error", printable(report.error)]
    for column in (name for name, kind in _COLUMNS.items() if kind == "string"):
        frame[column] = frame[column].map(_as_text, na_action="ignore")
    # Excel reads UTF-8 only after a byte order mark.
    return frame.to_csv(index=False).encode("utf-8-sig")


def _as_text(cell: object) -> str:
    return _FORMULA.sub(r"\1'", printable(str(cell)))


def _row(checkpoint: Checkpoint, *, is_first: bool, is_output: bool) -> list[object]:
    derived = {
        "shape": None if checkpoint.shape is None else shape_text(checkpoint.shape),
        "first_failure": is_first,
        "is_output": is_output,
        "findings": " ".join(f"{f.kind}: {f.text}" for f in checkpoint.findings) or None,
        "suspect_ops": ", ".join(map(op_text, checkpoint.suspect_ops)) or None,
    }
    cells = (derived[key] if key in derived else getattr(checkpoint, key) for key in _COLUMNS)
    # pandas cannot hold the lone surrogates of a file name that is not UTF-8.
    return [
        c.encode(errors="backslashreplace").decode() if isinstance(c, str) else c for c in cells
    ]
