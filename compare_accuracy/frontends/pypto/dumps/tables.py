"""Reads PyPTO's CSV tables, also once a spreadsheet has saved them, or if they end early."""

import csv
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path

from ....base.inputs import open_descriptor, open_input
from ....errors import UnreadableError

_MAX_LINE = 1 << 20
_USUAL_LINE = 4096
_LINE_ENDS = ("\n", "\r")


class Table:
    def __init__(
        self, path: Path, columns: Mapping[str, Sequence[str]], required: Sequence[str]
    ) -> None:
        """`columns` gives each column's names, in any release. A lacking one reads as ""."""
        self.path = path
        self.ends_early = False
        """Known once the rows have been read."""
        with _open_lines(path, 0) as file:
            first = file.readline(_MAX_LINE)
        self._start = len(first)
        text = _decoded(first).removeprefix("\ufeff")
        self._delimiter = max(",;\t", key=text.count)
        header = [name.strip().lower() for name in self._cells(text)]
        places = {
            key: next((header.index(n.lower()) for n in names if n.lower() in header), -1)
            for key, names in columns.items()
        }
        lacking = [key for key in required if places[key] < 0]
        if lacking and first.endswith(_LINE_ENDS):
            raise UnreadableError(
                f"{path.name} is not PyPTO's table, or not UTF-8: it has no {lacking[0]} column"
            )
        self._pick, self._width = itemgetter(*places.values()), len(header)
        self._last_needed = max(places.values())

    def __iter__(self) -> Iterator[tuple[int, tuple[str, ...]]]:
        """Each row, after the position at which `row_at` finds it again."""
        with _open_lines(self.path, self._start) as file:
            position, line = self._start, ""

            def lines() -> Iterator[str]:
                nonlocal line, position
                while following := file.readline(_MAX_LINE):
                    position, line = position + len(line), following
                    yield _decoded(line)

            rows = csv.reader(lines(), delimiter=self._delimiter, skipinitialspace=True)
            try:
                for cells in rows:
                    if len(cells) < self._width and not line.endswith(_LINE_ENDS):
                        self.ends_early = True  # PyPTO's buffer was not flushed.
                    elif len(cells) > self._last_needed and not any(cells[self._width :]):
                        cells.append("")
                        yield position, self._pick(cells)
                    elif any(cells):
                        raise csv.Error(f"it has {len(cells)} cells, not {self._width}")
            except csv.Error as error:
                raise UnreadableError(
                    f"{self.path.name} is damaged at line {rows.line_num + 1}: {error}"
                ) from error

    def row_at(self, position: int) -> tuple[str, ...]:
        with open_descriptor(self.path) as descriptor:
            for count in (_USUAL_LINE, _MAX_LINE):
                line = os.pread(descriptor, count, position).partition(b"\n")[0].partition(b"\r")[0]
                if len(line) < count:
                    break
        cells = self._cells(line.decode("utf-8", "replace"))
        if len(cells) <= self._last_needed:
            raise UnreadableError(f"{self.path.name} changed while it was being read")
        picked: tuple[str, ...] = self._pick([*cells, ""])
        return picked

    def _cells(self, line: str) -> list[str]:
        try:
            return next(csv.reader([line], delimiter=self._delimiter, skipinitialspace=True), [])
        except csv.Error:
            return []


@contextmanager
def _open_lines(path: Path, start: int) -> Iterator[io.TextIOWrapper]:
    """Text, so that any line end counts; as Latin-1, so that a line's length is its bytes'."""
    with open_input(path) as file:
        file.seek(start)
        with io.TextIOWrapper(file, "latin-1", newline="") as text:
            yield text


def _decoded(line: str) -> str:
    return line if line.isascii() else line.encode("latin-1").decode("utf-8", "replace")
