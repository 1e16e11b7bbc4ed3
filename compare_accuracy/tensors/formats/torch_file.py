"""Opens a file from `torch.save`, in the zip format or the old one, without torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import BinaryIO

from ...errors import ForeignDtypeError, UnreadableError
from ..disk import DataFile, OnDisk
from ..sources import Untyped
from ..tensor import Tensor
from .archive import MAX_EXPANDED_BYTES, Archive, open_member
from .inert_pickle import Pickle, PickledCall, PickleError, read_bounded, read_pickle
from .numpy_pickle import array_of, is_array
from .torch_pickle import (
    ForeignTensorError,
    NeedsTorchError,
    PickledTensor,
    SavedTensor,
    Storage,
    WrappedTensorError,
    describe,
    names_only_torch,
    only_tensor,
    storage_of,
    tensors_in,
)

ZIP_MAGIC = b"PK\3\4"
_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_SMALL = 1024
_REMEDY = "Save just the values, as a plain tensor: torch.save(tensor.detach().cpu(), path)."


def is_legacy(head: bytes) -> bool:
    return head.startswith(b"\x80") and _LEGACY_MAGIC in head[:32]


class TorchFile:
    """Valid only while `file` is open. The tensors that it gives outlive that."""

    def __init__(self, path: Path, file: BinaryIO, size: int) -> None:
        self._path, self._file, self._size = path, file, size
        self._small: bytes | None = None
        self._archive = Archive(path, file, size) if file.read(4) == ZIP_MAGIC else None
        with self._worded():
            if self._archive is None:
                self._pickle = _legacy(file)
            elif self._archive.is_from_torch:
                data, limit = read_bounded(partial(self._archive.read, "data.pkl"))
                self._small = data if len(data) < _SMALL else None
                self._pickle = _remembered(data) if self._small else read_pickle(data, limit)
            else:
                raise PickleError("is a zip archive, but not one from torch.save")
        self._after_value = file.tell()

    def only_tensor(self) -> Tensor | Untyped:
        with self._worded():
            if self._archive and self._small and (saved := _plain_tensor(self._small)):
                return self._in_archive(self._archive, saved)
            return self.open(only_tensor(self._pickle), is_alone=True)

    def contents(self) -> list[PickledTensor]:
        with self._worded():
            return tensors_in(self._pickle)

    def open(self, call: PickledCall, *, is_alone: bool) -> Tensor | Untyped:
        with self._worded():
            if is_array(call):
                return array_of(call, self._path.name)
            try:
                saved = describe(call.function, call.arguments)
            except NeedsTorchError as special:
                if not is_alone or not names_only_torch(self._pickle):
                    raise
                return self._load_with_torch(str(special))
            if self._archive:
                return self._in_archive(self._archive, saved)
            if saved.storage not in self._legacy_starts:
                raise PickleError("is cut short or damaged in its tensor's data")
            return _tensor(DataFile(self._path), self._legacy_starts[saved.storage], saved)

    @contextmanager
    def _worded(self) -> Iterator[None]:
        name = self._path.name
        try:
            yield
        except ForeignTensorError as error:
            raise ForeignDtypeError(f"{name} {error}. Cast it to the kernel's dtype.") from error
        except WrappedTensorError as error:
            raise UnreadableError(f"{name} {error}.") from error
        except PickleError as error:
            raise UnreadableError(f"{name} {error}. {_REMEDY}") from error

    def _load_with_torch(self, what: str) -> Tensor:
        if self._archive and self._archive.expanded_size() > max(self._size, MAX_EXPANDED_BYTES):
            raise PickleError(f"expands to over {MAX_EXPANDED_BYTES >> 30} GiB")
        from .torch_fallback import load_with_torch

        return load_with_torch(self._path, what)

    def _in_archive(self, archive: Archive, saved: SavedTensor) -> OnDisk:
        order = archive.read("byteorder", 16) if "byteorder" in archive else b"little"
        if order not in (b"little", b"big"):
            raise PickleError("has a damaged byte order")
        member = archive.member(f"data/{saved.storage.key}")
        if member.size < (needed := saved.storage.byte_count):
            raise PickleError(f"has {member.size} bytes of data, but needs {needed}")
        return _tensor(*open_member(self._path, member), saved, order == b"big")

    @cached_property
    def _legacy_starts(self) -> dict[Storage, int]:
        """A list of keys follows the value; then each storage, after its element count."""
        file, starts = self._file, {}
        file.seek(self._after_value)
        storages = {storage.key: storage for storage in map(storage_of, self._pickle.references)}
        keys = _next_pickle(file).value
        for key in keys if isinstance(keys, list) else ():
            storage = storages.get(key) if isinstance(key, str) else None
            count = int.from_bytes(file.read(8), "little")
            room = self._size - file.tell()
            if storage is None or not count * storage.width == storage.byte_count <= room:
                break
            starts[storage] = file.tell()
            file.seek(storage.byte_count, 1)
        return starts


# Goldens of one dtype and shape have the same pickle.
_remembered = lru_cache(maxsize=64)(read_pickle)


def _tensor(source: DataFile, start: int, saved: SavedTensor, big_endian: bool = False) -> OnDisk:
    start += saved.offset * saved.dtype.stored.itemsize
    return OnDisk(source, start, saved.dtype, saved.shape, saved.strides, big_endian, saved.negated)


def _next_pickle(file: BinaryIO) -> Pickle:
    start = file.tell()

    def read(count: int) -> bytes:
        file.seek(start)
        return file.read(count)

    pickle = read_pickle(*read_bounded(read))
    file.seek(start + pickle.size)
    return pickle


def _legacy(file: BinaryIO) -> Pickle:
    """The value, with the names of all five pickles. Leaves the file after the value."""
    file.seek(0)
    *preamble, value = (_next_pickle(file) for _ in range(4))  # magic, version, system, value
    after_value = file.tell()
    others = [*preamble, _next_pickle(file)]
    file.seek(after_value)
    return value._replace(names=[name for pickle in (value, *others) for name in pickle.names])


@lru_cache(maxsize=64)
def _plain_tensor(data: bytes) -> SavedTensor | None:
    call = only_tensor(_remembered(data))
    try:
        return None if is_array(call) else describe(call.function, call.arguments)
    except NeedsTorchError:
        return None
