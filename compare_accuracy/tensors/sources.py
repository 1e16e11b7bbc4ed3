"""A source names its tensors and opens them: a run's checkpoints, a folder of goldens, a file."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from ..errors import UnreadableError
from .boxes import Box, Shape
from .dtypes import DType
from .tensor import Tensor


class Untyped(ABC):
    """Bytes whose file does not say what they are. The other side of a pair does."""

    @abstractmethod
    def read_as(self, dtype: DType, shape: Shape) -> Tensor:
        """Raises UnreadableError if they cannot be that."""

    @abstractmethod
    def as_saved(self) -> Tensor:
        """For when the other side is untyped too. Raises UnreadableError if nothing is known."""

    def remark(self, dtype: DType) -> str | None:
        """What the user should know of their being read as this dtype."""
        return None

    def other_readings(self, dtype: DType, shape: Shape) -> list[Tensor]:
        """As the other dtypes that they could just as well have."""
        return []


@dataclass(frozen=True)
class Readings:
    """The ways to read a tensor whose files leave its padding or its FP8 format open."""

    open_question: Literal["padding", "format"]
    options: Sequence["Tensor | Readings"]
    explanation: str
    """What is open, and how the user can settle it."""

    def all(self) -> Iterator[Tensor]:
        for option in self.options:
            yield from option.all() if isinstance(option, Readings) else (option,)


Opened: TypeAlias = Tensor | Untyped | Readings


class Description(NamedTuple):
    """What is known of a tensor without reading its values."""

    dtype: str | None = None
    shape: Shape | None = None


class Entry(ABC):
    """One saved tensor. Nothing is read until asked, and trouble raises UnreadableError."""

    path: Path

    @abstractmethod
    def open(self) -> Opened: ...

    def describe(self) -> Description:
        return Description()


class Source(ABC):
    @property
    @abstractmethod
    def names(self) -> Collection[str]:
        """In the order of the table."""

    @abstractmethod
    def entries(self, name: str) -> Sequence[Entry]:
        """One for each iteration, from first to last. Empty if the source lacks the name."""

    def places(self, name: str, whole_shape: Shape) -> Sequence[Box] | None:
        """Where each of its entries lies in a tensor of that shape, if the source records it."""
        return None

    @abstractmethod
    def missing_message(self, name: str, other_names: Collection[str]) -> str:
        """That it lacks a name, which is one of the other side's."""


class Ready(Entry):
    """A tensor that is open already."""

    def __init__(self, opened: Opened, path: Path = Path()) -> None:
        self._opened, self.path = opened, path

    def open(self) -> Opened:
        return self._opened


class Unreadable(Entry):
    """One that is known not to open."""

    def __init__(self, error: UnreadableError, path: Path) -> None:
        self._error, self.path = error, path

    def open(self) -> Opened:
        raise self._error


class NamedEntries(Source):
    """One entry for each name."""

    def __init__(self, place: str, entries: Mapping[str, Entry]) -> None:
        self._place, self._entries = place, entries

    @property
    def names(self) -> Collection[str]:
        return self._entries.keys()

    def entries(self, name: str) -> Sequence[Entry]:
        return [self._entries[name]] if name in self._entries else []

    def missing_message(self, name: str, other_names: Collection[str]) -> str:
        return f"{self._place} has no tensor of this name. Save it there, or give --ignore."
