"""Where namespaces are refused, Landlock makes each write outside a few folders fail."""

import errno
import os
import socket
import struct
from collections.abc import Iterator, Sequence
from ctypes import c_long
from pathlib import Path

from .syscalls import LIBC, METADATA_CALLS, answer_calls, checked, forbid_new_privileges

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _BENEATH = 1
_WRITE, _REMOVE_AND_MAKE, _MOVE, _TRUNCATE = 1 << 1, 0x1FF << 4, 1 << 13, 1 << 14
_SHARED_MEMORY = Path("/dev/shm")


def enter(writable: Sequence[Path]) -> None:
    version = _call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    rights = _WRITE | _REMOVE_AND_MAKE | _MOVE * (version >= 2) | _TRUNCATE * (version >= 3)
    ruleset = _call(_CREATE_RULESET, struct.pack("Q", rights), 8, 0)
    for path in (*writable, *_system_paths()):
        allowed = rights if path.is_dir() else rights & (_WRITE | _TRUNCATE)
        descriptor = os.open(path, os.O_PATH)
        _call(_ADD_RULE, ruleset, _BENEATH, struct.pack("=Qi", allowed, descriptor), 0)
        os.close(descriptor)
    forbid_new_privileges()
    _call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
    # Landlock guards neither a file's mode and times, nor before Linux 6.2 its length.
    answers = dict.fromkeys(METADATA_CALLS, 0) | {"truncate": errno.EACCES}
    answer_calls(answers, (socket.AF_INET, socket.AF_INET6))


def _system_paths() -> Iterator[Path]:
    """Devices; and the folder of multiprocessing's locks, unless files are kept in it."""
    yield from (path for path in Path("/dev").iterdir() if path.is_char_device())
    if _SHARED_MEMORY.is_dir() and all(n.startswith("sem.") for n in os.listdir(_SHARED_MEMORY)):
        yield _SHARED_MEMORY


def _call(*arguments: int | bytes | None) -> int:
    return checked(LIBC.syscall(*(c_long(a) if isinstance(a, int) else a for a in arguments)))
