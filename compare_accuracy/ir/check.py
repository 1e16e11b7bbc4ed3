"""Checks a graph once it is built, so that a loader's mistake is not taken for the kernel's."""

from collections.abc import Iterator

from ..errors import InternalError
from .graph import LOAD, STORE, VIEW, Kernel, Op
from .ops import KINDS
from .scalars import Length, TableEntry, parts_of


def checked(kernel: Kernel) -> Kernel:
    if problem := next(_problems(kernel), None):
        raise InternalError(f"a graph in which {problem}")
    return kernel


def _problems(kernel: Kernel) -> Iterator[str]:
    known = {given.variable.id for given in kernel.arguments} | kernel.writers.keys()
    for op in kernel.ops:
        yield from (f"{op.opcode} {problem}" for problem in _problems_of(op, known))
    indices = {loop.index for loop in kernel.loops}
    for part in (part for scalar in kernel.scalars for part in parts_of(scalar)):
        if isinstance(part, str) and part not in indices:
            yield f"{part} is no loop's index"
        if isinstance(part, TableEntry | Length) and part.variable not in known:
            yield "a scalar reads a tensor that nothing makes"


def _problems_of(op: Op, known: set[int]) -> Iterator[str]:
    if op.opcode not in KINDS:
        yield "is not in the table of ops"
    if op.opcode != LOAD and any(given.id not in known for given in op.inputs):
        yield "has an operand that nothing makes"
    if any(len(result.valid) != len(result.tile) for result in op.outputs):
        yield "has a valid shape of another rank than its tile"
    if op.opcode in (VIEW, STORE) and len(op.offset) != len(op.output.tile):
        yield "has an offset of another rank than its tile"
