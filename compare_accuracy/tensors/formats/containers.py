"""Lists the tensors in a file that may hold several, each by its key."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ...base.inputs import open_input
from ...errors import UnreadableError
from ..sources import Entry, Opened, Ready, Unreadable
from .archive import Archive, open_member, read_member
from .npy import MAX_HEADER, open_npy
from .reader import LFS_MAGIC, FileEntry, is_from_torch
from .safetensors import Safetensors
from .torch_file import TorchFile

SUFFIXES = (".pt", ".pth", ".bin", ".npy", ".npz", ".safetensors")


class _Member(Entry):
    def __init__(self, path: Path, opener: Callable[[], Opened]) -> None:
        self.path, self._opener = path, opener

    def open(self) -> Opened:
        return self._opener()


def entries_in(path: Path) -> dict[str, Entry]:
    """A file that is just one tensor has it under the key ""."""
    with open_input(path) as file:
        head, size = file.read(512), os.fstat(file.fileno()).st_size
        file.seek(0)
        if path.suffix == ".safetensors" and not head.startswith(LFS_MAGIC):
            tensors = Safetensors(path, file, size)
            return {key: _Member(path, partial(tensors.open, key)) for key in tensors.described}
        if path.suffix == ".npz" and head.startswith(b"PK"):
            archive = Archive(path, file, size)
            arrays = (name for name in archive if name.endswith(".npy"))
            return {
                n.removesuffix(".npy"): _Member(path, _npz_opener(path, archive, n)) for n in arrays
            }
        if is_from_torch(path, head):
            return _by_keys(path, TorchFile(path, file, size))
    return {"": FileEntry(path)}


def _npz_opener(path: Path, archive: Archive, name: str) -> Callable[[], Opened]:
    member = archive.member(name)

    def open_array() -> Opened:
        with open_input(path) as file:
            head = read_member(path, file, member, MAX_HEADER)
        return open_npy(*open_member(path, member), member.size, head)

    return open_array


def _by_keys(path: Path, file: TorchFile) -> dict[str, Entry]:
    found = file.contents()
    if len(found) == 1 and not found[0].keys:
        return {"": FileEntry(path)}
    entries: dict[str, Entry] = {}
    for keys, call in found:
        if (name := ".".join(map(str, keys))) in entries:
            raise UnreadableError(
                f"{path.name} has two tensors that are both named {name}. Rename a key."
            )
        try:
            entries[name] = Ready(file.open(call, is_alone=len(found) == 1), path)
        except UnreadableError as error:
            entries[name] = Unreadable(error, path)
    return entries
