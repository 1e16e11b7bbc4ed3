"""How the evaluator holds each dtype: floats as float32 or float64, and the rest as they are."""

from collections.abc import Callable
from enum import IntEnum
from functools import cache

import numpy as np

from ..tensors.dtypes import Array, DType, finite_range
from ..tensors.rounding import steps_of


class CastMode(IntEnum):
    CAST_NONE = 0
    CAST_RINT = 1
    CAST_ROUND = 2
    CAST_FLOOR = 3
    CAST_CEIL = 4
    CAST_TRUNC = 5
    CAST_ODD = 6


def _ties_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _to_odd(x: Array) -> Array:
    below = np.floor(x)
    return np.where((below == x) | (below % 2 == 1), below, below + 1)


TO_WHOLE: dict[int, Callable[[Array], Array]] = {
    CastMode.CAST_RINT: np.rint,
    CastMode.CAST_ROUND: _ties_away,
    CastMode.CAST_FLOOR: np.floor,
    CastMode.CAST_CEIL: np.ceil,
    CastMode.CAST_TRUNC: np.trunc,
    CastMode.CAST_ODD: _to_odd,
}


def held_as(dtype: DType) -> np.dtype[np.generic]:
    if dtype.kind == "float":
        return np.dtype("f8" if dtype.bits == 64 else "f4")
    return np.dtype(bool if dtype.kind == "bool" else "i1" if dtype.packed else dtype.stored)


def decoded(stored: Array, dtype: DType) -> Array:
    """It may share its memory with `stored`."""
    if dtype.packed:
        stored = np.stack([stored & 15, stored >> 4], -1).reshape(*stored.shape[:-1], -1)
    if dtype.kind == "float" or dtype.packed:
        stored = dtype.decode(stored)
    return np.asarray(stored, held_as(dtype))


def encoded(values: Array, dtype: DType) -> Array:
    """The bytes of values that the dtype holds exactly."""
    if dtype.name == "bf16":
        return np.asarray(values.astype("f4").view("u4") >> 16, "u2")
    if dtype.bits > 8 or (dtype.kind != "float" and not dtype.packed):
        return np.asarray(values, dtype.stored)
    table, codes = _codes_by_value(dtype)
    found = codes[np.minimum(np.searchsorted(table, values), table.size - 1)]
    if np.signbit(table[table == 0]).any():
        found |= ((values == 0) & np.signbit(values)).view("u1") << dtype.bits - 1
    return found[..., ::2] | found[..., 1::2] << 4 if dtype.packed else found


def encoded_with_garbage(values: Array, dtype: DType, is_undefined: Array | None) -> Array:
    """An undefined float gets the bits of memory that nothing has written."""
    stored = encoded(values, dtype)
    if is_undefined is not None and dtype.kind == "float" and dtype.bits > 8:
        stored.view(f"i{stored.itemsize}")[is_undefined] = -1
    return stored


@cache
def _codes_by_value(dtype: DType) -> tuple[Array, Array]:
    table = dtype.decode(np.arange(1 << dtype.bits, dtype="u1"))
    order = np.argsort(table, kind="stable")
    return table[order], order.astype("u1")


def nearest(values: Array, dtype: DType) -> Array:
    """Floats, rounded to a float dtype with ties to even."""
    if dtype.bits >= 32:
        return np.asarray(values, held_as(dtype))
    if dtype.name == "fp16":
        return dtype.decode(values.astype("f2"))
    if dtype.name == "bf16":
        bits = values.astype("f4", copy=False).view("u4")
        result = ((bits + (0x7FFF + (bits >> 16 & 1))) & 0xFFFF0000).view("f4")
        is_nan = np.isnan(values)
        return np.where(is_nan, np.float32("nan"), result) if is_nan.any() else result
    return to_float(values, dtype, CastMode.CAST_RINT, saturates=False)


def to_float(values: Array, dtype: DType, mode: int, *, saturates: bool) -> Array:
    """Rounds the mantissa, to a dtype of at most 32 bits."""
    values = values.astype("f8")
    if dtype.bits > 16:
        step: Array | float = np.ldexp(dtype.epsilon, np.frexp(values)[1] - 1)
    else:
        step = steps_of(dtype)(np.abs(values))
    result = TO_WHOLE[mode](values / step) * step
    low, high = finite_range(dtype)
    towards_zero = {
        CastMode.CAST_TRUNC: True,
        CastMode.CAST_ODD: True,
        CastMode.CAST_FLOOR: values > 0,
        CastMode.CAST_CEIL: values < 0,
    }.get(CastMode(mode), False)
    is_clipped = saturates | dtype.packed | (towards_zero & np.isfinite(values))
    beyond = np.where(is_clipped, np.clip(result, low, high), result * _overflow_of(dtype))
    return np.where((result < low) | (result > high), beyond, result).astype("f4")


@cache
def _overflow_of(dtype: DType) -> float:
    return np.inf if dtype.bits > 8 or np.isinf(_codes_by_value(dtype)[0]).any() else np.nan


def to_integer(values: Array, dtype: DType, *, saturates: bool) -> Array:
    """Of whole numbers. One that is out of range wraps around, unless it saturates."""
    low, high = finite_range(dtype)
    if values.dtype.kind == "f":
        limit = np.nextafter(2.0**63, 0)
        values = np.clip(np.nan_to_num(values.astype("f8")), -limit, limit)
    whole = values.astype("i8")
    if saturates and dtype.bits < 64:
        whole = np.clip(whole, int(low), int(high))
    return ((whole + 8) % 16 - 8 if dtype.packed else whole).astype(held_as(dtype))
