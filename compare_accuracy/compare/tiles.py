"""Says which of the tiles of an aligned failure are wrong, and where they would have passed."""

import itertools
import math
from typing import NamedTuple

from ..base.words import box_text, joined
from ..report import Finding
from ..tensors.boxes import Box, box_at
from ..tensors.tensor import Cropped, Tensor, zeros_like
from ..tensors.tolerance import Tolerance
from .measure.counts import passes
from .pairs import Tiling
from .patterns.failure import passes_here_first

_MAX_PLACES = 4096
_FEW_PLACES = 256  # Up to here, every offset is tried, and not only multiples of the tile.


class WrongTiles(NamedTuple):
    positions: list[int]
    """Among the iterations."""
    sentence: str | None
    other_block: Finding | None


def wrong_tiles(tiling: Tiling, tolerance: Tolerance) -> WrongTiles:
    golden, boxes, tiles, positions = tiling
    wrong = [
        place
        for place, (box, tile) in enumerate(zip(boxes, tiles, strict=True))
        if len(boxes) == 1 or not passes(tile, Cropped(golden, box), tolerance)
    ]
    if not wrong:  # Each is within its own budget, and together they are not.
        return WrongTiles(list(positions), None, None)
    sentence = None
    if len(wrong) < len(boxes):
        sentence = f"Wrong: {joined((box_text(boxes[place], golden.shape) for place in wrong), 4)}."
    elif len(boxes) > 1:
        sentence = "All of them are wrong."

    cause, first = None, wrong[0]
    if elsewhere := place_that_passes(tiles[first], golden, tolerance):
        cause = Finding(
            "other_block",
            f"The tile at {box_text(boxes[first], golden.shape)} holds the golden's "
            f"{box_text(elsewhere, golden.shape)}. Check the offsets of the views and stores, and "
            "which block is saved.",
        )
    return WrongTiles([positions[place] for place in wrong], sentence, cause)


def place_that_passes(tile: Tensor, golden: Tensor, tolerance: Tolerance) -> Box | None:
    if passes(zeros_like(tile), tile, tolerance):
        return None  # Anything small would match.
    starts = [range(n - t + 1) for n, t in zip(golden.shape, tile.shape, strict=True)]
    if math.prod(map(len, starts)) > _FEW_PLACES:
        starts = [span[::length] for span, length in zip(starts, tile.shape, strict=True)]
    for corner in itertools.islice(itertools.product(*starts), _MAX_PLACES):
        box = box_at(corner, tile.shape)
        if passes_here_first(tile, Cropped(golden, box), tolerance, (0,) * len(box)):
            return box
    return None
