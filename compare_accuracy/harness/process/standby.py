"""A fork of the test that waits in the sandbox, and builds one kernel again whenever it is asked.

Each job runs in a fork, so that a crash harms no other. A fork that has built an edit goes on to
the next, as a warm one is much faster.
"""

import ctypes
import gc
import json
import mmap
import os
import posix
import select
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from ...base import sandbox
from ...base.sandbox.lifeline import fork, outlive_parent
from ...errors import CompareError, InternalError
from ...frontends.interface import Build, RefusedError
from ...source.frames import users_frames
from .jobs import Jobs, leaves_no_trace
from .workshop import FAILURE, PIPE, REPLY, REQUEST, Reply

_LARGE_BYTES = 1 << 20
_REAP_SECONDS, _IDLE_SECONDS = 0.05, 5
_JOBS_FOR_A_FORK = 20
"""PyPTO does not free all that it builds."""


def start(build: Build, folder: Path, lifeline: int, storages: Iterable[Any]) -> int:
    """Returns the standby's process. It ends when `lifeline` does, and so may outlive the test."""
    folder.mkdir(parents=True)
    os.mkfifo(folder / PIPE)
    requests = os.open(folder / PIPE, os.O_RDWR)
    try:
        if not (process := fork()):
            _stand_by(build, folder, (requests, lifeline), storages)
    finally:
        os.close(requests)
    return process


def _stand_by(
    build: Build, folder: Path, pipes: tuple[int, int], storages: Iterable[Any]
) -> NoReturn:
    try:
        outlive_parent()
        os.setsid()
        for number in (signal.SIGALRM, signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        sandbox.enter(folder, (), pipes)
        _release(storages)
        _serve(build, folder, *pipes)
    except Exception as error:
        known = error if isinstance(error, CompareError) else InternalError(error)
        (folder / FAILURE).write_text(str(known), errors="replace")
    finally:  # Whatever happens, the test's code must not go on here.
        posix._exit(0)


def _release(storages: Iterable[Any]) -> None:
    """Building a kernel needs no tensor's values, and the test could not free them otherwise."""
    for storage in storages:
        if storage.nbytes() > _LARGE_BYTES and storage.device.type == "cpu":
            start = -(-storage.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
            length = ctypes.c_size_t((storage.nbytes() // mmap.PAGESIZE - 1) * mmap.PAGESIZE)
            ctypes.CDLL(None).madvise(ctypes.c_void_p(start), length, mmap.MADV_DONTNEED)


def _serve(build: Build, folder: Path, requests: int, lifeline: int) -> None:
    """A word in the pipe names a request, or is the number of a fork that has become idle."""
    jobs, idle = Jobs(build, list(users_frames(sys._getframe()))), list[int]()
    orders: dict[int, tuple[int, int]] = {}
    running: dict[int, tuple[Path, float]] = {}
    while True:
        patience = _REAP_SECONDS if running else _IDLE_SECONDS if idle else None
        if lifeline in (ready := select.select([requests, lifeline], [], [], patience)[0]):
            return
        while idle and not (ready or running):  # It would hold its memory to the end.
            os.kill(process := idle.pop(), signal.SIGKILL)
            os.waitpid(process, 0)
            _close(orders.pop(process))
        for word in os.read(requests, 1 << 16).decode().split() if ready else ():
            if word.isdecimal():
                idle += [int(word)] * bool(running.pop(int(word), None))
                continue
            request = _request(jobs, folder / word)
            if idle and leaves_no_trace(request):
                process = idle.pop()
            else:
                pipe = os.pipe()
                if not (process := fork()):
                    _work(jobs, folder, pipe[0], requests)
                orders[process] = pipe
            os.write(orders[process][1], f"{word}\n".encode())
            running[process] = folder / word, request["seconds"]
        for process, (place, seconds) in list(running.items()):
            if (waited := os.waitpid(process, os.WNOHANG))[0]:
                del running[process]
                _close(orders.pop(process))
                if code := os.waitstatus_to_exitcode(waited[1]):
                    _reply(place, {"trouble": _trouble(code, seconds)})


def _close(pipe: Iterable[int]) -> None:
    for end in pipe:
        os.close(end)


def _request(jobs: Jobs, folder: Path) -> dict[str, Any]:
    request: dict[str, Any] = json.loads((folder / REQUEST).read_bytes())
    jobs.prepare(request)
    return request


def _work(jobs: Jobs, folder: Path, orders: int, requests: int) -> NoReturn:
    status = 1
    try:
        gc.disable()  # A collection would touch, and so copy, every page of the test.
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
        for count, name in enumerate(map(str.strip, os.fdopen(orders)), 1):
            request = _request(jobs, folder / name)
            reply = _done(jobs, request, folder / name)
            goes_on = "program" in reply and leaves_no_trace(request) and count < _JOBS_FOR_A_FORK
            if goes_on:
                os.write(requests, f"{os.getpid()}\n".encode())
            _reply(folder / name, reply)
            if not goes_on:
                break
        status = 0
    finally:
        posix._exit(status)


def _done(jobs: Jobs, request: dict[str, Any], folder: Path) -> Reply:
    signal.setitimer(signal.ITIMER_REAL, request["seconds"])
    try:
        reply = jobs.done(request, folder)
        seconds = request["seconds"] - signal.getitimer(signal.ITIMER_REAL)[0]
        return {**reply, "seconds": seconds} if "program" in reply else reply
    except RefusedError as error:
        return {"refusal": error.refusal}
    except Exception as error:
        return {"trouble": str(error if isinstance(error, CompareError) else InternalError(error))}
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _trouble(exit_code: int, seconds: float) -> str:
    if exit_code == -signal.SIGALRM:
        return f"it was stopped after {seconds:.0f} s"
    if exit_code < 0:
        return f"the compiler crashed ({signal.strsignal(-exit_code)})"
    return f"the compiler ended its process with exit code {exit_code}"


def _reply(folder: Path, reply: Reply) -> None:
    (folder / "unfinished").write_text(json.dumps(reply))
    (folder / "unfinished").rename(folder / REPLY)
