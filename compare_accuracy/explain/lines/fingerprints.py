"""Finds where two kernels part: the first op of one whose values the other never has."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from ...base.walk import parting
from ...compare.closeness import FLOOR
from ...ir.evaluator import Evaluator, Options
from ...ir.graph import LOAD, STORE, Kernel, Op
from ...ir.scalars import State, compiled_all
from ...tensors.dtypes import Array


class Fingerprints(dict[Op, list[tuple[float, float]]]):
    """For each execution of each op: a weighted sum of its values, and how far that may be off."""

    def __init__(self, kernel: Kernel, arguments: Sequence[Array]) -> None:
        self.kernel = kernel
        watched = [op for op in kernel.ops if op.line and op.outputs and op.opcode != LOAD]
        self._offsets = {op: compiled_all(op.offset) for op in watched if op.opcode == STORE}
        Evaluator(kernel).run(arguments, Options(watcher=self._watch, watched=set(watched)))

    def _watch(self, op: Op, state: State) -> None:
        values = state[(op.inputs[0] if op.opcode == STORE else op.output).id]
        values = np.nan_to_num(values.reshape(-1).astype("f8"), nan=1, posinf=2, neginf=3)
        total, norm = float(values @ _weights(values.size)), float(np.linalg.norm(values))
        if op in self._offsets:  # The same tile in another place is another result.
            offsets = np.array(self._offsets[op](state), float)
            total += float(offsets @ _weights(offsets.size)) * (norm or 1)
        self.setdefault(op, []).append((total, FLOOR * norm / 4))

    def first_missing_in(self, theirs: "Fingerprints", place: int) -> Op | None:
        """On the way to this argument. None if they have no value in common."""
        known = np.sort([total for prints in theirs.values() for total, _ in prints])

        @cache
        def found(op: Op) -> Array:
            totals, margins = np.array(self[op]).T
            low, high = totals - margins, totals + margins
            return np.asarray(known.searchsorted(high, "right") > known.searchsorted(low))

        stores, sources = self.kernel.stores_to(place), self.kernel.sources
        differing = parting(stores, sources, lambda op: op in self and bool(found(op).all()))
        if not any(found(op).any() for op in self):
            return None
        # With a carried state all differ in the end, so the one that does so soonest is the cause.
        ops = (op for op in self if op in differing)
        return min(ops, key=lambda op: float(found(op).argmin()) / len(self[op]), default=None)


@cache
def _weights(size: int) -> Array:
    return np.random.default_rng(0).standard_normal(size)
