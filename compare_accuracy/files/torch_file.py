"""Opens a file from `torch.save`, in the zip format or the old one, without torch."""

from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from ..errors import UnreadableError
from ..tensors.disk import DataFile, OnDisk
from ..tensors.tensor import Tensor
from .archive import MAX_EXPANDED_BYTES, Archive, CompressedMember
from .inert_pickle import MAX_BYTES, Pickle, PickleError, read_pickle
from .torch_pickle import NeedsTorchError, SavedTensor, names_only_torch, only_tensor, storage_of

ZIP_MAGIC = b"PK\3\4"
_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_REMEDY = "Save just the values, as a plain tensor: torch.save(tensor.detach().cpu(), path)."


def is_legacy(head: bytes) -> bool:
    return head.startswith(b"\x80") and _LEGACY_MAGIC in head[:32]


def open_torch_file(path: Path, file: BinaryIO, size: int) -> Tensor:
    try:
        archive = Archive(path, file, size) if file.read(4) == ZIP_MAGIC else None
        if archive:
            data = archive.read("data.pkl", MAX_BYTES + 1)
            pickle, saved = (_remembered if len(data) < 1024 else _read)(data)
        else:
            pickle, saved = _with_tensor(_legacy(file))
        if isinstance(saved, NeedsTorchError):
            if archive and archive.expanded_size() > max(size, MAX_EXPANDED_BYTES):
                raise PickleError(f"expands to over {MAX_EXPANDED_BYTES >> 30} GiB")
            from .torch_fallback import load_with_torch

            return load_with_torch(path, str(saved))
        if archive:
            return _in_archive(path, archive, saved)
        return _tensor(DataFile(path), _legacy_start(file, size, pickle, saved), saved)
    except PickleError as error:
        raise UnreadableError(f"{path.name} {error}. {_REMEDY}") from error


def _with_tensor(pickle: Pickle) -> tuple[Pickle, SavedTensor | NeedsTorchError]:
    try:
        return pickle, only_tensor(pickle)
    except NeedsTorchError as special:
        if not names_only_torch(pickle):
            raise
        return pickle, special


def _read(data: bytes) -> tuple[Pickle, SavedTensor | NeedsTorchError]:
    return _with_tensor(read_pickle(data))


# Goldens of one dtype and shape have the same pickle.
_remembered = lru_cache(maxsize=64)(_read)


def _tensor(source: DataFile, start: int, saved: SavedTensor, big_endian: bool = False) -> OnDisk:
    start += saved.offset * saved.dtype.stored.itemsize
    return OnDisk(source, start, saved.dtype, saved.shape, saved.strides, big_endian, saved.negated)


def _in_archive(path: Path, archive: Archive, saved: SavedTensor) -> OnDisk:
    order = archive.read("byteorder", 16) if "byteorder" in archive else b"little"
    if order not in (b"little", b"big"):
        raise PickleError("has a damaged byte order")
    member = archive.member(f"data/{saved.storage.key}")
    if member.size < saved.storage.byte_count:
        raise PickleError(f"has {member.size} bytes of data, but needs {saved.storage.byte_count}")
    if member.compressed:
        return _tensor(CompressedMember(path, member, saved.end), 0, saved, order == b"big")
    return _tensor(DataFile(path), member.start, saved, order == b"big")


def _next_pickle(file: BinaryIO) -> Pickle:
    start = file.tell()
    pickle = read_pickle(file.read(MAX_BYTES + 1))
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


def _legacy_start(file: BinaryIO, size: int, pickle: Pickle, saved: SavedTensor) -> int:
    """A list of keys follows the value; then each storage, after its element count."""
    storages = {storage.key: storage for storage in map(storage_of, pickle.references)}
    keys = _next_pickle(file).value
    for key in keys if isinstance(keys, list) else ():
        storage = storages.get(key) if isinstance(key, str) else None
        count = int.from_bytes(file.read(8), "little")
        if storage is None or not count * storage.width == storage.byte_count <= size - file.tell():
            break
        if storage == saved.storage:
            return file.tell()
        file.seek(storage.byte_count, 1)
    raise PickleError("is cut short or damaged in its tensor's data")
