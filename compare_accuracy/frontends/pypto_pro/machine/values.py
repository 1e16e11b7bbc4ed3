"""Between the bit patterns in memory and the numbers that ops compute on."""

from typing import Any

import numpy as np

from ....ir.numbers import TO_WHOLE, CastMode, decoded, encoded, nearest, to_float, to_integer
from ....tensors.dtypes import DTYPES, Array, DType

DTYPE_NAMES = {
    **{name: dtype for name, dtype in DTYPES.items() if not dtype.packed},
    "index": DTYPES["int64"],
    "bfloat16": DTYPES["bf16"],
    "fp8e4m3fn": DTYPES["fp8_e4m3"],
    "fp8e5m2": DTYPES["fp8_e5m2"],
    "fp8e8m0": DTYPES["fp8_e8m0"],
}
"""By the language's names."""


class LackedError(Exception):
    """Says what a kernel uses that the machine does not have."""


def dtype_named(name: str) -> DType:
    if name not in DTYPE_NAMES:
        raise LackedError(f"the dtype {name}")
    return DTYPE_NAMES[name]


def values_of(bits: Array, dtype: DType) -> Array:
    stored = bits.view(dtype.stored)
    return stored if dtype.bits >= 32 else decoded(stored, dtype)


def bits_of(values: Any, dtype: DType) -> Array:
    """Rounded to the nearest."""
    values = np.atleast_1d(values)
    is_native = dtype.kind != "float" or dtype.stored.kind == "f"
    stored = values.astype(dtype.stored) if is_native else encoded(nearest(values, dtype), dtype)
    return stored.view(f"u{dtype.stored.itemsize}")


def rounded(values: Any, dtype: DType) -> Array:
    return values_of(bits_of(values, dtype), dtype)


def converted(values: Array, source: DType, target: DType, mode: str, *, saturates: bool) -> Array:
    """`mode` is the name of a way to round."""
    code = CastMode[mode] or CastMode.CAST_RINT
    if target.kind != "float":
        whole = TO_WHOLE[code](values) if source.kind == "float" else values
        return to_integer(whole, target, saturates=saturates)
    if source is target:
        return TO_WHOLE[code](values) if CastMode[mode] else values
    is_plain = code == CastMode.CAST_RINT and not saturates
    if is_plain or (source.kind == "float" and source.bits < target.bits):
        return values.astype("f4")
    return to_float(values, target, code, saturates=saturates)
