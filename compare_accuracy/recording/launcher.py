"""Runs the user's script in a process of its own, since PyPTO can take a process down."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from ..dumps.runs import output_root
from ..errors import CompareError, UsageError
from ..files.recording import EVENTS
from . import journal

_PACKAGES = {"torch": "torch", "pypto": "pypto (0.2.0 or later; it needs cmake and g++)"}


def check_installed() -> None:
    if missing := [words for name, words in _PACKAGES.items() if find_spec(name) is None]:
        raise CompareError(
            f"trace runs your test, so it needs {' and '.join(missing)} in this Python, "
            f"{sys.executable}. Install what is missing, or install compare-accuracy beside it."
        )


@contextmanager
def recorded(command: Sequence[str], *, output_to_stderr: bool) -> Iterator[Path]:
    """`command` is a script or -m and a module, with its arguments. Gives the recording."""
    _check(command)
    check_installed()
    root = output_root()
    try:
        folder = journal.new_folder(root)
    except OSError as error:
        raise CompareError(
            f"{root} cannot be written: {error.strerror}. Run it from a folder that can."
        ) from error
    try:
        child = [sys.executable, "-m", f"{__package__}.child", str(folder.absolute()), *command]
        with _ending_on_signals():
            code = subprocess.run(child, stdout=2 if output_to_stderr else None).returncode
        if code == -signal.SIGINT:
            raise KeyboardInterrupt
        if not (folder / EVENTS).exists():
            raise CompareError(
                f"The script could not be started ({_ending(code)}): see the message above."
            )
        yield journal.finish(folder, f"The script {_ending(code)}." if code else None)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            root.rmdir()  # Only if no run was made.


def _check(command: Sequence[str]) -> None:
    if not command or list(command) == ["-m"]:
        raise UsageError(
            "trace needs a test to run, as in: trace test_op.py, or: trace -m pytest test_op.py"
        )
    if command[0] != "-m" and command[0].startswith("-"):
        raise UsageError(f"trace has no flag {command[0]}. The test's own flags go after its name.")
    if command[0] != "-m" and not os.path.isfile(command[0]):
        raise UsageError(f"{command[0]} is not a file. Give the test's script, or -m pytest.")


def _ending(code: int) -> str:
    if code >= 0:
        return f"ended its process with exit code {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"


@contextmanager
def _ending_on_signals() -> Iterator[None]:
    """A CI timeout must not leave the script running. subprocess.run kills it on any exception."""
    numbers = (signal.SIGTERM, signal.SIGHUP)
    previous = [signal.signal(n, lambda number, frame: sys.exit(128 + number)) for n in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, previous, strict=True):
            signal.signal(number, handler)
