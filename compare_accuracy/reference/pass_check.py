"""What `trace --passes` found for one call. It is the event "passes" of a recording."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ..tensors.boxes import Shape


@dataclass(frozen=True)
class TiledOp:
    """An op of the kernel, with the tile shapes in force at its line."""

    opcode: str
    file: str
    line: int
    is_cube: bool
    tiles: Shape
    """Of a cube, six: the two of m, of k and of n. Empty if they are not known."""
    operand: Shape
    """The shape of its first operand."""


@dataclass(frozen=True)
class Fault:
    tensor: str
    elements: str
    """Which of them are wrong, in words."""
    first_pass: str | None
    """Of the final run of failures. None if only the last pass was interpreted."""
    last_right: str | None
    """The last pass before it whose result is right."""
    unknown_passes: int
    """Those between the two, whose graphs the interpreter could not run."""
    ops: Sequence[TiledOp]
    """The suspects, the likeliest first."""
    evidence: str | None
    """For the first. None if it is only the line that stores the tensor."""
    neighbours: Sequence[TiledOp]
    """The ops that feed the first, and then those that read it."""


@dataclass(frozen=True)
class PassCheck:
    outcome: Literal["right", "partly", "unchecked", "wrong"]
    compared: int = 0
    total: int = 0
    """Both count results: one for each tensor that leaves each execution of a loop body."""
    reasons: Sequence[str] = ()
    """Clauses that say why some were not compared, or prove nothing."""
    fault: Fault | None = None


def pass_check_of(event: Mapping[str, Any]) -> PassCheck:
    def tiled(op: Mapping[str, Any]) -> TiledOp:
        shapes = {key: tuple(map(int, op[key])) for key in ("tiles", "operand")}
        return TiledOp(str(op["opcode"]), str(op["file"]), int(op["line"]), op["is_cube"], **shapes)

    fault = event["fault"]
    if fault:
        fault = Fault(
            **fault | {key: list(map(tiled, fault[key])) for key in ("ops", "neighbours")}
        )
    return PassCheck(
        event["outcome"], int(event["compared"]), int(event["total"]), event["reasons"], fault
    )
