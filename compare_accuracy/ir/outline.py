"""Tells whether two graphs compute the same, whatever their lines and their arguments' lengths."""

import itertools
import re
from typing import TypeAlias

from ..source.lines import Line
from .graph import Branch, Kernel, Loop, Statement, nested

Outline: TypeAlias = tuple[str, ...]


def outline(kernel: Kernel) -> Outline:
    """One text for each statement."""
    arguments = {given.variable.id for given in kernel.arguments}
    indices = {loop.index: f"'{number}'" for number, loop in enumerate(kernel.loops)}

    def text(statement: Statement) -> str:
        if isinstance(statement, Loop):
            return repr((statement.start, statement.stop, statement.step, len(statement.body)))
        if isinstance(statement, Branch):
            return repr([(arm.condition, len(arm.body)) for arm in statement.arms])
        results = [
            v.id if v.id in arguments else (v.id, v.dtype.name, v.tile, v.valid)
            for v in statement.outputs
        ]
        operands, op = [variable.id for variable in statement.inputs], statement
        return repr((op.opcode, operands, results, op.attributes, op.offset, op.scalars))

    texts = (text(statement) for statement, _ in nested(kernel.body))
    return tuple(re.sub(r"'([^']*)'", lambda m: indices.get(m[1], m[0]), t) for t in texts)


def first_difference(kernel: Kernel, other: Outline) -> Line | None:
    pairs = zip(kernel.loops_around, outline(kernel), (*other, ""), strict=False)
    later = itertools.dropwhile(lambda row: row[1] == row[2], pairs)
    return next(filter(None, (getattr(statement, "line", None) for statement, *_ in later)), None)
