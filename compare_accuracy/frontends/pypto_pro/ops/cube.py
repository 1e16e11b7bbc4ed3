"""Products on the cube, and what the fixpipe does to them on their way out."""

import math
from typing import Any

import numpy as np

from ....ir.numbers import to_integer
from ....tensors.dtypes import Array, DType
from ..machine.cores import Core
from ..machine.memory import Region
from ..machine.pipes import Call, Pipe
from ..machine.tiles import Tile
from ..machine.values import LackedError, converted
from .sync import begin_phase, end_phase
from .table import Issuer, op

_SCALE_BITS = 0xFFFFE000
"""The fixpipe keeps 10 bits of a scale's mantissa."""
_ONE_THREAD = 1 << 18
"""For more multiplications than these, BLAS starts threads. On a busy machine, waking them takes
thirty times as long as a tile's product."""
_OFFSET_SHIFT, _OFFSET_BITS = 37, 9


def _product(left: Array, right: Array, start: Any = 0) -> Any:
    if left.dtype.kind != "f":
        return _product(left.astype("f8"), right.astype("f8")).astype("i8") + start
    rows = math.gcd(len(left), 1 << (_ONE_THREAD // max(right.size, 1) or 1).bit_length() - 1)
    return (left.reshape(len(left) // rows, rows, -1) @ right).reshape(len(left), -1) + start


def _multiply(issuer: Issuer, result: Tile, left: Tile, right: Tile, *start: Region) -> None:
    """The left operand gives the rows and the depth, and the right one the columns."""
    (rows, depth), columns = left.valid, right.valid[1]
    operands = issuer.part(left), issuer.part(right, (depth, columns)), *start
    begin_phase(issuer.core, issuer.call, "M", result.address)
    issuer.compute(issuer.part(result, (rows, columns)), _product, *operands)
    end_phase(issuer.core, issuer.call, "M", result.address)


@op("block.matmul", options="phase")
def matmul(core: Core, call: Call, result: Tile, left: Tile, right: Tile) -> None:
    _multiply(Issuer(core, call, "M"), result, left, right)


@op("block.matmul_acc", options="phase")
def accumulate(core: Core, call: Call, result: Tile, _: Tile, left: Tile, right: Tile) -> None:
    """The instruction adds to its result, whichever tile is named as the sum so far."""
    issuer = Issuer(core, call, "M")
    _multiply(issuer, result, left, right, issuer.part(result, (left.valid[0], right.valid[1])))


@op("block.matmul_bias", options="phase")
def with_bias(core: Core, call: Call, result: Tile, left: Tile, right: Tile, bias: Tile) -> None:
    if bias.dtype is not result.dtype:
        raise LackedError("a bias of another dtype than the result")
    issuer = Issuer(core, call, "M")
    _multiply(issuer, result, left, right, issuer.part(bias, (1, right.valid[1])))


def drained(pipe: Pipe, source: Region, dtype: DType, scale: Region | float | None) -> Array:
    """An accumulator's values for that dtype. A scale that is no float is a float's bits."""
    values = pipe.read(source)
    if "relu_pre_mode" in pipe.call.options:
        values = np.maximum(values, 0)
    if scale is None:
        return values
    if isinstance(scale, float):
        scale = int(np.float32(scale).view("u4"))
    words = (pipe.read(scale) if isinstance(scale, Region) else np.array([scale])).astype("u8")
    scaled: Array = values.astype("f4") * (words & np.uint64(_SCALE_BITS)).astype("u4").view("f4")
    if dtype.kind == "float" and dtype.bits > 8:
        return scaled
    if dtype.kind == "float":
        mode = "CAST_ROUND" if dtype.name == "hf8" else "CAST_RINT"
        return converted(scaled, source.dtype, dtype, mode, saturates=True)
    half = 1 << _OFFSET_BITS - 1
    offset = ((words >> np.uint64(_OFFSET_SHIFT)).astype("i8") + half) % (2 * half) - half
    return to_integer(np.clip(np.rint(scaled), -half, half - 1) + offset, dtype, saturates=True)
