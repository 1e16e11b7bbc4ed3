"""Which of a run's executed ops depend on which."""

from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...base.walk import upstream
from ...frontends.pypto.dumps.graph import Graph

_NONE = 1 << 30
_MAX_LEVEL = 32  # Neighbours whose own neighbours are looked at.


class Walk(NamedTuple):
    nodes: Sequence[int]
    """That can have caused a failure, the nearest first."""
    stops: set[int]
    """The passes that bound them."""


def behind(graph: Graph, starts: Iterable[int], is_right: Callable[[int], bool]) -> Walk:
    """Only the user's own ops count as a step, and not those inside a composite."""
    stops: set[int] = set()

    def stops_at(node: int) -> bool:
        stops.update([node] if is_right(node) else ())
        return node in stops

    def is_a_step(node: int) -> bool:
        return (op := graph.user_op(node)) is not None and op.library_line is None

    # Of a tensor's writes, and of an op's operands, the latest is the nearest.
    nodes = upstream(starts, lambda n: sorted(graph.parents(n), reverse=True), stops_at, is_a_step)
    return Walk(nodes, stops)


def failures_upstream(
    graph: Graph, failing: Mapping[int, int], trusted: Collection[int]
) -> dict[int, int]:
    """For each failing node that is computed from another, the earliest at the root of it.

    Both `failing` and the result give positions in the table.
    """
    roots = array("i", [_NONE]) * len(graph.ops)
    inherited: dict[int, int] = {}
    for node in range(min(failing, default=0), max(failing, default=-1) + 1):
        root = min(map(roots.__getitem__, graph.parents(node)), default=_NONE)
        if node in failing:
            if root != _NONE:
                inherited[node] = root
            roots[node] = failing[node] if root == _NONE else root
        elif node not in trusted:
            roots[node] = root
    return inherited


def neighbours(graph: Graph, start: int, reach: int) -> Iterator[tuple[int, bool]]:
    """Ops near a node, the nearest first, each with whether it comes later."""
    sides = [(graph.children, [start], True), (graph.parents, [start], False)]
    seen = {start}
    for _ in range(reach):
        for links, level, is_later in sides:
            level[:] = dict.fromkeys(
                n for node in level[:_MAX_LEVEL] for n in links(node) if n not in seen
            )
            seen.update(level)
            yield from ((node, is_later) for node in level if graph.user_op(node))
