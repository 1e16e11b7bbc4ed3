"""The exceptions that a user can meet."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


class CompareError(Exception):
    """Something that the user can put right. The message says what, and how."""


class UsageError(CompareError, ValueError):
    """An argument or a setting is wrong."""


class UnreadableError(CompareError):
    """A file cannot be read as what it should be."""


@contextmanager
def open_input(path: Path) -> Iterator[BinaryIO]:
    """Open a file for reading, and turn any failure to read it into an UnreadableError."""
    try:
        # Opening a named pipe would wait for ever.
        if not path.is_file() and path.exists():
            raise UnreadableError(f"{path.name} is not a regular file. Save it again.")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise UnreadableError(
            f"{path.name} cannot be read: {error.strerror or error}. "
            "Check that the file is there and that you may read it."
        ) from error
