"""Rounds values to a dtype, as a cast would."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import TypeAlias

import numpy as np

from .dtypes import Array, DType, finite_range, finite_values
from .tensor import Retyped, Tensor

StepSize: TypeAlias = Callable[[Array], Array | float]
"""From a magnitude, the distance to the next larger value on some grid."""


@cache
def steps_of(dtype: DType) -> StepSize:
    """A float's step depends only on its exponent, so a small table has them all."""
    values = finite_values(dtype).astype("f8")
    powers = np.r_[0, 2.0 ** np.arange(-126, 129)]
    places = np.minimum(np.searchsorted(values, powers, "right"), values.size - 1)
    table = (values[places] - values[places - 1]).astype("f4")
    return lambda size: table.take(size.astype("f4", copy=False).view("u4") >> 23, mode="wrap")


def rounded(values: Array, dtype: DType) -> Array:
    """To the nearest, ties to even. A value out of the dtype's range stays, so that it shows."""
    if dtype.kind != "float":
        return np.rint(values) if dtype.kind == "int" and values.dtype.kind == "f" else values
    if dtype.bits == 64 or (dtype.bits == 32 and values.dtype == np.float32):
        return values
    with np.errstate(all="ignore"):
        nearest = values.astype(np.float32)
        if dtype.bits < 32:
            step = steps_of(dtype)(np.abs(nearest))
            nearest /= step
            np.rint(nearest, out=nearest)
            nearest *= step
        is_in_range = np.abs(nearest) <= finite_range(dtype)[1]
    return nearest if is_in_range.all() else np.where(is_in_range, nearest, values)


def by_value(golden: Tensor, dtype: DType) -> Tensor:
    """A tensor of another dtype, with the values that it would have in this one."""
    if golden.dtype is dtype:
        return golden
    decode = golden.dtype.decode
    return Retyped(golden, replace(golden.dtype, decode=lambda raw: rounded(decode(raw), dtype)))
