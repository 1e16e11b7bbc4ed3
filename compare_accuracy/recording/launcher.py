"""Runs the user's script in a process of its own, since PyPTO can take a process down."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from ..dumps.runs import output_root
from ..errors import CompareError, UsageError
from ..files.recording import EVENTS
from . import journal

_PACKAGES = {"torch": "torch", "pypto": "pypto (0.2.0 or later)"}


def check_installed() -> None:
    if missing := [words for name, words in _PACKAGES.items() if find_spec(name) is None]:
        raise CompareError(
            f"trace runs your test, so it needs {' and '.join(missing)} in this Python, "
            f"{sys.executable}. Install what is missing, or install compare-accuracy beside it."
        )


class Test(NamedTuple):
    command: Sequence[str]
    """A script, or -m and a module, with its arguments."""
    engine: str = "own"
    output: int | None = None
    """The descriptor for all that it prints. Default: ours."""
    environment: Mapping[str, str] = {}
    """Variables to add to ours."""
    checks_passes: bool = False


class Orders(NamedTuple):
    """For the process that runs the script."""

    folder: str
    command: Sequence[str]
    engine: str
    lifeline: int
    overlay: str | None
    """A JSON file with other text for some of the user's files."""
    checks_passes: bool = False


@contextmanager
def recorded(test: Test) -> Iterator[Path]:
    """Gives the recording, which stays in its run."""
    _check(test.command)
    check_installed()
    with _new_folder(output_root()) as folder:
        yield journal.finish(folder, _run(test, folder))


@contextmanager
def recorded_with(texts: Mapping[str, str], test: Test, seconds: float) -> Iterator[Path]:
    """Runs the test silently, as if these files had these texts. Nothing of it stays."""
    with _new_folder(output_root()) as folder:
        overlay = folder / "overlay.json"
        overlay.write_text(
            json.dumps({os.path.realpath(file): text for file, text in texts.items()})
        )
        environment = {"TILE_FWK_OUTPUT_DIR": str(folder.absolute())}
        silent = test._replace(output=subprocess.DEVNULL, environment=environment)
        yield journal.finish(folder, _run(silent, folder, overlay, seconds), stays=True)


@contextmanager
def _new_folder(root: Path) -> Iterator[Path]:
    folder = None
    try:
        yield (folder := journal.new_folder(root))
    except OSError as error:
        raise CompareError(
            f"{root} cannot be written: {error.strerror}. Free some space, or run it from a "
            "writable folder."
        ) from error
    finally:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            root.rmdir()  # Only if no run was made.


def _run(
    test: Test, folder: Path, overlay: Path | None = None, seconds: float | None = None
) -> str | None:
    """Says how the process ended, if that was not by the script's own will."""
    lifeline, held = os.pipe()
    orders = Orders(
        str(folder.absolute()),
        test.command,
        test.engine,
        lifeline,
        str(overlay.absolute()) if overlay else None,
        test.checks_passes,
    )
    try:
        with _ending_on_signals():
            code = subprocess.run(
                [sys.executable, "-m", f"{__package__}.child", json.dumps(orders._asdict())],
                stdin=subprocess.DEVNULL if overlay else None,
                stdout=test.output,
                stderr=test.output,
                env=os.environ | dict(test.environment),
                pass_fds=[lifeline],
                timeout=seconds,
            ).returncode
    except subprocess.TimeoutExpired:
        return f"The script took over {seconds:.0f} s."
    finally:
        os.close(lifeline)
        os.close(held)
    if code == -signal.SIGINT:
        raise KeyboardInterrupt
    if message := (folder / journal.ERROR_FILE).read_text(errors="replace").strip():
        raise CompareError(message)
    if not (folder / EVENTS).exists():
        raise CompareError(
            f"The script could not be started ({_ending(code)}): see the message above."
        )
    return f"The script {_ending(code)}." if code else None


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
