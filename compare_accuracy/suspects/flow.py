"""Questions about the data flow between checkpoints."""

from array import array
from collections import deque
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from ..dumps.graph import Graph
from ..dumps.listing import Op

_NONE = 1 << 30
_MAX_LEVEL = 32  # Neighbours whose own neighbours are looked at.


class Walk(NamedTuple):
    nodes: Sequence[int]
    """That can have caused a failure, the nearest first."""
    stops: set[int]
    """The passes that bound them."""


class Flow:
    def __init__(self, graph: Graph, trusted: Collection[int]) -> None:
        """`trusted` are the nodes of checkpoints that pass without a notice."""
        self.graph = graph
        self._trusted = trusted

    def failures_upstream(self, failing: Mapping[int, int]) -> dict[int, int]:
        """For each failing node that is computed from another, the earliest at the root of it.

        Both `failing` and the result give positions in the table.
        """
        roots = array("i", [_NONE]) * len(self.graph.ops)
        inherited: dict[int, int] = {}
        for node in range(min(failing, default=0), max(failing, default=-1) + 1):
            root = min(map(roots.__getitem__, self.graph.parents(node)), default=_NONE)
            if node in failing:
                if root != _NONE:
                    inherited[node] = root
                roots[node] = failing[node] if root == _NONE else root
            elif node not in self._trusted:
                roots[node] = root
        return inherited

    def walk_back(self, start: int) -> Walk:
        return walk_back(self.graph, [start], self._trusted)

    @cached_property
    def feeding_a_pass(self) -> set[Op]:
        """The ops whose output, in some iteration, went into a checkpoint that passes."""
        nodes, _ = walk_back(self.graph, self._trusted, ())
        return set(filter(None, map(self.graph.ops.__getitem__, nodes)))

    def neighbours(self, start: int, reach: int) -> Iterator[tuple[int, bool]]:
        """Ops near a node, the nearest first, each with whether it comes later."""
        sides = [(self.graph.children, [start], True), (self.graph.parents, [start], False)]
        seen = {start}
        for _ in range(reach):
            for links, level, is_later in sides:
                level[:] = dict.fromkeys(
                    n for node in level[:_MAX_LEVEL] for n in links(node) if n not in seen
                )
                seen.update(level)
                yield from ((node, is_later) for node in level if self.graph.user_op(node))


def walk_back(graph: Graph, starts: Iterable[int], stop_at: Container[int]) -> Walk:
    """Breadth first. Only the user's own ops count as a step, and not those inside a composite."""
    pending, nodes, stops = deque(starts), array("i"), set()
    seen = bytearray(len(graph.ops))
    for node in pending:
        seen[node] = True
    while pending:
        nodes.append(node := pending.popleft())
        is_step = (op := graph.user_op(node)) is not None and op.library_line is None
        queue = pending.append if is_step else pending.appendleft
        # Of a tensor's writes, and of an op's operands, the latest is the nearest.
        for parent in sorted(graph.parents(node), reverse=is_step):
            if parent in stop_at:
                stops.add(parent)
            elif not seen[parent]:
                seen[parent] = True
                queue(parent)
    return Walk(nodes, stops)
