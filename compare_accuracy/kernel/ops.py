"""The table of ops. Each means what PyPTO's API docs say that the device does."""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from ..dumps.opcodes import CAST, COPIES, MATMUL, RESHAPE, STORE, TRANSPOSES, VIEW
from ..tensors.dtypes import Array
from . import casts, indexing, products
from . import functions as f
from .functions import Given
from .graph import ALLOCATE, ASSIGN, CHECKPOINT, LOAD, Op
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
    mistaken_for: tuple[str, ...] = ()
    """The names of the functions that people write in its place."""
    with_tensor: str | None = None
    """For an op with a scalar: the opcode that takes a tensor there."""
    attributes: str = ""
    """The names of those that it implements. An op with any other is refused."""
    is_exact: bool = False
    """Its function gives values that the output's dtype holds, so they need no rounding."""


def _unary(name: str, function: Callable[[Array], Array], *mistaken_for: str) -> Kind:
    return Kind(name, Group.ELEMENTWISE, lambda _, x: function(x), mistaken_for)


def _binary(
    opcodes: str,
    name: str,
    function: Callable[[Any, Any], Array],
    mistaken_for: str = "",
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
        tuple(mistaken_for.split()),
    )
    scalar_kind = kind._replace(
        function=with_scalar, with_tensor=first, attributes="scalar reverseOperand"
    )
    return {first: kind, **dict.fromkeys(others, scalar_kind)}


def _reduction(name: str, function: np.ufunc, identity: float, *mistaken_for: str) -> Kind:
    def reduce(given: Given, x: Array) -> Any:
        if x.size:
            return function.reduce(x, given["axis"], x.dtype, keepdims=True)
        return np.full_like(x.sum(given["axis"], keepdims=True), identity, "f4")

    return Kind(name, Group.REDUCTION, reduce, mistaken_for, attributes="axis")


def _of_math(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda x: np.asarray(np.frompyfunc(function, 1, 1)(x), x.dtype)


def _row(group: Group, *, is_exact: bool = False) -> Callable[..., Kind]:
    def kind(name: str, function: Any, attributes: str = "", *mistaken_for: str) -> Kind:
        return Kind(name, group, function, mistaken_for, attributes=attributes, is_exact=is_exact)

    return kind


def _from_scalar(name: str, function: np.ufunc) -> Kind:
    return _elementwise(name, lambda given, x: function(given.scalar_like(x), x), "scalar")


_elementwise, _other = _row(Group.ELEMENTWISE), _row(Group.OTHER)
_movement, _selection = _row(Group.MOVEMENT), _row(Group.OTHER, is_exact=True)
_LEFT, _RIGHT = "bitwise_left_shift", "bitwise_right_shift"

KINDS: dict[str, Kind] = {
    **_binary("ADD ADDS", "add", np.add, "sub mul"),
    **_binary("SUB SUBS", "sub", np.subtract, "add div"),
    **_binary("MUL MULS", "mul", np.multiply, "div add"),
    **_binary("DIV DIVS", "div", np.divide, "mul sub"),
    **_binary("MAXIMUM MAXS", "maximum", np.maximum, "minimum add"),
    **_binary("MINIMUM MINS", "minimum", np.minimum, "maximum"),
    **_binary("POW POWS", "pow", np.power),
    **_binary("MOD MODS", "fmod", np.fmod, "remainder"),
    **_binary("REM REMS REMRS", "remainder", np.remainder, "fmod"),
    **_binary("FLOORDIV FLOORDIVS", "floor_div", np.floor_divide),
    **_binary("BITWISEAND BITWISEANDS", "bitwise_and", np.bitwise_and, "bitwise_or"),
    **_binary("BITWISEOR BITWISEORS", "bitwise_or", np.bitwise_or, "bitwise_and"),
    **_binary("BITWISEXOR BITWISEXORS", "bitwise_xor", np.bitwise_xor, "bitwise_or"),
    **_binary("LOGICALAND", "logical_and", np.logical_and),
    **_binary("BITWISELEFTSHIFT BITWISELEFTSHIFTS", _LEFT, np.left_shift, _RIGHT),
    **_binary("BITWISERIGHTSHIFT BITWISERIGHTSHIFTS", _RIGHT, np.right_shift, _LEFT),
    **_binary("GCD GCDS", "gcd", np.gcd),
    **_binary("HYPOT", "hypot", np.hypot),
    **_binary("ATAN2", "atan2", np.arctan2),
    **_binary("COPYSIGN", "copysign", np.copysign),
    **_binary("EXPANDEXPDIF", "expand_exp_dif", lambda a, b: np.exp(a - b)),
    "SBITWISELEFTSHIFT": _from_scalar(_LEFT, np.left_shift),
    "SBITWISERIGHTSHIFT": _from_scalar(_RIGHT, np.right_shift),
    "NEG": _unary("neg", np.negative),
    "ABS": _unary("abs", np.abs, "relu"),
    "RELU": _unary("relu", lambda x: np.maximum(x, 0), "abs"),
    "SIGN": _unary("sign", np.sign),
    "EXP": _unary("exp", np.exp, "exp2", "expm1"),
    "EXP2": _unary("exp2", np.exp2, "exp"),
    "EXPM1": _unary("expm1", np.expm1, "exp"),
    "LN": _unary("log", np.log, "log1p"),
    "Log1p": _unary("log1p", np.log1p, "log"),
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
    "BITWISENOT": _unary("bitwise_not", np.invert),
    "SIGNBIT": _unary("signbit", np.signbit),
    "ISFINITE": _unary("isfinite", np.isfinite),
    "ISNAN": _unary("isnan", np.isnan),
    "ERFC": _unary("erfc", _of_math(math.erfc), "erf"),
    "TAN": _unary("tan", np.tan, "tanh"),
    "SINH": _unary("sinh", np.sinh, "cosh"),
    "COSH": _unary("cosh", np.cosh, "sinh"),
    "ASIN": _unary("asin", np.arcsin, "acos"),
    "ACOS": _unary("acos", np.arccos, "asin"),
    "ATAN": _unary("atan", np.arctan),
    "ASINH": _unary("asinh", np.arcsinh),
    "ACOSH": _unary("acosh", np.arccosh),
    "ATANH": _unary("atanh", np.arctanh),
    "LReLU": _elementwise("lrelu", f.leaky_relu, "scalar"),
    "AXPY": _elementwise("axpy_", lambda given, y, x: y + given.scalar_like(x) * x, "scalar"),
    "ROUND": _elementwise("round", f.round_to_decimals, "decimals", "floor", "ceil", "trunc"),
    CAST: _elementwise("cast", casts.cast, "mode satmode"),
    "CMP": _elementwise("compare", f.compare, "cmp_operation cmp_mode"),
    "CMPS": _elementwise("compare", f.compare, "cmp_operation cmp_mode scalar"),
    **{f"WHERE_{k}": _elementwise("where", f.where(k), "scalar scalars") for k in f.WHERE_KINDS},
    "ROWSUM_SINGLE": _reduction("sum", np.add, 0, "amax"),
    "ROWPROD_SINGLE": _reduction("prod", np.multiply, 1, "sum"),
    "ROWMAX_SINGLE": _reduction("amax", np.maximum, -math.inf, "amin", "sum"),
    "ROWMIN_SINGLE": _reduction("amin", np.minimum, math.inf, "amax"),
    "ROWARGMAX_SINGLE": _other("argmax", indexing.place_of(np.argmax), "axis", "argmin"),
    "ROWARGMIN_SINGLE": _other("argmin", indexing.place_of(np.argmin), "axis", "argmax"),
    "CUM_SUM": _other("cumsum", lambda given, x: x.cumsum(given["axis"]), "axis flag"),
    "CUM_PROD": _other("cumprod", lambda given, x: x.cumprod(given["axis"]), "axis flag"),
    MATMUL: _other("matmul", products.matmul, products.ATTRIBUTES),
    "REDUCE_ACC": _other("matmul", lambda _, *partial_sums: sum(partial_sums), "atomic_add"),
    "PRELU": _other("prelu", f.prelu),
    "ONLINE_SOFTMAX": _other("online_softmax", f.online_softmax, "scalar"),
    "ONLINE_SOFTMAX_UPDATE": _other("online_softmax_update", f.online_softmax_update),
    "QUANTIZE_SYM": _other("quantize", casts.quantize, "axis"),
    "QUANTIZE_ASYM": _other("quantize", casts.quantize, "axis"),
    "DEQUANTIZE": _other("dequantize", casts.dequantize, "axis"),
    "VEC_DUP": _other("full", f.full, "scalar shape"),
    "RANGE": _other("arange", f.arange, "start step"),
    "PAD": _other("pad", f.pad, "scalar"),
    "FILLPAD": _other("fillpad", f.pad, "scalar"),
    "ONEHOT": _other("one_hot", indexing.one_hot),
    "VIEW_TYPE": _selection("view", casts.reinterpret),
    "PACK": _selection("pack", casts.reinterpret),
    "UNPACK": _selection("unpack", casts.reinterpret),
    "TRIUL": _selection("triu", indexing.triangle, "scalar is_upper"),
    "TOPK": _selection("topk", indexing.sort, "axis order kvalue"),
    "SORTUB": _selection("argsort", indexing.sort, "axis order"),
    "GATHER_ELEMENT": _selection("gather", indexing.gather, "axis"),
    "GATHER": _selection("index_select", indexing.index_select, "axis"),
    "GATHER_IN_L1": _selection("gather_in_l1", indexing.gather_paged, "blocksize"),
    "GATHER_IN_UB": _selection("gather_in_ub", indexing.gather_paged, "block_size"),
    "GATHER_MASK_BUILDIN": _selection("gathermask", indexing.gather_mask, "patternMode"),
    "SCATTER": _selection("scatter", indexing.scatter, "axis scatter_mode"),
    "SCATTER_ELEMENT": _selection("scatter", indexing.scatter, "axis scatter_mode scalar"),
    "INDEX_OUTCAST": _selection(
        "scatter_update", indexing.scatter_update, "axis cache_mode inplace_idx"
    ),
    "INDEX_PUT": _selection("index_put_", indexing.index_put, "accumulate inplace_idx"),
    "INDEX_ADD": _selection("index_add", indexing.index_add, "axis scalar inplace_idx"),
    "INDEX_ADD_UB": _selection("index_add_ub", indexing.index_add, "axis scalar"),
    "INTERLEAVE": _selection("interleave", indexing.interleave),
    "DEINTERLEAVE": _selection("deinterleave", indexing.deinterleave),
    "DEINTERLEAVE_SINGLE": _selection("deinterleave", indexing.deinterleave),
    RESHAPE: _movement("reshape", f.reshape, "isInplace"),
    "EXPAND": _movement("expand_clone", f.expand, "shape"),
    **dict.fromkeys(TRANSPOSES, _movement("transpose", f.transpose, "shape")),
    **dict.fromkeys(("PERMUTE", "PERMUTE_ELEMENT"), _movement("permute", f.permute, "perm")),
    **dict.fromkeys(COPIES, _movement("clone", lambda _, x: f.detached(x))),
    CHECKPOINT: _movement("pass_verify_save", lambda *_: (), "fname format scalars cond"),
    VIEW: _movement("view", None, "isInplace"),
    STORE: _movement("assemble", None, "atomic"),
    LOAD: _movement("", None),
    ASSIGN: _movement("", None, "is_alias"),
    ALLOCATE: _movement("", None, "is_scratch"),
}
_UNKNOWN = _other("", None)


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
