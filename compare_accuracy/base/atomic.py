"""Writes a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended without an error."""
    if path.exists() and (not path.is_file() or str(path).startswith(("/dev/", "/proc/"))):
        # A device or a pipe cannot be replaced, and a folder gives the right error.
        with path.open("ab") as file:
            yield file
        return

    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".compare-accuracy-{os.urandom(6).hex()}")
    try:
        with temporary.open("xb") as file:
            yield file
        if target.exists():
            temporary.chmod(target.stat().st_mode & 0o777)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
