"""One execution of a kernel's op, with the values that the reference has in its place."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...ir.evaluator import Options
from ...ir.graph import STORE, Kernel, Loop, Op
from ...ir.scalars import State, compiled_all
from ...reference.values import ReferenceValue
from ...report import Relation
from ...tensors.boxes import Shape
from ...tensors.dtypes import Array
from ..case import Case
from ..runner import Runner
from .counterparts import unmatched_counterpart
from .matcher import Matches
from .samples import Sampled, unsampled
from .search import Location


class Execution(NamedTuple):
    op: Op
    iteration: list[tuple[Loop, int]]
    offset: Shape
    values: Array
    earlier: Mapping[Op, Array]
    """What each op had last given by then."""


class Beside(NamedTuple):
    value: ReferenceValue
    values: Array
    relation: Relation


def first_executions(
    runner: Runner, kernel: Kernel, ops: Sequence[Op], wanted: Mapping[Loop, int]
) -> list[Execution]:
    """Of these ops, in the first iteration that has these indices and runs any of them."""
    found: list[Execution] = []
    last: dict[Op, Array] = {}

    def watch(op: Op, state: State) -> None:
        last[op] = values = state[(op.inputs[0] if op.opcode == STORE else op.output).id]
        if op in ops:
            iteration = [(loop, state[loop.index]) for loop in kernel.loops_around[op]]
            is_wanted = (_covers(loop, at, wanted.get(loop, at)) for loop, at in iteration)
            same = (dict(known.iteration) for known in found)
            is_first = all(other.get(loop, at) == at for other in same for loop, at in iteration)
            if all(is_wanted) and is_first:
                offset = compiled_all(op.offset)(state)
                found.append(Execution(op, iteration, offset, values.copy(), dict(last)))

    watched = {op for op in kernel.upstream(ops) if op.outputs}
    runner.run(kernel, None, Options(watcher=watch, watched=watched))
    return found


def _covers(loop: Loop, index: int, wanted: int) -> bool:
    """A loop that is unrolled takes several indices at a time."""
    return index <= wanted < index + (loop.step if isinstance(loop.step, int) else 1)


def beside(case: Case, kernel: Kernel, execution: Execution) -> Beside | None:
    ops = unsampled(kernel)
    for op, values in execution.earlier.items():
        ops[op].add(values) if values.size else None
    return sought_in_reference(case, list(ops.values()), ops[execution.op])


def sought_in_reference(case: Case, ops: Sequence[Sampled], tile: Sampled) -> Beside | None:
    """Where the tile itself is not in the reference, its place is that of an operand that is."""
    if not tile.samples:
        return None
    shape, size = tile.samples[0].values.shape, tile.samples[0].values.size
    tile.computes = True  # What it only moves is sought too.
    matches = Matches(ops, case.reference, case.argument_values, seeks_inputs=True)
    if location := matches[tile].found.get(0) or matches[tile].scaled:
        relation: Relation = "agrees" if matches[tile].found else "proportional"
        return Beside(location.value, _read(case, location, shape), relation)
    if not (expected := unmatched_counterpart(matches, tile)):
        return None
    for location in _of_operands(matches, tile, size):
        if location.value.size == expected.size:
            values = _read(case, location._replace(value=expected), shape)
            return Beside(expected, values, "differs")
    return None


def _of_operands(matches: Matches, op: Sampled, size: int) -> list[Location]:
    own = (matches[near] for near in matches.computed_from(op) if near is not op)
    return [match.found[0] for match in own if match.found and match.tiles[0].values.size == size]


def _read(case: Case, location: Location, shape: Shape) -> Array:
    found = []

    def take(value: ReferenceValue, values: Array) -> None:
        if value is location.value:
            grids = np.indices([length for length in shape if length > 1], sparse=True)
            places = sum(at * step for at, step in zip(grids, location.strides, strict=True))
            found.append(values.reshape(-1)[location.offset + places].reshape(shape))

    case.reference.visit(take)
    return found[0] if found else np.full(shape, np.nan)
