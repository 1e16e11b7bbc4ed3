"""Notes where a kernel writes into its arguments as it runs."""

from typing import NamedTuple

from .graph import ASSIGN, STORE, Kernel, Loop, Op
from .memory import overlap
from .scalars import State, compiled_all


class Store(NamedTuple):
    op: Op
    place: int
    """Of the argument."""
    box: tuple[slice, ...]
    iteration: tuple[tuple[Loop, int], ...]
    """The loops around it, the outermost first, each with its index then."""


class Stores(list[Store]):
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._places = {given.variable.id: place for place, given in enumerate(kernel.arguments)}
        self.offsets = {
            op: compiled_all(op.offset or (0,) * len(op.output.tile))
            for op in kernel.ops
            if op.opcode in (STORE, ASSIGN) and op.output.id in self._places
        }
        """For the ops that are to be watched."""

    def __call__(self, op: Op, state: State) -> None:
        tile, tensor = state[op.inputs[0].id], state[op.output.id]
        shape = tile.shape if tile.ndim == tensor.ndim else tensor.shape
        _, box = overlap(self.offsets[op](state), shape, tensor.shape)
        loops = tuple([(loop, state[loop.index]) for loop in self._kernel.loops_around[op]])
        self.append(Store(op, self._places[op.output.id], box, loops))
