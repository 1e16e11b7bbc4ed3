"""Has edits built side by side, for as long as a search may take."""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Generic, TypeVar

from ..base import progress
from .edits import Edit

Job = TypeVar("Job")

_CORES = min(os.cpu_count() or 1, 6)
"""More would build edits faster than one process runs them, and each fork takes memory."""
SHARE_FOR_SINGLES = 0.8
"""Of the time. The rest is for edits that are joined."""


class Tries(Generic[Job]):
    def __init__(self, start: Callable[[Edit], Job], seconds: float) -> None:
        """`start` begins to build an edit, and returns at once."""
        self._start, self.seconds, self._began = start, seconds, time.monotonic()
        self.count, self._most = 0, math.inf

    def end_within(self, count: int) -> None:
        self._most = min(self._most, self.count + count)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def of(self, edits: Iterable[Edit], until: float) -> Iterator[tuple[Edit, Job]]:
        """While the caller runs one, the next are being built."""
        waiting, building = iter(edits), deque[tuple[Edit, Job]]()
        while self.elapsed < until and self.count < self._most:
            progress.announce("repairing", int(self.elapsed), int(self.seconds))
            # An early hit wastes what is begun. Later, a slow build must leave no core idle.
            further = islice(waiting, _CORES + min(2, self.count // 4) - len(building))
            building.extend((edit, self._start(edit)) for edit in further)
            if not building:
                return
            self.count += 1
            yield building.popleft()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """The trial's time is not the search's."""
        since = time.monotonic()
        yield
        self._began += time.monotonic() - since
