"""Heat maps as PNG data URIs. Both scales vary in lightness, and neither sets red against green."""

import base64
import struct
import zlib
from typing import NamedTuple

import numpy as np

from ..report import ErrorMap
from ..tensors.dtypes import Array
from ..tensors.tolerance import FAIL_FACTOR

VALUE_COLOURS = ("#2166ac", "#92c5de", "#f7f7f7", "#fdb863", "#b35806")
ERROR_COLOURS = ("#fec44f", "#fe9929", "#d95f0e", "#a63603")
WITHIN_COLOUR, NAN_COLOUR = "#e6edf3", "#000000"
_STEPS = 63
_WITHIN, _NAN = _STEPS, _STEPS + 1


class HeatMaps(NamedTuple):
    actual: str
    golden: str
    error: str
    low: float
    high: float
    """The ends of the scale that actual and golden share."""


def heat_maps(picture: ErrorMap) -> HeatMaps:
    values = np.r_[picture.actual.ravel(), picture.golden.ravel()].astype("f8")
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    if low < 0 < high:
        low, high = -max(-low, high), max(-low, high)

    with np.errstate(all="ignore"):
        actual, golden = (
            _png(_levels((side.astype("f8") - low) / (high - low or 1)), VALUE_COLOURS)
            for side in (picture.actual, picture.golden)
        )
        share = np.log(np.minimum(picture.ratio, FAIL_FACTOR)) / np.log(FAIL_FACTOR)
        error = _png(np.where(picture.ratio <= 1, _WITHIN, _levels(share)), ERROR_COLOURS)
    return HeatMaps(actual, golden, error, low, high)


def _levels(share: Array) -> Array:
    return np.where(np.isfinite(share), np.rint(share * (_STEPS - 1)), _NAN)


def _png(levels: Array, colours: tuple[str, ...]) -> str:
    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in colours])
    places = np.linspace(0, len(colours) - 1, _STEPS)
    ramp = np.stack([np.interp(places, range(len(colours)), channel) for channel in stops.T], 1)
    palette = ramp.round().astype("u1").tobytes() + bytes.fromhex(
        WITHIN_COLOUR[1:] + NAN_COLOUR[1:]
    )

    height, width = levels.shape
    rows = np.pad(levels.astype("u1"), ((0, 0), (1, 0)))  # Each starts with its filter: none.
    chunks = (
        (b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 3, 0, 0, 0)),
        (b"PLTE", palette),
        (b"IDAT", zlib.compress(rows.tobytes())),
        (b"IEND", b""),
    )
    png = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks
    )
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
