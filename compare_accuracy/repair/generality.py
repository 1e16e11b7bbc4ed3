"""Asks whether an edit that gives the golden would hold for other inputs too."""

from collections.abc import Callable, Iterator

import numpy as np

from ..errors import CompareError
from ..explain.runner import Runner
from ..ir.evaluator import Options
from ..ir.graph import VIEW, Kernel
from ..ir.scalars import Apply, Length, Scalar, TableEntry, parts_of
from ..ir.stores import Stores
from ..tensors.boxes import Shape


def leaves_gaps(
    runner: Runner, kernel: Kernel, resize: Callable[[list[Shape]], Kernel], max_iterations: int
) -> bool:
    """Whether it fills an output, and would not if a dynamic axis had another length."""
    parts = [part for scalar in kernel.scalars for part in parts_of(scalar)]
    if any(isinstance(part, TableEntry) for part in parts):
        return False  # Its tables would have to fit the other length.
    shapes = [given.variable.tile for given in kernel.arguments]
    filled = _filled(runner, kernel, shapes, max_iterations) or set()
    dynamic = runner.dynamic_axes
    for length in {shapes[place][axis] for place in filled for axis in dynamic[place]}:
        # A kernel that never shortens a tile may be meant for whole tiles only.
        for other in (2 * length, length + 1) if _shortens_tiles(kernel) else (2 * length,):
            resized = [
                tuple(other if n == length and at in axes else n for at, n in enumerate(shape))
                for shape, axes in zip(shapes, dynamic, strict=True)
            ]
            now_filled = _filled(runner, resize(resized), resized, 2 * max_iterations)
            if now_filled is not None and filled - now_filled:
                return True
    return False


def _shortens_tiles(kernel: Kernel) -> bool:
    lengths = (n for op in kernel.ops if op.opcode == VIEW for n in op.output.valid)
    return any(isinstance(p, Apply) and p.function == "min" for n in lengths for p in parts_of(n))


def _filled(
    runner: Runner, kernel: Kernel, shapes: list[Shape], max_iterations: int
) -> set[int] | None:
    """The places of the arguments whose every element it stores. None if it cannot run."""
    pairs = zip(runner.arguments(kernel), shapes, strict=True)
    arguments, stores = [np.zeros(shape, like.dtype) for like, shape in pairs], Stores(kernel)
    try:
        runner.run(kernel, None, Options({}, stores, stores.offsets, max_iterations), arguments)
    except CompareError:
        return None
    masks = {place: np.zeros(shapes[place], bool) for place in {store.place for store in stores}}
    for store in stores:
        masks[store.place][store.box] = True
    return {place for place, mask in masks.items() if mask.all()}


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
