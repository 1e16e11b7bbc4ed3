"""Finds the text of a kernel's lines, also when the run was made on another machine."""

import os
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path

from ..dumps.listing import Line
from ..report import SourceLine
from .syntax import Syntax

_MAX_BYTES = 8 << 20


class SourceText:
    def __init__(
        self,
        folders: Sequence[Path],
        save_lines: Collection[Line],
        known: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        """`save_lines` are where the run saves checkpoints; `known` files need not be sought."""
        self._folders, self._save_lines = folders, save_lines
        self._files = dict(known or {})
        self.changed: list[str] = []
        """Files that were found, but are no longer what the run was made from."""
        self.syntax = cache(lambda file: Syntax(self.lines(file)))

    def lines(self, file: str) -> Sequence[str]:
        if file not in self._files:
            self._files[file] = self._find(file)
        return self._files[file]

    def at(self, line: Line) -> SourceLine:
        lines = self.lines(line.file)
        text = lines[line.number - 1].strip() if 0 < line.number <= len(lines) else None
        return SourceLine(line.file, line.number, text or None)

    def _find(self, file: str) -> list[str]:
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
