"""Lets a fork of the test go on past a check that fails, to see the checks of the other outputs.

The test itself fails as it would have. The fork is silent, and stops before it can change anything
outside itself.
"""

import os
import posix
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from .lifeline import die_with_parent

_MAX_DEPTH = 8
_MAX_SECONDS = 60
_EFFECTS = ("os.", "shutil.", "subprocess.", "socket.", "tempfile.")
_HARMLESS = ("os.listdir", "os.scandir", "os.walk", "os.putenv", "os.unsetenv")
_WRITING = os.O_WRONLY | os.O_RDWR


class Continuation:
    def __init__(self, end: Callable[[], object]) -> None:
        """`end` writes what the fork has seen."""
        self._end = end
        self.depth = 0
        self.is_forking = self._is_stopping = False

    def fork(self) -> bool:
        """True in the fork. In the process itself it returns when the fork has ended."""
        if self.depth >= _MAX_DEPTH:
            return False
        self.is_forking = True
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # About torch's threads, which the fork avoids.
                process = os.fork()
        except OSError:
            return False
        finally:
            self.is_forking = False
        if process:
            with suppress(ChildProcessError):
                os.waitpid(process, 0)
            return False
        self.depth += 1
        die_with_parent()
        if self.depth == 1:
            torch.set_num_threads(1)
            silence = os.open(os.devnull, os.O_RDWR)
            for descriptor in (0, 1, 2):
                os.dup2(silence, descriptor)
            sys.stdout = sys.stderr = os.fdopen(silence, "w")
            sys.addaudithook(self._audit)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_MAX_SECONDS)
        return True

    def stop(self) -> None:
        """Ends the fork. In the process itself it does nothing."""
        if self.depth and not self._is_stopping:
            self._is_stopping = True
            try:
                self._end()
            finally:
                posix._exit(0)  # os._exit is watched.

    def _audit(self, event: str, arguments: Any) -> None:
        is_effect = event.startswith(_EFFECTS) and event not in _HARMLESS
        if (is_effect and not self.is_forking) or (event == "open" and arguments[2] & _WRITING):
            self.stop()
