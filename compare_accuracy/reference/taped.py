"""The reference as the tape has it. Its values are computed again as they are needed."""

from collections.abc import Collection, Sequence

from ..tensors.dtypes import BY_LIBRARY_NAME
from .recording import Recording
from .tape import KERNEL, Ref, Step
from .values import Reference, ReferenceValue, Visitor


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
