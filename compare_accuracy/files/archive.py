"""Locates the members of the zip that `torch.save` writes.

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

from ..base.inputs import open_input
from ..errors import UnreadableError
from ..tensors.disk import DataFile

MAX_EXPANDED_BYTES = 16 << 30
_BLOCK = 1 << 20
_LOCAL_HEADER = struct.Struct("<4s22xHH")


class Member(NamedTuple):
    start: int
    size: int
    compressed: bool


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
        if len(pickles) != 1:
            raise UnreadableError(
                f"{path.name} is a zip archive, but not one from torch.save. Save it with that."
            )
        folder = pickles[0].removesuffix("data.pkl")
        self._entries = {entry.filename.removeprefix(folder): entry for entry in entries}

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
                return Member(start, entry.file_size, compressed)
        raise _damaged(self._path, "has a damaged zip directory")

    def read(self, name: str, limit: int) -> bytes:
        """At most `limit` bytes of a small member."""
        member = self.member(name)
        count = min(member.size, limit)
        if member.compressed:
            return b"".join(_inflate(self._path, self._file, member, count))
        self._file.seek(member.start)
        return self._file.read(count)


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


class CompressedMember(DataFile):
    """Expands a member into an unnamed temporary file, when it is first read."""

    def __init__(self, path: Path, member: Member, byte_count: int) -> None:
        super().__init__(path)
        self._member, self._byte_count = member, byte_count
        self._lock = threading.Lock()
        self._expanded: IO[bytes] | None = None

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
                expanded.writelines(_inflate(self.path, file, self._member, self._byte_count))
                expanded.flush()
            except OSError as error:
                raise UnreadableError(
                    f"{self.path.name} is compressed and cannot be expanded: {error.strerror}. "
                    "Set TMPDIR to a folder with room, or save it uncompressed."
                ) from error
        return expanded
