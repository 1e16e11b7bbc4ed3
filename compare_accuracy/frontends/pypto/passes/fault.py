"""Describes a wrong result of the compiler: its elements, its pass, its line and the tilings."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ....base.walk import upstream
from ....base.words import box_text, index_text, number
from ....ir.graph import MATMUL, Kernel, Op
from ....ir.ops import MOVERS
from ....reference.pass_check import Fault, TiledOp
from ....source.lines import Line
from ....tensors.boxes import Shape
from ....tensors.dtypes import Array
from .lines import Departure
from .results import PassResult

Tilings = Mapping[Line, tuple[Shape, Shape]]
"""The vector and the cube tile shapes in force at each line."""

_MAX_SUSPECTS = 5


def elements_text(is_wrong: Array, first: PassResult, in_first: Array) -> str:
    """`is_wrong` covers every execution, and `in_first` the one that gives the example."""
    spans = [_span(np.unique(indices)) for indices in np.nonzero(is_wrong)]
    count = int(is_wrong.sum())
    word = "at" if count == np.prod([len(span) for span in spans]) else "within"
    at = tuple(map(int, np.argwhere(in_first)[0]))
    return (
        f"{count} of its {is_wrong.size} elements, {word} {box_text(spans, is_wrong.shape)} "
        f"({index_text(at)} is {number(float(first.actual[at]))} and should be "
        f"{number(float(first.expected[at]))})"
    )


def _span(indices: Array) -> range:
    return range(indices[0], indices[-1] + 1, int(np.gcd.reduce(np.diff(indices))) or 1)


def final_run(verdicts: Sequence[tuple[str, bool | None]]) -> tuple[str | None, str | None, int]:
    """From whether each pass's result is right, if that is known: the first pass of the final run
    of failures, the last right one before it, and how many lie between."""
    right = max((place for place, (_, is_right) in enumerate(verdicts) if is_right), default=-1)
    wrong = [place for place in range(right + 1, len(verdicts)) if verdicts[place][1] is False]
    if not wrong:
        return None, None, 0
    return verdicts[wrong[0]][0], verdicts[right][0] if right >= 0 else None, wrong[0] - right - 1


def fault_of(
    kernel: Kernel,
    tensor: str,
    elements: str,
    verdicts: Sequence[tuple[str, bool | None]],
    departures: Sequence[Departure],
    tilings: Tilings,
) -> Fault:
    ops = [op for found in departures[:_MAX_SUSPECTS] if (op := _op_of(kernel, found))]
    evidence = None
    if ops and (first := departures[0]).missing and ops[0].line == first.line:
        evidence = (
            f"It is the first line to lose values: {first.missing} of its {first.size} are not in "
            "the compiled graph."
        )
    neighbours = (_tiled(op, tilings) for op in _neighbours(kernel, ops[0])) if ops else ()
    return Fault(
        tensor,
        elements,
        *final_run(verdicts),
        ops=[_tiled(op, tilings) for op in ops],
        evidence=evidence,
        neighbours=list(dict.fromkeys(neighbours)),
    )


def _op_of(kernel: Kernel, departure: Departure) -> Op | None:
    own = [op for op in kernel.ops if op.line == departure.line]
    return next((op for op in own if op.opcode == departure.opcode), own[0] if own else None)


def _neighbours(kernel: Kernel, start: Op) -> Iterator[Op]:
    """The nearest ops of other lines that compute, on each side."""

    def readers(op: Op) -> list[Op]:
        return [reader for made in op.outputs for reader in kernel.readers.get(made.id, ())]

    def is_neighbour(op: Op) -> bool:
        return op.opcode not in MOVERS and op.line not in (None, start.line)

    for step in (kernel.sources, readers):
        passed = upstream([start], step, is_neighbour)
        yield from filter(is_neighbour, (op for near in passed for op in step(near)))


def _tiled(op: Op, tilings: Tilings) -> TiledOp:
    assert op.line
    is_cube = op.opcode == MATMUL
    tiles = tilings.get(op.line, ((), ()))[is_cube]
    return TiledOp(op.opcode, *op.line, is_cube, tiles, (op.inputs or op.outputs)[0].tile)
