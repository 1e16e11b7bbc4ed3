"""Keeps PyPTO's calculator library, which PyPTO would compile anew in every process."""

import ctypes
import hashlib
import logging
import os
import platform
import stat
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from filelock import FileLock

from ...base.atomic import replacing
from ...base.cache import cache_folder

Build = Callable[[], bytes]
"""Has PyPTO compile and load the library, and gives its file's content."""


def key_of(builds: Iterable[str], sources: Iterable[Path]) -> str:
    digest = hashlib.sha256("\0".join([*builds, platform.machine()]).encode())
    for path in sorted(sources):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:32]


def load(key: str, build: Build) -> None:
    folder = cache_folder()
    if not _is_private(folder):
        _say(f"{folder} cannot be made private, so PyPTO's calculator is compiled, but not kept.")
        build()
        return
    library, digest = folder / f"calculator-{key}.so", folder / f"calculator-{key}.sha256"
    logging.getLogger("filelock").setLevel(logging.INFO)  # PyPTO turns all debug logs on.
    with FileLock(folder / f"calculator-{key}.lock"):
        try:
            if _digest(library.read_bytes()) == digest.read_bytes():
                ctypes.CDLL(str(library), mode=ctypes.RTLD_GLOBAL)
                return
        except OSError:
            pass  # It is not there yet, or it is damaged.
        _say("Compiling PyPTO's calculator. This takes about a minute, and only this once.")
        content = build()
        try:
            for path, data in ((library, content), (digest, _digest(content))):
                with replacing(path) as file:
                    file.write(data)
        except OSError as error:
            _say(f"It cannot be kept in {folder}: {error.strerror}.")


def _is_private(folder: Path) -> bool:
    """Whoever can write to it can run code as this user."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            return False
        folder.chmod(0o700)
    except OSError:
        return False
    return os.access(folder, os.W_OK)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def _say(text: str) -> None:
    print(f"compare-accuracy: {text}", file=sys.stderr, flush=True)
