"""Reads the rows of a verify folder in which PyPTO interpreted the graph after its passes."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ....errors import UnreadableError
from ....tensors.boxes import Box
from .. import releases
from ..dumps.index import numbers
from ..dumps.tables import Table


class Execution(NamedTuple):
    """Of a loop body. PyPTO replays each alone, from the inputs that the tensor graph gave it."""

    body: str
    loop: str


class PassOp(NamedTuple):
    function: str
    magic: str
    opcode: str
    raw: str
    callers_raw: str
    """Of a copy in a leaf function, which several calls may share: the tensor that this gave it."""
    symbol: str
    dtype: str
    shape: str
    valid: str
    file: str
    offset: str
    inputs: str
    input_valid: str

    @property
    def input_files(self) -> list[str]:
        return self.inputs.replace(",", " ").replace(";", " ").split()

    @property
    def stored_box(self) -> Box:
        """Of a store or a copy out."""
        starts, lengths = numbers(self.offset), numbers(self.input_valid)
        return tuple(range(at, at + n) for at, n in zip(starts, lengths, strict=False))


class ComparedRow(NamedTuple):
    """A tensor that leaves an execution, as far as PyPTO compared it with the tensor graph's."""

    position: str
    raw: str
    """Release 0.2.0 does not give it."""
    dtype: str
    shape: str
    valid: str
    file: str
    golden_file: str


class PassIndex:
    """Both tables are by phase and execution, in the order in which those ran."""

    def __init__(self, folder: Path, keeps: Callable[[str, Execution], bool]) -> None:
        self.ops: dict[tuple[str, Execution], list[PassOp]] = {}
        self.compared: dict[tuple[str, Execution], list[ComparedRow]] = {}
        required = ("phase", "body", "loop", "valid", "file")
        for _, (phase, body, loop, *cells) in Table(
            _first_of(folder, releases.INDEX_NAMES[:2]), releases.PASS_OP_COLUMNS, required
        ):
            if keeps(phase, execution := Execution(body, loop)):
                self.ops.setdefault((phase, execution), []).append(PassOp._make(cells))
        for _, (phase, body, loop, *cells) in Table(
            _first_of(folder, releases.VERDICT_TABLES[:2]), releases.PASS_RESULT_COLUMNS, required
        ):
            row = ComparedRow._make(cells)
            # The row of an exception has no file.
            if row.file and keeps(phase, execution := Execution(body, loop)):
                self.compared.setdefault((phase, execution), []).append(row)


def _first_of(folder: Path, names: tuple[str, ...]) -> Path:
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise UnreadableError(f"PyPTO wrote no {names[0]}")
