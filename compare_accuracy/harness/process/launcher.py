"""Runs the user's script in a process of its own, since PyPTO can take a process down."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from ...base.cache import cache_folder
from ...base.sandbox import MIRROR, Request
from ...errors import CompareError, UsageError
from ...reference.recording import EVENTS, Recording
from ...reference.traced_runs import FOLDER, output_root
from ..tape import journal

_PYPTOS_FOLDERS = ("TILE_FWK_OUTPUT_DIR", "PYPTO_HOME", "ASCEND_PROCESS_LOG_PATH")
"""The variables that say where PyPTO writes. It aborts if it cannot."""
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
    checks_passes: bool = False
    compiles: bool = True
    chip: str | None = None
    has_run_at: float | None = None
    """When its first run began, if it has had one. It then runs in the sandbox, and silently."""
    meanwhile: Callable[[], object] = lambda: None
    """What we do while it runs."""


class Orders(NamedTuple):
    """For the process that runs the script."""

    scratch: str
    command: Sequence[str]
    engine: str
    lifeline: int
    patched_copies: Mapping[str, str] = {}
    checks_passes: bool = False
    compiles: bool = True
    chip: str | None = None


@contextmanager
def recorded(test: Test) -> Iterator[Recording]:
    """The recording stays in its run."""
    _check(test.command)
    check_installed()
    with new_scratch() as (scratch, lifeline):
        ending = _run(test, scratch, lifeline)
        with _naming_full_disk(root := output_root()):
            folder = journal.finish(scratch, ending, root.absolute())
        yield Recording(folder, verify=False, private=scratch / journal.PRIVATE)


@contextmanager
def recorded_with(
    contents: Mapping[str, bytes], test: Test, seconds: float
) -> Iterator[tuple[Recording, bool]]:
    """Runs the test again, as if these files had these contents. Nothing of it stays.

    Also says whether it could write only to a stand-in for its project.
    """
    with new_scratch() as (scratch, lifeline):
        copies = {}
        with _naming_full_disk(scratch):
            for number, (file, content) in enumerate(contents.items()):
                (copy := scratch / f"patched-{number}.py").write_bytes(content)
                real = os.path.realpath(file)
                copies[real] = copies[f"{scratch / MIRROR}{real}"] = str(copy)
            folder = journal.finish(scratch, _run(test, scratch, lifeline, copies, seconds), None)
        yield Recording(folder, verify=False), (scratch / MIRROR).exists()


@contextmanager
def new_scratch() -> Iterator[tuple[Path, int]]:
    """A folder apart from the test's own, which the test may clear; and a pipe that ends with it,
    so that what works there can end too."""
    with ExitStack() as stack:
        with _naming_full_disk("The temporary folder"):
            folder = tempfile.TemporaryDirectory("", "compare-accuracy-", None, True)
            journal.prepare(scratch := Path(stack.enter_context(folder)).resolve())
        for end in (pipe := os.pipe()):
            stack.callback(os.close, end)
        yield scratch, pipe[0]


@contextmanager
def _naming_full_disk(folder: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CompareError(
            f"{folder} cannot be written: {error.strerror}. Free some space, or run it from a "
            "writable folder."
        ) from error


def _run(
    test: Test,
    scratch: Path,
    lifeline: int,
    copies: Mapping[str, str] = {},
    seconds: float | None = None,
) -> str | None:
    """Says how the process ended, if that was not by the script's own will."""
    checks = test.checks_passes, test.compiles, test.chip
    orders = Orders(str(scratch), test.command, test.engine, lifeline, copies, *checks)
    words = [sys.executable, "-m", f"{__package__}.child", json.dumps(orders._asdict())]
    request, streams = None, {"stdout": test.output, "stderr": test.output}
    environment = dict(os.environ)
    if test.has_run_at is not None:
        shared = [str(cache)] if (cache := cache_folder()).is_dir() else []
        request = Request(words, str(scratch), shared, [lifeline], test.has_run_at)
        words = request.launch_words()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        environment |= {name: str(scratch / name) for name in _PYPTOS_FOLDERS}
    process = subprocess.Popen(  # type: ignore[call-overload]
        words, env=environment, pass_fds=[lifeline], start_new_session=bool(request), **streams
    )
    try:
        with _ending_on_signals():
            test.meanwhile()
            code = process.wait(seconds)
    except subprocess.TimeoutExpired:
        return f"The test took over {seconds:.0f} s."
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL) if request else process.kill()
        process.wait()
    if code == -signal.SIGINT:
        raise KeyboardInterrupt
    if request and (reason := request.refusal()):
        raise CompareError(reason)
    if message := (scratch / journal.ERROR_FILE).read_text(errors="replace").strip():
        raise CompareError(message)
    if not (scratch / FOLDER / EVENTS).exists():
        where = " in the sandbox" if request else ": see the message above"
        raise CompareError(f"The test could not be started ({_ending(code)}){where}.")
    return f"The test {_ending(code)}." if code else None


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
    """A CI timeout must not leave the script running."""
    numbers = (signal.SIGTERM, signal.SIGHUP)
    previous = [signal.signal(n, lambda number, frame: sys.exit(128 + number)) for n in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, previous, strict=True):
            signal.signal(number, handler)
