"""Reads the graph listing, for what the op index lacks: source lines, saves, slots and names."""

import html
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ....base.inputs import open_input
from ....source.lines import Line
from .index import numbers

FILE_NAME = "entry_0.html"

_MAX_LINE = 1 << 20
_MAX_ATTRIBUTES = 1000
_FRAME = re.compile(r"frameIndex=(\d{1,19})</div><div[^>]*>[^\[<]*\[(\d{1,19})\]")
_CAST = re.compile(r"(INCAST|OUTCAST)\[.{0,2000}?%\d+@(\d{1,19}).{0,200}?Slot\[([\d, ]*)\]")
_NAMED = re.compile(r'RAWTENSOR\[[ \d]+\] &lt;([-\d x]*)(\w+)&gt; @(\d{1,19})"([^"]*)"')
_ARGUMENT = re.compile(r"(?:^|>)ARG_(\w+) = (\d{1,9})<")
_OPERATION = re.compile(r'id="operation_(\d+)_(\d{1,19})">(?:/\* (.*?):(\d{1,9})(?::\d+)? \*/)?')
_STATEMENT = re.compile(r"!\d+ (\w+)\(")
_SAVE = re.compile(
    r"OP_DUMP\([^)]*\) %(\d{1,19})@.*?#op_attr_cond\{(.*?)\} #op_attr_fname\{(.*)\} "
    r"#op_attr_scalars\{(.*?)\}"
)
_ATTRIBUTES = re.compile(r" (?:#\w+\{|dynoffset:)")
_PYPTO_ITSELF = re.compile(r"(?:site-packages|dist-packages|python)/pypto/|/pypto/operator\.py$")


class Save(NamedTuple):
    """One `pass_verify_save` in the source."""

    magic: int
    tensor: int
    condition: str
    pattern: str
    """The name, with {S} for each of the scalars."""
    scalars: str


@dataclass(slots=True, eq=False)
class ListedOp:
    """An op of a loop body, whichever the iteration. Magics follow the order of the source."""

    function: int
    magic: int
    opcode: str = ""
    line: Line | None = None
    """In the user's code."""
    library_line: int | None = None
    """In PyPTO's Python code, for an op that a composite expands to."""
    is_by_user: bool = False
    attributes: str = ""

    def attribute(self, key: str) -> str | None:
        match = re.search(rf"#(?:op_attr_)?{key}\{{(.*?)\}}", self.attributes)
        return match[1] if match else None


class Declared(NamedTuple):
    """A named tensor. A dynamic axis has the length -1."""

    name: str
    shape: tuple[int, ...]
    dtype: str


@dataclass
class ListedFunction:
    """A loop body. It is the same in every iteration, so only its first frame is read."""

    ops: dict[int, ListedOp] = field(default_factory=dict)
    from_slots: dict[int, tuple[int, ...]] = field(default_factory=dict)
    to_slots: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """Both by raw tensor magic."""
    saves: list[Save] = field(default_factory=list)
    """In the order in which its first frame ran them."""


@dataclass
class Listing:
    functions: dict[int, ListedFunction] = field(default_factory=dict)
    """By magic. The first is the kernel itself."""
    arguments: dict[int, str] = field(default_factory=dict)
    """The kernel's, by position."""
    declared: dict[int, Declared] = field(default_factory=dict)
    """The kernel's own tensors, by raw magic."""

    def slots_of(self, name: str) -> list[int]:
        """Through which a tensor of the kernel is passed between loops."""
        kernel = next(iter(self.functions.values()), ListedFunction())
        return [
            slot
            for casts in (kernel.to_slots, kernel.from_slots)
            for raw, slots in reversed(casts.items())
            if raw in self.declared and self.declared[raw].name == name
            for slot in slots
        ]


def read_listing(path: Path, *, kernel_only: bool = False) -> Listing:
    listing = Listing()
    current: ListedFunction | None = None
    op: ListedOp | None = None
    magic, frame_index = 0, ""
    with open_input(path) as file:
        while raw := file.readline(_MAX_LINE):
            if current is None and b"frameIndex=" not in raw:
                continue
            text = raw.decode("utf-8", "surrogateescape")
            if "frameIndex=" in text and (frame := _FRAME.search(text)):
                if kernel_only and listing.functions:
                    break
                current, op, magic, frame_index = None, None, int(frame[2]), frame[1]
                if magic not in listing.functions:
                    current = listing.functions[magic] = ListedFunction()
            if current is None:
                continue
            if len(listing.functions) == 1:
                _add_names(listing, text)
            if "Slot[" in text and (cast := _CAST.search(text)):
                slots = current.from_slots if cast[1] == "INCAST" else current.to_slots
                slots[int(cast[2])] = numbers(cast[3])
            if start := _OPERATION.search(text):
                # From 9.1.0 on, the ops that called a frame are listed after it.
                is_own, number = start[1] == frame_index, int(start[2])
                op = current.ops.setdefault(number, ListedOp(magic, number)) if is_own else None
                if op and start[3]:
                    _add_line(op, html.unescape(start[3]), int(start[4]))
            if op and (statement := _STATEMENT.search(text)):
                _add_statement(current, op, statement[1], text[statement.start() :])
    return listing


def _add_names(listing: Listing, text: str) -> None:
    if named := _NAMED.search(text):
        listing.declared[int(named[3])] = Declared(named[4], numbers(named[1]), named[2])
    if argument := _ARGUMENT.search(text):
        listing.arguments[int(argument[2])] = argument[1]


def is_users_file(file: str) -> bool:
    return not file.endswith((".cpp", ".cc", ".h", ".hpp")) and not _PYPTO_ITSELF.search(file)


def _add_line(op: ListedOp, file: str, number: int) -> None:
    if _PYPTO_ITSELF.search(file) and file.endswith(".py"):
        op.is_by_user, op.library_line = True, number
    elif is_users_file(file):
        op.is_by_user, op.line = True, Line(sys.intern(file), number) if number else None


def _add_statement(function: ListedFunction, op: ListedOp, opcode: str, text: str) -> None:
    op.opcode = sys.intern(opcode)
    if save := opcode == "OP_DUMP" and _SAVE.search(text[:8192]):
        tensor, *fields = save.groups()
        function.saves.append(Save(op.magic, int(tensor), *map(_unescaped, fields)))
    elif attributes := _ATTRIBUTES.search(text):
        op.is_by_user |= "#dassemble{1}" in text
        op.attributes = sys.intern(text[attributes.start() :][:_MAX_ATTRIBUTES])


def _unescaped(text: str) -> str:
    # html.unescape would also take "q&not" for an entity.
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
