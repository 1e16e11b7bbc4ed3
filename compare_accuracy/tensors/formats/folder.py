"""Finds the goldens."""

import difflib
import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from ...base.names import natural_key
from ...base.words import joined
from ...errors import CompareError
from ...report import Finding
from ..sources import Source
from .reader import FileEntry

SUFFIXES = (".pt", ".bin", ".npy")
"""In order of preference."""
_PREFIX = "golden_"
_MAX_SUGGESTIONS = 50  # Each one compares a name with all the others.


def golden_file_name(name: str) -> str:
    return f"{_PREFIX}{name}{SUFFIXES[0]}"


def is_golden_file(file: str) -> bool:
    return file.startswith(_PREFIX) and file.endswith(SUFFIXES)


class GoldenFolder(Source):
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            files = os.listdir(path) if os.path.isdir(path) else []
        except OSError as error:
            raise CompareError(f"{path} cannot be listed: {error.strerror}. Check it.") from error
        self.files = {
            file[len(_PREFIX) : -len(suffix)]: file
            for suffix in reversed(SUFFIXES)
            for file in files
            if file.startswith(_PREFIX) and file.endswith(suffix)
        }
        chosen = set(self.files.values())
        self._outranked = sorted(f for f in files if is_golden_file(f) and f not in chosen)
        self._others = [file for file in files if not is_golden_file(file)]
        self._suggestions = 0

    @classmethod
    def near(cls, work_dirs: Iterable[Path]) -> "GoldenFolder":
        """The first that holds goldens, of each work dir and its golden_data/."""
        for path in [path for base in work_dirs for path in (base, base / "golden_data")]:
            if (folder := cls(path)).files:
                break
        return folder

    @property
    def names(self) -> Collection[str]:
        return self.files.keys()

    def entries(self, name: str) -> Sequence[FileEntry]:
        return [FileEntry(self.path / self.files[name])] if name in self.files else []

    def missing_message(self, name: str, other_names: Collection[str]) -> str:
        wanted = golden_file_name(name)
        if not os.path.isdir(self.path):
            return f"There is no {wanted}, as {self.path} is not a folder. Point -g at the goldens."
        problem = f"There is no {wanted} (or .bin, .npy) in {self.path}."
        self._suggestions += 1
        if self._suggestions <= _MAX_SUGGESTIONS and (near := self._near_file(name, other_names)):
            return f"{problem} Did you mean {near}? The names must be the same on both sides."
        return f"{problem} Save the reference's value there with torch.save."

    def unused_notices(self, other_names: Collection[str]) -> list[Finding]:
        texts = []
        if unused := sorted(self.files.keys() - other_names, key=natural_key):
            texts.append(
                f"No dump was found for {joined((self.files[name] for name in unused), 12)}. Check "
                "the name and the cond of pass_verify_save, or delete what is left over."
            )
        if self._outranked:
            texts.append(
                f"Nothing is compared with {joined(self._outranked, 12)}: of goldens with one "
                f"name, {joined(SUFFIXES)} count in that order. Delete the one that is stale."
            )
        return [Finding("unused_golden", text) for text in texts]

    def _near_file(self, name: str, other_names: Collection[str]) -> str | None:
        """A golden that no dump claims, or a file that only lacks the prefix or the suffix."""
        files = {key.lower(): file for key, file in self.files.items() if key not in other_names}
        for file in self._others:
            if match := re.fullmatch(r"(?:golden_)?(.*)\.(?:pth?|bin|np[yz]|pkl)", file.lower()):
                files.setdefault(match[1], file)
        near = difflib.get_close_matches(name.lower(), files, n=1)
        return files[near[0]] if near else None
