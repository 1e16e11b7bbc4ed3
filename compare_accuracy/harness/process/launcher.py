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
from typing import NamedTuple, TypeAlias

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


BegunRun: TypeAlias = Callable[[], tuple[Recording, bool]]
"""Waits for its end. Also says whether it could write only to a stand-in for its project."""
WaitingRun: TypeAlias = Callable[[Mapping[str, bytes]], BegunRun]
"""Begins the test as if these files had these contents."""


class Orders(NamedTuple):
    """For the process that runs the script."""

    scratch: str
    command: Sequence[str]
    engine: str
    lifeline: int
    is_patched: bool = False
    """If so, it waits for its standard input to name the patched copies of files, in JSON."""
    checks_passes: bool = False
    compiles: bool = True
    chip: str | None = None


@contextmanager
def recorded(test: Test) -> Iterator[Recording]:
    """The recording stays in its run."""
    _check(test.command)
    check_installed()
    with new_scratch() as (scratch, lifeline):
        with _started(test, scratch, lifeline) as wait:
            ending = wait(None)
        with _naming_full_disk(root := output_root()):
            folder = journal.finish(scratch, ending, root.absolute())
        yield Recording(folder, verify=False, private=scratch / journal.PRIVATE)


@contextmanager
def further_run(test: Test, seconds: float) -> Iterator[WaitingRun]:
    """Its process loads torch at once, and then waits to be called for. Nothing of it stays."""
    with ExitStack() as stack:
        scratch, lifeline = stack.enter_context(new_scratch())
        reader, writer = map(stack.enter_context, map(open, os.pipe(), ("rb", "wb")))
        wait = stack.enter_context(_started(test, scratch, lifeline, reader.fileno()))

        def begin(contents: Mapping[str, bytes]) -> BegunRun:
            copies = {}
            with _naming_full_disk(scratch):
                for number, (file, content) in enumerate(contents.items()):
                    (copy := scratch / f"patched-{number}.py").write_bytes(content)
                    real = os.path.realpath(file)
                    copies[real] = copies[f"{scratch / MIRROR}{real}"] = str(copy)
                with writer:
                    writer.write(json.dumps(copies).encode())
            return finish

        def finish() -> tuple[Recording, bool]:
            with _naming_full_disk(scratch):
                folder = journal.finish(scratch, wait(seconds), None)
            return Recording(folder, verify=False), (scratch / MIRROR).exists()

        yield begin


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


@contextmanager
def _started(
    test: Test, scratch: Path, lifeline: int, patches: int | None = None
) -> Iterator[Callable[[float | None], str | None]]:
    """Gives a function that waits for at most so many seconds, and says how the process ended, if
    that was not by the script's own will. `patches` is the pipe that names the patched copies."""
    checks, is_patched = (test.checks_passes, test.compiles, test.chip), patches is not None
    orders = Orders(str(scratch), test.command, test.engine, lifeline, is_patched, *checks)
    words = [sys.executable, "-m", f"{__package__}.child", json.dumps(orders._asdict())]
    request, streams = None, {"stdout": test.output, "stderr": test.output}
    environment = dict(os.environ)
    if test.has_run_at is not None:
        shared = [str(cache)] if (cache := cache_folder()).is_dir() else []
        request = Request(words, str(scratch), shared, [lifeline, 0], test.has_run_at)
        words = request.launch_words()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        streams |= {"stdin": patches} if is_patched else {}
        environment |= {name: str(scratch / name) for name in _PYPTOS_FOLDERS}
    process = subprocess.Popen(  # type: ignore[call-overload]
        words, env=environment, pass_fds=[lifeline], start_new_session=bool(request), **streams
    )

    def wait(seconds: float | None) -> str | None:
        try:
            with _ending_on_signals():
                test.meanwhile()
                code = process.wait(seconds)
        except subprocess.TimeoutExpired:
            return f"The test took over {seconds:.0f} s."
        finally:
            stack.close()
        return _outcome(code, scratch, request)

    with ExitStack() as stack:
        stack.callback(_kill, process, has_group=bool(request))
        yield wait


def _kill(process: "subprocess.Popen[bytes]", *, has_group: bool) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL) if has_group else process.kill()
    process.wait()


def _outcome(code: int, scratch: Path, request: Request | None) -> str | None:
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
