"""Has edits built side by side, for as long as a search may take."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Generic, Protocol, TypeVar

from ..base import progress
from ..harness.process.workshop import POLL_SECONDS
from .edits import Edit


class Building(Protocol):
    @property
    def is_done(self) -> bool: ...


Job = TypeVar("Job", bound=Building)

_SLOWER, _SPARE_SECONDS = 2, 0.3
"""A build that takes so many times the usual, and so much more, is overtaken by later ones."""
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
        waiting, building = iter(edits), list[tuple[Edit, Job, float]]()
        while self.elapsed < until and self.count < self._most:
            progress.announce("repairing", int(self.elapsed), int(self.seconds))
            # An early hit wastes what is begun. Later, no core must be idle.
            room = _CORES + min(2, self.count // 4)
            usual = room * self.elapsed / (self.count + 1)
            due = self.elapsed + _SLOWER * usual + _SPARE_SECONDS
            building += ((e, self._start(e), due) for e in islice(waiting, room - len(building)))
            if not building:
                return
            if (place := self._ready(building)) is None:
                time.sleep(POLL_SECONDS)
            else:
                self.count += 1
                yield building.pop(place)[:2]

    def _ready(self, building: Iterable[tuple[Edit, Job, float]]) -> int | None:
        for place, (_, job, due) in enumerate(building):
            if job.is_done:
                return place
            if self.elapsed < due:
                break
        return None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """The trial's time is not the search's."""
        since = time.monotonic()
        yield
        self._began += time.monotonic() - since
