"""Works out from the op index where a tile lies in the whole tensor that it is a part of."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ....ir.graph import MATMUL, RESHAPE, STORE, VIEW
from ....ir.ops import TRANSPOSES
from ....tensors.boxes import Box, Shape, box_at, overlaps, padded
from .graph import Graph
from .index import numbers

_MAX_STEPS = 400  # Ops looked at for one axis of one tile.
_NEIGHBOURS = 2  # Iterations on each side of a single dump whose places must not overlap its.
_SEARCHED_NODES = 100_000


class _Axis(NamedTuple):
    """One axis of a node's output, counted from the last as -1."""

    node: int
    axis: int


def places_of(graph: Graph, nodes: Sequence[int], whole: Shape) -> list[Box] | None:
    """By where the tiles are stored in the end, or else by where their inputs were read."""
    others = _other_executions(graph, nodes[0]) if len(nodes) == 1 else []
    for step in (_downstream, _upstream):
        boxes = [_place(graph, node, whole, step) for node in (*nodes, *others)]
        placed = [box for box in boxes if box is not None]
        if None not in boxes[: len(nodes)] and not _any_overlap(placed):
            return placed[: len(nodes)]
    return None


def _other_executions(graph: Graph, node: int) -> list[int]:
    """Also those that the same save takes in the bodies of a loop's first and last iteration."""
    op = graph.ops[node]
    pattern = graph.saved_ops.get(op) if op else None

    def is_alike(other: int) -> bool:
        twin = graph.ops[other]
        return twin is not None and pattern is not None and graph.saved_ops.get(twin) == pattern

    before = range(node - 1, max(-1, node - _SEARCHED_NODES), -1)
    after = range(node + 1, min(len(graph.ops), node + _SEARCHED_NODES))
    return [
        n for side in (before, after) for n in itertools.islice(filter(is_alike, side), _NEIGHBOURS)
    ]


def _any_overlap(boxes: list[Box]) -> bool:
    """The same block three times may be the fault itself."""
    filled = sorted((box for box in boxes if all(box)), key=lambda box: [s.start for s in box])
    return any(overlaps(*pair) for pair in itertools.pairwise(filled))


_Step = Callable[[Graph, _Axis, int], tuple[int | None, list[_Axis]]]


def _place(graph: Graph, node: int, whole: Shape, step: _Step) -> Box | None:
    shape = padded(_shape(graph, node), len(whole)) if graph.ops[node] else None
    if shape is None:
        return None
    corner = []
    for axis in range(-len(whole), 0):
        start = (
            0
            if shape[axis] in (0, whole[axis])
            else _offset(graph, _Axis(node, axis), whole[axis], step)
        )
        if start is None or not 0 <= start <= whole[axis] - shape[axis]:
            return None
        corner.append(start)
    return box_at(corner, shape)


def _offset(graph: Graph, start: _Axis, length: int, step: _Step) -> int | None:
    """Follow an axis to the nearest op that cuts it from, or puts it in, one of that length."""
    pending, seen = [start], {start}
    for current in itertools.islice(pending, _MAX_STEPS):
        if graph.ops[current.node] is None or len(_shape(graph, current.node)) < -current.axis:
            continue
        offset, further = step(graph, current, length)
        if offset is not None:
            return offset
        pending += [axis for axis in further if axis not in seen]
        seen.update(further)
    return None


def _upstream(graph: Graph, at: _Axis, length: int) -> tuple[int | None, list[_Axis]]:
    row = graph.row(at.node)
    if row.opcode == VIEW and row.box and len(row.outer_shape) == len(row.box):
        if row.outer_shape[at.axis] == length:
            return row.box[at.axis].start, []
        if row.outer_shape[at.axis] != len(row.box[at.axis]):
            return None, []
    return None, [source for source, axis in _links(graph, at.node) if axis == at.axis]


def _downstream(graph: Graph, at: _Axis, length: int) -> tuple[int | None, list[_Axis]]:
    further = []
    for child in graph.children(at.node, within_frame=True):
        if (op := graph.ops[child]) is None:
            continue
        row = graph.row(child)
        if op.opcode != STORE:
            further += [_Axis(child, axis) for source, axis in _links(graph, child) if source == at]
        elif (
            len(row.box) == len(row.outer_shape) >= -at.axis and row.outer_shape[at.axis] == length
        ):
            return row.box[at.axis].start, []
    return None, further


def _links(graph: Graph, node: int) -> list[tuple[_Axis, int]]:
    """Each axis of an operand that becomes an axis of the output, with that axis."""
    op, shape = graph.ops[node], _shape(graph, node)
    parents = graph.parents(node)
    if op is None or op.opcode in TRANSPOSES:
        return []
    if op.opcode == MATMUL and len(parents) >= 2:
        rows = -1 if op.attribute("trans_a") == "1" else -2
        columns = -2 if op.attribute("trans_b") == "1" else -1
        return [(_Axis(parents[0], rows), -2), (_Axis(parents[1], columns), -1)]
    links = []
    for parent in parents:
        given = _shape(graph, parent) if graph.ops[parent] else ()
        if op.opcode == RESHAPE and padded(given, len(shape)) != shape:
            continue
        common = range(-min(len(given), len(shape)), 0)
        links += [(_Axis(parent, axis), axis) for axis in common if given[axis] == shape[axis]]
    return links


def _shape(graph: Graph, node: int) -> Shape:
    return numbers(graph.row(node).valid)
