"""Lets a fork of the test go on past a check that fails, to see the checks of the other outputs.

The test itself fails as it would have. The fork runs in the sandbox, or not at all.
"""

import errno
import os
import posix
import signal
import threading
from collections.abc import Callable
from contextlib import suppress

from ...base import sandbox
from ...base.sandbox.lifeline import die_with_parent, fork
from ...base.sandbox.syscalls import answer_calls
from ..tape.journal import Journal

_MAX_DEPTH = 8
_MAX_SECONDS = 60


class Continuation:
    def __init__(self, journal: Journal, end: Callable[[], object]) -> None:
        """`end` writes what the fork has seen."""
        self._journal, self._end = journal, end
        self.depth = 0
        self.is_forking = self._is_stopping = False

    def fork(self) -> bool:
        """True in the fork. In the process itself it returns when the fork has ended."""
        if self.depth >= _MAX_DEPTH or threading.current_thread() is not threading.main_thread():
            return False
        self.is_forking = True
        try:
            if not (process := fork()):
                self._withdraw()
        except OSError:
            return False
        finally:
            self.is_forking = False
        if process:
            with suppress(ChildProcessError):
                os.waitpid(process, 0)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process, signal.SIGKILL)  # What it has started.
        return not process

    def stop(self) -> None:
        """Ends the fork. In the process itself it does nothing."""
        if self.depth and not self._is_stopping:
            self._is_stopping = True
            try:
                self._end()
            finally:
                posix._exit(0)  # os._exit is watched.

    def _withdraw(self) -> None:
        try:
            if not self.depth:
                os.setsid()
                sandbox.enter(self._journal.scratch, (), self._journal.descriptors)
                # The processes that the test has started are still the test's.
                answer_calls(dict.fromkeys(("kill", "pidfd_send_signal"), errno.ESRCH))
            die_with_parent()
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_MAX_SECONDS)
        except BaseException:  # Whatever it is, the test's code must not go on outside a sandbox.
            posix._exit(0)
        self.depth += 1
