"""Joins the op index and the graph listing into the data flow of a whole run.

A node is a number, and its parents have lower ones. It stands for one executed op, for a tensor
that no op wrote (a kernel's input), or for a tensor assembled from several writes. Most of PyPTO's
bookkeeping ops only pass a tensor on, so they get no node.
"""

import bisect
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ....ir.graph import RESHAPE, STORE, VIEW
from ....ir.ops import AT_AN_OFFSET
from ....source.lines import Line
from ..program.notation import values_of
from .buffers import Buffer
from .index import EmptyIndexError, OpIndex, OpRow, magic_number, numbers
from .listing import ListedFunction, ListedOp, Listing, Save

_INCAST = re.compile(r"tensor_Incast_(\d{1,19})\.data")
_Rows: TypeAlias = list[tuple[int, OpRow]]


class Frame(NamedTuple):
    """One execution of a loop body."""

    function: int
    first_node: int
    start_time: int


class ExecutedSave(NamedTuple):
    """A save that the run reached, and whose `cond` was not known to be false."""

    node: int
    save: Save
    is_certain: bool
    frame: int


class Graph:
    def __init__(self, index: OpIndex, listing: Listing) -> None:
        """Raises UnreadableError if the index is empty or damaged."""
        self._index, self.listing = index, listing
        self.ops: list[ListedOp | None] = []
        self.frames: list[Frame] = []
        self.executed_saves: dict[str, list[ExecutedSave]] = {}
        """By name, in the order of the loop. Under "" are those whose name is not known."""
        self.saved_ops: dict[ListedOp, str] = {}
        """The ops whose output some save takes, in any iteration, with that save's pattern."""
        self.gaps: set[int] = set()
        """Nodes whose origin the run does not record."""
        self.arguments: dict[int, str] = {}
        """The nodes that are the kernel's arguments as they came in."""
        self.first_reads: dict[int, OpRow] = {}
        """For a tensor that no op wrote, the bookkeeping row whose output is a copy of it."""
        self.is_listed = True

        # Flat arrays, as a list for each of millions of nodes would take gigabytes.
        self._links, self._link_starts, self._positions = array("i"), array("q", [0]), array("q")
        self._unlisted: dict[int, ListedFunction] = {}
        self._slots: dict[int, Buffer] = {}
        self._aliases: dict[Buffer, Buffer] = {}
        self._argument_at = {
            slot: name for name in listing.arguments.values() for slot in listing.slots_of(name)
        }
        for rows in _frames(index):
            self._add_frame(rows)
        if not self.frames:
            raise EmptyIndexError("the op index is empty")
        self.ends_early = index.ends_early
        self.finals = {name: self._final(name) for name in listing.arguments.values()}
        """Each argument's value when the kernel ends, if any op reads or writes it."""

    def parents(self, node: int) -> Sequence[int]:
        """An op's operands, in order; for a view of an assembled tensor, the writes it sees."""
        return self._links[self._link_starts[node] : self._link_starts[node + 1]]

    def children(self, node: int, *, within_frame: bool = False) -> list[int]:
        """It searches the later nodes, or with `within_frame` only those of the same frame."""
        end = len(self.ops)
        if within_frame:
            following = bisect.bisect(self.frames, node, key=lambda frame: frame.first_node)
            end = self.frames[following].first_node if following < len(self.frames) else end
        first, last = self._link_starts[node], self._link_starts[end]
        links = first + np.flatnonzero(np.frombuffer(self._links, np.intc)[first:last] == node)
        return list(
            dict.fromkeys(bisect.bisect(self._link_starts, at) - 1 for at in links.tolist())
        )

    def row(self, node: int) -> OpRow:
        """Of a node that has an op."""
        return self._index.row_at(self._positions[node])

    def user_op(self, node: int) -> ListedOp | None:
        """Its op, unless that is PyPTO's bookkeeping."""
        op = self.ops[node]
        return op if op and (op.is_by_user or op.opcode not in AT_AN_OFFSET) else None

    def line_of(self, node: int) -> Line | None:
        return op.line if (op := self.ops[node]) else None

    def _node(self, parents: Iterable[int], op: ListedOp | None = None, position: int = -1) -> int:
        self._links.extend(parents)
        self._link_starts.append(len(self._links))
        self._positions.append(position)
        self.ops.append(op)
        return len(self.ops) - 1

    def _gap(self) -> int:
        self.gaps.add(node := self._node([]))
        return node

    def _slot(self, slots: tuple[int, ...]) -> Buffer:
        """The buffer that the slots share."""
        buffer = next((self._slots[s] for s in slots if s in self._slots), None)
        if buffer is None:
            buffer = Buffer(unwritten := self._node([]), self._node)
            if name := next(filter(None, map(self._argument_at.get, slots)), None):
                self.arguments[unwritten] = name
        for slot in slots:
            self._slots.setdefault(slot, buffer)
        return buffer

    def _final(self, name: str) -> int | None:
        slots = self.listing.slots_of(name)
        buffer = next((self._slots[slot] for slot in slots if slot in self._slots), None)
        alias = self._aliases.get(buffer) if buffer else None
        if alias and alias.is_assembled:
            return alias.whole()
        return buffer.whole() if buffer else None

    def _function(self, magic: int) -> ListedFunction:
        if magic in self.listing.functions:
            return self.listing.functions[magic]
        self.is_listed = False
        return self._unlisted.setdefault(magic, ListedFunction())

    def _add_frame(self, rows: _Rows) -> None:
        first = rows[0][1]
        function = self._function(magic := magic_number(first.function))
        self.frames.append(Frame(magic, len(self.ops), first.timestamp))
        # Inputs are bound first, as a body may replace a tensor that it also reads.
        incasts = {raw: self._slot(slots) for raw, slots in function.from_slots.items() if slots}
        assembled: dict[str, Buffer] = {}
        values: dict[str, int | Buffer] = {}
        saves = _saves_by_tensor(function, first)
        last_writers = {row.tensor: position for position, row in rows} if saves else {}
        executed: list[tuple[str, ExecutedSave]] = []

        def value_of(file: str) -> int | Buffer:
            if file in values:
                return values[file]
            incast = _INCAST.fullmatch(file)
            return incasts[int(incast[1])] if incast and int(incast[1]) in incasts else self._gap()

        for position, row in rows:
            files, op_magic = row.input_files, magic_number(row.magic)
            inputs = [value_of(file) for file in files]
            op = function.ops.get(op_magic) or ListedOp(magic, op_magic)
            op.opcode, function.ops[op_magic] = op.opcode or row.opcode, op
            slots = function.to_slots.get(magic_number(row.raw_tensor), ())
            source = inputs[0] if len(inputs) == 1 else None
            value: int | Buffer
            if source is not None and not op.is_by_user and _only_passes_on(row, files[0]):
                value = source
                if row.opcode == VIEW and isinstance(source, Buffer) and not source.is_assembled:
                    self._note_first_read(source.whole(), row)
            elif row.opcode == STORE and source is not None:
                if row.raw_tensor not in assembled:
                    assembled[row.raw_tensor] = self._slot(slots)
                value, slots = assembled[row.raw_tensor], ()
                value.write(row.box, self._node([_whole(source)], op, position))
            elif row.opcode == VIEW and isinstance(source, Buffer):
                value = self._node(source.read(row.box), op, position)
            else:
                value = self._node([_whole(given) for given in inputs], op, position)
            if row.opcode == RESHAPE and isinstance(source, Buffer) and _is_in_place(op):
                value = self._aliases[source] = Buffer(_whole(value), self._node)
                value.is_alias = True
            if slots:
                self._slots.update(dict.fromkeys(slots, self._passed_on(value)))
            values[row.file] = value
            if saves and last_writers[row.tensor] == position:
                executed += self._executed(saves.get(magic_number(row.tensor), []), value)
        for name, save in sorted(executed, key=lambda named: named[1].save.magic):
            self.executed_saves.setdefault(name, []).append(save)

    def _passed_on(self, value: int | Buffer) -> Buffer:
        """What later loops see. Their writes change the original only through an alias."""
        if isinstance(value, Buffer) and value.is_alias:
            return value
        return Buffer(_whole(value), self._node)

    def _note_first_read(self, node: int, row: OpRow) -> None:
        if self.ops[node] is None and not self.parents(node):
            self.first_reads.setdefault(node, row)

    def _executed(
        self, saves: list[tuple[str | None, Save, bool]], value: int | Buffer
    ) -> Iterator[tuple[str, ExecutedSave]]:
        for name, save, is_certain in saves:
            if isinstance(value, int) and (op := self.ops[value]):
                self.saved_ops[op] = save.pattern
            if name is None:
                continue
            node = _whole(value)
            if isinstance(value, Buffer) and value.is_assembled:
                value.reset(node)  # From here on, its blocks are read through the checkpoint.
            yield name, ExecutedSave(node, save, is_certain, len(self.frames) - 1)


def _whole(value: int | Buffer) -> int:
    return value if isinstance(value, int) else value.whole()


def _is_in_place(op: ListedOp) -> bool:
    return op.attribute("isInplace") not in (None, "0")


def _only_passes_on(row: OpRow, input_file: str) -> bool:
    if row.opcode == VIEW:
        return input_file.startswith("tensor_Incast_")
    return row.opcode == STORE and not any(numbers(row.offset))


def _frames(index: OpIndex) -> Iterator[_Rows]:
    frame: dict[tuple[str, str], tuple[int, OpRow]] = {}
    body = None
    for position, row in index:
        if frame and (body != (row.function, row.loop) or (row.magic, row.tensor) in frame):
            yield list(frame.values())
            frame = {}
        body, frame[row.magic, row.tensor] = (row.function, row.loop), (position, row)
    if frame:
        yield list(frame.values())


def _saves_by_tensor(
    function: ListedFunction, row: OpRow
) -> dict[int, list[tuple[str | None, Save, bool]]]:
    """Each with its name in this iteration (None if `cond` is false), and whether that is sure."""
    values = row.loop_values if function.saves else {}
    saves: dict[int, list[tuple[str | None, Save, bool]]] = {}
    for save in function.saves:
        condition = values_of(save.condition, values)
        name, *rest = save.pattern.split("{S}")
        scalars = values_of(save.scalars, values) if rest else []
        if scalars is None or len(scalars) != len(rest):
            name = ""
        else:
            name += "".join(f"{value}{text}" for value, text in zip(scalars, rest, strict=True))
        executed = (None if condition == [0] else name, save, condition is not None)
        saves.setdefault(save.tensor, []).append(executed)
    return saves
