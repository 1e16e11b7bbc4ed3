"""Opens input files, and turns any failure to read one into an UnreadableError."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ..errors import UnreadableError


@contextmanager
def open_descriptor(path: Path) -> Iterator[int]:
    try:
        # Without O_NONBLOCK, opening a named pipe would wait for ever.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise UnreadableError(f"{path.name} is not a regular file. Save it again.")
            yield descriptor
        finally:
            os.close(descriptor)
    except OSError as error:
        raise UnreadableError(
            f"{path.name} cannot be read: {error.strerror or error}. "
            "Check that the file is there and that you may read it."
        ) from error


@contextmanager
def open_input(path: Path) -> Iterator[BinaryIO]:
    with open_descriptor(path) as descriptor, open(descriptor, "rb", 8192, closefd=False) as file:
        yield file
