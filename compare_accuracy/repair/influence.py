"""Shrinks one line's results at a time, to see whether the output then moves along its error.

A wrong sign, factor or operand leaves an error that is in proportion to what its line contributes.
This needs no counterpart, so it also reaches code that the reference does in another way.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from ..errors import CompareError
from ..explain.case import Case
from ..explain.focus import Focus
from ..explain.ranking import Lead
from ..explain.targets import Target
from ..ir.evaluator import Options
from ..ir.graph import ALLOCATE, ASSIGN, LOAD, STORE, Kernel, Op
from ..ir.scalars import State
from ..source.lines import Line
from ..tensors.dtypes import Array
from .evidence import Traits

_FACTOR = 0.75
_SHARES = ((0.7, "most"), (0.3, "much"), (0.05, "some"), (0, "none"))
"""Of the error's energy."""
_NEAR_THE_MOST, _SLIGHT = 0.9, 0.1


@np.errstate(all="ignore")
def with_influence(
    case: Case, kernel: Kernel, focus: Focus | None, leads: Sequence[Lead], seconds: float
) -> list[Lead]:
    """The leads, with traits for as many of their lines as there is time for."""
    until, influences = time.monotonic() + seconds, dict[Line, "_Influence"]()
    if not case.failing or case.has_stray_nan or not _is_proportional(case.failing[0]):
        return list(leads)
    experiment = _Experiment(case, kernel, focus)
    for line in dict.fromkeys(lead.line for lead in leads):
        if time.monotonic() < until and (ops := _results_of(kernel, line)):
            with suppress(CompareError):
                influences[line] = experiment.shrinking(ops)
    most = max((found.explained for found in influences.values()), default=0)
    traits: dict[Line, Traits] = {at: tuple(found.traits(most)) for at, found in influences.items()}
    return [lead._replace(traits=(*lead.traits, *traits.get(lead.line, ()))) for lead in leads]


def _is_proportional(target: Target) -> bool:
    """Wide integers are indices, and not quantized values."""
    return target.check.is_direct and (target.dtype.kind == "float" or target.dtype.bits <= 8)


def _results_of(kernel: Kernel, line: Line) -> set[Op]:
    """The ops of a line that give floats to another line."""
    own = (op for op in kernel.ops if op.line == line and op.outputs)
    fresh = (op for op in own if op.opcode not in (ALLOCATE, ASSIGN, LOAD, STORE))
    return {
        op
        for op in fresh
        if op.output.dtype.kind == "float" and "isInplace" not in op.attributes
        if any(r.line != line or r.opcode == STORE for r in kernel.readers.get(op.output.id, ()))
    }


def _shared_energy(a: Array, b: Array) -> float:
    return float((a @ b) ** 2 / ((a @ a) * (b @ b) or 1))


class _Influence:
    def __init__(self, change: Array, error: Array, output: Array, wrong: Array) -> None:
        on_wrong, on_right = (np.abs(change[mask]).mean() for mask in (wrong, ~wrong))
        self._has_effect, self._spares_the_rest = on_wrong > 0, on_right < _SLIGHT * on_wrong
        ours, theirs = (x - output * (x @ output) / (output @ output or 1) for x in (change, error))
        self._scales_all = ours @ ours < _SLIGHT**2 * (change @ change)
        # Whatever shrinks a wild output brings it nearer, so the rest of it must agree too.
        self.explained = min(_shared_energy(change, error), _shared_energy(ours, theirs))

    def traits(self, most: float) -> Iterator[str]:
        if not self._has_effect:
            yield "no influence"
            return
        share = next((word for least, word in _SHARES if self.explained >= least), "none")
        yield f"explains {share}"
        if share != "none":
            yield "explains best" if self.explained >= _NEAR_THE_MOST * most else "explains less"
        yield from ["scales the whole"] * bool(self._scales_all)
        yield from ["spares what is right"] * bool(self._spares_the_rest)


class _Experiment:
    def __init__(self, case: Case, kernel: Kernel, focus: Focus | None) -> None:
        self._runner, self._kernel, self._target = case.bench.runners[-1], kernel, case.failing[0]
        self._iterations = focus.iterations if focus and focus.box else {}
        self._box = focus.box if focus and focus.box else ()
        self._golden, self._output = self._flat(self._target.golden), self._result(set())
        self._wrong = self._flat(self._target.wrong) != 0

    def shrinking(self, ops: set[Op]) -> _Influence:
        change, error = self._result(ops) - self._output, self._golden - self._output
        return _Influence(change, error, self._output, self._wrong)

    def _result(self, ops: set[Op]) -> Array:
        def shrink(op: Op, state: State) -> None:
            state[op.output.id] = state[op.output.id] * _FACTOR

        outputs = self._runner.run(self._kernel, None, Options(self._iterations, shrink, ops))
        return self._flat(outputs[self._target.check.output.place])

    def _flat(self, values: Array) -> Array:
        part = self._target.compared(values, self._box).astype("f8").ravel()
        return np.where(np.isfinite(part), part, 0)
