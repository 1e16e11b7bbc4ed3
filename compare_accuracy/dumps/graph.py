"""Joins the op index and the graph listing into the data flow of a whole run.

A node is a number, and its parents have lower ones. It stands for one executed op, for a tensor
that no op wrote (a kernel's input), or for a tensor assembled from several writes. PyPTO's
bookkeeping ops only pass a tensor on, so they get no node.
"""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from ..errors import UnreadableError
from ..tensors.boxes import Box
from . import listing
from .buffers import Buffer
from .expressions import evaluate
from .index import OpRow, numbers
from .listing import Function, Line, Save
from .verify import VerifyFolder

_INCAST = re.compile(r"tensor_Incast_(\d+)\.data")
_LOOP_VALUE = re.compile(r"(\w+)=(-?\d{1,19})")
_UNLISTED = Function()


class ExecutedSave(NamedTuple):
    """A save that the run reached, and whose `cond` was not known to be false."""

    node: int
    save: Save
    is_certain: bool
    frame_start: int


class Graph:
    def __init__(self, verify: VerifyFolder) -> None:
        """Raises UnreadableError if the run has no usable op index."""
        rows = verify.ops()
        wanted = {row.function for row in rows}
        try:
            self.functions = listing.read_listing(verify.kernel_file(listing.FILE_NAME), wanted)
        except UnreadableError:
            self.functions = {}
        self.is_listed = len(self.functions) == len(wanted)

        self.parents: list[list[int]] = []
        self.ops: list[OpRow | None] = []
        self.executed_saves: dict[str, list[ExecutedSave]] = {}
        """By name, in the order of the run. Under "" are those whose name is not known."""
        self.gaps: set[int] = set()
        """Nodes whose origin the run does not record."""
        self._slots: dict[int, Buffer] = {}
        for frame in _frames(rows):
            self._add_frame(frame)

    def line_of(self, node: int) -> Line | None:
        op = self.ops[node]
        return self.functions.get(op.function, _UNLISTED).lines.get(op.magic) if op else None

    def _node(self, parents: list[int], op: OpRow | None = None) -> int:
        self.parents.append(parents)
        self.ops.append(op)
        return len(self.ops) - 1

    def _gap(self) -> int:
        self.gaps.add(node := self._node([]))
        return node

    def _buffer(self, base: int | None = None) -> Buffer:
        return Buffer(self._node([]) if base is None else base, self._node)

    def _slot(self, slots: tuple[int, ...]) -> Buffer:
        """The buffer that the slots share."""
        buffer = next((self._slots[s] for s in slots if s in self._slots), None) or self._buffer()
        for slot in slots:
            self._slots.setdefault(slot, buffer)
        return buffer

    def _add_frame(self, rows: list[OpRow]) -> None:
        function = self.functions.get(rows[0].function, _UNLISTED)
        # Inputs are bound first, as a body may replace a tensor that it also reads.
        incasts = {raw: self._slot(slots) for raw, slots in function.from_slots.items() if slots}
        assembled: dict[str, Buffer] = {}
        values: dict[str, int | Buffer] = {}
        last_writers = {row.tensor: row for row in rows}
        executed_saves = _executed_saves_by_tensor(function, rows[0].loop)
        start = min(row.timestamp for row in rows) if executed_saves else 0

        def value_of(file: str) -> int | Buffer:
            if file in values:
                return values[file]
            incast = _INCAST.fullmatch(file)
            return incasts[incast[1]] if incast and incast[1] in incasts else self._gap()

        for row in rows:
            files = row.input_files
            inputs = [value_of(file) for file in files]
            by_user = row.magic in function.written_by_user
            slots = function.to_slots.get(row.raw_tensor, ())
            value: int | Buffer
            if len(inputs) == 1 and not by_user and _is_bookkeeping(row, files[0]):
                value = inputs[0]
            elif row.opcode == "ASSEMBLE" and len(inputs) == 1:
                if row.raw_tensor not in assembled:
                    assembled[row.raw_tensor] = self._slot(slots)
                value, slots = assembled[row.raw_tensor], ()
                node = self._node([_whole(inputs[0])], row if by_user else None)
                value.write(_box(row.offset, row.input_valid), node)
            elif row.opcode == "VIEW" and len(inputs) == 1 and isinstance(inputs[0], Buffer):
                box = _box(row.offset, row.valid)
                value = self._node(inputs[0].read(box), row if by_user else None)
            else:
                value = self._node([_whole(given) for given in inputs], row)
            values[row.file] = value
            if slots:
                self._slots.update(dict.fromkeys(slots, self._buffer(_whole(value))))
            if row.tensor in executed_saves and last_writers[row.tensor] is row:
                self._add_executed_saves(executed_saves[row.tensor], value, start)

    def _add_executed_saves(
        self, executed_saves: list[tuple[str, Save, bool]], value: int | Buffer, start: int
    ) -> None:
        node = _whole(value)
        if isinstance(value, Buffer) and value.is_assembled:
            value.reset(node)  # From here on, its blocks are read through the checkpoint.
        for name, save, is_certain in executed_saves:
            self.executed_saves.setdefault(name, []).append(
                ExecutedSave(node, save, is_certain, start)
            )


def _whole(value: int | Buffer) -> int:
    return value if isinstance(value, int) else value.whole()


def _is_bookkeeping(row: OpRow, input_file: str) -> bool:
    if row.opcode == "VIEW":
        return input_file.startswith("tensor_Incast_")
    return row.opcode == "ASSEMBLE" and not any(numbers(row.offset))


def _box(offset: str, shape: str) -> Box:
    """With no axes, it stands for the whole tensor."""
    starts, lengths = numbers(offset), numbers(shape)
    if len(starts) != len(lengths):
        return ()
    return tuple(range(start, start + n) for start, n in zip(starts, lengths, strict=True))


def _frames(rows: list[OpRow]) -> Iterator[list[OpRow]]:
    """Each execution of a loop body."""
    for _, group in itertools.groupby(rows, lambda row: (row.function, row.loop)):
        frame: dict[tuple[str, str], OpRow] = {}
        for row in group:
            if (row.magic, row.tensor) in frame:
                yield list(frame.values())
                frame = {}
            frame[row.magic, row.tensor] = row
        yield list(frame.values())


def _executed_saves_by_tensor(
    function: Function, loop: str
) -> dict[str, list[tuple[str, Save, bool]]]:
    values = {name: int(value) for name, value in _LOOP_VALUE.findall(loop)}
    executed_saves: dict[str, list[tuple[str, Save, bool]]] = {}
    for save in function.saves.values():
        if (holds := evaluate(save.condition, values)) == [0]:
            continue
        name, *rest = save.pattern.split("{S}")
        scalars = evaluate(save.scalars, values) if rest else []
        if scalars is None or len(scalars) != len(rest):
            name = ""
        else:
            name += "".join(f"{value}{text}" for value, text in zip(scalars, rest, strict=True))
        executed_saves.setdefault(save.tensor, []).append((name, save, holds is not None))
    return executed_saves
