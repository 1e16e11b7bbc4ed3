"""Lets long work say how far it is, without knowing who listens."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, TextIO, TypeAlias

Level: TypeAlias = Literal[
    "checkpoints", "elements", "iterations", "matching", "repairing", "trying"
]
Listener: TypeAlias = Callable[[Level, int, int], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def announce(level: Level, done: int, total: int) -> None:
    if listener := _listener.get():
        listener(level, done, total)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


class Ticker:
    """Says now and then how far a kernel is, in lines that can stand among a script's own."""

    _SECONDS = 5

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._due = stream, 0.0

    def __call__(self, level: Level, done: int, total: int) -> None:
        if (now := time.monotonic()) >= self._due or not done:
            if done:
                self._stream.write(
                    f"compare-accuracy: the kernel is at iteration {done} of {total}\n"
                )
            self._due = now + self._SECONDS
