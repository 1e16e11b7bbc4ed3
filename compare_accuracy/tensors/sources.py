"""A source names its tensors and opens them: a run's checkpoints, a folder of goldens, a file."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from .boxes import Shape
from .dtypes import DType
from .tensor import Tensor


class Untyped(ABC):
    """Bytes whose file does not say what they are. The other side of a pair does."""

    @abstractmethod
    def read_as(self, dtype: DType, shape: Shape) -> Tensor:
        """Raises UnreadableError if they cannot be that."""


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

    @abstractmethod
    def missing_message(self, name: str, other_names: Collection[str]) -> str:
        """That it lacks a name, which is one of the other side's."""
