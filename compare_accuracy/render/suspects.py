"""Groups suspect ops by line, for the formats that people read."""

from collections.abc import Sequence
from typing import NamedTuple

from ..base.words import index_text, joined, shape_text
from ..report import SuspectOp, location


class SuspectLine(NamedTuple):
    place: str
    opcodes: str
    source: str
    remarks: list[str]
    related: list[tuple[str, str]]
    """Each with its place and its text."""


def suspect_lines(ops: Sequence[SuspectOp]) -> list[SuspectLine]:
    groups: dict[object, list[SuspectOp]] = {}
    for op in ops:
        key = (op.file, op.line) if op.line else (op.composite or op.opcode, op.between)
        groups.setdefault(key, []).append(op)
    return [_line(group) for group in groups.values()]


def _line(ops: list[SuspectOp]) -> SuspectLine:
    first = ops[0]
    remarks = list(dict.fromkeys(op.evidence for op in ops if op.evidence))
    remarks += [
        f"{op.opcode} at offset {index_text(op.offset)}, valid shape {shape_text(op.valid_shape)}"
        for op in ops
        if op.offset and op.valid_shape
    ]
    if first.between:
        word = "between" if len(first.between) == 2 else "next to"
        remarks.append(f"{word} {joined(map(location, first.between))}")
    related = dict.fromkeys(line for op in ops for line in op.related)
    return SuspectLine(
        location(first) if first.line else "(no line)",
        " ".join(dict.fromkeys(op.composite or op.opcode for op in ops)),
        first.source or "",
        remarks,
        [(location(line), line.source or "") for line in related],
    )
