"""--align: fits a golden of another dtype or shape, or a whole one, to the actual side.

A tile's place never comes from where it fits best, or a wrong offset would pass.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ..base.words import box_text, counted, shape_text
from ..tensors.boxes import Box, Shape, box_at, padded, shape_of, size_of, tiles
from ..tensors.rounding import by_value
from ..tensors.tensor import Cropped, Tensor, Tiled, comparable
from .pairs import Pair, Tiling


def aligned_whole(pair: Pair) -> Pair:
    """For sides with as many elements."""
    actual, golden = comparable(pair.actual), comparable(pair.golden)
    fitted = by_value(golden.reshaped(actual.shape), actual.dtype)
    return replace(pair, actual=actual, golden=fitted, is_aligned=True)


def have_as_many_values(pair: Pair) -> bool:
    return comparable(pair.actual).size == comparable(pair.golden).size


def aligned_tiles(
    pair: Pair, parts: Sequence[Tensor], places: Callable[[Shape], Sequence[Box] | None]
) -> Pair | None:
    """`parts` are all the iterations, and `places` says where the op index puts them."""
    parts, whole = [comparable(part) for part in parts], comparable(pair.golden)
    positions = [position for position, part in enumerate(parts) if part.size]
    forms = list(_forms(whole.shape, parts[0].shape))
    for by_index, shape in itertools.product((True, False), forms):
        shapes = [padded(parts[position].shape, len(shape)) or () for position in positions]
        if not shapes or not all(_lies_within(tile, shape) for tile in shapes):
            continue
        indexed = places(shape) if by_index else None
        boxes = [indexed[position] for position in positions] if indexed else None
        if boxes := boxes if by_index else _by_order(shape, shapes):
            placed = [parts[p].reshaped(tile) for p, tile in zip(positions, shapes, strict=True)]
            golden = by_value(whole.reshaped(shape), pair.actual.dtype)
            tiling = Tiling(golden, boxes, placed, positions)
            return _tiled(pair, tiling, _remark(tiling, whole.shape, by_index))
    return None


def _forms(whole: Shape, tile: Shape) -> Iterator[Shape]:
    """The golden as it is, then with its leading axes merged, as kernels often have them."""
    yield whole
    if (extra := len(whole) - len(tile)) > 0:
        yield (math.prod(whole[: extra + 1]), *whole[extra + 1 :])


def _lies_within(tile: Shape, whole: Shape) -> bool:
    return len(tile) == len(whole) and all(t <= n for t, n in zip(tile, whole, strict=True))


def _by_order(whole: Shape, shapes: list[Shape]) -> list[Box] | None:
    if len(shapes) == 1:
        return [box_at([n - t for n, t in zip(whole, shapes[0], strict=True)], shapes[0])]
    boxes = list(itertools.islice(tiles(whole, shapes[0]), len(shapes) + 1))
    return boxes if list(map(shape_of, boxes)) == shapes else None


def under_tiles(whole: Tensor, boxes: Sequence[Box]) -> Tensor:
    """The part of a whole tensor that tiles at these places are compared with."""
    if len(boxes) == 1:
        return Cropped(whole, boxes[0])
    if sum(map(size_of, boxes)) < whole.size:
        return Tiled(whole.shape, boxes, [Cropped(whole, box) for box in boxes])
    return whole


def _tiled(pair: Pair, tiling: Tiling, remark: str) -> Pair:
    golden, boxes, parts, _ = tiling
    actual = parts[0] if len(boxes) == 1 else Tiled(golden.shape, boxes, parts)
    label = (
        pair.label if len(boxes) == 1 else pair.label._replace(shape=actual.shape, iteration=None)
    )
    return replace(
        pair,
        label=label,
        actual=actual,
        golden=under_tiles(golden, boxes),
        is_aligned=True,
        tiling=tiling,
        remark=" ".join(filter(None, (pair.remark, remark))),
        other_iterations=tuple,
    )


def _remark(tiling: Tiling, saved_shape: Shape, by_index: bool) -> str:
    shape, boxes = tiling.golden.shape, tiling.boxes
    golden = "the golden" if shape == saved_shape else f"the golden, taken as {shape_text(shape)}"
    if len(boxes) == 1:
        where = "where the op index puts it" if by_index else "its last block"
        return f"Compared with {box_text(boxes[0], shape)} of {golden}, {where}."
    order = "where the op index puts them" if by_index else "in row-major order"
    share = sum(map(size_of, boxes)) / tiling.golden.size
    part = "" if share == 1 else f" They cover only {math.floor(100 * share)}% of it."
    return f"{counted(len(boxes), 'dump')} lie in {golden}, {order}.{part}"
