"""What PyPTO's common ops compute, in numpy.

Nothing rests on this being right: an op is replayed only if this gives its own dumped output.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..tensors.boxes import Shape
from ..tensors.dtypes import DTYPES, Array, DType, finite_range
from ..tensors.rounding import rounded
from .listing import Op
from .opcodes import CAST, COPIES, MATMUL, RESHAPE, TRANSPOSES

Unary = Callable[[Array], Array]
Binary = Callable[[Array, Array], Array]

BINARY: dict[str, tuple[str, Binary]] = {
    "ADD": ("+", np.add),
    "SUB": ("-", np.subtract),
    "MUL": ("*", np.multiply),
    "DIV": ("/", np.divide),
    "MAXIMUM": ("maximum", np.maximum),
    "MINIMUM": ("minimum", np.minimum),
    "POW": ("pow", np.power),
}
ARITHMETIC = ("MUL", "ADD", "SUB", "DIV")
WITH_SCALAR = {
    "ADDS": "ADD",
    "SUBS": "SUB",
    "MULS": "MUL",
    "DIVS": "DIV",
    "MAXS": "MAXIMUM",
    "MINS": "MINIMUM",
}
UNARY: dict[str, tuple[str, Unary]] = {
    "NEG": ("neg", np.negative),
    "ABS": ("abs", np.abs),
    "EXP": ("exp", np.exp),
    "LN": ("log", np.log),
    "SQRT": ("sqrt", np.sqrt),
    "RSQRT": ("rsqrt", lambda x: 1 / np.sqrt(x)),
    "RECIPROCAL": ("reciprocal", np.reciprocal),
    "RELU": ("relu", lambda x: np.maximum(x, 0)),
    "TANH": ("tanh", np.tanh),
    "SIN": ("sin", np.sin),
    "COS": ("cos", np.cos),
    "FLOOR": ("floor", np.floor),
    "CEIL": ("ceil", np.ceil),
    "TRUNC": ("trunc", np.trunc),
    "ROUND": ("round", np.rint),
}
REDUCTIONS: dict[str, tuple[str, np.ufunc]] = {
    "ROWSUM_SINGLE": ("sum", np.add),
    "ROWMAX_SINGLE": ("amax", np.maximum),
    "ROWMIN_SINGLE": ("amin", np.minimum),
}
CAST_MODES: dict[int, tuple[str, Unary]] = {
    1: ("CAST_RINT", np.rint),
    2: ("CAST_ROUND", lambda x: np.trunc(x + np.copysign(0.5, x))),
    3: ("CAST_FLOOR", np.floor),
    4: ("CAST_CEIL", np.ceil),
    5: ("CAST_TRUNC", np.trunc),
}
FILL, TOP_K = "VEC_DUP", "TOPK"
WIDE = DTYPES["fp32"]


class Operation(NamedTuple):
    opcode: str
    dtype: DType
    shape: Shape
    scalar: float = 0.0
    axis: int = -1
    is_flipped: bool = False
    """The scalar comes first; or top-k takes the smallest."""
    transposed: tuple[bool, bool] = (False, False)
    mode: int = 0
    wraps: bool = False
    """An integer that is out of range wraps around, and does not saturate."""
    swapped_axes: tuple[int, int] = (0, 0)


def readings(op: Op, dtype: DType, shape: Shape) -> Iterator[Operation]:
    """What the op may compute, as the listing does not say all of it."""

    def number(*keys: str) -> float:
        text = next(filter(None, map(op.attribute, keys)), "0")
        try:
            return float(text)
        except ValueError:
            return 0.0

    plain = Operation(
        op.opcode,
        dtype,
        shape,
        scalar=number("SCALAR"),
        axis=int(number("AXIS", "axis")),
        transposed=(bool(number("trans_a")), bool(number("trans_b"))),
        mode=int(number("mode")),
    )
    yield plain
    if op.opcode in ("SUBS", "DIVS", TOP_K):
        yield plain._replace(is_flipped=True)
    elif op.opcode == CAST:
        for wraps, mode in itertools.product((False, True), (plain.mode, *CAST_MODES)):
            yield plain._replace(mode=mode, wraps=wraps)
    elif op.opcode in TRANSPOSES:
        pairs = itertools.combinations(range(len(shape)), 2)
        yield from (plain._replace(swapped_axes=pair) for pair in pairs)


def compute(operation: Operation, operands: Sequence[Array]) -> Array:
    """Raises ValueError or IndexError for an unknown op, or operands that do not fit."""
    values, dtype = _unrounded(operation, operands), operation.dtype
    if dtype.kind == "int":
        low, high = finite_range(dtype)
        if operation.wraps:
            return (np.rint(values) - low) % (high - low + 1) + low
        return np.clip(np.rint(values), low, high)
    return values if dtype.bits >= 32 else rounded(values, dtype)


def _unrounded(operation: Operation, operands: Sequence[Array]) -> Array:
    opcode, axis = operation.opcode, operation.axis
    scalar = np.array(operation.scalar, np.float32)
    match operands:
        case [] if opcode == FILL:
            return np.full(operation.shape, scalar)
        case [left, right] if opcode in BINARY:
            return BINARY[opcode][1](left, right)
        case [x] if opcode in WITH_SCALAR:
            function = BINARY[WITH_SCALAR[opcode]][1]
            return function(scalar, x) if operation.is_flipped else function(x, scalar)
        case [x] if opcode in UNARY:
            return UNARY[opcode][1](x)
        case [x] if opcode in REDUCTIONS:
            return np.asarray(REDUCTIONS[opcode][1].reduce(x, axis, keepdims=True))
        case [x] if opcode == CAST:
            return CAST_MODES[operation.mode][1](x) if operation.mode in CAST_MODES else x
        case [left, right, *bias] if opcode == MATMUL:
            pairs = zip((left, right), operation.transposed, strict=True)
            left, right = (x.swapaxes(-1, -2) if flag else x for x, flag in pairs)
            return np.asarray(sum(bias, left @ right))
        case [x] if opcode in COPIES:
            return x
        case [x] if opcode == RESHAPE:
            return x.reshape(operation.shape)
        case [x] if opcode == "EXPAND":
            return np.broadcast_to(x, operation.shape)
        case [x] if opcode in TRANSPOSES:
            return x.swapaxes(*operation.swapped_axes)
        case [x] if opcode == TOP_K:
            order = np.argsort(x if operation.is_flipped else -x, axis, kind="stable")
            best = order.take(np.arange(operation.shape[axis]), axis)
            return best if operation.dtype.kind == "int" else np.take_along_axis(x, best, axis)
        case [x, index] if opcode == "GATHER_ELEMENT":
            return np.take_along_axis(x, index.astype(np.intp), axis)
        case [condition, *choices] if opcode.startswith("WHERE_") and len(opcode) == len(
            "WHERE_TT"
        ):
            given = iter(choices)
            first, second = (next(given, scalar) if kind == "T" else scalar for kind in opcode[-2:])
            return np.where(condition != 0, first, second)
    raise ValueError(opcode)
