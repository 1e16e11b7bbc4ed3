"""Some of the values that each op of a kernel gave, from our evaluator or from PyPTO's dumps."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from ...errors import UnreadableError
from ...frontends.pypto import codes
from ...frontends.pypto.dumps import listing as listed
from ...frontends.pypto.dumps.index import numbers
from ...frontends.pypto.dumps.verify import VerifyFolder
from ...ir.evaluator import Evaluator, Options
from ...ir.graph import STORE, Kernel, Loop, Op
from ...ir.ops import changes_values, computes
from ...ir.scalars import State
from ...ir.simulation import Side, Written
from ...ir.stores import Stores
from ...reference.values import Reference, ReferenceValue, Visitor
from ...source.lines import Line
from ...tensors.dtypes import DTYPES, Array, DType
from ..focus import Focus

_MOST_SAMPLES = 8
_MOST_ELEMENTS = 1 << 19
"""Of all the samples of one op, unless two have more."""


OutputTile: TypeAlias = frozenset[tuple[str, int]]


class Sample(NamedTuple):
    values: Array
    tile: OutputTile | None


@dataclass(eq=False, repr=False)
class Sampled:
    """An op, with some of its executions: evenly spread, and always the last."""

    opcode: str
    line: Line | None
    dtype: DType
    computes: bool
    sources: list["Sampled"] = field(default_factory=list)
    reads: str | None = None
    """The argument that is its operand, if one is."""
    writes: str | None = None
    count: int = 0
    """Of its executions that gave any element."""
    has_been_empty: bool = False
    tiles: set[OutputTile] = field(default_factory=set)
    """The iterations that it ran in, of the loops that move the outputs' tiles."""
    focused: list[Sample] = field(default_factory=list)
    """From the iterations of one wrong tile."""
    _kept: list[Sample] = field(default_factory=list)
    _last: Sample | None = None
    _stride: int = 1

    @property
    def is_due(self) -> bool:
        return self.count % self._stride == 0

    @property
    def samples(self) -> list[Sample]:
        spread = self._kept + ([] if self._last is None else [self._last])
        is_whole = len(spread) == self.count
        return spread if is_whole else [*self.focused, *spread]

    def add(self, values: Array, tile: OutputTile | None = None) -> None:
        self._last = None if self.is_due else Sample(values, tile)
        if self._last is None:
            self._kept.append(Sample(values, tile))
            most = min(_MOST_SAMPLES, max(2, _MOST_ELEMENTS // values.size))
            if len(self._kept) > most:
                self._kept, self._stride = self._kept[::2], 2 * self._stride
        self.count += 1


class SampledReference(Reference):
    """Another kernel's values, as the reference."""

    def __init__(self, ops: Sequence[Sampled]) -> None:
        tiles = [(op, values) for op in ops if op.computes for values, _ in op.samples]
        self._tiles = [values for _, values in tiles]
        super().__init__(
            ReferenceValue(number, op.opcode, None, (), op.dtype, values.size)
            for number, (op, values) in enumerate(tiles)
        )

    def visit(self, visitor: Visitor) -> None:
        for known, values in zip(self.values.values(), self._tiles, strict=True):
            visitor(known, values)


def unsampled(kernel: Kernel) -> dict[Op, Sampled]:
    names = {given.variable.id: given.name for given in kernel.arguments}
    ops = {
        op: Sampled(
            op.opcode, op.line, op.output.dtype, computes(op), writes=names.get(op.output.id)
        )
        for op in kernel.ops
        if op.outputs
    }
    for op, sampled in ops.items():
        sampled.sources = [ops[source] for source in kernel.sources(op)]
        sampled.reads = next(filter(None, (names.get(given.id) for given in op.inputs)), None)
    return ops


class Evaluated(NamedTuple):
    ops: dict[Op, Sampled]
    stores: Stores
    begun: set[Loop]
    """The loops that have had an iteration."""


def evaluated(
    kernel: Kernel,
    arguments: Sequence[Array],
    rounding: Collection[Op] | None = None,
    iterations: Mapping[str, Collection[int]] = {},
) -> Evaluated:
    ops, stores = unsampled(kernel), Stores(kernel)
    tile_of = _tiling(kernel, stores)

    def watch(op: Op, state: State) -> None:
        if op in stores.offsets:
            stores(op, state)
        values = state[(op.inputs[0] if op.opcode == STORE else op.output).id]
        if values.size:
            ops[op].add(values, tile := tile_of(op, state))
            ops[op].tiles.add(tile)
        else:
            ops[op].has_been_empty = True

    watched = {op for op in ops if op.line or op in stores.offsets}
    Evaluator(kernel, rounding).run(arguments, options := Options(iterations, watch, watched))
    return Evaluated(ops, stores, options.begun)


def add_focused(
    ops: Mapping[Op, Sampled], kernel: Kernel, arguments: Sequence[Array], focus: Focus
) -> None:
    """Of each op: its first two executions for the wrong tile, and its last."""
    iterations = focus.of_wrong_tile
    tile_of = _tiling(kernel, Stores(kernel))

    def watch(op: Op, state: State) -> None:
        values, tile = state[op.output.id], tile_of(op, state)
        if values.size and all(at in iterations.get(index, [at]) for index, at in tile):
            ops[op].focused[2:] = [Sample(values, tile)]

    watched = {op for op, sampled in ops.items() if op.line and sampled.computes}
    Evaluator(kernel).run(arguments, Options(focus.iterations, watch, watched))


def _tiling(kernel: Kernel, stores: Stores) -> Callable[[Op, State], OutputTile]:
    moving = frozenset[Loop]().union(*stores.moving.values())
    around = {op: [n.index for n in kernel.loops_around[op] if n in moving] for op in kernel.ops}
    return lambda op, state: frozenset([(index, state[index]) for index in around[op]])


class Sampler:
    """For a simulator. An op's sources are those that are seen to have written what it reads."""

    def __init__(self) -> None:
        self.ops: dict[object, Sampled] = {}

    def add(self, written: Written) -> None:
        ops, side = self.ops, written.side
        if (op := ops.get(key := key_of(side))) is None:
            op = ops[key] = Sampled(side["op"], side["place"], written.dtype, written.computes)
        op.writes = side["name"] if written.elements is not None else None
        op.add(written.values)
        for source in written.sources:
            if source["verb"] == "reads":
                op.reads = None if source["declared"] else source["name"]
            elif (writer := ops.get(key_of(source))) and writer not in op.sources:
                op.sources.append(writer)


def key_of(side: Side) -> object:
    """The same for all runs of one op."""
    return side["op"], side["place"], *side["callers"]


def dumped(verify: VerifyFolder) -> list[Sampled]:
    """Raises UnreadableError if the op index or a dump is missing."""
    graph = verify.graph()
    ops: dict[listed.ListedOp, Sampled] = {}
    behind: list[Collection[Sampled]] = []
    """For each node: its own op, or else the ops that wrote it."""
    for node, op in enumerate(graph.ops):
        sources = {source for parent in graph.parents(node) for source in behind[parent]}
        if op is None:
            behind.append(sources)
            continue
        row = graph.row(node)
        dtype = codes.by_name(row.dtype) or DTYPES["fp32"]
        sampled = ops.setdefault(
            op, Sampled(op.opcode, op.line, dtype, changes_values(op.opcode, dtype))
        )
        sampled.sources += sources.difference(sampled.sources)
        sampled.reads = next(
            filter(None, map(graph.arguments.get, graph.parents(node))), sampled.reads
        )
        behind.append([sampled])
        if op.opcode == STORE or min(numbers(row.valid), default=0) <= 0 or dtype.packed:
            sampled.count += op.opcode == STORE
        elif not sampled.is_due:
            sampled.count += 1
        elif tensor := verify.output_of(row):
            sampled.add(np.asarray(tensor.values()))
        elif min(numbers(row.tile)) > 0:  # PyPTO dumps nothing for a tensor with a dynamic axis.
            raise UnreadableError(f"{verify.kernel_file(row.file)} is missing, or is cut short")
    for name, final in graph.finals.items():
        for sampled in behind[final] if final is not None else ():
            sampled.writes = name
    by_magic = sorted(ops, key=lambda op: op.magic)
    functions = list(dict.fromkeys(op.function for op in ops))
    return [ops[op] for op in sorted(by_magic, key=lambda op: functions.index(op.function))]
