"""Puts the ops that can have caused a failure in order of likelihood."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from ..base.facts import Fact
from ..frontends.pypto.dumps.graph import Graph
from ..frontends.pypto.dumps.listing import ListedOp
from ..ir.graph import CAST, STORE
from ..ir.ops import AT_AN_OFFSET, MOVERS
from ..source.lines import Line

PLACING_CAUSES = ("unwritten", "shift", "region", "other_block")
_OPCODES_BY_CAUSE: dict[str, Collection[str]] = {
    **dict.fromkeys(PLACING_CAUSES, AT_AN_OFFSET),
    **dict.fromkeys(("transpose", "layout", "reorder"), MOVERS - AT_AN_OFFSET),
    **dict.fromkeys(("rounding", "wrap", "noise"), (CAST,)),
}
_MAX_HALVED_NODES = 4096  # Each keeps a bit for every line, so memory grows with their square.


class Strength(IntEnum):
    MENDED = 0
    """An edit there gives the golden."""
    SHOWN = 1
    """A run shows that the error starts there."""
    POINTED = 2
    """The pattern of the errors, or of the matches, points at it."""
    UPSTREAM = 3
    """The wrong values are computed from it."""


class Rank(NamedTuple):
    """The one sort key of suspects: for checkpoints, diff and trace. The least comes first."""

    strength: Strength
    is_cleared: bool = False
    """Whether its line gives right values in some iteration, or on the way to them."""
    only_moves: bool = False
    distance: int = 0
    """From the failure; in a trace, from the last values that agree."""


class Lead(NamedTuple):
    """A line of a traced kernel that the evidence points at."""

    rank: Rank
    line: Line
    opcode: str
    evidence: Sequence[Fact] = ()
    traits: tuple[str, ...] = ()
    """Of the evidence, in words that the profile of slips goes by."""


def opcodes_for(causes: Iterable[str]) -> set[str]:
    """Of the ops that such causes point at."""
    return {opcode for kind in causes for opcode in _OPCODES_BY_CAUSE.get(kind, ())}


def nearest_executions(graph: Graph, nodes: Iterable[int]) -> dict[ListedOp, int]:
    nearest: dict[ListedOp, int] = {}
    for node in nodes:
        if op := graph.user_op(node):
            nearest.setdefault(op, node)
    return nearest


def ranked(
    nearest: dict[ListedOp, int],
    pointed_at: Collection[str],
    is_cleared: Callable[[ListedOp], bool],
    shown: int | None = None,
) -> list[int]:
    """`shown` is the node at which other evidence shows that the error starts."""
    ranks = {} if shown is None else {shown: Rank(Strength.SHOWN)}
    for distance, (op, node) in enumerate(nearest.items()):
        strength = Strength.POINTED if op.opcode in pointed_at else Strength.UPSTREAM
        ranks.setdefault(node, Rank(strength, is_cleared(op), op.opcode in MOVERS, distance))
    return sorted(ranks, key=ranks.__getitem__)


def halfway(
    graph: Graph, nodes: Sequence[int], open_line: Callable[[ListedOp], Hashable | None]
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
