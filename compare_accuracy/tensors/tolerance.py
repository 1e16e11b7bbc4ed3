"""How far an element may be from its golden."""

from typing import NamedTuple

FAIL_FACTOR = 128
"""One error of more than this many times the allowed error fails a checkpoint."""


class Tolerance(NamedTuple):
    """An element may be off by `(|actual| + |golden|) * rtol / 2 + atol`."""

    rtol: float
    atol: float
