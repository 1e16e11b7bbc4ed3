"""Notes where a kernel writes into its arguments as it runs."""

from typing import NamedTuple

from .graph import ASSIGN, STORE, Kernel, Loop, Op
from .memory import overlap
from .scalars import UNDEFINED, State, compiled_all, parts_of


class Store(NamedTuple):
    op: Op
    place: int
    """Of the argument."""
    box: tuple[slice, ...]
    iteration: tuple[tuple[Loop, int], ...]
    """The loops around it, the outermost first, each with its index then."""
    moving: frozenset[Loop]
    """Those of them that its offset depends on."""
    work: int
    """How many ops ran since the store before it."""

    @property
    def tile(self) -> frozenset[tuple[str, int]]:
        """Names the iteration that it is the result of."""
        return frozenset((loop.index, at) for loop, at in self.iteration if loop in self.moving)


class Stores(list[Store]):
    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._last = kernel, 0
        self._places = {given.variable.id: place for place, given in enumerate(kernel.arguments)}
        self.offsets = {
            op: compiled_all(op.offset or (0,) * len(op.output.tile))
            for op in kernel.ops
            if op.opcode in (STORE, ASSIGN) and op.output.id in self._places
        }
        """For the ops that are to be watched."""
        self.moving = {op: moving_loops(kernel, op) for op in self.offsets}

    def __call__(self, op: Op, state: State) -> None:
        tile, tensor = state[op.inputs[0].id], state[op.output.id]
        shape = tile.shape if tile.ndim == tensor.ndim else tensor.shape
        _, box = overlap(self.offsets[op](state), shape, tensor.shape)
        loops = tuple([(loop, state[loop.index]) for loop in self._kernel.loops_around[op]])
        work, self._last = state[UNDEFINED].steps - self._last, state[UNDEFINED].steps
        self.append(Store(op, self._places[op.output.id], box, loops, self.moving[op], work))


def moving_loops(kernel: Kernel, store: Op) -> frozenset[Loop]:
    parts = {part for offset in store.offset for part in parts_of(offset)}
    return frozenset(loop for loop in kernel.loops_around[store] if loop.index in parts)
