"""Runs a part of the kernel again in numpy, with one thing changed."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ..dumps.listing import Op
from ..dumps.opcodes import MATMUL, STORE, VIEW
from ..dumps.semantics import FILL, WITH_SCALAR, Operation, compute, readings
from ..tensors.dtypes import Array
from .closeness import FLOOR, error_between, rounding_noise
from .program import Program, Step

Changed: TypeAlias = Mapping[Step, Array]
_SHOWN_DECIMALS = 5.1e-7  # The listing gives a scalar to six decimals.
_STEP_COST, _ELEMENTS_PER_COST, _PRODUCTS_PER_COST = 12, 400, 10_000


class Edit(NamedTuple):
    """A change to the source, as it acts on each step that it touches."""

    blamed: Step
    scope: Collection[Step]
    apply: Callable[[Step, Changed], Array | None]
    """The step's new values, or None to leave it as it is."""
    words: str
    """Completes "With ..."."""
    oddness: int = 0
    """How rarely people make the slip that it undoes."""
    handed_on: Step | None = None
    """If it is not the step's own line that is edited, but the one that hands it this value."""


class Knob(NamedTuple):
    """Edits that differ only in a constant."""

    edit_with: Callable[[float], Edit]
    start: float
    is_in_the_source: bool


class CannotReplayError(Exception):
    pass


class Replayer:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.cost = 0
        """Of all the work so far, in about microseconds. It is counted, so results repeat."""
        self._operations: dict[tuple[Op | None, int], Operation | None] = {}

    def run(self, edit: Edit, steps: Sequence[Step]) -> Changed | None:
        """The values that the edit changes, or None if they cannot be computed."""
        changed: dict[Step, Array] = {}
        self.cost += len(steps) // 2
        try:
            for step in steps:
                values = edit.apply(step, changed) if step in edit.scope else None
                if values is None and changed and not changed.keys().isdisjoint(step.inputs()):
                    values = self.evaluate(step, changed)
                if values is not None:
                    changed[step] = values
                    self.cost += _STEP_COST + values.size // _ELEMENTS_PER_COST
        except (CannotReplayError, ValueError, IndexError):
            return None
        return changed

    def values(self, step: Step, changed: Changed) -> Array:
        return changed[step] if step in changed else self.program.values(step)

    def operands(self, step: Step, changed: Changed) -> list[Array]:
        return [self.values(parent, changed) for parent in step.parents]

    def evaluate(
        self,
        step: Step,
        changed: Changed,
        operation: Operation | None = None,
        operands: Sequence[Array] | None = None,
    ) -> Array:
        """With another operation, or other operands, if they are given."""
        if step.opcode == VIEW or step.is_join:
            return self.program.paint(step.box, step.inputs(), changed)
        operands = self.operands(step, changed) if operands is None else operands
        if step.opcode == STORE or step.op is None:
            if step.opcode == STORE and operands[0].shape != step.shape:
                raise CannotReplayError
            return operands[0].reshape(step.shape)
        if not step.size:
            return self.program.values(step)
        if (operation := operation or self.operation(step)) is None:
            raise CannotReplayError
        values = compute(operation._replace(shape=step.shape), operands)
        if step.opcode == MATMUL:
            self.cost += values.size * max(operands[0].shape[-2:]) // _PRODUCTS_PER_COST
        return values

    def operation(self, step: Step) -> Operation | None:
        """What its op computes, if we can compute the same."""
        key = (step.op, step.site.output if step.site else 0)
        if key not in self._operations and step.size:
            self._operations[key] = self._calibrated(step)
        return self._operations.get(key)

    def _calibrated(self, step: Step) -> Operation | None:
        operands, dumped = self.operands(step, {}), self.program.values(step)
        allowed = max(FLOOR, rounding_noise(step.dtype) / 2)
        for reading in readings(step.op, step.dtype, step.shape) if step.op else ():
            try:
                operation = reading._replace(scalar=_exact_scalar(reading, operands, dumped))
                if error_between(compute(operation, operands), dumped) <= allowed:
                    return operation
            except (ValueError, IndexError):
                continue
        return None


def _exact_scalar(operation: Operation, operands: Sequence[Array], dumped: Array) -> float:
    if operation.opcode == FILL:
        return float(dumped.reshape(-1)[0])
    if operation.opcode not in WITH_SCALAR or operation.is_flipped:
        return operation.scalar
    given, made = operands[0].astype(np.float64), dumped.astype(np.float64)
    estimates = {
        "MULS": made / given,
        "DIVS": given / made,
        "ADDS": made - given,
        "SUBS": given - made,
    }
    finite = estimates.get(operation.opcode, made[:0])
    finite = finite[np.isfinite(finite)]
    estimate = float(f"{np.median(finite):.7g}") if finite.size else np.inf
    if abs(estimate - operation.scalar) > _SHOWN_DECIMALS:
        return operation.scalar
    # An epsilon that is added shows only roughly, and is as a rule a round number.
    shown = compute(operation, operands)
    return operation.scalar if error_between(shown, dumped) == 0 else estimate
