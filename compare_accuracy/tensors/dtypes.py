"""One table of element types: name, storage, how to decode, default tolerance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import minifloats
from .tolerance import Tolerance

Array: TypeAlias = NDArray[Any]
Decoder: TypeAlias = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class DType:
    name: str
    kind: Literal["float", "int", "bool"]
    bits: int
    stored: np.dtype[Any]
    """What numpy reads. A float type that numpy lacks is read as its bit patterns."""
    decode: Decoder
    """Gives exact values in C order: as float32, else as float64, else as 64-bit integers."""
    tolerance: Tolerance
    epsilon: float = 0.0
    """The step from 1 to the next value, for floats."""

    @property
    def packed(self) -> bool:
        return self.bits == 4


def _cast(target: str) -> Decoder:
    return lambda stored: stored.astype(target, order="C", copy=False)


_AT_ONCE = 1 << 18
"""numpy first widens all the codes that it looks up to 64 bits."""


def _lookup(values: Callable[[], Sequence[float] | Array]) -> Decoder:
    table = cache(lambda: np.asarray(values(), np.float32))

    def decode(stored: Array) -> Array:
        # Every code is in range, and "wrap" is numpy's cheapest way not to check.
        if stored.size <= _AT_ONCE:
            return table().take(stored, mode="wrap")
        codes, values = stored.reshape(-1), np.empty(stored.size, np.float32)
        for part in (slice(at, at + _AT_ONCE) for at in range(0, codes.size, _AT_ONCE)):
            table().take(codes[part], out=values[part], mode="wrap")
        return values.reshape(stored.shape)

    return decode


_decode_fp16_bits = _lookup(lambda: np.arange(1 << 16, dtype=np.uint16).view(np.float16))


def _decode_fp16(stored: Array) -> Array:
    # A table is nearly three times as fast as numpy's cast.
    return _decode_fp16_bits(stored.view(np.uint16))


def _decode_bf16(stored: Array) -> Array:
    bits = stored.astype(np.uint32, order="C")
    bits <<= 16
    return bits.view(np.float32)


def _decode_bool(stored: Array) -> Array:
    return stored.astype(bool).astype(np.float32, order="C")


_WHOLE = Tolerance(0.0, 1e-4)
_EIGHT_BIT = Tolerance(1e-1, 1e-2)
_EXACT = Tolerance(0.0, 0.0)
_BYTE = np.dtype("u1")


def _integer(name: str) -> DType:
    stored = np.dtype(name)
    values = {1: "float32", 2: "float32", 4: "float64", 8: name}[stored.itemsize]
    return DType(name, "int", 8 * stored.itemsize, stored, _cast(values), _WHOLE)


def _float(name: str, stored: str, decode: Decoder, tolerance: Tolerance, mantissa: int) -> DType:
    layout = np.dtype(stored)
    return DType(name, "float", 8 * layout.itemsize, layout, decode, tolerance, 2.0**-mantissa)


def _four_bit_float(name: str, values: Callable[[], Sequence[float]], mantissa: int) -> DType:
    return DType(name, "float", 4, _BYTE, _lookup(values), _EXACT, 2.0**-mantissa)


DTYPES = {
    dtype.name: dtype
    for dtype in (
        _float("fp64", "f8", _cast("float64"), Tolerance(1e-6, 1e-6), 52),
        _float("fp32", "f4", _cast("float32"), Tolerance(1e-3, 1e-4), 23),
        _float("fp16", "f2", _decode_fp16, Tolerance(1e-3, 1e-3), 10),
        _float("bf16", "u2", _decode_bf16, Tolerance(5e-3, 5e-2), 7),
        _float("fp8_e4m3", "u1", _lookup(minifloats.e4m3), _EIGHT_BIT, 3),
        _float("fp8_e5m2", "u1", _lookup(minifloats.e5m2), _EIGHT_BIT, 2),
        _float("fp8_e8m0", "u1", _lookup(minifloats.e8m0), _EXACT, 0),
        _float("hf8", "u1", _lookup(minifloats.hifloat8), _EIGHT_BIT, 3),
        _four_bit_float("fp4_e2m1", minifloats.e2m1, 1),
        _four_bit_float("fp4_e2m1x2", minifloats.e2m1, 1),
        _four_bit_float("fp4_e1m2", minifloats.e1m2, 2),
        _four_bit_float("fp4_e1m2x2", minifloats.e1m2, 2),
        # PyPTO defines no values for hf4, so its codes stand for themselves.
        DType("hf4", "int", 4, _BYTE, _cast("float32"), _EXACT),
        DType("int4", "int", 4, _BYTE, _lookup(lambda: [*range(8), *range(-8, 0)]), _WHOLE),
        *(_integer(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)),
        DType("bool", "bool", 8, _BYTE, _decode_bool, _WHOLE),
    )
}

BY_LIBRARY_NAME = {
    **{name: dtype for name, dtype in DTYPES.items() if dtype.kind != "float" and dtype.bits > 4},
    "float64": DTYPES["fp64"],
    "float32": DTYPES["fp32"],
    "float16": DTYPES["fp16"],
    "bfloat16": DTYPES["bf16"],
    "float8_e4m3fn": DTYPES["fp8_e4m3"],
    "float8_e5m2": DTYPES["fp8_e5m2"],
    "float8_e8m0fnu": DTYPES["fp8_e8m0"],
    "float4_e2m1fn_x2": DTYPES["fp4_e2m1x2"],
}
"""By the names that torch, numpy and ml_dtypes share."""


@cache
def finite_values(dtype: DType) -> Array:
    """Of a type of at most 16 bits, sorted."""
    codes = np.arange(1 << dtype.bits, dtype=f"u{dtype.stored.itemsize}")
    values = dtype.decode(codes.view(dtype.stored))
    return np.unique(values[np.isfinite(values)])


@cache
def finite_range(dtype: DType) -> tuple[float, float]:
    if dtype.bits <= 8:
        return float(finite_values(dtype)[0]), float(finite_values(dtype)[-1])
    if dtype.kind == "int":
        return float(np.iinfo(dtype.stored).min), float(np.iinfo(dtype.stored).max)
    largest = float(np.finfo(np.float32 if dtype.name == "bf16" else dtype.stored).max)
    return -largest, largest


@cache
def least_step(dtype: DType) -> float:
    """The least positive value."""
    if dtype.kind != "float":
        return 1.0
    if dtype.bits > 16:
        return float(np.finfo(dtype.stored).smallest_subnormal)
    values = finite_values(dtype)
    return float(values[values > 0][0])
