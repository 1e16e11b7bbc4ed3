"""Finds the text of a kernel's lines, also when the run was made on another machine."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from .lines import Line

_MAX_BYTES = 8 << 20


class SourceFinder:
    def __init__(self, folders: Sequence[Path], save_lines: Collection[Line]) -> None:
        """`save_lines` are where the run saves checkpoints."""
        self._folders, self._save_lines = folders, save_lines
        self.changed: list[str] = []
        """Files that were found, but are no longer what the run was made from."""

    def __call__(self, file: str) -> list[str]:
        parts = Path(file).parts
        paths = [folder.joinpath(*parts[i:]) for i in range(len(parts)) for folder in self._folders]
        saves = [line.number for line in self._save_lines if line.file == file]
        found = [lines for path in dict.fromkeys(paths) if (lines := _read(path))]
        for lines in found:
            # In an edited file, or another of the same name, the saves are on other lines.
            if all(number <= len(lines) and "save" in lines[number - 1] for number in saves):
                return lines
        if found:
            self.changed.append(os.path.basename(file))
        return []


def _read(path: Path) -> list[str]:
    if path.suffix != ".py" or not os.path.isfile(path):
        return []
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(_MAX_BYTES).split("\n")
    except OSError:
        return []
