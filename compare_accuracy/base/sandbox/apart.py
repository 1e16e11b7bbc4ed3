"""Does a piece of work in a fork, so that the test outlives it if it crashes or hangs."""

import ctypes
import faulthandler
import os
import shutil
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from .lifeline import fork

DISK_RESERVE = 64 << 20
"""What is left free for the recording."""
_POLL_SECONDS = 0.02
_ERROR_FILE, _MAX_MESSAGE = "raised.txt", 200


class ForkEnd(NamedTuple):
    process: int
    trouble: str | None
    """Completes "It ...", unless the work ended well."""


def run_apart(work: Callable[[], None], folder: Path, seconds: float) -> ForkEnd:
    """The fork is silent. It is stopped after `seconds`, or if it fills the disk of `folder`."""
    if not (process := fork()):
        _work_and_exit(work, folder / _ERROR_FILE)
    deadline, status, trouble = time.monotonic() + seconds, None, None
    try:
        while status is None and trouble is None:
            time.sleep(_POLL_SECONDS)
            if (waited := os.waitpid(process, os.WNOHANG))[0]:
                status = os.waitstatus_to_exitcode(waited[1])
            elif time.monotonic() > deadline:
                trouble = f"was stopped after {seconds:.0f} s"
            elif shutil.disk_usage(folder).free < DISK_RESERVE:
                trouble = "was stopped, as it filled the disk"
    finally:
        if status is None:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(process, signal.SIGKILL)
                os.waitpid(process, 0)
    if status and status < 0:
        trouble = f"crashed ({signal.strsignal(-status)})"
    elif status and (folder / _ERROR_FILE).is_file():
        trouble = f"raised {(folder / _ERROR_FILE).read_text(errors='replace')}"
    elif status:
        trouble = f"ended its process with exit code {status}"
    return ForkEnd(process, trouble)


def _work_and_exit(work: Callable[[], None], error_file: Path) -> NoReturn:
    code = 1
    try:
        _withdraw()
        work()
        code = 0
    except Exception as error:
        lines = str(error).strip().splitlines() or [""]
        message = f"{type(error).__name__}: {lines[0]}"[:_MAX_MESSAGE].rstrip(" .:")
        error_file.write_text(message, errors="replace")
    finally:
        ctypes.CDLL(None).fflush(None)
        os._exit(code)


def _withdraw() -> None:
    """It says nothing, and is killed before the test if memory ends."""
    silence = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(silence, descriptor)
    faulthandler.disable()
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
