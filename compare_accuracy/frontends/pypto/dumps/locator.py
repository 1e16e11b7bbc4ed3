"""Puts the dumps of one name in the loop's order, and finds the node that each was saved from."""

import bisect
import itertools
import re
from collections import Counter
from collections.abc import Callable
from functools import cached_property, lru_cache

from .checkpoints import Dump
from .graph import ExecutedSave, Graph
from .index import OpRow

_MAX_FILES = 64  # Opened for one dump, when only its values can show where it came from.
_MAX_ROWS = 16 * _MAX_FILES


class DumpLocator:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._start_times = [frame.start_time for frame in graph.frames]
        self._saves_of = lru_cache(maxsize=16)(self._gather)

    def in_loop_order(self, dumps: list[Dump]) -> list[Dump]:
        """From 9.1.0 on, a body's saves change direction each time that it runs."""
        ordered: list[Dump] = []
        for frame, group in itertools.groupby(dumps, self._frame_of):
            ordered += list(group)[:: -1 if frame in self._reversed_frames else 1]
        return ordered

    def by_name(self, dumps: list[Dump], position: int) -> list[int]:
        """The nodes that the listing's saves leave possible: as a rule, just one."""
        dump = dumps[position]
        saves, are_certain, by_frame = self._saves_of(dump.name)
        if len(dumps) == len(saves) and (len(dumps) == 1 or are_certain):
            return [saves[position].node]
        frame = self._frame_of(dump)
        if len(saves) < len(dumps) and frame == len(self._start_times) - 1:
            return []  # The index ends before the dump's frame may have begun.
        return list(by_frame.get(frame, ()))

    def by_values(
        self, dump: Dump, nodes: list[int], has_its_values: Callable[[OpRow], bool | None]
    ) -> int | None:
        """The one of `nodes`, or else of the ops of its frame, that has the same values.

        `has_its_values` gives None for an op that it can rule out without opening a file.
        """
        graph = self._graph
        if not nodes:
            following = graph.frames[self._frame_of(dump) + 1 :][:1]
            end = following[0].first_node if following else len(graph.ops)
            earlier = (node for node in range(end)[::-1][:_MAX_ROWS] if graph.user_op(node))
            nodes = [node for node in earlier if graph.row(node).timestamp <= dump.timestamp]
        opened = 0
        for node in nodes:
            same = has_its_values(graph.row(node)) if graph.ops[node] else None
            if same:
                return node
            opened += same is not None
            if opened == _MAX_FILES:
                break
        return None

    def _gather(self, name: str) -> tuple[list[ExecutedSave], bool, dict[int, dict[int, None]]]:
        """A name's saves, whether all are sure to have run, and their nodes by frame."""
        saves = self._graph.executed_saves.get(name, []) + self._unnamed_like(name)
        by_frame: dict[int, dict[int, None]] = {}
        for save in saves:
            by_frame.setdefault(save.frame, {})[save.node] = None
        return saves, all(save.is_certain for save in saves), by_frame

    def _frame_of(self, dump: Dump) -> int:
        """A dump is written while its frame runs."""
        return bisect.bisect(self._start_times, dump.timestamp) - 1

    @cached_property
    def _reversed_frames(self) -> set[int]:
        starts_reversed = {
            magic
            for magic, body in self._graph.listing.functions.items()
            if body.saves and body.saves[0].magic > body.saves[-1].magic
        }
        executions: Counter[int] = Counter()
        frames = set()
        for place, frame in enumerate(self._graph.frames):
            executions[frame.function] += 1
            if frame.function in starts_reversed and executions[frame.function] % 2:
                frames.add(place)
        return frames

    @cached_property
    def _unnamed(self) -> dict[str, list[ExecutedSave]]:
        by_pattern: dict[str, list[ExecutedSave]] = {}
        for executed in self._graph.executed_saves.get("", []):
            doubtful = executed._replace(is_certain=False)
            by_pattern.setdefault(executed.save.pattern, []).append(doubtful)
        return by_pattern

    def _unnamed_like(self, name: str) -> list[ExecutedSave]:
        return [
            executed
            for pattern, saves in self._unnamed.items()
            if re.fullmatch(r"-?\d+".join(map(re.escape, pattern.split("{S}"))), name)
            for executed in saves
        ]
