"""DumpLocator a dump to the node of the graph that it was saved from."""

import bisect
import re
from collections.abc import Callable
from functools import cached_property

from .checkpoints import Dump
from .graph import ExecutedSave, Graph
from .index import OpRow

_MAX_FILES = 64  # Opened for one dump, when only its values can show where it came from.


class DumpLocator:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def by_name(self, dumps: list[Dump], position: int) -> list[int]:
        """The nodes that the listing's saves leave possible: as a rule, just one."""
        dump = dumps[position]
        executed_saves = self._graph.executed_saves.get(dump.name, []) + self._unnamed_like(
            dump.name
        )
        frames = {executed.frame_start for executed in executed_saves}
        if len(dumps) == len(executed_saves) == len(frames) and (
            len(dumps) == 1 or all(executed.is_certain for executed in executed_saves)
        ):
            return [executed_saves[position].node]
        if len(executed_saves) < len(dumps):
            return []  # The index was cut short.
        # A dump is written while its frame runs.
        start = max((start for start in frames if start <= dump.timestamp), default=None)
        return list(dict.fromkeys(s.node for s in executed_saves if s.frame_start == start))

    def by_values(
        self, dump: Dump, nodes: list[int], has_its_values: Callable[[OpRow], bool | None]
    ) -> int | None:
        """The one of `nodes`, or else of the ops that ran just before, that has the same values.

        `has_its_values` gives None for an op that it can rule out without opening a file.
        """
        if not nodes:
            times, ran = self._timeline
            nodes = ran[: bisect.bisect(times, dump.timestamp)][: -16 * _MAX_FILES : -1]
        opened = 0
        for node in nodes:
            op = self._graph.ops[node]
            if same := op and has_its_values(op):
                return node
            opened += same is not None
            if opened == _MAX_FILES:
                break
        return None

    @cached_property
    def _timeline(self) -> tuple[list[int], list[int]]:
        ran = sorted((op.timestamp, node) for node, op in enumerate(self._graph.ops) if op)
        return [time for time, _ in ran], [node for _, node in ran]

    @cached_property
    def _unnamed(self) -> dict[str, list[ExecutedSave]]:
        by_pattern: dict[str, list[ExecutedSave]] = {}
        for executed in self._graph.executed_saves.get("", []):
            by_pattern.setdefault(executed.save.pattern, []).append(
                executed._replace(is_certain=False)
            )
        return by_pattern

    def _unnamed_like(self, name: str) -> list[ExecutedSave]:
        return [
            executed
            for pattern, executed_saves in self._unnamed.items()
            if re.fullmatch(r"-?\d+".join(map(re.escape, pattern.split("{S}"))), name)
            for executed in executed_saves
        ]
