"""The one walk through a data flow, whatever its nodes are; and through several lists at once."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain, zip_longest
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)
Item = TypeVar("Item")


def upstream(
    starts: Iterable[Node],
    sources: Callable[[Node], Iterable[Node]],
    stops_at: Callable[[Node], bool] = lambda node: False,
    is_a_step: Callable[[Node], bool] = lambda node: True,
) -> list[Node]:
    """These nodes and all their sources, the nearest first, without those that it stops at.

    The sources of a node that is no step are as near as that node.
    """
    pending, found = deque(dict.fromkeys(starts)), []
    seen = set(pending)
    while pending:
        found.append(node := pending.popleft())
        new = [source for source in dict.fromkeys(sources(node)) if source not in seen]
        seen.update(new)
        kept = [source for source in new if not stops_at(source)]
        pending.extend(kept) if is_a_step(node) else pending.extendleft(reversed(kept))
    return found


def in_turns(lists: Iterable[Iterable[Item]]) -> Iterator[Item]:
    """The first of each, then the second of each, and so on."""
    return (item for item in chain.from_iterable(zip_longest(*lists)) if item is not None)


def parting(
    outputs: Iterable[Node],
    sources: Callable[[Node], Iterable[Node]],
    agrees: Callable[[Node], bool],
) -> set[Node]:
    """Where two sides can have parted: the nodes that do not agree, and that reach an output
    through no node that does. The earliest of them is where the difference starts."""
    return {node for node in upstream(outputs, sources, agrees) if not agrees(node)}
