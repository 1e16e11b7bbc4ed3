"""Reads the op index: a row for each output of each op that PyPTO's interpreter ran."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ....errors import UnreadableError
from ....ir.graph import STORE
from ....tensors.boxes import Box, Shape
from ..releases import INDEX_COLUMNS
from .tables import Table

KERNEL_PHASE = "tensor_graph"
MAX_BYTES = 2 << 30

_LOOP_VALUE = re.compile(r"(\w+)=(-?\d{1,19})")
_span = lru_cache(maxsize=4096)(range)  # Millions of boxes are kept, and most share their spans.


class OpRow(NamedTuple):
    """Fields stay text, as most rows are never looked at closely."""

    phase: str
    opcode: str
    file: str
    inputs: str
    magic: str
    function: str
    loop: str
    tensor: str
    raw_tensor: str
    dtype: str
    tile: str
    valid: str
    offset: str
    symbol: str
    input_valid: str

    @property
    def input_files(self) -> list[str]:
        return self.inputs.replace(",", " ").replace(";", " ").split()

    @property
    def loop_values(self) -> dict[str, int]:
        return {name: int(value) for name, value in _LOOP_VALUE.findall(self.loop)}

    @property
    def box(self) -> Box:
        """What a view reads, or a store writes. With no axes, it stands for the whole tensor."""
        starts = numbers(self.offset)
        lengths = numbers(self.input_valid if self.opcode == STORE else self.valid)
        if len(starts) != len(lengths):
            return ()
        return tuple(_span(start, start + n) for start, n in zip(starts, lengths, strict=True))

    @property
    def outer_shape(self) -> Shape:
        """Of the tensor that a view reads from, or a store writes to."""
        return numbers(self.valid if self.opcode == STORE else self.input_valid)

    @property
    def timestamp(self) -> int:
        stamp = self.file.removesuffix(".data").rpartition("~")[2]
        return int(stamp) if stamp.isdecimal() and len(stamp) < 20 else 0


@lru_cache(maxsize=4096)
def numbers(text: str) -> Shape:
    """From [16, 64]."""
    return tuple(map(int, re.findall(r"-?[0-9]{1,19}", text)))


@lru_cache(maxsize=4096)
def magic_number(text: str) -> int:
    """A spreadsheet may have put thousands separators in, or a decimal zero."""
    return int(re.sub(r"[.,]0{1,2}$|\D", "", text)[:19] or -1)


class OpIndex:
    """Rows are not kept, as there can be millions: each is read again when it is needed."""

    def __init__(self, path: Path) -> None:
        self._table = Table(path, INDEX_COLUMNS, required=("phase", "opcode", "tile", "valid"))
        if os.path.getsize(path) > MAX_BYTES:
            raise IndexTooLargeError(f"{path.name} is over the limit of {MAX_BYTES >> 30} GiB")
        self.row_at = lru_cache(maxsize=4096)(self._row_at)

    def __iter__(self) -> Iterator[tuple[int, OpRow]]:
        """The ops of the user's kernel, in the order in which they ran, after their positions."""
        for position, cells in self._table:
            if cells[0] == KERNEL_PHASE and cells[1]:
                yield position, OpRow._make(cells)

    @property
    def ends_early(self) -> bool:
        return self._table.ends_early

    def _row_at(self, position: int) -> OpRow:
        return OpRow._make(self._table.row_at(position))


class IndexTooLargeError(UnreadableError):
    pass


class EmptyIndexError(UnreadableError):
    pass
