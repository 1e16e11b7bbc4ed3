"""Lets long work say how far it is, without knowing who listens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, TypeAlias

Level: TypeAlias = Literal["checkpoints", "elements", "iterations", "matching", "repairing"]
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
