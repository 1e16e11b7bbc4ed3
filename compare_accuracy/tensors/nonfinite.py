"""Counts one tensor's NaN and infinities."""

from typing import NamedTuple

import numpy as np

from .boxes import Box
from .dtypes import Array
from .stream import scan
from .tensor import Tensor, zeros_like


class Nonfinite(NamedTuple):
    nan: int = 0
    inf: int = 0


def nonfinite_in(values: Array) -> Nonfinite:
    return Nonfinite(*(int(np.count_nonzero(test(values))) for test in (np.isnan, np.isinf)))


def count_nonfinite(tensor: Tensor) -> Nonfinite:
    def visit(box: Box, values: Array, zeros: Array) -> Nonfinite:
        return nonfinite_in(values)

    if tensor.dtype.kind != "float":
        return Nonfinite()
    return Nonfinite(*map(sum, zip(*scan(tensor, zeros_like(tensor), visit), strict=True)))
