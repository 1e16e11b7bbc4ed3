"""The process that runs the user's script. Its one argument is `launcher.Orders`, as JSON."""

import json
import os
import runpy
import shutil
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from ..base import progress
from ..errors import CompareError
from ..files.recording import Ending
from .endings import Ended, ended_by
from .journal import ERROR_FILE, ERROR_ROOM
from .launcher import Orders
from .overlay import overlay


def main(orders: Orders) -> None:
    folder = Path(orders.folder)
    threading.Thread(target=_die_with_parent, args=(orders.lifeline, folder), daemon=True).start()

    def give_up(message: str) -> NoReturn:
        with (folder / ERROR_FILE).open("r+b") as file:
            file.write(message.encode(errors="replace")[:ERROR_ROOM])
        os._exit(2)

    if orders.overlay:
        overlay(json.loads(Path(orders.overlay).read_bytes()))
    from .session import Session

    try:
        session = Session(folder, orders.engine, give_up)
    except CompareError as error:
        give_up(str(error))
    with progress.listening(progress.Ticker(sys.stderr)):
        ended = _run(orders.command)
    # A runner's exit code only sums up what its tests have told already.
    is_summary = session.has_failed and ended.ending.message.startswith("SystemExit")
    session.end_test(Ended(Ending("ok")) if is_summary else ended)


def _die_with_parent(lifeline: int, folder: Path) -> None:
    """The pipe closes however the parent ends, even by SIGKILL."""
    os.read(lifeline, 1)
    shutil.rmtree(folder, ignore_errors=True)
    os.kill(os.getpid(), signal.SIGKILL)


def _run(command: Sequence[str]) -> Ended:
    try:
        if command[0] == "-m":
            sys.argv = list(command[1:])
            runpy.run_module(command[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv, sys.path[0] = list(command), os.path.dirname(os.path.realpath(command[0]))
            _run_script(command[0])
    except SystemExit as error:
        if isinstance(error.code, str):
            print(error.code, file=sys.stderr)
        if error.code:
            return ended_by(error)
    except Exception as error:
        _print_without_our_frames(error)
        return ended_by(error)
    return Ended(Ending("ok"))


def _run_script(path: str) -> None:
    """As Python does. runpy.run_path would put the absolute path in sys.argv."""
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = os.path.abspath(path)
    code = compile(Path(path).read_bytes(), module.__file__, "exec", dont_inherit=True)
    exec(code, vars(module))


def _print_without_our_frames(error: Exception) -> None:
    shown = traceback.TracebackException.from_exception(error)
    ours = (os.path.dirname(__file__), "<frozen runpy>")
    shown.stack[:] = [frame for frame in shown.stack if not frame.filename.startswith(ours)]
    print(*shown.format(), sep="", end="", file=sys.stderr)


if __name__ == "__main__":
    main(Orders(**json.loads(sys.argv[1])))
