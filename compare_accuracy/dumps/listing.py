"""Reads the graph listing, for what the op index lacks: source lines, saves and slots."""

import html
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..base.inputs import open_input
from .index import numbers

FILE_NAME = "entry_0.html"

_MAX_LINE = 1 << 20
_FRAME = re.compile(r"frameIndex=(\d+)</div><div[^>]*>[^\[<]*\[(\d+)\]")
_CAST = re.compile(r"(INCAST|OUTCAST)\[.{0,2000}?%\d+@(\d+).{0,200}?Slot\[([\d, ]*)\]")
_OPERATION = re.compile(r'id="operation_(\d+)_(\d+)">(?:/\* (.*?):(\d{1,9})(?::\d+)? \*/)?')
_SAVE = re.compile(
    r"OP_DUMP\([^)]*\) %(\d+)@.*?#op_attr_cond\{(.*?)\} #op_attr_fname\{(.*)\} "
    r"#op_attr_scalars\{(.*?)\}"
)
_PYPTO_ITSELF = re.compile(r"(?:site-packages|dist-packages|python)/pypto/")


class Line(NamedTuple):
    file: str
    number: int


class Save(NamedTuple):
    """One `pass_verify_save` in the source."""

    tensor: str
    condition: str
    pattern: str
    """The name, with {S} for each of the scalars."""
    scalars: str
    line: Line | None


@dataclass
class Function:
    """A loop body. It is the same in every iteration, so only its first frame is read."""

    lines: dict[str, Line] = field(default_factory=dict)
    """By op magic, for the ops that have a line in the user's code."""
    written_by_user: set[str] = field(default_factory=set)
    """Also the ops of the user's `assemble`, and those that PyPTO's Python functions expand to."""
    from_slots: dict[str, tuple[int, ...]] = field(default_factory=dict)
    to_slots: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """Both by raw tensor magic."""
    saves: dict[str, Save] = field(default_factory=dict)


def read_listing(path: Path, wanted: Collection[str]) -> dict[str, Function]:
    """The wanted functions, by their magic. Stops reading once it has them all."""
    functions: dict[str, Function] = {}
    by_frame: dict[str, Function] = {}
    current: Function | None = None
    op: tuple[Function, str] | None = None
    with open_input(path) as file:
        while raw := file.readline(_MAX_LINE):
            if current is None and b"frameIndex=" not in raw:
                continue
            text = raw.decode("utf-8", "surrogateescape")
            if frame := _FRAME.search(text):
                if len(functions) == len(wanted):
                    break
                current = op = None
                if frame[2] in wanted and frame[2] not in functions:
                    current = functions[frame[2]] = by_frame[frame[1]] = Function()
            elif current and (cast := "Slot[" in text and _CAST.search(text)):
                slots = current.from_slots if cast[1] == "INCAST" else current.to_slots
                slots[cast[2]] = numbers(cast[3])
            else:
                if start := _OPERATION.search(text):
                    op = (by_frame[start[1]], start[2]) if start[1] in by_frame else None
                    if op and start[3]:
                        _add_line(*op, Line(html.unescape(start[3]), int(start[4])))
                if op:
                    _add_attributes(*op, text)
    return functions


def _add_line(function: Function, magic: str, line: Line) -> None:
    if line.file.endswith((".cpp", ".cc", ".h", ".hpp")):
        return
    function.written_by_user.add(magic)
    if line.number and not _PYPTO_ITSELF.search(line.file):
        function.lines[magic] = line


def _add_attributes(function: Function, magic: str, text: str) -> None:
    if "#dassemble{1}" in text:
        function.written_by_user.add(magic)
    elif "OP_DUMP" in text and (save := _SAVE.search(text[:8192])):
        # PyPTO escapes only the angle brackets.
        fields = (part.replace("&lt;", "<").replace("&gt;", ">") for part in save.groups())
        tensor, condition, pattern, scalars = fields
        function.saves[magic] = Save(tensor, condition, pattern, scalars, function.lines.get(magic))
