"""The values that the goldens are computed through, however they are to be had."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from ..source.lines import Site
from ..tensors.dtypes import Array, DType
from .tape import COPIES, MOVES


@dataclass(frozen=True, eq=False)
class ReferenceValue:
    """A value of the reference's."""

    id: int
    op: str
    site: Site | None
    inputs: tuple[int, ...]
    dtype: DType | None
    size: int
    scalars: tuple[float, ...] = ()
    is_inner: bool = False
    """Whether it is a step inside a fused op, such as the sum in a softmax."""


Visitor: TypeAlias = Callable[[ReferenceValue, Array], None]


class Reference(ABC):
    def __init__(self, values: Iterable[ReferenceValue]) -> None:
        """In the order in which they were computed, without what the kernel was given."""
        self.values = {value.id: value for value in values}

    @abstractmethod
    def visit(self, visitor: Visitor) -> None:
        """Hands over each value that is worth searching, with its axes in the order of memory."""

    def is_worth_searching(self, value: ReferenceValue) -> bool:
        """A cast between floats holds nothing that its source lacks."""
        is_copy = value.op in COPIES
        is_float = value.dtype is None or value.dtype.kind == "float"
        return value.size > 1 and bool(value.inputs) and not (is_copy and is_float)

    @cached_property
    def consumers(self) -> dict[int, list[ReferenceValue]]:
        found: dict[int, list[ReferenceValue]] = {}
        for value in self.values.values():
            for source in value.inputs:
                found.setdefault(source, []).append(value)
        return found

    def following(self, sources: Sequence[int], steps: int) -> list[ReferenceValue]:
        """What is computed from these, the nearest first. A move or a cast is no step."""
        found: dict[ReferenceValue, None] = {}
        level = list(sources)
        for _ in range(steps):
            pending, level = level, []
            for source in pending:
                for consumer in self.consumers.get(source, ()):
                    if consumer not in found:
                        found[consumer] = None
                        (pending if consumer.op in MOVES else level).append(consumer.id)
        return [value for value in found if value.op not in MOVES]
