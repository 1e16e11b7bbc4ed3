"""The plain observation that NaN or Inf is on one side only: how many, and where."""

import numpy as np

from ..boxes import Box, size_of
from ..dtypes import Array
from ..report import Finding
from ..stream import scan
from ..words import index_text, listing, place_text
from .failure import Failure
from .marginals import Marginals, Part, part_of

IN_OUTPUT = "The output has"
"""How the text starts if the kernel made any of them, so that they can be traced."""


def nonfinite(failure: Failure) -> Finding | None:
    if not failure.tally.nonfinite_count:
        return None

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
        return Finding(
            "nonfinite",
            f"The golden has {lost} NaN or Inf where the output is finite, {where}. Check the "
            "reference, and the value that each side masks with.",
        )
    kinds = listing(f"{count} {kind}" for count, kind in ((nan, "NaN"), (inf, "Inf")) if count)
    lacks = f", and lacks {lost} of the golden's" * bool(lost)
    return Finding("nonfinite", f"{IN_OUTPUT} {kinds} that the golden does not{lacks}, {where}.")
