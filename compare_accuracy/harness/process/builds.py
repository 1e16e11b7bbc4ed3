"""Keeps a standby for each kernel that the test builds, and has it compiled beside the test."""

import os
import signal
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...frontends.interface import Build
from . import standby
from .workshop import Pending, Reply, Workshop

_MOST_STANDBYS = 32
_POLL_SECONDS = 0.01


class Builds:
    def __init__(
        self, scratch: Path, lifeline: int, storages: Callable[[], Iterable[Any]], *, compiles: bool
    ) -> None:
        self._scratch, self._lifeline, self._storages = scratch, lifeline, storages
        self._compiles, self._owner = compiles, os.getpid()
        self._standbys: dict[Hashable, tuple[int, int]] = {}
        """By the build's key, the oldest first: each one's number and process."""
        self._kept: set[Hashable] = set()
        self._seen: set[Hashable] = set()
        self._compiling: dict[int, Pending] = {}
        self._names: list[str] = []

    def stand_by(self, build: Build) -> int | None:
        """Returns the number of its standby. A worker that the test has forked gets none."""
        if os.getpid() != self._owner:
            return None
        if build.key not in self._standbys:
            self._make_room()
            number = len(self._names)
            self._names.append(build.name)
            workshop = Workshop(self._scratch, number)
            process = standby.start(build, workshop.folder, self._lifeline, self._storages())
            self._standbys[build.key] = number, process
            if self._compiles and build.can_be_compiled and build.key not in self._seen:
                self._compiling[number] = workshop.ask("compile")
            self._seen.add(build.key)
        return self._standbys[build.key][0]

    def outcomes(self) -> Iterator[tuple[int, str, Reply]]:
        """Waits for each compilation that has not been told of yet."""
        for number in list(self._compiling) if os.getpid() == self._owner else ():
            yield number, self._names[number], self._compiling.pop(number).reply()

    def end_test(self, *, has_failed: bool) -> None:
        """Only the kernels of a test that failed will be edited."""
        for key in list(self._standbys) if os.getpid() == self._owner else ():
            if has_failed and len(self._kept) < _MOST_STANDBYS // 2:
                self._kept.add(key)
            elif key not in self._kept:
                self._dismiss(key)

    def _make_room(self) -> None:
        while sum(not job.is_done for job in self._compiling.values()) >= (os.cpu_count() or 1):
            time.sleep(_POLL_SECONDS)
        if len(self._standbys) >= _MOST_STANDBYS:
            self._dismiss(next(key for key in self._standbys if key not in self._kept))

    def _dismiss(self, key: Hashable) -> None:
        number, process = self._standbys.pop(key)
        if number in self._compiling:
            self._compiling[number].reply()
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(process, signal.SIGKILL)
            os.waitpid(process, 0)
