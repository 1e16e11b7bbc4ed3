"""The ops that one or more kernel calls executed, in the order of the source, with their values."""

import bisect
import itertools
import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..dumps import codes
from ..dumps.graph import Graph
from ..dumps.index import numbers
from ..dumps.listing import Line, Op
from ..dumps.opcodes import CAST, MOVERS, RESHAPE, STORE, VIEW
from ..dumps.verify import VerifyFolder
from ..errors import UnreadableError
from ..files.recording import Call, Recording, Value
from ..suspects.describing import Describer
from ..suspects.source_text import SourceText
from ..tensors.boxes import (
    Box,
    Shape,
    common_part,
    overlaps,
    row_major_strides,
    shape_of,
    slices,
    whole,
)
from ..tensors.disk import DataFile, OnDisk
from ..tensors.dtypes import DTYPES, Array, DType
from ..tensors.tensor import Cropped, Tensor

MAX_STEPS = 200_000
_CACHE_BYTES = 64 << 20


class Site(NamedTuple):
    """An op as it is written: the same in every iteration, and in every call of its helper."""

    call: int
    line: Line | None
    opcode: str
    ordinal: int
    output: int = 0


@dataclass(slots=True, eq=False)
class Step:
    """One executed op; or without one, a tensor that came in, or that several stores made."""

    call: int
    node: int
    op: Op | None
    parents: list["Step"]
    shape: Shape = ()
    dtype: DType = DTYPES["fp32"]
    id: int = -1
    site: Site | None = None
    visit: int = 0
    """Tells apart the calls of one helper from one loop body."""
    file: str = ""
    box: Box = ()
    outer_shape: Shape = ()
    tile_shape: Shape = ()
    frame: int = -1
    loops: Mapping[str, int] = field(default_factory=dict)
    argument: str | None = None
    """If it is all of one, as it came in, under any shape."""
    value: Value | None = None
    """That argument, in the recording."""
    is_raw: bool = True
    """Whether nothing has been computed on the way to it."""
    pieces: list["Step"] | None = None

    @property
    def opcode(self) -> str:
        return self.op.opcode if self.op else ""

    @property
    def line(self) -> Line | None:
        return self.site.line if self.site else None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_join(self) -> bool:
        return self.op is None and bool(self.parents) and self.argument is None

    @property
    def computes(self) -> bool:
        """Whether it does more than move values, or cast them between float types."""
        if self.op is None or self.opcode in MOVERS:
            return False
        if self.opcode != CAST or not self.parents:
            return True
        is_rounded = self.dtype.kind == "int" or self.op.attribute("mode") not in (None, "0")
        return is_rounded and self.parents[0].dtype.kind == "float"

    def inputs(self) -> list["Step"]:
        """Its operands; for a view or a join, the tensor beneath and the stores that show."""
        if self.opcode != VIEW and not self.is_join:
            return self.parents
        if self.pieces is None:
            found, pending = set(), list(self.parents)
            while pending:
                if (piece := pending.pop()).is_join:
                    pending += piece.parents
                elif piece.opcode != STORE or overlaps(piece.box, self.box):
                    found.add(piece)
            self.pieces = sorted(found, key=lambda piece: (piece.opcode == STORE, piece.node))
        return self.pieces


class KernelRun(NamedTuple):
    call: Call
    verify: VerifyFolder
    graph: Graph
    describer: Describer
    finals: dict[str, Step]


class Program:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.source = SourceText((), (), recording.sources)
        self.runs: dict[int, KernelRun] = {}
        self.steps: list[Step] = []
        self.by_site: dict[Site, list[Step]] = {}
        self.arguments: list[Step] = []
        """Also those that no op reads."""
        self._frame_count = 0
        self._cache: OrderedDict[Step, Array] = OrderedDict()
        self._cached_bytes = 0

    def add_call(self, number: int, fed_by: Mapping[str, Step]) -> None:
        """`fed_by` gives the arguments that an earlier call of this program wrote."""
        call = self.recording.calls[number]
        verify = VerifyFolder(self.recording.folder.parent.parent / (call.run or ""))
        graph = verify.graph()
        if len(self.steps) + len(graph.ops) > MAX_STEPS:
            raise UnreadableError(f"the kernel ran over {MAX_STEPS} ops, the limit for matching")
        run = self.runs[number] = KernelRun(call, verify, graph, Describer(graph, self.source), {})
        sites = _sites(number, graph)
        incoming = {
            a.name: self._argument(number, a.name, a.before, fed_by) for a in call.arguments
        }
        self.arguments += incoming.values()

        steps: list[Step] = []
        starts = [frame.first_node for frame in graph.frames]
        loops: dict[str, Mapping[str, int]] = {}
        for node, op in enumerate(graph.ops):
            step = Step(number, node, op, [steps[parent] for parent in graph.parents(node)])
            if op:
                row = graph.row(node)
                step.site, step.visit = sites[op]
                # An op with two outputs, as top-k is, has a site for each.
                if steps and steps[-1].op is op and graph.row(node - 1).tensor != row.tensor:
                    step.site = step.site._replace(output=1)
                step.file, step.dtype = row.file, codes.by_name(row.dtype) or step.dtype
                step.shape, step.tile_shape = numbers(row.valid), numbers(row.tile)
                step.loops = loops.get(row.loop) or loops.setdefault(row.loop, row.loop_values)
                if op.opcode in (VIEW, STORE):
                    step.outer_shape, step.box = row.outer_shape, row.box or whole(step.shape)
                    step.shape = shape_of(step.box)
                if op.opcode == STORE and step.parents:
                    step.tile_shape = step.parents[0].tile_shape
                if op.opcode == RESHAPE and step.parents:
                    step.argument, step.value = step.parents[0].argument, step.parents[0].value
            elif step.parents:
                last = step.parents[-1]
                step.dtype, step.shape = (
                    last.dtype,
                    last.outer_shape if last.opcode == STORE else last.shape,
                )
                step.box, step.tile_shape = whole(step.shape), step.shape
            elif node in graph.arguments and graph.arguments[node] in incoming:
                step = incoming[graph.arguments[node]]
            step.frame = self._frame_count + bisect.bisect(starts, node) if step.op else step.frame
            step.is_raw = not step.computes and all(parent.is_raw for parent in step.parents)
            steps.append(step)
        self._frame_count += len(starts)
        run.finals.update(
            {name: steps[node] for name, node in graph.finals.items() if node is not None}
        )
        self._number([*incoming.values(), *sorted(steps, key=_source_order)])

    def _argument(
        self, call: int, name: str, before: int | None, fed_by: Mapping[str, Step]
    ) -> Step:
        step = Step(call, -1, None, [fed_by[name]] if name in fed_by else [], argument=name)
        if before is not None:
            step.value = self.recording.values[before]
            step.shape = step.tile_shape = step.value.shape
            step.dtype = step.value.dtype
        step.is_raw = not step.parents
        return step

    def _number(self, steps: Iterable[Step]) -> None:
        """In the order given, but each after its parents."""
        for root in steps:
            pending = [root]
            while pending:
                step = pending[-1]
                if step.id < 0 and (waiting := [p for p in step.parents if p.id < 0]):
                    pending += waiting
                elif pending.pop().id < 0:
                    step.id = len(self.steps)
                    self.steps.append(step)
                    if step.site:
                        self.by_site.setdefault(step.site, []).append(step)

    def tensor(self, step: Step) -> Tensor | None:
        """Of an argument, or of an op that is no store."""
        if step.op is None:
            return self.recording.tensor(step.value) if step.value else None
        path = self.runs[step.call].verify.kernel_file(step.file)
        if step.dtype.packed or step.opcode == STORE:
            return None
        # PyPTO dumps nothing for a tensor with a dynamic axis, as an in-place reshape gives.
        if min(step.tile_shape, default=0) < 0 and step.opcode in MOVERS and not path.exists():
            source = self.tensor(step.parents[0]) if step.parents else None
            if source and step.opcode == VIEW:
                return Cropped(source, step.box)
            if source and source.size == step.size:
                return source.reshaped(step.shape)
        return OnDisk(DataFile(path), 0, step.dtype, step.shape, row_major_strides(step.shape))

    def values(self, step: Step) -> Array:
        """A store's are those of its tile. Raises UnreadableError if its file is missing."""
        if step.opcode == STORE and step.parents:
            return self.values(step.parents[0])
        if step in self._cache:
            self._cache.move_to_end(step)
            return self._cache[step]
        if step.is_join:
            values = self.paint(step.box, step.inputs(), {})
        elif (tensor := self.tensor(step)) and tensor.size:
            values = tensor.values()
            values = values if values.dtype.kind == "f" else values.astype(np.float64)
        else:
            values = np.zeros(step.shape, np.float32)
        self._cache[step] = values
        self._cached_bytes += values.nbytes
        while self._cached_bytes > _CACHE_BYTES:
            self._cached_bytes -= self._cache.popitem(last=False)[1].nbytes
        return values

    def paint(self, box: Box, pieces: Sequence[Step], changed: Mapping[Step, Array]) -> Array:
        """That part of a tensor, from what lies beneath it and the stores on top."""
        is_wide = any(piece.dtype.kind == "int" and piece.dtype.bits > 16 for piece in pieces)
        canvas = np.zeros(shape_of(box), np.float64 if is_wide else np.float32)
        for piece in pieces:
            place = piece.box if piece.opcode == STORE else whole(piece.shape)
            if len(place) != len(box) or not overlaps(place, box):
                continue
            in_canvas, in_piece = common_part(box, place)
            if piece in changed:
                canvas[slices(in_canvas)] = changed[piece].reshape(piece.shape)[slices(in_piece)]
            elif piece.argument and (tensor := self.tensor(piece)):
                canvas[slices(in_canvas)] = tensor.values(
                    in_piece
                )  # It may be far too large to hold.
            else:
                canvas[slices(in_canvas)] = self.values(piece)[slices(in_piece)]
        return canvas

    def calls(self, line: Line, name: str) -> bool:
        """Whether the line calls PyPTO's function of that name."""
        return line.number in self.source.syntax(line.file).library_calls_of(name)

    def latest(self, site: Site, before: Step) -> Step | None:
        """The execution of a site whose value a step could have used."""
        steps = self.by_site[site]
        place = bisect.bisect_left(steps, before.id, key=lambda step: step.id)
        if place == 0:
            return None
        step = steps[place - 1]
        has_restarted = any(before.loops.get(name, at) < at for name, at in step.loops.items())
        return None if has_restarted else step


def upstream(
    starts: Iterable[Step], stops_at: Callable[[Step], bool] = lambda step: False
) -> list[Step]:
    """The steps that these are computed from, and themselves, in order."""
    pending = list(starts)
    seen = set(pending)
    for step in pending:
        for parent in step.inputs():
            if parent not in seen and not stops_at(parent):
                seen.add(parent)
                pending.append(parent)
    return sorted(seen, key=lambda step: step.id)


def _source_order(step: Step) -> tuple[float, int]:
    """Bookkeeping and joins come last, and so are numbered only when something needs them."""
    return (step.frame, step.op.magic) if step.op and step.op.is_by_user else (math.inf, step.node)


def _sites(call: int, graph: Graph) -> dict[Op, tuple[Site, int]]:
    sites = {}
    by_function: dict[int, list[Op]] = {}
    for op in dict.fromkeys(filter(None, graph.ops)):
        by_function.setdefault(op.function, []).append(op)
    for ops in by_function.values():
        visits: dict[Line | None, int] = {}
        for line, run in itertools.groupby(
            sorted(ops, key=lambda op: op.magic), lambda op: op.line
        ):
            visits[line] = visits.get(line, -1) + 1
            ordinals: dict[str, int] = {}
            for op in run:
                ordinals[op.opcode] = ordinals.get(op.opcode, -1) + 1
                sites[op] = Site(call, line, op.opcode, ordinals[op.opcode]), visits[line]
    return sites
