"""Writes to the terminal or a pipe. rich is imported only for a terminal, as it is slow to load."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TextIO

from ..base import progress
from ..render.page import Page
from ..render.text import PLAIN_WIDTH

if TYPE_CHECKING:
    from rich.progress import Progress

_PROGRESS_DELAY = 0.5
_PHASES = {
    "matching": "Finding the ops in the reference",
    "repairing": "Trying edits",
    "iterations": "Running the kernel",
    "trying": "Running the test with a patch",
}


def show(write: Callable[[Page], object], stream: TextIO | None) -> None:
    """Have `write` fill a page that fits the stream, and print it."""
    if stream is None:
        return
    page = Page(_width(stream), stream.encoding or "utf-8")
    write(page)
    wants_colour = stream.isatty() or os.environ.get("FORCE_COLOR")
    text = _styled(page, stream) if wants_colour and not os.environ.get("NO_COLOR") else page.text()
    with suppress(OSError):  # The exit code and the log still tell.
        write_bytes(text.encode(stream.encoding or "utf-8"), stream)


def show_lines(lines: list[str], stream: TextIO | None) -> None:
    """Unwrapped, for editors and other programs to read."""
    show(lambda page: page.lines.extend([page.span(line)] for line in lines), stream)


def write_bytes(content: bytes, stream: TextIO) -> None:
    """A reader that has gone, such as `head`, is no error."""
    try:
        stream.buffer.write(content)
        stream.buffer.flush()
    except OSError as error:
        discard(stream)
        if not isinstance(error, BrokenPipeError):
            raise


def discard(stream: TextIO) -> None:
    """Python flushes once more as it exits, and a failure then would change the exit code."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _width(stream: TextIO) -> int:
    columns = os.environ.get("COLUMNS", "")
    if columns.isdecimal() and int(columns):
        return int(columns)
    with suppress(OSError, ValueError):
        return os.get_terminal_size(stream.fileno()).columns or PLAIN_WIDTH
    return PLAIN_WIDTH


def _styled(page: Page, stream: TextIO) -> str:
    from rich.console import Console
    from rich.segment import Segment, Segments
    from rich.style import Style

    segments = []
    for line in page.lines:
        segments += [Segment(text, Style.parse(style) if style else None) for text, style in line]
        segments.append(Segment.line())
    console = Console(file=stream)
    with console.capture() as capture:
        console.print(Segments(segments), crop=False, end="")
    return capture.get()


@contextmanager
def progress_bar(stream: TextIO | None) -> Iterator[None]:
    """Shown in a terminal only, once the work has proved long."""
    if stream is None or not stream.isatty():
        yield
        return
    bar: Progress | None = None
    started, checkpoint, count = time.monotonic(), 0, 1

    def listen(level: progress.Level, done: int, total: int) -> None:
        nonlocal bar, checkpoint, count
        if level == "checkpoints":
            checkpoint, count = done, total
        if bar is None and time.monotonic() - started > _PROGRESS_DELAY:
            bar = _started_bar(stream)
        if bar is None:
            return
        if level in _PHASES:
            bar.update(bar.task_ids[0], completed=done / max(total, 1), description=_PHASES[level])
        else:
            within = done / total if level == "elements" else 0
            label = f"Comparing {checkpoint + 1} of {count}"
            bar.update(bar.task_ids[0], completed=(checkpoint + within) / count, description=label)

    try:
        with progress.listening(listen):
            yield
    finally:
        if bar is not None:
            bar.stop()


def _started_bar(stream: TextIO) -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn

    columns = ("{task.description}", BarColumn(), TaskProgressColumn())
    bar = Progress(*columns, console=Console(file=stream), transient=True)
    bar.add_task("", total=1)
    bar.start()
    return bar
