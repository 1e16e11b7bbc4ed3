"""The process that runs the user's script. Its one argument is `launcher.Orders`, as JSON."""

import atexit
import builtins
import json
import os
import posix
import runpy
import sys
import threading
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NoReturn

from ...base import progress
from ...base.sandbox.lifeline import die_with_parent
from ...errors import CompareError
from ...reference.recording import Ending
from ..tape.journal import ERROR_FILE, ERROR_ROOM
from ..verdict.endings import Ended, ended_by, pytest_plugin
from ..verdict.guards import running_lines
from .launcher import Orders
from .patched_files import read_in_place_of

if TYPE_CHECKING:
    from .session import Session


def main(orders: Orders) -> None:
    scratch = Path(orders.scratch)
    die_with_parent(orders.lifeline)

    def give_up(message: str) -> NoReturn:
        with (scratch / ERROR_FILE).open("r+b") as file:
            file.write(message.encode(errors="replace")[:ERROR_ROOM])
        posix._exit(2)

    from .session import Session

    if orders.is_patched:
        read_in_place_of(json.load(sys.stdin))
    try:
        session = Session(orders, give_up)
    except CompareError as error:
        give_up(str(error))
    process = os.getpid()

    def end(ended: Ended) -> None:
        # A runner's exit code only sums up what its tests have told already.
        is_summary = session.has_failed and ended.error_type == "SystemExit"
        session.end_test(Ended(Ending("ok")) if is_summary else ended)

    def exit_at_once(status: int) -> NoReturn:
        if os.getpid() != process:
            posix._exit(status)
        failed = ended_by(SystemExit(status))._replace(failed_at=running_lines(sys._getframe()))
        end(failed if status else Ended(Ending("ok")))
        posix._exit(0)

    os._exit = exit_at_once
    try:
        with progress.listening(progress.Ticker(sys.stderr)):
            _run(orders.command, session)
            _wait_for_threads()
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            raise
        end(_reported(error, is_refusal=session.is_refusal(error)))
        code = error.code if isinstance(error, SystemExit) else 1
    else:
        end(Ended(Ending("ok")))
        code = 0
    if os.getpid() != process:
        _end_at_once(code)
    elif orders.is_patched:  # Nothing that a trial writes stays, and to unload torch takes long.
        atexit._run_exitfuncs()
        _end_at_once(0)


def _end_at_once(code: object) -> NoReturn:
    """The script may read a fork's exit code. There, clean-up would wait for threads it lacks."""
    sys.stdout.flush()
    sys.stderr.flush()
    posix._exit(code if isinstance(code, int) else int(code is not None))


def _wait_for_threads() -> None:
    """As Python does when a script ends. They may still be checking outputs."""
    vars(threading)["_shutdown"]()


def _run(command: Sequence[str], session: "Session") -> None:
    if command[0] != "-m":
        sys.argv, sys.path[0] = list(command), os.path.dirname(os.path.realpath(command[0]))
        _run_script(command[0])
        return
    sys.argv = list(command[1:])
    if command[1] != "pytest":
        runpy.run_module(command[1], run_name="__main__", alter_sys=True)
        return
    import pytest

    # Our entry point is not loaded where plugins are turned off.
    sys.exit(pytest.main(plugins=[pytest_plugin(session.end_test, session.note)]))


def _reported(error: BaseException, *, is_refusal: bool) -> Ended:
    """Prints what Python prints when a script ends with it. The answer says all of a refusal."""
    if is_refusal:
        return ended_by(error)
    if not isinstance(error, SystemExit):
        _print_without_our_frames(error)
    elif error.code in (None, 0):
        return Ended(Ending("ok"))
    elif not isinstance(error.code, int):
        print(error.code, file=sys.stderr)
    return ended_by(error)


def _run_script(path: str) -> None:
    """As Python does. runpy.run_path would put the absolute path in sys.argv."""
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = os.path.abspath(path)
    vars(module)["__builtins__"] = builtins
    code = compile(Path(path).read_bytes(), module.__file__, "exec", dont_inherit=True)
    exec(code, vars(module))


def _print_without_our_frames(error: BaseException) -> None:
    if sys.excepthook is not sys.__excepthook__:
        sys.excepthook(type(error), error, error.__traceback__)
        return
    shown = traceback.TracebackException.from_exception(error)
    ours = (str(Path(__file__).parents[2]), "<frozen runpy>")
    shown.stack[:] = [frame for frame in shown.stack if not frame.filename.startswith(ours)]
    print(*shown.format(), sep="", end="", file=sys.stderr)


if __name__ == "__main__":
    main(Orders(**json.loads(sys.argv[1])))
