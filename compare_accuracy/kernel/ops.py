"""The table of ops. Each means what PyPTO's API docs say that the device does."""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from ..dumps.opcodes import CAST, COPIES, MATMUL, RESHAPE, STORE, TRANSPOSES, VIEW
from ..tensors.dtypes import Array
from . import functions as f
from .functions import Given
from .graph import ALLOCATE, ASSIGN, LOAD, Op
from .numbers import CastMode


class Group(Enum):
    ELEMENTWISE = auto()
    REDUCTION = auto()
    MOVEMENT = auto()
    """It changes no value."""
    OTHER = auto()


class Kind(NamedTuple):
    name: str
    """Of PyPTO's function."""
    group: Group
    function: Callable[..., Any] | None
    """Takes a `Given` and the operands. None if the evaluator itself does it."""
    symbol: str | None = None
    """Of Python's operator."""
    mistaken_for: tuple[str, ...] = ()
    """The names of the functions that people write in its place."""
    is_commutative: bool = False
    with_tensor: str | None = None
    """For an op with a scalar: the opcode that takes a tensor there."""


def _unary(name: str, function: Callable[[Array], Array], *mistaken_for: str) -> Kind:
    return Kind(name, Group.ELEMENTWISE, lambda _, x: function(x), None, mistaken_for)


def _binary(
    opcodes: str,
    name: str,
    function: Callable[[Any, Any], Array],
    symbol: str | None = None,
    mistaken_for: str = "",
    is_commutative: bool = False,
) -> dict[str, Kind]:
    """`opcodes` are the one for two tensors, and then those for a tensor and a scalar."""

    def with_scalar(given: Given, x: Array) -> Array:
        scalar = given.scalar_like(x)
        return function(scalar, x) if given.get("reverseOperand") else function(x, scalar)

    first, *others = opcodes.split()
    kind = Kind(
        name,
        Group.ELEMENTWISE,
        lambda _, a, b: function(a, b),
        symbol,
        tuple(mistaken_for.split()),
        is_commutative,
    )
    scalar_kind = kind._replace(function=with_scalar, with_tensor=first)
    return {first: kind, **dict.fromkeys(others, scalar_kind)}


def _reduction(name: str, function: np.ufunc, identity: float, *mistaken_for: str) -> Kind:
    def reduce(given: Given, x: Array) -> Any:
        if x.size:
            return function.reduce(x, given["axis"], x.dtype, keepdims=True)
        return np.full_like(x.sum(given["axis"], keepdims=True), identity, "f4")

    return Kind(name, Group.REDUCTION, reduce, None, mistaken_for)


def _of_math(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda x: np.frompyfunc(function, 1, 1)(x).astype(x.dtype)


_ELEMENTWISE, _MOVEMENT, _OTHER = Group.ELEMENTWISE, Group.MOVEMENT, Group.OTHER

KINDS: dict[str, Kind] = {
    **_binary("ADD ADDS", "add", np.add, "+", "sub mul", True),
    **_binary("SUB SUBS", "sub", np.subtract, "-", "add div"),
    **_binary("MUL MULS", "mul", np.multiply, "*", "div add", True),
    **_binary("DIV DIVS", "div", np.divide, "/", "mul sub"),
    **_binary("MAXIMUM MAXS", "maximum", np.maximum, None, "minimum add", True),
    **_binary("MINIMUM MINS", "minimum", np.minimum, None, "maximum", True),
    **_binary("POW POWS", "pow", np.power, "**"),
    **_binary("MOD MODS", "fmod", np.fmod, None, "remainder"),
    **_binary("REM REMS", "remainder", np.remainder, None, "fmod"),
    **_binary("FLOORDIV FLOORDIVS", "floor_div", np.floor_divide),
    **_binary("BITWISEAND BITWISEANDS", "bitwise_and", np.bitwise_and, None, "bitwise_or", True),
    **_binary("BITWISEOR BITWISEORS", "bitwise_or", np.bitwise_or, None, "bitwise_and", True),
    **_binary("BITWISEXOR BITWISEXORS", "bitwise_xor", np.bitwise_xor, None, "bitwise_or", True),
    **_binary("LOGICALAND", "logical_and", np.logical_and, None, "", True),
    "NEG": _unary("neg", np.negative),
    "ABS": _unary("abs", np.abs, "relu"),
    "RELU": _unary("relu", lambda x: np.maximum(x, 0), "abs"),
    "SIGN": _unary("sign", np.sign),
    "EXP": _unary("exp", np.exp, "exp2", "expm1"),
    "EXP2": _unary("exp2", np.exp2, "exp"),
    "EXPM1": _unary("expm1", np.expm1, "exp"),
    "LN": _unary("log", np.log, "log1p"),
    "LOG1P": _unary("log1p", np.log1p, "log"),
    "SQRT": _unary("sqrt", np.sqrt, "rsqrt"),
    "RSQRT": _unary("rsqrt", lambda x: 1 / np.sqrt(x), "sqrt", "reciprocal"),
    "RECIPROCAL": _unary("reciprocal", lambda x: 1 / x, "rsqrt"),
    "TANH": _unary("tanh", np.tanh),
    "SIN": _unary("sin", np.sin, "cos"),
    "COS": _unary("cos", np.cos, "sin"),
    "ERF": _unary("erf", _of_math(math.erf)),
    "FLOOR": _unary("floor", np.floor, "ceil", "round", "trunc"),
    "CEIL": _unary("ceil", np.ceil, "floor", "round"),
    "TRUNC": _unary("trunc", np.trunc, "floor", "round"),
    "LOGICALNOT": _unary("logical_not", np.logical_not),
    "ROUND": Kind("round", _ELEMENTWISE, f.round_to_decimals, None, ("floor", "ceil", "trunc")),
    CAST: Kind("cast", _ELEMENTWISE, f.cast),
    **dict.fromkeys(("CMP", "CMPS"), Kind("compare", _ELEMENTWISE, f.compare)),
    **{f"WHERE_{kinds}": Kind("where", _ELEMENTWISE, f.where(kinds)) for kinds in f.WHERE_KINDS},
    "ROWSUM_SINGLE": _reduction("sum", np.add, 0, "amax"),
    "ROWPROD_SINGLE": _reduction("prod", np.multiply, 1, "sum"),
    "ROWMAX_SINGLE": _reduction("amax", np.maximum, -math.inf, "amin", "sum"),
    "ROWMIN_SINGLE": _reduction("amin", np.minimum, math.inf, "amax"),
    "CUM_SUM": Kind("cumsum", _OTHER, lambda given, x: x.cumsum(given["axis"])),
    MATMUL: Kind("matmul", _OTHER, f.matmul, "@"),
    "VEC_DUP": Kind("full", _OTHER, f.full),
    "RANGE": Kind("arange", _OTHER, f.arange),
    "TOPK": Kind("topk", _OTHER, f.top_k),
    "GATHER_ELEMENT": Kind("gather", _OTHER, f.gather),
    "GATHER": Kind("index_select", _OTHER, lambda given, x, at: x.take(at, given["axis"])),
    RESHAPE: Kind("reshape", _MOVEMENT, f.reshape),
    "EXPAND": Kind("expand_clone", _MOVEMENT, f.expand),
    **dict.fromkeys(TRANSPOSES, Kind("transpose", _MOVEMENT, f.transpose)),
    **dict.fromkeys(COPIES, Kind("clone", _MOVEMENT, lambda _, x: x.copy())),
    VIEW: Kind("view", _MOVEMENT, None),
    STORE: Kind("assemble", _MOVEMENT, None),
    **dict.fromkeys((LOAD, ASSIGN, ALLOCATE), Kind("", _MOVEMENT, None)),
}
_UNKNOWN = Kind("", _OTHER, None)


def kind_of(op: Op) -> Kind:
    return KINDS.get(op.opcode, _UNKNOWN)


def opcode_of(name: str, *, with_scalar: bool = False) -> str | None:
    """From the name of PyPTO's function."""
    named = (code for code, kind in KINDS.items() if kind.name == name)
    return next((code for code in named if bool(KINDS[code].with_tensor) == with_scalar), None)


def computes(op: Op) -> bool:
    """Whether it does more than move values, or hold them in another dtype."""
    if op.opcode == CAST:
        mode, given = op.attributes.get("mode", 0), op.inputs[0].dtype
        is_rounded = op.output.dtype.kind != "float" or mode > CastMode.CAST_RINT
        return is_rounded and given.kind == "float"
    return kind_of(op).group is not Group.MOVEMENT
