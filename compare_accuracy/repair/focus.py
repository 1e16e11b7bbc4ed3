"""Tries an edit of a long kernel on the iterations of one wrong tile, before it runs in full."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..explain.runner import Runner
from ..explain.targets import Target
from ..ir.arguments import written_places
from ..ir.evaluator import Options
from ..ir.graph import LOAD, STORE, VIEW, Kernel, Op
from ..ir.memory import overlap
from ..ir.ops import Group, kind_of
from ..ir.scalars import State, compiled_all, parts_of
from ..ir.stores import Store, Stores
from ..tensors.dtypes import Array

_SECONDS_FOR_AN_OP, _SECONDS_FOR_AN_ELEMENT = 15e-6, 2e-9
"""Counted and not timed, so that each machine tries the same edits."""


class Score(NamedTuple):
    holds: bool
    error: float
    """Summed over the failing outputs."""


class Profile:
    """Of one run: how long it takes, and where it stores."""

    def __init__(
        self, runner: Runner, kernel: Kernel, iterations: dict[str, set[int]] | None = None
    ) -> None:
        self.stores, self.seconds, self.op_count = Stores(kernel), 0.0, 0
        self.times: list[float] = []
        """Of the stores."""
        self.traffic = self.overhang = 0
        """The elements that it views and stores, and those of them that lie outside a tensor."""
        self.empty_reads = 0
        """The results made from an operand with no valid element. A device reads garbage there."""
        self._offsets = {op: compiled_all(op.offset) for op in kernel.ops}
        self.outputs = runner.run(kernel, None, Options(iterations or {}, self._watch))

    @property
    def empty_stores(self) -> int:
        return sum(any(span.start >= span.stop for span in store.box) for store in self.stores)

    def _watch(self, op: Op, state: State) -> None:
        if op in self.stores.offsets:
            self.stores(op, state)
            self.times.append(self.seconds)
        is_whole = op.opcode in (STORE, LOAD) or not op.outputs
        size = 0 if is_whole else state[op.output.id].size
        self.seconds += _SECONDS_FOR_AN_OP + size * _SECONDS_FOR_AN_ELEMENT
        self.op_count += 1
        if size and Group.ELEMENTWISE in kind_of(op).group:
            self.empty_reads += any(not state[operand.id].size for operand in op.inputs)
        if op.opcode in (VIEW, STORE):
            tile, tensor = state[op.output.id], state[op.inputs[0].id]
            tile, tensor = (tile, tensor) if op.opcode == VIEW else (tensor, tile)
            inside, _ = overlap(self._offsets[op](state), tile.shape, tensor.shape)
            self.traffic += tile.size
            self.overhang += tile.size - tile[inside].size


class Focus:
    """`iterations` is empty if no tile can be computed by itself."""

    def __init__(
        self, runner: Runner, kernel: Kernel, targets: Sequence[Target], whole: Profile
    ) -> None:
        self._runner, self._targets = runner, {t.check.output.place: t for t in targets}
        self._target = next(target for target in targets if target.is_failing)
        own = [store for store in whole.stores if store.place == self._target.check.output.place]
        self._unwritten = first_unwritten(self._target, own)
        self.iterations: dict[str, set[int]] = {}
        self.seconds = whole.seconds
        for iterations in filter(None, self._choices(own, whole)):
            if self._is_faithful(part := Profile(runner, kernel, iterations)):
                self.iterations, self.seconds = iterations, part.seconds
                break
        self._arguments = runner.arguments(kernel)
        self._before = {place: self._arguments[place].copy() for place in written_places(kernel)}
        for place, values in enumerate(self._arguments):
            if place not in self._before:
                self._arguments[place] = values.view()
                self._arguments[place].flags.writeable = False

    def _choices(self, own: Sequence[Store], whole: Profile) -> Iterator[dict[str, set[int]]]:
        if own and self._unwritten:  # The tile before the gap, and the one that should come next.
            starts = [tuple(span.start for span in store.box) for store in own]
            before = [at for at, start in enumerate(starts) if start <= self._unwritten]
            yield _iterations_at(own[max(before, key=starts.__getitem__, default=0)], (0, 1))
        elif wrong := [store for store in own if self._target.wrong[store.box].any()]:
            seconds = dict(zip(map(id, whole.stores), np.diff(whole.times, prepend=0), strict=True))
            yield _iterations_at(min(wrong[::-1], key=lambda store: seconds[id(store)]), (0,))
            yield _iterations_at(wrong[-1], (0,))  # No later one can have overwritten it.

    def _is_faithful(self, profile: Profile) -> bool:
        """Whether these iterations alone store what they store in a full run."""
        stores = [store for store in profile.stores if store.place in self._targets]
        return bool(stores) and all(
            (target := self._targets[store.place]).between(
                profile.outputs[store.place], target.actual, store.box
            )
            <= target.noise
            for store in stores
        )

    def score(self, kernel: Kernel, max_iterations: int) -> Score:
        stores = Stores(kernel)
        options = Options(self.iterations, stores, stores.offsets, max_iterations)
        try:
            return self._scored(self._runner.run(kernel, None, options, self._arguments), stores)
        finally:
            for store in stores:
                self._arguments[store.place][store.box] = self._before[store.place][store.box]

    def _scored(self, outputs: Sequence[Array], stores: Sequence[Store]) -> Score:
        tiles = [
            (self._targets[store.place], outputs[store.place], store.box)
            for store in stores
            if store.place in self._targets and outputs[store.place][store.box].size
        ]
        own = [tile for tile in tiles if tile[0] is self._target]
        if not any(_has(box, self._unwritten) for _, _, box in own):
            return Score(False, np.inf)
        error = max(target.error(values, box) for target, values, box in own)
        return Score(all(target.holds(values, box) for target, values, box in tiles), error)


def _iterations_at(store: Store, steps: Sequence[int]) -> dict[str, set[int]]:
    """Only of the loops that move the tile. The others may accumulate it."""
    moving = {part for offset in store.op.offset for part in parts_of(offset)}
    return {
        loop.index: {index + count * loop.step for count in steps}
        for loop, index in store.iteration
        if loop.index in moving and isinstance(loop.step, int)
    }


def _has(box: Sequence[slice], element: Sequence[int]) -> bool:
    return all(span.start <= at < span.stop for span, at in zip(box, element, strict=False))


def first_unwritten(target: Target, stores: Sequence[Store]) -> tuple[int, ...]:
    left = target.never_stored(stores)
    return tuple(map(int, np.unravel_index(left.argmax(), left.shape))) if left.any() else ()
