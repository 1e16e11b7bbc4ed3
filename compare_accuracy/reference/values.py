"""The values that the goldens are computed through, however they are to be had."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from ..source.lines import Site
from ..tensors.dtypes import BY_LIBRARY_NAME, Array, DType
from .recording import Recording
from .tape import COPIES, KERNEL, MOVES, Ref, Step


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
    def lookups(self) -> set[int]:
        """Those that only move elements of the inputs, as to gather the pages of a cache."""
        found: set[int] = set()
        for value in self.values.values():
            if value.op in MOVES and all(n in found or n not in self.values for n in value.inputs):
                found.add(value.id)
        return found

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


def scalars_of(step: Step) -> tuple[float, ...]:
    """Its numbers, but for shapes and axes."""
    given = (*step.arguments, *step.options.values())
    return tuple(float(x) for x in given if type(x) in (int, float))


class TapedReference(Reference):
    def __init__(
        self, recording: Recording, goldens: Sequence[Ref], inputs: Collection[Step]
    ) -> None:
        """`inputs` are the steps that the kernel's side starts from too."""
        self._recording, self._goldens, self._inputs = recording, goldens, inputs
        behind = recording.tape.behind(goldens, lambda step: step in inputs or step.op == KERNEL)
        self.steps = [step for step in behind if step not in inputs and step.op != KERNEL]
        super().__init__(
            ReferenceValue(
                result.ref.node,
                step.name.removesuffix("_") if step.name != "copy_" else step.name,
                step.site,
                tuple(ref.node for ref in step.operands),
                BY_LIBRARY_NAME.get(result.ref.dtype),
                result.ref.size,
                scalars_of(step),
                step.options.get("is_inner", False),
            )
            for step in self.steps
            for result in step.results
        )

    def visit(self, visitor: Visitor) -> None:
        recording = self._recording
        if recording.tape.is_computable:
            from .replayed_values import visit_replayed

            visit_replayed(self, recording, self._goldens, self._inputs, visitor)
            return
        for known in filter(self.is_worth_searching, self.values.values()):
            value = recording.saved_nodes[known.id]
            if tensor := recording.tensor(value):
                order = sorted(range(len(value.shape)), key=lambda axis: -value.strides[axis])
                visitor(known, tensor.values().transpose(order))
