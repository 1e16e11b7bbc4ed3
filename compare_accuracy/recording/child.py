"""The process that runs the user's script: python -m ...child FOLDER (SCRIPT | -m MODULE) ARGS"""

import os
import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from ..errors import CompareError
from ..files.recording import Ending
from .session import Session, ending_of


def main(folder: str, *command: str) -> None:
    try:
        session = Session()
    except CompareError as error:
        sys.exit(f"Error: {error}")
    with session.recording_to(Path(folder)):
        if command[:2] == ("-m", "pytest"):
            from .pytest_hooks import run_pytest

            run_pytest(command[2:], session)
        else:
            session.end_test(*_run(command))


def _run(command: Sequence[str]) -> tuple[Ending, str]:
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
        return ending_of(error) if error.code else ("ok", "")
    except Exception as error:
        _print_without_our_frames(error)
        return ending_of(error)
    return "ok", ""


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
    main(*sys.argv[1:])
