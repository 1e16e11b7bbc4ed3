"""The one walk through a data flow, whatever its nodes are."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def upstream(
    starts: Iterable[Node],
    sources: Callable[[Node], Iterable[Node]],
    stops_at: Callable[[Node], bool] = lambda node: False,
) -> list[Node]:
    """These nodes and all their sources, the nearest first, without those that it stops at."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for node in found:
        for source in sources(node):
            if source not in seen:
                seen.add(source)
                if not stops_at(source):
                    found.append(source)
    return found
