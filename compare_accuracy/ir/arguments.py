"""Puts a call's arguments in the form that the evaluator works on."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, cast

import numpy as np

from ..base.walk import upstream
from ..tensors.dtypes import Array
from .graph import LOAD, STORE, Argument, Kernel, Op, Variable
from .numbers import decoded
from .undecoded import Undecoded
from .undefined import fitted

_LEAST_UNDECODED = 1 << 22


class Passed(NamedTuple):
    """A tensor as the caller passed it."""

    stored: Array
    """Dense, of any dtype with the right bytes."""
    memory: Hashable
    start: int
    """In bytes. Two arguments may lie in one memory, and then a write to one shows in both."""
    is_unset: bool = False
    """Whether nothing is known to have written to it since it was allocated."""


def held(kernel: Kernel, passed: Sequence[Passed], *, is_wide: bool = False) -> list[Array]:
    """Those that the kernel may write to are copies. With `is_wide`, all floats are in float64."""
    written = {passed[place].memory for place in written_places(kernel)}
    arrays: list[Array] = []
    groups: dict[Hashable, list[int]] = {}
    for place, (argument, given) in enumerate(zip(kernel.arguments, passed, strict=True)):
        dtype = argument.variable.dtype
        stored = np.atleast_1d(given.stored).view(dtype.stored)
        can_wait = dtype.kind == "float" and dtype.bits in (8, 16) and given.memory not in written
        if can_wait and stored.size >= _LEAST_UNDECODED:
            values = cast(Array, Undecoded(stored, dtype.decode))
        else:
            values = decoded(stored, dtype)
        arrays.append(values.astype("f8") if is_wide and dtype.kind == "float" else values)
        if given.memory in written:
            groups.setdefault((given.memory, dtype), []).append(place)
    for places in groups.values():
        dtype = kernel.arguments[places[0]].variable.dtype
        first = min(passed[place].start for place in places)
        starts = {place: 8 * (passed[place].start - first) // dtype.bits for place in places}
        size = max(start + arrays[place].size for place, start in starts.items())
        memory = np.empty(size, arrays[places[0]].dtype)
        for place, start in starts.items():
            part = memory[start : start + arrays[place].size].reshape(arrays[place].shape)
            part[...], arrays[place] = arrays[place], part
    return arrays


def as_addressed(argument: Argument, values: Array) -> Array:
    """In the shape by which a device finds its elements. Only padding makes a copy."""
    if argument.is_half_used:
        values = values.reshape(2, *values.shape[:-1], -1)[0]
    if not 0 < len(argument.fractal) <= values.ndim:
        return values
    steps = (1,) * (values.ndim - len(argument.fractal)) + argument.fractal
    return fitted(values, tuple(n + -n % s for n, s in zip(values.shape, steps, strict=True)))


def unset_elements(kernel: Kernel, passed: Sequence[Passed]) -> dict[int, Array]:
    """By argument. Memory starts with all bits set: as a float, that is a NaN which nothing
    computes; but it is a common integer, so there it counts only if it is all that there is."""
    found = {}
    for place, (argument, given) in enumerate(zip(kernel.arguments, passed, strict=True)):
        dtype = argument.variable.dtype
        if dtype.packed or not (given.is_unset or (dtype.kind == "float" and dtype.bits > 8)):
            continue
        bits = np.atleast_1d(given.stored).view(f"u{dtype.stored.itemsize}")
        ones = 1 if dtype.kind == "bool" else np.iinfo(bits.dtype).max
        if bits.size and (bits.max() if dtype.kind == "float" else bits.min()) == ones:
            found[place] = bits == ones
    return found


def written_places(kernel: Kernel) -> list[int]:
    """Of the arguments that some op can write to, directly or under another shape."""

    def shared_with(variable: int) -> list[int]:
        writers = kernel.writers.get(variable, ())
        return [given.id for op in writers if (given := _sharing_memory(op))]

    changed = [
        op.output for op in kernel.ops if op.opcode == STORE or "inplace_idx" in op.attributes
    ]
    ids = {*kernel.writers, *upstream([variable.id for variable in changed], shared_with)}
    return [place for place, given in enumerate(kernel.arguments) if given.variable.id in ids]


def _sharing_memory(op: Op) -> Variable | None:
    """The operand whose memory its output has."""
    if op.opcode == LOAD or any(map(op.attributes.get, ("is_alias", "isInplace"))):
        return op.inputs[0]
    place: int | None = op.attributes.get("inplace_idx")
    return None if place is None else op.inputs[place]
