"""A kernel that orders its own pipes and cores has no graph. It can only be run, and watched."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from ..base.facts import Fact
from ..source.lines import Line
from ..tensors.dtypes import Array, DType
from .arguments import Passed

Side: TypeAlias = Mapping[str, Any]
"""One run of an op: its `op`, `place`, `callers`, `pipe`, `core` (a kind and a number) and
`iteration`. That of an access also has the `name` of its tile or tensor, and that of a
set or a wait its `signal`."""


class Outcome(NamedTuple):
    outputs: Mapping[int, Array]
    """By position, the arguments that it writes to, in the form in which they were passed."""
    faults: Sequence[Fact]
    """Deadlocks, accesses out of bounds and races. Each has `sides`."""
    undefined: Mapping[int, Array]
    """By position, the elements that depend on what nothing wrote."""
    unwritten: Sequence[Fact]
    """The reads of a tile that nothing had written any of. They are no fault by themselves."""
    unawaited: Sequence[Side]
    """The sets that are left over at the end."""
    steps: int


class Written(NamedTuple):
    """What one run of an op has put into a tile or a tensor."""

    side: Side
    values: Array
    dtype: DType
    computes: bool
    """Whether it does more than move or cast values."""
    sources: Sequence[Side]
    """The last writes to what it has read; or its own reads, of what the caller passed."""
    elements: Array | None
    """Their flat positions, if they are an argument's."""


class Simulator(Protocol):
    place: Line
    """Where the kernel's definition starts."""

    def run(self, passed: Sequence[Passed], max_steps: int | None = None) -> Outcome:
        """Raises CompareError for what it cannot run."""

    def unwritten_read(self, passed: Sequence[Passed], wanted: Mapping[int, Array]) -> Fact | None:
        """The first read of what nothing wrote that reaches these elements."""

    def watch(self, passed: Sequence[Passed], watcher: Callable[[Written], None]) -> list[Fact]:
        """Gives the reads of a tile that another tile had been written over."""

    def tiles(self) -> Sequence[Side]:
        """Each with its `name`, `space`, `address` and `size`, and where it is `declared`."""
