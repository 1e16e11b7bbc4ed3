"""The part of a recording that the goldens are computed from."""

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

import numpy as np

from ..files.recording import Recording, Value
from ..tensors.boxes import row_major_strides
from ..tensors.dtypes import Array
from .closeness import QUANTIZED, rounding_noise

COPIES = ("view", "_to_copy", "clone")
MOVES = (*COPIES, "copy_", "gathered", "cat", "stack", "repeat", "golden")
_LOOKUPS = ("index", "index_select", "gather", "embedding", "take")
_MAX_MASK = 1 << 26
_MAX_SCALARS = 24


def ancestors(recording: Recording, ids: Iterable[int], stop_at: Collection[int] = ()) -> set[int]:
    """With themselves."""
    pending = list(ids)
    seen = set(pending)
    for number in pending:
        if number not in stop_at:
            new = [n for n in recording.values[number].inputs if n not in seen]
            seen.update(new)
            pending += new
    return seen


def copied_from(recording: Recording, value: Value) -> Iterator[Value]:
    """The value, and each one that it is a view or a cast of."""
    yield value
    while value.op in COPIES and value.inputs:
        yield (value := recording.values[value.inputs[0]])


class Reference:
    def __init__(
        self, recording: Recording, goldens: Iterable[Value], arguments: Iterable[Value]
    ) -> None:
        self.recording = recording
        given = {source.id for value in arguments for source in copied_from(recording, value)}
        ends = {golden.id for golden in goldens}
        # A golden that was finished in numpy has lost its history, so all of torch's work counts.
        if any(recording.values[n].op == "golden" and not recording.values[n].inputs for n in ends):
            ends |= _computed_from(recording, given)
        self._ids = ancestors(recording, ends, stop_at=given)
        self._given = given
        self.consumers: dict[int, list[Value]] = {}
        self.noise: dict[int, float] = {}
        """By how much rounding on the way can have changed each value."""
        for number in sorted(self._ids):
            value = recording.values[number]
            inputs = () if number in given else value.inputs
            for source in inputs:
                self.consumers.setdefault(source, []).append(value)
            self.noise[number] = max([self._own_noise(value), *map(self.noise.__getitem__, inputs)])

    def __contains__(self, value: Value) -> bool:
        return value.id in self._ids

    def _own_noise(self, value: Value) -> float:
        sources = [self.recording.values[number].dtype for number in value.inputs]
        is_exact = value.op in MOVES and all(dtype.bits <= value.dtype.bits for dtype in sources)
        if is_exact or value.id in self._given or not sources:
            return 0.0
        return QUANTIZED if value.op == "round" else rounding_noise(value.dtype)

    @cached_property
    def computed(self) -> list[Value]:
        """The values in which a kernel's op may be found."""
        values = (self.recording.values[number] for number in sorted(self._ids))
        return [
            value
            for value in values
            if value.start is not None
            and value.base is None
            and value.size > 1
            and value.id not in self._given
            and value.op not in ("golden", "kernel", "input")
            and not (value.op in COPIES and self._is_redundant(value))
        ]

    def _is_redundant(self, copy: Value) -> bool:
        """A cast between floats, or a copy of an input, holds nothing that its source lacks."""
        *_, source = copied_from(self.recording, copy)
        if source.op in ("kernel", "input") or source.id in self._given:
            return True
        return copy.dtype.kind == "float" and copy.op == "_to_copy"

    def following(self, value: Value, steps: int) -> list[Value]:
        """What is computed from it, the nearest first. Views and casts are no step."""
        found: dict[Value, None] = {}
        level = [self.recording.values[value.base] if value.base is not None else value]
        for _ in range(steps):
            pending, level = level, []
            for source in pending:
                for consumer in self.consumers.get(source.id, ()):
                    if consumer not in found:
                        found[consumer] = None
                        (pending if consumer.op in MOVES else level).append(consumer)
        return [value for value in found if value.op not in MOVES]

    @cached_property
    def scalars(self) -> list[float]:
        """The constants that the reference computes with, and the lengths that it may divide by."""
        values = [self.recording.values[number] for number in sorted(self._ids - self._given)]
        constants = [scalar for value in values for scalar in value.scalars]
        lengths = [float(value.shape[-1]) for value in values if value.shape]
        return list(dict.fromkeys(filter(None, (*constants, *lengths))))[:_MAX_SCALARS]

    def reads_of(self, argument: Value) -> Array | None:
        """Which elements of a kernel's argument the reference uses, in order, if that is known."""
        values = self.recording.values
        root = argument
        while root.op in COPIES and root.inputs and has_same_order(root, values[root.inputs[0]]):
            root = values[root.inputs[0]]
        if root.base is not None or root.size > _MAX_MASK or root.id not in self._all_consumers:
            return None
        mask = np.zeros(root.size, bool)
        pending = [root]
        for value in pending:
            base = value if value.base is None else values[value.base]
            if value.start is None or base.start is None:
                return None
            for consumer in self._all_consumers.get(value.id, ()):
                if consumer.op in _LOOKUPS:
                    return None
                if consumer.base is not None or (
                    consumer.op in COPIES
                    and has_same_order(consumer, base)
                    and has_same_order(value, base)
                ):
                    pending.append(consumer)
                else:
                    offset = (value.start - base.start) // value.dtype.stored.itemsize
                    np.ndarray(value.shape, bool, mask, offset, value.strides)[...] = True
        return mask if mask.any() else None

    @cached_property
    def _all_consumers(self) -> dict[int, list[Value]]:
        """Also among the kernel's arguments and what they are copied from."""
        consumers: dict[int, list[Value]] = {}
        for number in sorted(ancestors(self.recording, self._ids)):
            for source in (value := self.recording.values[number]).inputs:
                consumers.setdefault(source, []).append(value)
        return consumers


def has_same_order(first: Value, second: Value) -> bool:
    def is_plain(value: Value) -> bool:
        steps = zip(value.shape, value.strides, row_major_strides(value.shape), strict=True)
        return all(length == 1 or step == plain for length, step, plain in steps)

    return first.size == second.size and is_plain(first) and is_plain(second)


def _computed_from(recording: Recording, given: set[int]) -> set[int]:
    reached = set(given)
    for value in recording.values:
        if not value.from_kernel and not reached.isdisjoint(value.inputs):
            reached.add(value.id)
    return reached - given
