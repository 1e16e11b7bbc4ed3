"""Reads the op index: a row for each output of each op that PyPTO's interpreter ran."""

import csv
import io
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from ..base.inputs import open_input
from ..errors import UnreadableError
from ..tensors.boxes import Shape

KERNEL_PHASE = "tensor_graph"

# Each column's names: in 0.2.0, in 9.1.0 and, where it differs, in master.
_COLUMNS = {
    "phase": ("passName", "PHASE_NAME"),
    "opcode": ("opCode", ":opcode"),
    "file": ("outputTensor", "FILENAME"),
    "inputs": ("inputTensors", "INPUT_FILENAMES", "INPUT:FILENAMES"),
    "magic": ("opMagic", ":opmagic"),
    "function": ("funcID", "FUNC:funcmagic"),
    "loop": ("loopInfo", "LOOP_INFO"),
    "tensor": ("tensorMagic", ":magic"),
    "raw_tensor": ("rawTensorMagic", ":rawmagic"),
    "dtype": ("outputDtype", ":datatype"),
    "tile": ("outputShape", ":rawshape"),
    "valid": ("outputValidShape", ":validshape"),
    "offset": ("offset", "OP_ATTR_SYM_OFFSET"),
    "input_valid": ("inputValidShape", ":inputValidShape", "INPUT:validshape"),
}


class OpRow(NamedTuple):
    """Fields stay text, as most rows are never looked at closely."""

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
    input_valid: str

    @property
    def input_files(self) -> list[str]:
        return self.inputs.replace(",", " ").split()

    @property
    def timestamp(self) -> int:
        stamp = self.file.removesuffix(".data").rpartition("~")[2]
        return int(stamp) if stamp.isdecimal() and len(stamp) < 20 else 0


@lru_cache(maxsize=4096)
def numbers(text: str) -> Shape:
    """From [16, 64]."""
    return tuple(map(int, re.findall(r"-?[0-9]{1,19}", text)))


def read_index(path: Path, phase: str = KERNEL_PHASE) -> list[OpRow]:
    """The ops of one phase, in the order in which they ran."""
    return [
        OpRow(sys.intern(row[1]), row[2], row[3], *map(sys.intern, row[4:]))
        for row in read_columns(path, _COLUMNS, required=("phase", "opcode", "tile", "valid"))
        if row[0] == phase and row[1]
    ]


def read_columns(
    path: Path, columns: Mapping[str, Sequence[str]], required: Sequence[str]
) -> Iterator[tuple[str, ...]]:
    """The named columns of each row of one of PyPTO's tables; "" for those it lacks."""
    with open_input(path) as file:
        rows = csv.reader(io.TextIOWrapper(file, "utf-8-sig", errors="replace", newline=""))
        try:
            header = [name.strip().lower() for name in next(rows, [])]
            places = {
                key: next((header.index(n.lower()) for n in names if n.lower() in header), -1)
                for key, names in columns.items()
            }
            if lacking := [key for key in required if places[key] < 0]:
                raise UnreadableError(f"{path.name} is damaged: it has no {lacking[0]} column")
            pick, last = itemgetter(*places.values()), max(places.values())
            for row in rows:
                if len(row) > last:
                    row.append("")
                    yield pick(row)
                elif any(row):
                    raise UnreadableError(f"{path.name} is damaged at line {rows.line_num}")
        except csv.Error as error:
            raise UnreadableError(f"{path.name} is damaged at line {rows.line_num}") from error
