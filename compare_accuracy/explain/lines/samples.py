"""Some of the values that each op of a kernel gave, from our evaluator or from PyPTO's dumps."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...errors import UnreadableError
from ...frontends.pypto import codes
from ...frontends.pypto.dumps import listing as listed
from ...frontends.pypto.dumps.index import numbers
from ...frontends.pypto.dumps.verify import VerifyFolder
from ...ir.evaluator import Evaluator, Options
from ...ir.graph import STORE, Kernel, Op
from ...ir.ops import changes_values, computes
from ...ir.scalars import State
from ...ir.stores import Stores
from ...reference.values import Reference, ReferenceValue, Visitor
from ...source.lines import Line
from ...tensors.dtypes import DTYPES, Array, DType

_MOST_SAMPLES = 8
_MOST_ELEMENTS = 1 << 19
"""Of all the samples of one op, unless two have more."""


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
    _kept: list[Array] = field(default_factory=list)
    _last: Array | None = None
    _stride: int = 1

    @property
    def is_due(self) -> bool:
        return self.count % self._stride == 0

    @property
    def samples(self) -> list[Array]:
        return self._kept + ([] if self._last is None else [self._last])

    def add(self, values: Array) -> None:
        self._last = None if self.is_due else values
        if self._last is None:
            self._kept.append(values)
            most = min(_MOST_SAMPLES, max(2, _MOST_ELEMENTS // values.size))
            if len(self._kept) > most:
                self._kept, self._stride = self._kept[::2], 2 * self._stride
        self.count += 1


class SampledReference(Reference):
    """Another kernel's values, as the reference."""

    def __init__(self, ops: Sequence[Sampled]) -> None:
        tiles = [(op, values) for op in ops if op.computes for values in op.samples]
        self._tiles = [values for _, values in tiles]
        super().__init__(
            ReferenceValue(number, op.opcode, None, (), op.dtype, values.size)
            for number, (op, values) in enumerate(tiles)
        )

    def visit(self, visitor: Visitor) -> None:
        for known, values in zip(self.values.values(), self._tiles, strict=True):
            visitor(known, values)


def evaluated(
    kernel: Kernel, arguments: Sequence[Array], rounding: Collection[Op] | None = None
) -> tuple[dict[Op, Sampled], Stores]:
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
    stores = Stores(kernel)

    def watch(op: Op, state: State) -> None:
        if op in stores.offsets:
            stores(op, state)
        values = state[(op.inputs[0] if op.opcode == STORE else op.output).id]
        if values.size:
            ops[op].add(values)

    watched = {op for op in ops if op.line or op in stores.offsets}
    Evaluator(kernel, rounding).run(arguments, Options(watcher=watch, watched=watched))
    return ops, stores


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
