"""Arithmetic on scalars, as the C++ that a kernel becomes does it."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ....ir.scalars import FUNCTIONS
from ....tensors.dtypes import DType
from ..machine.values import rounded


def _quotient(left: Any, right: Any) -> Any:
    """Towards zero."""
    if isinstance(left, float) or isinstance(right, float):
        return _ratio(left, right)
    return FUNCTIONS["//"](left, right)


def _ratio(left: Any, right: Any) -> float:
    return float(np.float64(left) / right)


def cast(value: Any, dtype: DType) -> Any:
    if dtype.kind == "float":
        return rounded(float(value), dtype).item()
    if dtype.kind == "bool":
        return bool(value)
    half = 0 if dtype.name.startswith("u") else 1 << dtype.bits - 1
    whole = int(np.nan_to_num(value)) if isinstance(value, float) else value
    return (whole + half) % (1 << dtype.bits) - half


OPERATORS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name.lower()) for name in ("Add", "Sub", "Mul", "Abs", "Neg", "Pow")
    },
    **{name: getattr(operator, name.lower()) for name in ("Eq", "Ne", "Lt", "Le", "Gt", "Ge")},
    "FloorDiv": _quotient,
    "FloorMod": lambda left, right: left - right * _quotient(left, right),
    "FloatDiv": _ratio,
    "Min": min,
    "Max": max,
    "Not": operator.not_,
    "Xor": operator.xor,
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
    "BitXor": operator.xor,
    "BitNot": operator.invert,
    "BitShiftLeft": lambda value, count: value << count % 64,
    "BitShiftRight": lambda value, count: value >> count % 64,
}
