"""Places in the user's source."""

import os
from typing import NamedTuple


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.number}"


class Site(NamedTuple):
    """An expression of the user's that ran."""

    file: str
    line: int
    text: str
    column: int | None = None

    @property
    def place(self) -> Line:
        return Line(self.file, self.line)
