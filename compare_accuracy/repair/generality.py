"""Asks whether an edit that gives the golden mends the fault, and would for other inputs too."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..errors import CompareError
from ..explain.runner import Runner
from ..explain.targets import Target
from ..ir.arguments import written_places
from ..ir.dependence import undefined_elements
from ..ir.evaluator import Options
from ..ir.graph import LOAD, STORE, VIEW, Kernel, Op
from ..ir.scalars import Apply, Length, Scalar, State, TableEntry, parts_of
from ..ir.stores import Store, Stores
from ..ir.undecoded import Undecoded
from ..tensors.boxes import Shape
from ..tensors.dtypes import Array

_STRETCH = 32
"""Logits from inputs that are so many times as large overflow exp in fp32, unless shifted."""
_ROOM = float(np.finfo("f4").max) / _STRETCH


class Conduct(NamedTuple):
    """Of one run of a kernel."""

    traffic: int
    """The elements that it views and stores, and those of the tensors that it stores to."""
    stores: Sequence[Store]
    is_defined: bool
    """Whether nothing undefined reaches a checked element."""


def conduct_of(runner: Runner, kernel: Kernel, targets: Sequence[Target]) -> Conduct:
    stores, sizes = Stores(kernel), list[int]()

    def watch(op: Op, state: State) -> None:
        if op in stores.offsets:
            stores(op, state)
        sizes.append(state[(op.output if op.opcode == VIEW else op.inputs[0]).id].size)

    watched = {*stores.offsets, *(op for op in kernel.ops if op.opcode in (VIEW, STORE))}
    results = runner.run(kernel, None, options := Options(watcher=watch, watched=watched))
    left = undefined_elements(kernel, runner.passed, results, options.undefined)
    own = (t for t in targets if t.check.output.call == runner.number and t.check.is_direct)
    is_defined = not any(
        t.compared(left[at]).any() for t in own if (at := t.check.output.place) in left
    )
    sizes += (abs(math.prod(op.output.tile)) for op in kernel.ops if op.opcode == STORE)
    return Conduct(sum(sizes), stores, is_defined)


def adds_empty_stores(now: Sequence[Store], before: Sequence[Store]) -> bool:
    """As a loop does that goes on past the end."""
    ours, theirs = (sum(map(_is_empty, stores)) for stores in (now, before))
    return len(now) > len(before) and ours > theirs


def _is_empty(store: Store) -> bool:
    return any(span.start >= span.stop for span in store.box)


def makes_one_tile_of_all(now: Sequence[Store], before: Sequence[Store]) -> bool:
    """A loop that runs only once hides whatever is wrong with its offsets or its state."""
    ours, theirs = (
        {(store.place, repr(store.box)) for store in own if not _is_empty(store)}
        for own in (now, before)
    )
    return len(ours) == len({place for place, _ in ours}) < len(theirs)


def fails_at_other_lengths(runner: Runner, kernel: Kernel, max_iterations: int) -> bool:
    """Whether it fills an output and stays inside it, and would not if a dynamic axis had another
    length."""
    if any(isinstance(part, TableEntry) for scalar in kernel.scalars for part in parts_of(scalar)):
        return False  # Its tables would have to fit the other length.
    shapes = [given.variable.tile for given in kernel.arguments]
    filled, dynamic = _filled(runner, kernel, shapes, max_iterations) or set(), runner.dynamic_axes
    lengths = {shapes[place][axis] for place, axes in enumerate(dynamic) for axis in axes}
    # A kernel that never shortens a tile may be meant for whole tiles only, unless its test is not.
    has_tails = runner.call.faults or any(map(_shortens_tiles, [kernel, runner.kernel or kernel]))
    for length in {shapes[place][axis] for place in filled for axis in dynamic[place]}:
        for other in (2 * length, length + 1) if has_tails else (2 * length,):
            if any(n != length and (n % length == 0 or length % n == 0) for n in lengths if n):
                break  # Another length seems to be tied to this one.
            resized = [
                tuple(other if n == length and at in axes else n for at, n in enumerate(shape))
                for shape, axes in zip(shapes, dynamic, strict=True)
            ]
            now_filled = _filled(runner, kernel, resized, 2 * max_iterations)
            if now_filled is not None and filled - now_filled:
                return True
    return False


def _shortens_tiles(kernel: Kernel) -> bool:
    lengths = (n for op in kernel.ops if op.opcode == VIEW for n in op.output.valid)
    return any(isinstance(p, Apply) and p.function == "min" for n in lengths for p in parts_of(n))


def _filled(
    runner: Runner, kernel: Kernel, shapes: list[Shape], max_iterations: int
) -> set[int] | None:
    """The places of the arguments whose every element it stores, and nothing beside them. None if
    it cannot run. Only where it stores matters, so its arguments are zeros."""
    pairs = zip(runner.arguments(kernel), shapes, strict=True)
    arguments, stores = [np.zeros(shape, like.dtype) for like, shape in pairs], Stores(kernel)
    try:
        runner.run(
            kernel, None, options := Options({}, stores, stores.offsets, max_iterations), arguments
        )
    except CompareError:
        return None
    masks = {place: np.zeros(shapes[place], bool) for place in {store.place for store in stores}}
    for store in stores:
        masks[store.place][store.box] = True
    return set() if options.undefined.stores else {at for at, mask in masks.items() if mask.all()}


def inputs_read(kernel: Kernel) -> int:
    """How much it takes from its arguments, where a constant might happen to do as well."""

    def of_views() -> Iterator[Scalar]:
        for op in kernel.ops:
            yield from op.all_scalars() if op.opcode == VIEW else ()

    from_tables = (any(isinstance(p, TableEntry) for p in parts_of(s)) for s in of_views())
    from_shapes = any(isinstance(p, Length) for s in kernel.scalars for p in parts_of(s))
    inputs = {given.variable.id for given in kernel.arguments} - kernel.writers.keys()
    read = len(inputs & kernel.read_ids)
    return read + sum(from_tables) + from_shapes


def outputs_read(kernel: Kernel) -> int:
    """One that starts as zeros may happen to do in place of another value."""
    arguments = {given.variable.id for given in kernel.arguments}
    loads = (op for op in kernel.ops if op.opcode == LOAD and op.output.id in kernel.readers)
    return len({op.inputs[0].id for op in loads} & arguments & kernel.writers.keys())


def stores_in_place(kernel: Kernel) -> int:
    """Those that no loop around them moves. Such an offset does if a test has only one tile."""
    stores = Stores(kernel).moving.items()
    return sum(bool(kernel.loops_around[op]) and not moving for op, moving in stores)


def overflows(runner: Runner, kernel: Kernel, options: Options) -> dict[int, Array]:
    """By argument, which elements are NaN or Inf if the inputs are much larger.

    A softmax whose running maximum is stuck hides a missing rescale, but only on small inputs.
    """
    exponentials = {op for op in kernel.ops if op.opcode == "EXP" and op.output.dtype.bits == 32}
    if not exponentials:
        return {}
    arguments = runner.arguments(kernel, is_wide=True)
    floats = [x for x in arguments if isinstance(x, np.ndarray) and x.dtype.kind == "f"]
    floats = list(filter(_has_room, floats))
    arguments = [x.mapped(_stretched) if isinstance(x, Undecoded) else x for x in arguments]
    distinct = {x.__array_interface__["data"][0]: x for x in floats}.values()
    try:
        for values in distinct:  # In place, as they may be large. A power of two loses nothing.
            values *= _STRETCH
        with suppress(CompareError):  # An index that is computed from them may be out of range.
            runner.run(kernel, exponentials, options, arguments)
        return {place: ~np.isfinite(arguments[place]) for place in written_places(kernel)}
    finally:
        for values in distinct:
            values /= _STRETCH


def _stretched(values: Array) -> Array:
    return np.where(np.abs(values) < _ROOM, values * _STRETCH, values)


def _has_room(values: Array) -> bool:
    """An infinity, as of a mask, stays what it is."""
    finite = np.isfinite(values)
    least, most = values.min(initial=0, where=finite), values.max(initial=0, where=finite)
    return bool(max(-least, most) < _ROOM)
