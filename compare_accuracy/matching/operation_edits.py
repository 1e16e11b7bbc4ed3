"""The slips that people make in what an op does, each as the edit that would undo it."""

import itertools
import re
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

from ..base.words import number
from ..dumps.opcodes import CAST, COMPOSITES, MATMUL, MOVERS, STORE, TRANSPOSES, VIEW
from ..dumps.semantics import (
    ARITHMETIC,
    BINARY,
    CAST_MODES,
    FILL,
    REDUCTIONS,
    TOP_K,
    UNARY,
    WIDE,
    WITH_SCALAR,
    Operation,
)
from ..tensors.dtypes import Array
from . import oddness
from .naming import Names
from .program import Step
from .replay import Changed, Edit, Knob, Replayer

_ONLY_A_COMPOSITE = re.compile(
    rf"(?:\w+ = |return )(pypto\.(?:{'|'.join(COMPOSITES)}))\([^()+*/]*\)"
)


class OperationEditor:
    def __init__(self, replayer: Replayer, names: Names) -> None:
        self._replayer, self._program, self._names = replayer, replayer.program, names

    def changes(self, step: Step, scope: Collection[Step]) -> Iterator[Edit | Knob]:
        operation = self._replayer.operation(step) if step.opcode not in (VIEW, STORE) else None
        if operation:
            yield from self._other_operations(step, scope, operation)

    def _with(self, step: Step, scope: Collection[Step], words: str, **fields: Any) -> Edit:
        def apply(at: Step, changed: Changed) -> Array | None:
            operation = self._replayer.operation(at)
            return (
                self._replayer.evaluate(at, changed, operation._replace(**fields))
                if operation
                else None
            )

        source = self._program.source.at(step.line).source if step.line else None
        if call := _ONLY_A_COMPOSITE.fullmatch(source or ""):
            words += f" inside {call[1]}"
        return Edit(step, scope, apply, words)

    def _other_operations(
        self, step: Step, scope: Collection[Step], operation: Operation
    ) -> Iterator[Edit | Knob]:
        opcode = operation.opcode

        def edit(words: str, **fields: Any) -> Edit:
            return self._with(step, scope, words, **fields)

        if opcode in WITH_SCALAR or opcode == FILL:
            yield Knob(
                lambda c: edit(
                    f"{number(c, 5)} in place of {number(operation.scalar, 5)}", scalar=c
                ),
                operation.scalar,
                True,
            )
        # PyPTO's rsqrt divides ones by the root, so either op can undo it.
        is_in_rsqrt = opcode == "SQRT" or (opcode == "DIV" and step.parents[0].opcode == FILL)
        if is_in_rsqrt and step.line and self._program.calls(step.line, "rsqrt"):
            yield edit("sqrt in place of rsqrt", opcode="RSQRT" if opcode == "SQRT" else "MUL")
        for family in (BINARY, UNARY, REDUCTIONS):
            for other in family if opcode in family else ():
                if other != opcode:
                    swap = edit(f"{family[other][0]} in place of {family[opcode][0]}", opcode=other)
                    is_alike = (other in ARITHMETIC) == (opcode in ARITHMETIC)
                    yield (
                        swap if is_alike else swap._replace(oddness=oddness.OTHER_KIND_OF_OPERATOR)
                    )
        for other in WITH_SCALAR if opcode in WITH_SCALAR else ():
            if other != opcode:
                signs = [BINARY[WITH_SCALAR[name]][0] for name in (other, opcode)]
                yield edit(f"{signs[0]} in place of {signs[1]}", opcode=other)
        if opcode in ("SUBS", "DIVS"):
            yield edit("the operands swapped", is_flipped=not operation.is_flipped)
        if opcode == TOP_K:
            which = "largest" if operation.is_flipped else "smallest"
            yield edit(f"the {which} taken", is_flipped=not operation.is_flipped)
        if opcode in REDUCTIONS:
            # A softmax reduces twice.
            twins = {
                s for s in self._program.steps if s.line == step.line and s.opcode in REDUCTIONS
            }
            for axis in set(range(len(step.shape))) - {operation.axis % len(step.shape)}:
                words = f"axis {axis} reduced in place of axis {operation.axis}"
                yield edit(words, axis=axis)
                if len(twins) > len(scope):
                    yield self._with(step, twins, words, axis=axis)
        if opcode == MATMUL:
            for flags in itertools.product((False, True), repeat=2):
                pairs = zip("ab", flags, operation.transposed, strict=True)
                if words := " and ".join(
                    f"{side}_trans={new}" for side, new, old in pairs if new != old
                ):
                    yield edit(words, transposed=flags)
        if opcode == CAST and step.computes:
            for mode in CAST_MODES.keys() - {operation.mode}:
                yield edit(CAST_MODES[mode][0], mode=mode)
            if operation.wraps:
                yield edit("saturation in place of wrapping around", wraps=False)
        if step.dtype.kind == "float" and step.dtype.bits < WIDE.bits and opcode not in MOVERS:
            yield edit(
                f"the result of {opcode} kept in fp32, not rounded to {step.dtype.name}", dtype=WIDE
            )
        yield from self._rearrangements(step, scope)

    def _rearrangements(self, step: Step, scope: Collection[Step]) -> Iterator[Edit]:
        replayer = self._replayer
        if step.opcode in ("SUB", "DIV", MATMUL):

            def swapped(at: Step, changed: Changed) -> Array:
                return replayer.evaluate(at, changed, operands=replayer.operands(at, changed)[::-1])

            yield Edit(step, scope, swapped, "the operands swapped")
        if step.opcode in BINARY or step.opcode in UNARY or step.opcode in TRANSPOSES:
            for place, parent in enumerate(step.parents):
                words = (
                    f"just {self._names.as_operand(parent, step)} in place of this {step.opcode}"
                )
                yield Edit(
                    step,
                    scope,
                    partial(self._just_operand, place),
                    words,
                    oddness.REMOVED_STEP,
                )

    def _just_operand(self, place: int, step: Step, changed: Changed) -> Array:
        return self._replayer.values(step.parents[place], changed)
