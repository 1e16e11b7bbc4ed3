"""What pairing yields, and judging takes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from ..report import Status
from ..tensors.boxes import Box, Shape
from ..tensors.disk import DataFile
from ..tensors.tensor import Tensor
from .settings import Allowance


class Label(NamedTuple):
    """Which tensors are compared, as the report says it."""

    name: str
    dtype: str | None = None
    shape: Shape | None = None
    dump_file: str | None = None
    golden_file: str | None = None
    dump_count: int | None = None
    iteration: int | None = None


class Tiling(NamedTuple):
    """How the actual side's tiles were placed in a golden that is larger."""

    golden: Tensor
    boxes: Sequence[Box]
    tiles: Sequence[Tensor]
    positions: Sequence[int]
    """Of the tiles, among the iterations."""


@dataclass(frozen=True)
class Pair:
    label: Label
    actual: Tensor
    golden: Tensor
    allowance: Allowance
    other_iterations: Callable[[], Iterable[tuple[int, Tensor]]] = tuple
    """The actual side's other tensors of this name, each with its position."""
    took_golden_format: bool = False
    """Whether only the golden showed which FP8 format the actual side has."""
    remark: str | None = None
    """What was assumed in order to pair them."""
    other_goldens: Callable[[], Iterable[Tensor]] = tuple
    """The golden's bytes as other dtypes, if its file has none."""
    files: Sequence[DataFile] = ()
    is_aligned: bool = False
    """If so, the sides have one shape and are compared by value, whatever their dtypes."""
    tiling: Tiling | None = None
    can_be_tiled: Callable[[], bool] = bool
    """Whether --align would place the actual side in the golden."""


@dataclass(frozen=True)
class Ambiguous:
    """The files can be read as any of these."""

    open_question: Literal["padding", "format"]
    options: Sequence["Pair | Ambiguous"]
    explanation: str

    @property
    def pairs(self) -> list[Pair]:
        return [p for o in self.options for p in (o.pairs if isinstance(o, Ambiguous) else [o])]


@dataclass(frozen=True)
class Unpaired:
    label: Label
    status: Status | None
    message: str | None


Pairing: TypeAlias = Pair | Ambiguous | Unpaired
