"""What a process had open before it entered the sandbox would still lead outside."""

import mmap
import os
import stat
from collections.abc import Collection
from contextlib import suppress
from ctypes import c_size_t, c_void_p
from pathlib import Path

from .syscalls import LIBC, checked

_MAP_FIXED = 0x10


def disarm(kept_files: Collection[int]) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {nowhere, *kept_files}:
        with suppress(FileNotFoundError):  # It was the listing's own.
            _replace(descriptor, os.readlink(f"/proc/self/fd/{descriptor}"), nowhere)
    os.close(nowhere)
    for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines():
        span, rights, offset, _, _, *name = line.split(maxsplit=5)
        if rights.startswith("rw") and rights.endswith("s"):
            start, end = (int(bound, 16) for bound in span.split("-"))
            _make_private(start, end - start, "".join(name), int(offset, 16))


def _replace(descriptor: int, path: str, nowhere: int) -> None:
    """A file that is being read is opened anew, as a fork shares its position too."""
    link, other = f"/proc/self/fd/{descriptor}", nowhere
    mode, is_readable = os.fstat(descriptor).st_mode, os.lstat(link).st_mode & stat.S_IRUSR
    with suppress(OSError):
        if stat.S_ISDIR(mode):
            other = os.open(path, os.O_RDONLY)
        elif stat.S_ISREG(mode) and is_readable and descriptor not in (1, 2):
            other = os.open(link, os.O_RDONLY)
            os.lseek(other, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    os.dup2(other, descriptor, os.get_inheritable(descriptor))
    if other != nowhere:
        os.close(other)


def _make_private(start: int, length: int, path: str, offset: int) -> None:
    """Of shared memory. What has no file any more can only be protected: a write ends us."""
    place = c_void_p(start), c_size_t(length)
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            rights, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
            if LIBC.mmap(*place, rights, flags, file.fileno(), c_size_t(offset)) != -1:
                return
    checked(LIBC.mprotect(*place, mmap.PROT_READ))
