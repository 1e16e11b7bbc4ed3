"""Starts forks, and keeps a process from outliving the one that started it."""

import ctypes
import os
import resource
import select
import signal
import warnings
from contextlib import suppress

_SET_PARENT_DEATH_SIGNAL = 1


def fork() -> int:
    """For a fork that uses none of the threads which it lacks, so Python need not warn of them."""
    ctypes.CDLL(None).fflush(None)  # Or the fork would write C's buffers a second time.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if not (process := os.fork()):
            die_with_parent()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    return process


def outlive_parent() -> None:
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, 0)


def die_with_parent(lifeline: int | None = None) -> None:
    """Linux sends the signal, so it works while native code holds Python's lock.

    `lifeline` is a pipe that the parent holds open. It tells if the parent has died already.
    """
    with suppress(AttributeError):  # No other system runs PyPTO.
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, int(signal.SIGKILL))
    if lifeline is not None and select.select([lifeline], [], [], 0)[0]:
        signal.raise_signal(signal.SIGKILL)
