"""The tiles that a kernel stored in an output, each against its part of the golden."""

from typing import NamedTuple

from ..dumps.opcodes import STORE
from ..tensors.boxes import Box, contains, whole
from ..tensors.dtypes import Array
from ..tensors.tensor import Tensor
from .closeness import error_between
from .program import Program, Step


class Target(NamedTuple):
    """An output, with both sides in the shape under which the kernel writes it."""

    name: str
    final: Step | None
    actual: Tensor
    golden: Tensor
    noise: float
    """Of the golden."""


class StoredTile(NamedTuple):
    step: Step
    box: Box
    target: Target
    error: float
    allowed: float

    @property
    def is_wrong(self) -> bool:
        return self.error > self.allowed

    def golden(self) -> Array:
        return self.target.golden.values(self.box)


def stored_tiles(program: Program, target: Target, noise: list[float]) -> list[StoredTile]:
    if target.final is None:
        return []
    everything = whole(target.golden.shape)
    pieces = target.final.inputs() if target.final.is_join else [target.final]
    tiles = []
    for step in pieces:
        box = step.box if step.opcode == STORE else everything
        if step.op and step.size and len(box) == len(everything) and contains(everything, box):
            error = error_between(program.values(step), target.golden.values(box))
            tiles.append(StoredTile(step, box, target, error, max(noise[step.id], target.noise)))
    return tiles
