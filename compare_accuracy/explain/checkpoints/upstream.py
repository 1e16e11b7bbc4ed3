"""What the data flow shows about a failure, as facts for the advice."""

from collections.abc import Sequence
from typing import NamedTuple

from ...report import SuspectOp


class Upstream(NamedTuple):
    """What the data flow shows about the first failure."""

    last_passes: Sequence[str]
    """The passing checkpoints that it is computed from."""
    weak_passes: Sequence[str]
    """Those on the way to it that have a notice, and so clear nothing."""
    halfway: SuspectOp | None
    has_gaps: bool
    """Whether the walk back ended where the run records no more."""
    open_lines: Sequence[SuspectOp]
    """An op for each line that feeds no passing checkpoint, the likeliest first."""
    uncompared: Sequence[str]
    """The checkpoints that the walk went through, in iterations that were not compared."""
