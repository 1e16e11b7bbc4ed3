"""Questions about the data flow between checkpoints."""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

from ..dumps.graph import Graph
from ..dumps.listing import Line


class Flow:
    def __init__(self, graph: Graph, trusted: Collection[int]) -> None:
        """`trusted` are the nodes of checkpoints that pass without a notice."""
        self.graph = graph
        self._trusted = trusted

    def failures_upstream(self, failing: Mapping[int, int]) -> dict[int, int]:
        """For each failing node that is computed from another, the earliest at the root of it.

        Both `failing` and the result give positions in the table of checkpoints.
        """
        roots: dict[int, int] = {}
        inherited: dict[int, int] = {}
        for node in range(min(failing, default=0), max(failing, default=-1) + 1):
            upstream = [roots[parent] for parent in self.graph.parents[node] if parent in roots]
            if upstream and node in failing:
                inherited[node] = min(upstream)
            if node in failing or (upstream and node not in self._trusted):
                roots[node] = min(upstream) if upstream else failing[node]
        return inherited

    def walk_back(self, start: int) -> tuple[list[int], set[int]]:
        """The nodes that can have caused a failure, in order; and the passes that bound them."""
        seen, stops, pending = {start}, set(), [start]
        while pending:
            for parent in self.graph.parents[pending.pop()]:
                if parent in self._trusted:
                    stops.add(parent)
                elif parent not in seen:
                    seen.add(parent)
                    pending.append(parent)
        return sorted(seen), stops

    def halfway(self, suspects: list[int]) -> int | None:
        """The op after which a passing checkpoint would clear nearest half the suspect lines."""
        bits: dict[Line, int] = {}
        clears: dict[int, int] = {}
        last_on_line: dict[Line, int] = {}
        for node in suspects:
            clears[node] = 0
            for parent in self.graph.parents[node]:
                clears[node] |= clears.get(parent, 0)
            if line := self.graph.line_of(node):
                clears[node] |= bits.setdefault(line, 1 << len(bits))
                last_on_line[line] = node
        counts = {node: clears[node].bit_count() for node in last_on_line.values()}
        useful = [node for node, count in counts.items() if count < len(bits)]
        return min(
            useful, key=lambda node: (abs(2 * counts[node] - len(bits)), -node), default=None
        )

    def neighbours(self, start: int, reach: int) -> Iterator[tuple[int, bool]]:
        """Ops near a node, the nearest first, each with whether it comes later."""
        sides = [(self._children, [start], True), (self.graph.parents, [start], False)]
        seen = {start}
        for _ in range(reach):
            for links, level, is_later in sides:
                level[:] = dict.fromkeys(n for node in level for n in links[node] if n not in seen)
                seen.update(level)
                yield from ((node, is_later) for node in level if self.graph.ops[node])

    @cached_property
    def _children(self) -> list[list[int]]:
        children: list[list[int]] = [[] for _ in self.graph.parents]
        for node, parents in enumerate(self.graph.parents):
            for parent in parents:
                children[parent].append(node)
        return children
