"""Lists the tensors in a file that may hold several, each by its key."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ...base.inputs import open_input
from ...errors import UnreadableError
from ..sources import Entry, Opened, Ready, Unreadable
from .archive import Archive, open_member, read_member
from .foreign import LFS_MAGIC, refuse_foreign
from .npy import MAX_HEADER, NPY_MAGIC, open_npy
from .reader import FileEntry, is_from_torch
from .safetensors import Safetensors, is_safetensors
from .torch_file import TorchFile


class _Member(Entry):
    def __init__(self, path: Path, opener: Callable[[], Opened]) -> None:
        self.path, self._opener = path, opener

    def open(self) -> Opened:
        return self._opener()


class SafetensorsEntry(Entry):
    def __init__(self, path: Path, tensors: Safetensors, key: str) -> None:
        self.path, self._tensors, self._key = path, tensors, key
        self.may_lack_twins = tensors.metadata.get("format") == "pt"
        """Whether it is marked as by transformers, which does not name those that it drops."""

    def open(self) -> Opened:
        return self._tensors.open(self._key)


class Twin(Entry):
    """A tied weight that is stored under another name. Metadata can look so by chance."""

    def __init__(self, kept: Entry) -> None:
        self.path, self.kept = kept.path, kept

    def open(self) -> Opened:
        return self.kept.open()


def with_twins(entries: Mapping[str, Entry], metadata: Mapping[str, Any]) -> dict[str, Entry]:
    """safetensors' save_model maps each name that it drops to the one that it keeps."""
    pairs = ((name, kept) for name, kept in metadata.items() if isinstance(kept, str))
    return {**{name: Twin(entries[kept]) for name, kept in pairs if kept in entries}, **entries}


def stored(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    return {name: entry for name, entry in entries.items() if not isinstance(entry, Twin)}


def entries_in(path: Path) -> dict[str, Entry]:
    """A file that is just one tensor has it under the key ""."""
    with open_input(path) as file:
        head, size = file.read(512), os.fstat(file.fileno()).st_size
        file.seek(0)
        is_safe = is_safetensors(head, size)
        if not (is_safe or head.startswith(NPY_MAGIC) or is_from_torch(path, head)):
            refuse_foreign(path, head)
        if is_safe or (path.suffix == ".safetensors" and not head.startswith(LFS_MAGIC)):
            tensors = Safetensors(path, file, size)
            entries = {key: SafetensorsEntry(path, tensors, key) for key in tensors.described}
            return with_twins(entries, tensors.metadata)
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
