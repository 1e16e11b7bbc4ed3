"""Calls of Linux that Python does not offer, and a filter that answers calls in its place."""

import ctypes
import errno
import os
import platform
import struct
from collections.abc import Iterable, Mapping

LIBC = ctypes.CDLL(None, use_errno=True)

_SET_SECCOMP, _SET_NO_NEW_PRIVILEGES, _FILTER = 22, 38, 2
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
"""Offsets in what a filter is given."""
_MACHINES = ("x86_64", "aarch64")
_AUDIT_CODES = (0xC000003E, 0xC00000B7)
_NUMBERS: dict[str, tuple[int | None, int | None]] = {
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "lchown": (94, None),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
    "utimensat": (280, 88),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "setxattrat": (463, 463),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    "removexattrat": (466, 466),
    "truncate": (76, 45),
    "kill": (62, 129),
    "pidfd_send_signal": (424, 424),
    "socket": (41, 198),
}
METADATA_CALLS = tuple(
    n for n in _NUMBERS if any(w in n for w in ("chm", "chown", "time", "xattr"))
)


def checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result


def forbid_new_privileges() -> None:
    checked(LIBC.prctl(_SET_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))


def answer_calls(answers: Mapping[str, int], refused_families: Iterable[int] = ()) -> None:
    """Each named call does nothing, and gives its error number, or success for 0.

    Sockets of the `refused_families` cannot be made.
    """
    if platform.machine() not in _MACHINES:
        raise OSError(errno.ENOSYS, f"not known on {platform.machine()}")
    machine = _MACHINES.index(platform.machine())
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_JUMP_IF_EQUAL, 1, 0, _AUDIT_CODES[machine]),
        (_RETURN, 0, 0, _FAIL_WITH | errno.ENOSYS),
        (_LOAD, 0, 0, _NUMBER),
    ]
    for name, answer in answers.items():
        if (number := _NUMBERS[name][machine]) is not None:
            program += [(_JUMP_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _FAIL_WITH | answer)]
    program += [
        (_JUMP_IF_EQUAL, 1, 0, _NUMBERS["socket"][machine] or 0),
        (_RETURN, 0, 0, _ALLOW),
        (_LOAD, 0, 0, _FIRST_ARGUMENT),
    ]
    for family in refused_families:
        program += [(_JUMP_IF_EQUAL, 0, 1, family), (_RETURN, 0, 0, _FAIL_WITH | errno.EACCES)]
    program.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    forbid_new_privileges()
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    checked(LIBC.prctl(_SET_SECCOMP, ctypes.c_ulong(_FILTER), header))
