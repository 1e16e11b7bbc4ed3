"""Locates the members of a zip, as `torch.save` and `numpy.savez` write it.

zipfile only lists them: its own reader would refuse a good file that has no checksums.
"""

import struct
import threading
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple

from ...base.inputs import open_input
from ...errors import UnreadableError
from ..disk import DataFile

MAX_EXPANDED_BYTES = 16 << 30
_BLOCK = 1 << 20
_LOCAL_HEADER = struct.Struct("<4s22xHH")


class Member(NamedTuple):
    start: int
    size: int
    compressed: bool
    checksum: int
    """0 if it was left out."""


def _damaged(path: Path, how: str) -> UnreadableError:
    return UnreadableError(
        f"{path.name} {how}. Saving or copying it may have been cut short: save it again."
    )


class Archive:
    def __init__(self, path: Path, file: BinaryIO, size: int) -> None:
        self._path, self._file, self._size = path, file, size
        try:
            entries = zipfile.ZipFile(file).infolist()
        except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError) as error:
            raise _damaged(path, "is not a whole zip archive") from error
        pickles = [e.filename for e in entries if e.filename.rpartition("/")[2] == "data.pkl"]
        self.is_from_torch = len(pickles) == 1
        folder = pickles[0].removesuffix("data.pkl") if self.is_from_torch else ""
        self._entries = {entry.filename.removeprefix(folder): entry for entry in entries}

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def expanded_size(self) -> int:
        return sum(entry.file_size for entry in self._entries.values())

    def member(self, name: str) -> Member:
        if (entry := self._entries.get(name)) is None:
            raise _damaged(self._path, "lacks its tensor's data")
        compressed = entry.compress_type == zipfile.ZIP_DEFLATED
        if entry.flag_bits & 1 or not (compressed or entry.compress_type == zipfile.ZIP_STORED):
            raise UnreadableError(
                f"{self._path.name} is encrypted, or compressed in a way that torch does not "
                "use. Save it again with torch.save."
            )
        if compressed and entry.file_size > MAX_EXPANDED_BYTES:
            raise UnreadableError(
                f"{self._path.name} would expand to {entry.file_size} bytes, over the limit of "
                f"{MAX_EXPANDED_BYTES >> 30} GiB. Save it uncompressed, as torch.save does."
            )
        if 0 <= entry.header_offset <= self._size - _LOCAL_HEADER.size:
            self._file.seek(entry.header_offset)
            magic, *lengths = _LOCAL_HEADER.unpack(self._file.read(_LOCAL_HEADER.size))
            start = self._file.tell() + sum(lengths)
            stored_size = entry.compress_size if compressed else entry.file_size
            if magic == b"PK\3\4" and start + stored_size <= self._size:
                return Member(start, entry.file_size, compressed, entry.CRC)
        raise _damaged(self._path, "has a damaged zip directory")

    def read(self, name: str, limit: int) -> bytes:
        """At most `limit` bytes of a small member."""
        return read_member(self._path, self._file, self.member(name), limit)


def read_member(path: Path, file: BinaryIO, member: Member, limit: int) -> bytes:
    count = min(member.size, limit)
    if member.compressed:
        return b"".join(_inflate(path, file, member, count))
    file.seek(member.start)
    return file.read(count)


def _inflate(path: Path, file: BinaryIO, member: Member, count: int) -> Iterator[bytes]:
    """The first `count` bytes, in blocks, however much more the stream may hold."""
    file.seek(member.start)
    stream = zlib.decompressobj(-zlib.MAX_WBITS)
    while count > 0:
        compressed = stream.unconsumed_tail or file.read(_BLOCK)
        try:
            block = stream.decompress(compressed, min(count, _BLOCK))
        except zlib.error as error:
            raise _damaged(path, "has damaged compressed data") from error
        if not block and (stream.eof or not compressed):
            raise _damaged(path, "has too little compressed data")
        count -= len(block)
        yield block


def open_member(path: Path, member: Member) -> tuple[DataFile, int]:
    """The member's bytes, and where in them it starts."""
    if member.compressed:
        return _CompressedMember(path, member), 0
    return _StoredMember(path, member), member.start


class _StoredMember(DataFile):
    def __init__(self, path: Path, member: Member) -> None:
        super().__init__(path)
        self._member, self.identity = member, (path, member.start)

    def check_intact(self) -> None:
        if not self._member.checksum:
            return
        checksum = 0
        with open_input(self.path) as file:
            for block in self._blocks(file):
                checksum = zlib.crc32(block, checksum)
        if checksum != self._member.checksum:
            raise _damaged(
                self.path, "is damaged: its data does not have the checksum it was saved with"
            )

    def _blocks(self, file: BinaryIO) -> Iterator[bytes]:
        file.seek(self._member.start)
        for done in range(0, self._member.size, _BLOCK):
            yield file.read(min(_BLOCK, self._member.size - done))


class _CompressedMember(_StoredMember):
    """Expands into an unnamed temporary file, when it is first read."""

    def __init__(self, path: Path, member: Member) -> None:
        super().__init__(path, member)
        self._lock = threading.Lock()
        self._expanded: IO[bytes] | None = None

    def _blocks(self, file: BinaryIO) -> Iterator[bytes]:
        return _inflate(self.path, file, self._member, self._member.size)

    @contextmanager
    def descriptor(self) -> Iterator[int]:
        with self._lock:
            self._expanded = self._expanded or self._expand()
        yield self._expanded.fileno()

    def _expand(self) -> IO[bytes]:
        import tempfile

        with open_input(self.path) as file:
            try:
                expanded = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as we do)
                weakref.finalize(self, expanded.close)
                expanded.writelines(self._blocks(file))
                expanded.flush()
            except OSError as error:
                raise UnreadableError(
                    f"{self.path.name} is compressed and cannot be expanded: {error.strerror}. "
                    "Set TMPDIR to a folder with room, or save it uncompressed."
                ) from error
        return expanded
