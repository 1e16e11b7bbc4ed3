"""Writes a file whole or not at all, where the file system allows that."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path, *, wait_for_reader: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended without an error."""
    if _is_stream(path):
        # A device or a pipe cannot be replaced, and a folder gives the right error.
        flags = os.O_WRONLY | os.O_APPEND | (0 if wait_for_reader else os.O_NONBLOCK)
        with open(os.open(path, flags), "wb") as file:
            os.set_blocking(file.fileno(), True)
            yield file
        return

    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".compare-accuracy-{os.urandom(6).hex()}")
    try:
        created = temporary.open("xb")
    except OSError:
        if not os.path.isfile(path):
            raise
        # The folder is read-only, but the file may not be.
        with path.open("wb") as file:
            yield file
        return
    try:
        with created:
            yield created
        if target.exists():
            temporary.chmod(target.stat().st_mode & 0o777)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def invalidate(path: Path) -> None:
    """Empty a file, which needs neither room on the disk nor the right to change its folder."""
    if os.path.isfile(path) and not _is_stream(path):
        try:
            os.truncate(path, 0)
        except OSError:
            with suppress(OSError):  # Writing it will fail too, and say why.
                path.unlink()


def _is_stream(path: Path) -> bool:
    """Anything but a plain file; or the file that our own output goes to, as /dev/stdout can be."""
    try:
        status = os.stat(path)
    except OSError:
        return False
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(status, os.fstat(descriptor)):
                return True
    return not stat.S_ISREG(status.st_mode)
