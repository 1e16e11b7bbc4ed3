"""Finds the first line of a kernel whose values the compiled graph no longer computes."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....base.walk import upstream
from ....ir.ops import MOVERS
from ....source.lines import Line
from ....tensors.dtypes import Array
from ..dumps.index import KERNEL_PHASE
from ..dumps.listing import Listing
from .index import PassOp
from .results import PassResult, PassResults


class Departure(NamedTuple):
    line: Line
    opcode: str
    missing: int
    """Of the values of the line's last op. 0 for a line that is only upstream."""
    size: int


def departures(
    results: PassResults,
    listing: Listing,
    program: Path,
    phase: str,
    wrong: PassResult,
    slack: float,
) -> list[Departure]:
    """The lines that the wrong result comes from: those that lose values in the order in which
    they ran, and then the others from the store backwards."""
    ops = results.index.ops[KERNEL_PHASE, wrong.execution]
    makers, listed = {op.file: op for op in ops}, listing.functions[int(ops[0].function)].ops
    feeding = set(
        upstream(
            (op for op in ops if op.raw == wrong.raw),
            lambda op: (makers[file] for file in op.input_files if file in makers),
        )
    )
    lasts: dict[Line, PassOp] = {}
    for op in filter(feeding.__contains__, ops):
        line = known.line if (known := listed.get(int(op.magic))) else None
        if line and (line not in lasts or op.opcode not in MOVERS):
            lasts.pop(line, None)
            lasts[line] = op

    lines, compiled = _compiled_lines(program), dict[Line, list[PassOp]]()
    for op in results.index.ops.get((phase, wrong.execution), ()):
        if line := lines.get((op.function, op.magic)):
            compiled.setdefault(line, []).append(op)

    def departure(line: Line, op: PassOp) -> Departure:
        expected, tiles = results.values(KERNEL_PHASE, op), compiled.get(line, [])
        if op.opcode in MOVERS or all(tile.opcode in MOVERS for tile in tiles):
            return Departure(line, op.opcode, 0, expected.size)  # Passes merge and drop these.
        made = np.concatenate([results.values(phase, tile) for tile in tiles])
        return Departure(line, op.opcode, _count_missing(expected, made, slack), expected.size)

    found = [departure(line, op) for line, op in lasts.items()]
    return [d for d in found if d.missing] + [d for d in reversed(found) if not d.missing]


def _compiled_lines(program: Path) -> dict[tuple[str, str], Line]:
    """By the magics of the function and the op. The listings of passes overwrite one another."""
    if not program.is_file():
        return {}
    return {
        (str(function["funcmagic"]), str(op["opmagic"])): Line(op["file"], op["line"])
        for function in json.loads(program.read_bytes())["functions"]
        for op in function["operations"]
        if op.get("file") and op.get("line")
    }


def _count_missing(expected: Array, made: Array, slack: float) -> int:
    """Rows do not say where in the whole a tile lies, so only the values can be looked for."""
    expected, made = (x[np.isfinite(x)].astype("f8") for x in (expected, made))
    if not expected.size or not made.size:
        return int(expected.size)
    made.sort()
    reach = slack * (np.abs(expected) + np.median(np.abs(expected)))
    below = np.searchsorted(made, expected - reach, "left")
    return int((below == np.searchsorted(made, expected + reach, "right")).sum())
