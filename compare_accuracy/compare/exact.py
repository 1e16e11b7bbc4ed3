"""Finds a pair's tensor in the source of exact results, and measures both sides against it."""

from dataclasses import replace

from ..base.words import shape_text
from ..errors import UnreadableError
from ..report import Precision
from ..tensors.sources import Readings, Source, Untyped
from ..tensors.tensor import Tensor, comparable
from .align import under_tiles
from .measure.exactness import precision_of
from .pairing import Pairer
from .pairs import Pair


def precision_against(exact: Source, pairer: Pairer, name: str) -> Precision:
    """Raises UnreadableError, with the reason, if the three cannot be set side by side."""
    settings = pairer.settings
    # Aligning rounds the golden, and its errors are to be those of its file.
    saved = Pairer(pairer.actual, pairer.golden, replace(settings, align=False)).pair(name)
    pair = pairer.pair(name) if settings.align else saved
    if not isinstance(pair, Pair) or not isinstance(saved, Pair):
        raise UnreadableError("Its sides cannot be read in just one way: see its message.")
    if not (entries := exact.entries(name)):
        raise UnreadableError("--exact has no tensor of this name. Save it there.")
    opened = entries[settings.position_among(len(entries), name)].open()
    if isinstance(opened, Readings):
        raise UnreadableError(opened.explanation)
    if isinstance(opened, Untyped):
        opened = opened.read_as(saved.golden.dtype, saved.golden.shape)

    actual = pair.actual if pair.is_aligned else comparable(pair.actual)
    shape = pair.tiling.golden.shape if pair.tiling else actual.shape
    size = pair.tiling.golden.size if pair.tiling else actual.size

    def fitted(side: Tensor, noun: str) -> Tensor:
        side = comparable(side)
        if side.shape != shape and not (settings.align and side.size == size):
            raise UnreadableError(
                f"The {noun} is {shape_text(side.shape)}, not {shape_text(shape)}. Save it in that "
                "shape, or give --align if only the axes differ."
            )
        side = side.reshaped(shape)
        return under_tiles(side, pair.tiling.boxes) if pair.tiling else side

    return precision_of(actual, fitted(saved.golden, "golden"), fitted(opened, "exact result"))
