"""Changes parts of the inputs, to see whether both sides make a wrong tile from the same ones."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from ...base.facts import fact
from ...base.words import mask_text
from ...compare.closeness import error_between
from ...errors import CompareError
from ...ir.evaluator import Options
from ...ir.graph import ASSIGN, LOAD, VIEW, Kernel, Op
from ...ir.memory import overlap
from ...ir.scalars import State, compiled_all
from ...ir.stores import Stores
from ...reference.replay import Variant
from ...tensors.dtypes import Array
from ..bench import Setup
from ..case import Case
from ..ranking import Lead, Rank, Strength
from ..replayed_bench import goldens_with, replayed, shared_memories

_CHANGED = 1e-10
"""In float64, another order of a sum changes a result by less."""
_SAME_VALUE = 0.01
"""A cast on the way to the kernel changes an input by less."""


def misreads(case: Case, kernel: Kernel) -> Iterator[Lead]:
    """The views that leave out what the reference uses there, or take in what it does not."""
    with suppress(CompareError):
        yield from _Experiments(case, kernel).leads()


class _Reads:
    """Watches a run. All inputs are numbered as one, from 1; 0 stands for any other value."""

    def __init__(self, arguments: Sequence[Array], numbers: Sequence[Array], count: int) -> None:
        self._arguments, self._numbers = arguments, numbers
        self.is_read = np.zeros(count + 1, bool)
        self.ends: dict[tuple[Op, int], tuple[int, int]] = {}
        """By a view and its argument's place: the first element that it took, and the last."""

    def __call__(self, op: Op, state: State) -> None:
        if op.opcode in (LOAD, ASSIGN) or "isInplace" in op.attributes:
            return
        for values in (state[given.id] for given in op.inputs):
            for place, whole in enumerate(self._arguments):
                if np.may_share_memory(values, whole):
                    self._note(op, state, place, values)

    def _note(self, op: Op, state: State, place: int, values: Array) -> None:
        whole, numbers = self._arguments[place], self._numbers[place]
        start = max(0, values.ctypes.data - whole.ctypes.data) // whole.itemsize
        steps = [stride // whole.itemsize for stride in values.strides]
        if start + np.dot(np.subtract(values.shape, 1), steps) >= numbers.size:
            return  # It is of another argument in the same memory.
        taken = as_strided(numbers[start:], values.shape, [n * numbers.itemsize for n in steps])
        if op.opcode == VIEW:
            box = overlap(compiled_all(op.offset)(state), state[op.output.id].shape, taken.shape)
            taken = taken[box[1]]
        self.is_read[taken] = True
        if op.opcode == VIEW and op.line and taken.size:
            first = self.ends.get((op, place), [taken.flat[0]])[0]
            self.ends[op, place] = first, taken.flat[-1]


class _Experiments:
    def __init__(self, case: Case, kernel: Kernel) -> None:
        self._case, self._bench, self._target = case, case.bench, case.failing[0]
        runner = self._bench.runners[-1]
        memories = shared_memories(self._bench, self._bench.refs).items()
        # Wider integers are indices and lengths, which show in what is read with them.
        self._inputs = {n: x for n, x in memories if x.is_floating_point() or x.itemsize == 1}
        self._values = torch.cat([torch.zeros(1), *self._inputs.values()]).double()
        numbers = torch.arange(1, len(self._values), dtype=torch.float64)
        sizes = list(map(len, self._inputs.values()))
        self._numbers = dict(zip(self._inputs, torch.split(numbers, sizes), strict=True))
        arguments = runner.arguments(kernel)
        origins = [self._origins(place, values) for place, values in enumerate(arguments)]
        self._reads, stores = _Reads(arguments, origins, sum(sizes)), Stores(kernel)

        def watch(op: Op, state: State) -> None:
            self._reads(op, state)
            if op in stores.offsets:
                stores(op, state)

        iterations = case.focus.iterations if case.focus else {}
        runner.run(kernel, None, Options(iterations, watch), arguments)
        self._wrong = self._target.wrong
        if iterations:
            own = (store for store in stores if store.place == self._target.check.output.place)
            self._wrong = self._wrong & ~self._target.never_stored(own)
        self._before = self._results({})

    def _origins(self, place: int, values: Array) -> Array:
        """The number of the input that each element of an argument is a copy of."""
        found = torch.zeros(values.size, dtype=torch.long)
        if ref := self._bench.runners[-1].call.arguments[place].ref:
            variant = Variant(memories=self._numbers, rounding=(), fixed=self._bench.shared)
            with suppress(CompareError, RuntimeError):
                numbers = replayed(self._bench, [ref], variant)[0].reshape(-1).long()
                numbers = numbers.clamp(0, len(self._values) - 1)
                passed = torch.from_numpy(values.astype("f8").reshape(-1))
                found = numbers * torch.isclose(self._values[numbers], passed, _SAME_VALUE)
        return found.numpy()

    def leads(self) -> Iterator[Lead]:
        # One element may move a quantized result on one side alone.
        is_smooth = self._target.dtype.kind == "float" and self._target.dtype.bits > 8
        for node, memory in self._inputs.items() if self._wrong.any() else ():
            first = int(self._numbers[node][0])
            own = range(first, first + len(memory))
            views = {key: pair for key, pair in self._reads.ends.items() if pair[0] in own}
            unread = torch.from_numpy(~self._reads.is_read[own.start : own.stop])
            if views and unread.any() and self._changes(node, unread) == (False, True):
                yield from (self._lead(*view, "reads_too_little") for view in views)
                continue
            ends = {end for pair in views.values() for end in pair if end in own}
            for end in ends if is_smooth else ():
                if self._changes(node, torch.arange(len(own)) == end - first) == (True, False):
                    taking = (view for view, pair in views.items() if end in pair)
                    yield from (self._lead(*view, "reads_too_much") for view in taking)

    def _lead(self, view: Op, place: int, kind: str) -> Lead:
        assert view.line
        name, elements = self._case.call.arguments[place].name, mask_text(self._wrong)
        evidence = fact(kind, name=name, elements=elements, output=self._target.name)
        return Lead(Rank(Strength.POINTED, distance=-2), view.line, VIEW, [evidence], (kind,))

    def _changes(self, node: int, chosen: torch.Tensor) -> tuple[bool, ...]:
        """Whether the wrong elements change with these inputs: the kernel's, and the golden's."""
        old = self._inputs[node]
        wide = old.double()
        new = torch.where(chosen, wide / 2 + wide.abs().mean() / 4, wide).to(old.dtype)
        pairs = zip(self._results({node: new}), self._before, strict=True)
        return tuple(_CHANGED < error_between(*pair) < np.inf for pair in pairs)

    def _results(self, memories: dict[int, torch.Tensor]) -> list[Array]:
        variant = Variant(memories=memories, rounding=(), fixed=self._bench.shared)
        ours = self._bench.results(Setup(rounding=(), memories=memories))
        sides = ours[0], goldens_with(self._bench, variant)[0]
        return [side.reshape(self._wrong.shape)[self._wrong] for side in sides]
