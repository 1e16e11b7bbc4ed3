"""A private view of the file system, in which writes go to a layer that is thrown away."""

import errno
import fcntl
import os
import posix
import re
import socket
import struct
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from ctypes import c_ulong
from pathlib import Path

from .lifeline import fork
from .syscalls import LIBC, checked

_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 1 << 5, 1 << 12, 1 << 14, 1 << 18
_LOCKED_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_CAPABILITIES_VERSION = 0x20080522
_SYSTEM_FOLDERS = ("proc", "sys", "dev", "run", "boot", "etc", "usr")


def refusal(scratch: Path, shared: Sequence[Path]) -> str | None:
    """Why `enter` would fail. A fork finds out, as a process cannot undo half of it."""
    answers, asked = os.pipe()
    if not (process := fork()):
        try:
            enter(scratch, shared)
            os.write(asked, b"ok")
        except OSError as error:
            os.write(asked, str(error.strerror).encode())
        finally:
            posix._exit(0)
    os.close(asked)
    with open(answers) as pipe:
        answer = pipe.read()
    with suppress(ChildProcessError):
        os.waitpid(process, 0)
    return None if answer == "ok" else answer or "the attempt was killed"


def enter(scratch: Path, shared: Sequence[Path]) -> None:
    layered = _layered_folders(_mount_points())  # A user namespace hides who owns them.
    is_privileged = _unshare()
    _mount(None, "/", None, _RECURSIVE | _PRIVATE)
    points = _mount_points()
    layers, kept = Path(tempfile.mkdtemp(dir=scratch)), [p.resolve() for p in (scratch, *shared)]
    real = {path: os.open(path, os.O_PATH) for path in (*layered, *kept)}
    covered = _cover(layered, real, layers, is_privileged)
    for folder in kept:
        _mount(_through(real[folder]), folder, None, _BIND)
    for point in points.difference(covered, kept):
        _make_read_only(point)
    for descriptor in real.values():
        os.close(descriptor)
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    if os.geteuid():  # A new user namespace lets us override the modes of our own files.
        checked(LIBC.capset(struct.pack("Ii", _CAPABILITIES_VERSION, 0), bytes(24)))


def _unshare() -> bool:
    """Says whether that needed no user namespace."""
    if LIBC.unshare(_NEW_MOUNTS | _NEW_NETWORK) == 0:
        return True
    user, group = os.geteuid(), os.getegid()
    checked(LIBC.unshare(_NEW_USERS | _NEW_MOUNTS | _NEW_NETWORK))
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        Path("/proc/self", name).write_text(text)
    return False


def _mount_points() -> set[Path]:
    lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    names = (re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), n.split()[4]) for n in lines)
    return {Path(os.fsdecode(name)) for name in names}


def _layered_folders(points: Collection[Path]) -> list[Path]:
    """Where a test may write, the outermost first. A layer cannot hold another mount."""
    with_mounts = {parent for point in points for parent in point.parents}

    def roots(place: Path) -> Iterator[Path]:
        chain = [f for f in (*reversed(place.parents), place) if f not in with_mounts]
        yield from chain[:1]
        # Below a layer's root, only our own folders can be copied up in a user namespace.
        yield from [f for f in chain if not _is_ours(f)][-1:]

    places = [Path.cwd(), Path("~").expanduser(), Path("/var/tmp"), Path("/dev/shm")]
    places += [Path(tempfile.gettempdir()), *Path("/").iterdir(), *points]
    real = {place.resolve() for place in places if os.path.isdir(place)}
    wanted = (p for p in real if p in places[:4] or {*p.parts[1:2]}.isdisjoint(_SYSTEM_FOLDERS))
    return sorted({root for place in wanted for root in roots(place)})


def _is_ours(folder: Path) -> bool:
    status = folder.stat()
    return (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())


def _cover(
    folders: Sequence[Path], real: dict[Path, int], layers: Path, is_privileged: bool
) -> list[Path]:
    """Gives the folders that took a layer. The others will be read-only."""
    options = "" if is_privileged else ",userxattr"
    probe = layers / "probe"
    probe.mkdir()
    try:
        _overlay(probe, str(probe), str(layers / "probe-layer"), options)
    except OSError:  # The scratch folder may itself lie on an overlay, as in a container.
        _mount("tmpfs", layers, "tmpfs", 0)
    covered, descriptor = [], os.open(layers, os.O_PATH)
    for number, folder in enumerate(folders):
        with suppress(OSError):
            _overlay(folder, _through(real[folder]), f"{_through(descriptor)}/{number}", options)
            covered.append(folder)
    os.close(descriptor)
    if not covered:
        raise OSError(errno.ENODEV, "no overlay can be mounted")
    return covered


def _overlay(folder: Path, lower: str, layer: str, options: str) -> None:
    os.makedirs(f"{layer}/upper")
    os.mkdir(f"{layer}/work")
    # It becomes ours, so it gets the rights that we have to the folder.
    os.chmod(f"{layer}/upper", 0o755 if os.access(lower, os.W_OK) else 0o555)
    places = f"lowerdir={lower},upperdir={layer}/upper,workdir={layer}/work"
    _mount("overlay", folder, "overlay", 0, places + options)


def _make_read_only(point: Path) -> None:
    try:
        flags = os.statvfs(point).f_flag
    except OSError:
        return  # No path leads to it.
    if not flags & os.ST_RDONLY:
        try:
            _mount(None, point, None, _REMOUNT | _BIND | _READ_ONLY | flags & _LOCKED_FLAGS)
        except OSError as error:
            if error.errno != errno.EINVAL:  # Another mount hides it.
                raise


def _through(descriptor: int) -> str:
    """A path to what was opened, whatever has been mounted over it since."""
    return f"/proc/self/fd/{descriptor}"


def _mount(
    source: str | None, target: str | Path, kind: str | None, flags: int, options: str = ""
) -> None:
    source_bytes, kind_bytes = (name and name.encode() for name in (source, kind))
    given = source_bytes, os.fsencode(target), kind_bytes, c_ulong(flags), os.fsencode(options)
    checked(LIBC.mount(*given))
