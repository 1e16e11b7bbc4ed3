"""Puts the ops that can have caused a failure in order of likelihood."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence

from ..dumps.graph import Graph
from ..dumps.listing import Op
from ..dumps.opcodes import AT_AN_OFFSET, CAST, MOVERS, STORE

PLACING_CAUSES = ("unwritten", "shift", "region", "other_block")
_OPCODES_BY_CAUSE: dict[str, Collection[str]] = {
    **dict.fromkeys(PLACING_CAUSES, AT_AN_OFFSET),
    **dict.fromkeys(("transpose", "layout", "reorder"), MOVERS - set(AT_AN_OFFSET)),
    **dict.fromkeys(("rounding", "wrap", "noise"), (CAST,)),
}
_MAX_HALVED_NODES = 4096  # Each keeps a bit for every line, so memory grows with their square.


def opcodes_for(causes: Iterable[str]) -> set[str]:
    """Of the ops that such causes point at."""
    return {opcode for kind in causes for opcode in _OPCODES_BY_CAUSE.get(kind, ())}


def nearest_executions(graph: Graph, nodes: Iterable[int]) -> dict[Op, int]:
    nearest: dict[Op, int] = {}
    for node in nodes:
        if op := graph.user_op(node):
            nearest.setdefault(op, node)
    return nearest


def ranked(
    nearest: dict[Op, int], pointed_at: Collection[str], is_cleared: Callable[[Op], bool]
) -> list[int]:
    """`is_cleared` says whether an op's line feeds a passing checkpoint in some iteration."""

    def unlikeliness(op: Op) -> tuple[bool, ...]:
        return op.opcode not in pointed_at, is_cleared(op), op.opcode in MOVERS

    return [nearest[op] for op in sorted(nearest, key=unlikeliness)]


def halfway(
    graph: Graph, nodes: Sequence[int], open_line: Callable[[Op], Hashable | None]
) -> int | None:
    """The op after which a new checkpoint would clear nearest half the lines still open."""
    bits: dict[Hashable, int] = {}
    clears: dict[int, int] = {}
    last_on_line: dict[Hashable, int] = {}
    for node in sorted(nodes[:_MAX_HALVED_NODES]):
        clears[node] = 0
        for parent in graph.parents(node):
            clears[node] |= clears.get(parent, 0)
        if (op := graph.user_op(node)) and (line := open_line(op)):
            clears[node] |= bits.setdefault(line, 1 << len(bits))
            last_on_line[line] = node
    counts = {
        node: clears[node].bit_count()
        for node in last_on_line.values()
        if (op := graph.ops[node]) and op not in graph.saved_ops and op.opcode != STORE
    }
    useful = [node for node, count in counts.items() if count < len(bits)]
    return min(useful, key=lambda node: (abs(2 * counts[node] - len(bits)), -node), default=None)
