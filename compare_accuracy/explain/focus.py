"""Finds the iterations that make one wrong tile, so that it can be studied by itself."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ..ir.arguments import written_places
from ..ir.evaluator import Options
from ..ir.graph import Kernel
from ..ir.stores import Store, Stores, moving_loops
from ..ir.undecoded import read_only
from ..tensors.dtypes import Array
from .runner import Runner
from .targets import Target

Iterations: TypeAlias = Mapping[str, set[int]]


class Score(NamedTuple):
    holds: bool
    error: float
    """Summed over the failing outputs."""
    wrong: float
    """The share of the elements that are wrong, summed over all outputs."""
    faults: int = 0
    """The lines that store outside a tensor."""
    breaks: bool = False
    """Whether an output that passed does not hold."""


FAILURE = Score(False, np.inf, 1)


class Focus:
    def __init__(
        self, runner: Runner, kernel: Kernel, targets: Sequence[Target], stores: Sequence[Store]
    ) -> None:
        """`stores` are those of a full run."""
        self._runner, self._targets = runner, {t.check.output.place: t for t in targets}
        self._target = next(target for target in targets if target.is_failing)
        own = [store for store in stores if store.place == self._target.check.output.place]
        self._unwritten = first_unwritten(self._target, own)
        self._arguments = runner.arguments(kernel)
        self._before = {place: self._arguments[place].copy() for place in written_places(kernel)}
        for place, values in enumerate(self._arguments):
            if place not in self._before:
                self._arguments[place] = read_only(values)
        self.iterations: Iterations = {}
        """Empty if no tile comes out of a part of the run as it does in all of it."""
        self.box: tuple[slice, ...] = ()
        """Of the first failing output, a wrong tile that they store."""
        self.of_wrong_tile: Iterations = {}
        """Those in which a wrong tile is made, whether or not it needs earlier ones."""
        self.dependent: Iterations = {}
        """Those of a wrong tile that comes out otherwise by itself."""
        for iterations in filter(None, self._choices(own)):
            if self._is_faithful(kernel, iterations):
                self.iterations, self.of_wrong_tile, self.dependent = iterations, iterations, {}
                break
            self.of_wrong_tile = self.dependent = self.dependent or iterations
        else:
            self._begin_earlier(kernel, own)

    def _begin_earlier(self, kernel: Kernel, own: Sequence[Store]) -> None:
        """A loop that carries a state runs from its beginning up to its first wrong tile; or to its
        end, if that state is an output too."""
        first = next(iter(self._plainly_wrong(own)), None)
        if not first or self._unwritten or not (iterations := _iterations_at(first, (0,))):
            return
        *outer, inner = iterations
        tiles = (dict(store.tile) for store in own[: own.index(first)])
        earlier = (
            t for t in tiles if inner in t and all({t.get(n)} == iterations[n] for n in outer)
        )
        whole = {index: iterations[index] for index in outer}
        begun = {**whole, inner: iterations[inner] | {tile[inner] for tile in earlier}}
        for longer in filter(None, (begun, whole)):
            if self._is_faithful(kernel, longer):
                self.iterations, self.of_wrong_tile = longer, iterations
                return

    def _choices(self, own: Sequence[Store]) -> Iterator[Iterations]:
        if own and self._unwritten:  # The tile before the gap, and the one that should come next.
            starts = [tuple(span.start for span in store.box) for store in own]
            before = [at for at, start in enumerate(starts) if start <= self._unwritten]
            store = own[max(before, key=starts.__getitem__, default=0)]
            # After a loop's last round comes its first, and the gap may be the very first tile.
            firsts = {loop.index: loop.start for loop, _ in store.iteration[bool(before) :]}
            yield {
                index: near | {0, first} if isinstance(first := firsts.get(index), int) else near
                for index, near in _iterations_at(store, (0, 1)).items()
            }
        elif plain := self._plainly_wrong(own):
            yield _iterations_at(min(plain[::-1], key=lambda store: store.work), (0,))
            yield _iterations_at(plain[-1], (0,))  # No later one can have overwritten it.

    def _plainly_wrong(self, stores: Sequence[Store]) -> list[Store]:
        """Where few elements are wrong, rounding may have done it."""
        tiles = (self._target.wrong[store.box] for store in stores)
        shares = [float(wrong.mean()) if wrong.size else 0 for wrong in tiles]
        least = max(shares, default=0) / 2
        return [store for store, share in zip(stores, shares, strict=True) if share >= least > 0]

    def _is_faithful(self, kernel: Kernel, iterations: Iterations) -> bool:
        for tiles in self._tiles(kernel, iterations, None):
            is_same = (t.between(values, t.actual, box) <= t.noise for t, values, box in tiles)
            is_faithful = bool(tiles) and all(is_same)
            wrong = (box for t, _, box in tiles if t is self._target and t.wrong[box].any())
            self.box = next(wrong, ()) if is_faithful else ()
        return is_faithful

    def score(self, kernel: Kernel, max_iterations: int | None) -> Score:
        score = FAILURE
        stores = kernel.stores_to(self._target.check.output.place)
        moving = {loop.index for store in stores for loop in moving_loops(kernel, store)}
        iterations = self.iterations
        if moving - iterations.keys():  # A loop that has given way to another may now accumulate.
            iterations = {at: own for at, own in iterations.items() if at in moving}
        for tiles in self._tiles(kernel, iterations, max_iterations):
            own = [tile for tile in tiles if tile[0] is self._target]
            if any(_has(box, self._unwritten) for *_, box in own):
                score = Score(
                    all(target.holds(values, box) for target, values, box in tiles),
                    max(target.error(values, box) for target, values, box in own),
                    max(target.wrong_share(values, box) for target, values, box in own),
                )
        return score

    def _tiles(
        self, kernel: Kernel, iterations: Iterations, max_iterations: int | None
    ) -> Iterator[list[tuple[Target, Array, tuple[slice, ...]]]]:
        """Once: what these iterations store. Then the outputs are put back as they were."""
        stores = Stores(kernel)
        try:
            options = Options(iterations, stores, stores.offsets, max_iterations)
            outputs = self._runner.run(kernel, None, options, self._arguments)
            boxes = {(store.place, repr(store.box)): store for store in stores}.values()
            yield [
                (self._targets[store.place], outputs[store.place], store.box)
                for store in boxes
                if store.place in self._targets and outputs[store.place][store.box].size
            ]
        finally:
            for place, before in self._before.items():
                own = [store.box for store in stores if store.place == place]
                for box in own if own and kernel.is_only_stored_to(place) else [...]:
                    self._arguments[place][box] = before[box]


def _iterations_at(store: Store, steps: Sequence[int]) -> Iterations:
    """Only of the loops that move the tile. The others may accumulate it."""
    return {
        loop.index: {index + count * loop.step for count in steps}
        for loop, index in store.iteration
        if loop in store.moving and isinstance(loop.step, int)
    }


def _has(box: Sequence[slice], element: Sequence[int]) -> bool:
    return all(span.start <= at < span.stop for span, at in zip(box, element, strict=False))


def first_unwritten(target: Target, stores: Sequence[Store]) -> tuple[int, ...]:
    left = target.never_stored(stores)
    return tuple(map(int, np.unravel_index(left.argmax(), left.shape))) if left.any() else ()
