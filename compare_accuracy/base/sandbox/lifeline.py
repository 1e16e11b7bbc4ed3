"""Keeps a process from outliving the one that started it."""

import ctypes
import select
import signal
from contextlib import suppress

_SET_PARENT_DEATH_SIGNAL = 1


def die_with_parent(lifeline: int | None = None) -> None:
    """Linux sends the signal, so it works while native code holds Python's lock.

    `lifeline` is a pipe that the parent holds open. It tells if the parent has died already.
    """
    with suppress(AttributeError):  # No other system runs PyPTO.
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, int(signal.SIGKILL))
    if lifeline is not None and select.select([lifeline], [], [], 0)[0]:
        signal.raise_signal(signal.SIGKILL)
