"""The plain observation that NaN or Inf is on one side only: how many, and where."""

import numpy as np

from ...base.words import index_text, joined, place_text
from ...report import Finding
from ...tensors.boxes import Box, size_of
from ...tensors.dtypes import Array
from ...tensors.stream import scan
from .failure import Failure
from .marginals import Marginals, Part, part_of


def nonfinite(failure: Failure) -> tuple[Finding | None, bool]:
    """The finding, and whether the actual side made any of them."""
    if not failure.measured.nonfinite_count:
        return None, False

    def visit(box: Box, actual: Array, golden: Array) -> tuple[Part, list[int]]:
        nan = np.isnan(actual) & ~np.isnan(golden)
        inf = np.isinf(actual) & (actual != golden)
        lost = np.isfinite(actual) & ~np.isfinite(golden)
        counts = [int(np.count_nonzero(mask)) for mask in (nan, inf, lost)]
        return part_of(box, nan | inf | lost), counts

    shape = failure.actual.shape
    found, totals = Marginals(shape), np.zeros(3, np.int64)
    for part, counts in scan(failure.actual, failure.golden, visit):
        found.add(part)
        totals += counts
    nan, inf, lost = totals.tolist()

    box = found.bounds
    if size_of(box) == 1:
        where = f"at {index_text([span.start for span in box])}"
    elif size_of(box) == failure.actual.size:
        where = "throughout" if found.total == size_of(box) else "spread over the tensor"
    else:
        where = f"in {place_text(box, shape)}"
    if not nan + inf:
        text = (
            f"The golden has {lost} NaN or Inf where the output is finite, {where}. Check the "
            "reference, and the value that each side masks with."
        )
        return Finding("nonfinite", text), False
    kinds = joined(f"{count} {kind}" for count, kind in ((nan, "NaN"), (inf, "Inf")) if count)
    text = f"The output has {kinds} that the golden does not, {where}."
    if lost:
        text += f" It lacks {lost} of the golden's."
    return Finding("nonfinite", text), True
