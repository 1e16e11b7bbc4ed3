"""The table of ops. A new op is one row of `KINDS`."""

import math
from collections.abc import Callable
from enum import Flag, auto
from typing import Any, NamedTuple

import numpy as np

from ..tensors.dtypes import Array, DType
from .functions import basic as f
from .functions import casts, indexing, products, randomness
from .functions.basic import OpContext
from .graph import ALLOCATE, ASSIGN, CAST, CHECKPOINT, LOAD, MATMUL, RESHAPE, STORE, VIEW, Op
from .numbers import CastMode


class Group(Flag):
    OTHER = 0
    ELEMENTWISE = auto()
    REDUCTION = auto()
    MOVEMENT = auto()
    """It changes no value."""
    EXACT = auto()
    """It gives values that the output's dtype holds, so they need no rounding."""
    PLACED = auto()
    """It reads or writes at an offset."""
    TRANSPOSING = auto()
    LOOKUP = auto()
    """Its first operand may be a whole cache, of which it needs little."""
    SUMMING = auto()
    """Another order of its terms rounds otherwise."""
    ORDERING = auto()
    """Among equal values or indices, the tiling decides which one wins."""
    STEPPING = auto()
    """It turns the least change of a float into a whole step."""
    QUANTIZING = auto()


class Kind(NamedTuple):
    name: str
    """Of the function that a kernel calls for it."""
    group: Group
    function: Callable[..., Any] | None
    """Takes an `OpContext` and the operands. None if the evaluator itself does it."""
    mistaken_for: tuple[str, ...] = ()
    """The names of the functions that people write in its place."""
    with_tensor: str | None = None
    """For an op with a scalar: the opcode that takes a tensor there."""
    attributes: str = ""
    """The names of those that it implements. An op with any other is refused."""

    def also(self, group: Group) -> "Kind":
        return self._replace(group=self.group | group)


def _unary(name: str, function: Callable[[Array], Array], *mistaken_for: str) -> Kind:
    return Kind(name, Group.ELEMENTWISE, lambda _, x: function(x), mistaken_for)


def _binary(
    opcodes: str,
    name: str,
    function: Callable[[Any, Any], Array],
    mistaken_for: str = "",
    group: Group = Group.OTHER,
) -> dict[str, Kind]:
    """`opcodes` are the one for two tensors, and then those for a tensor and a scalar."""

    def with_scalar(context: OpContext, x: Array) -> Array:
        scalar = context.scalar_like(x)
        return function(scalar, x) if context.get("reverseOperand") else function(x, scalar)

    first, *others = opcodes.split()
    kind = Kind(
        name,
        Group.ELEMENTWISE | group,
        lambda _, a, b: function(a, b),
        tuple(mistaken_for.split()),
    )
    scalar_kind = kind._replace(
        function=with_scalar,
        with_tensor=first,
        attributes="scalar reverseOperand has_narrow_scalar",
    )
    return {first: kind, **dict.fromkeys(others, scalar_kind)}


def _reduction(name: str, function: np.ufunc, identity: float, *mistaken_for: str) -> Kind:
    def reduce(context: OpContext, x: Array) -> Any:
        if x.size:
            return function.reduce(x, context["axis"], x.dtype, keepdims=True)
        return np.full_like(x.sum(context["axis"], keepdims=True), identity, "f4")

    return Kind(name, Group.REDUCTION, reduce, mistaken_for, attributes="axis")


def _of_math(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda x: np.asarray(np.frompyfunc(function, 1, 1)(x), x.dtype)


def _row(group: Group) -> Callable[..., Kind]:
    def kind(name: str, function: Any, attributes: str = "", *mistaken_for: str) -> Kind:
        return Kind(name, group, function, mistaken_for, attributes=attributes)

    return kind


def _from_scalar(name: str, function: np.ufunc) -> Kind:
    return _elementwise(name, lambda context, x: function(context.scalar_like(x), x), "scalar")


_elementwise, _other = _row(Group.ELEMENTWISE), _row(Group.OTHER)
_movement, _selection = _row(Group.MOVEMENT), _row(Group.EXACT)
_summing, _ordering = _row(Group.SUMMING), _row(Group.EXACT | Group.ORDERING)
_lookup, _quantizing = _row(Group.EXACT | Group.LOOKUP), _row(Group.QUANTIZING)
_STEPS = Group.STEPPING
_LEFT, _RIGHT = "bitwise_left_shift", "bitwise_right_shift"

KINDS: dict[str, Kind] = {
    **_binary("ADD ADDS", "add", np.add, "sub mul"),
    **_binary("SUB SUBS", "sub", np.subtract, "add div"),
    **_binary("MUL MULS", "mul", np.multiply, "div add"),
    **_binary("DIV DIVS", "div", np.divide, "mul sub"),
    **_binary("MAXIMUM MAXS", "maximum", np.maximum, "minimum add"),
    **_binary("MINIMUM MINS", "minimum", np.minimum, "maximum"),
    **_binary("POW POWS", "pow", f.power),
    **_binary("MOD MODS", "fmod", np.fmod, "remainder", _STEPS),
    **_binary("REM REMS REMRS", "remainder", np.remainder, "fmod", _STEPS),
    **_binary("FLOORDIV FLOORDIVS", "floor_div", np.floor_divide, group=_STEPS),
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
    "SIGN": _unary("sign", np.sign).also(_STEPS),
    "EXP": _unary("exp", np.exp, "exp2", "expm1"),
    "EXP2": _unary("exp2", np.exp2, "exp"),
    "EXPM1": _elementwise("expm1", f.expm1, "", "exp"),
    "LN": _unary("log", np.log, "log1p"),
    "Log1p": _unary("log1p", np.log1p, "log"),
    "SQRT": _unary("sqrt", np.sqrt, "rsqrt"),
    "RSQRT": _unary("rsqrt", lambda x: 1 / np.sqrt(x), "sqrt", "reciprocal"),
    "RECIPROCAL": _unary("reciprocal", lambda x: 1 / x, "rsqrt"),
    "TANH": _unary("tanh", np.tanh),
    "SIN": _unary("sin", np.sin, "cos"),
    "COS": _unary("cos", np.cos, "sin"),
    "ERF": _unary("erf", _of_math(math.erf)),
    "FLOOR": _unary("floor", np.floor, "ceil", "round", "trunc").also(_STEPS),
    "CEIL": _unary("ceil", np.ceil, "floor", "round").also(_STEPS),
    "TRUNC": _unary("trunc", np.trunc, "floor", "round").also(_STEPS),
    "LOGICALNOT": _unary("logical_not", np.logical_not),
    "BITWISENOT": _unary("bitwise_not", np.invert),
    "SIGNBIT": _unary("signbit", np.signbit).also(_STEPS),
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
    "AXPY": _elementwise("axpy_", lambda context, y, x: y + context.scalar_like(x) * x, "scalar"),
    "ROUND": _elementwise("round", f.round_to_decimals, "decimals", "floor", "ceil", "trunc").also(
        _STEPS
    ),
    CAST: _elementwise("cast", casts.cast, "mode satmode"),
    "CMP": _elementwise("compare", f.compare, "cmp_operation cmp_mode").also(_STEPS),
    "CMPS": _elementwise("compare", f.compare, "cmp_operation cmp_mode scalar").also(_STEPS),
    **{f"WHERE_{k}": _elementwise("where", f.where(k), "scalar scalars") for k in f.WHERE_KINDS},
    "ROWSUM_SINGLE": _reduction("sum", np.add, 0, "amax").also(Group.SUMMING),
    "ROWPROD_SINGLE": _reduction("prod", np.multiply, 1, "sum").also(Group.SUMMING),
    "ROWMAX_SINGLE": _reduction("amax", np.maximum, -math.inf, "amin", "sum"),
    "ROWMIN_SINGLE": _reduction("amin", np.minimum, math.inf, "amax"),
    "ROWARGMAX_SINGLE": _ordering("argmax", indexing.place_of(np.argmax), "axis", "argmin"),
    "ROWARGMIN_SINGLE": _ordering("argmin", indexing.place_of(np.argmin), "axis", "argmax"),
    "CUM_SUM": _summing("cumsum", lambda context, x: x.cumsum(context["axis"]), "axis flag"),
    "CUM_PROD": _summing("cumprod", lambda context, x: x.cumprod(context["axis"]), "axis flag"),
    MATMUL: _summing("matmul", products.matmul, products.ATTRIBUTES),
    "REDUCE_ACC": _summing("matmul", lambda _, *partial_sums: sum(partial_sums), "atomic_add"),
    **dict.fromkeys(
        ("CONV", "CONV2D", "CONV3D"), _summing("conv", products.convolve, products.CONV_ATTRIBUTES)
    ),
    "PRELU": _other("prelu", f.prelu),
    "ONLINE_SOFTMAX": _other("online_softmax", f.online_softmax, "scalar"),
    "ONLINE_SOFTMAX_UPDATE": _other("online_softmax_update", f.online_softmax_update),
    "QUANTIZE_SYM": _quantizing("quantize", casts.quantize, "axis"),
    "QUANTIZE_ASYM": _quantizing("quantize", casts.quantize, "axis"),
    "QUANT_MX": _quantizing("quant_mx", casts.quantize_mx, "mx_quant_axis mx_quant_mode").also(
        Group.EXACT
    ),
    "DEQUANTIZE": _other("dequantize", casts.dequantize, "axis"),
    "VEC_DUP": _other("full", f.full, "scalar shape"),
    "UNIFORM": _selection("uniform", randomness.uniform, "scalar scalars shape"),
    "RANGE": _other("arange", f.arange, "start step"),
    "PAD": _other("pad", f.pad, "scalar"),
    "FILLPAD": _other("fillpad", f.pad, "scalar"),
    "ONEHOT": _other("one_hot", indexing.one_hot),
    "VIEW_TYPE": _selection("view", casts.reinterpret),
    "PACK": _selection("pack", casts.reinterpret),
    "UNPACK": _selection("unpack", casts.reinterpret),
    "TRIUL": _selection("triu", indexing.triangle, "scalar is_upper"),
    "TOPK": _ordering("topk", indexing.sort, "axis order kvalue"),
    "SORTUB": _ordering("argsort", indexing.sort, "axis order"),
    "GATHER_ELEMENT": _lookup("gather", indexing.gather, "axis"),
    "GATHER": _lookup("index_select", indexing.index_select, "axis"),
    "GATHER_IN_L1": _lookup("gather_in_l1", indexing.gather_paged, "blocksize"),
    "GATHER_IN_UB": _lookup("gather_in_ub", indexing.gather_paged, "block_size"),
    "GATHER_MASK_BUILDIN": _lookup("gathermask", indexing.gather_mask, "patternMode"),
    "SCATTER": _ordering("scatter", indexing.scatter, "axis scatter_mode"),
    "SCATTER_ELEMENT": _ordering("scatter", indexing.scatter, "axis scatter_mode scalar"),
    "INDEX_OUTCAST": _selection(
        "scatter_update", indexing.scatter_update, "axis cache_mode inplace_idx"
    ),
    "INDEX_PUT": _ordering("index_put_", indexing.index_put, "accumulate inplace_idx"),
    "INDEX_ADD": _selection("index_add", indexing.index_add, "axis scalar inplace_idx"),
    "INDEX_ADD_UB": _selection("index_add_ub", indexing.index_add, "axis scalar"),
    "INTERLEAVE": _selection("interleave", indexing.interleave),
    "DEINTERLEAVE": _selection("deinterleave", indexing.deinterleave),
    "DEINTERLEAVE_SINGLE": _selection("deinterleave", indexing.deinterleave),
    RESHAPE: _movement("reshape", f.reshape, "isInplace"),
    "EXPAND": _movement("expand_clone", f.expand, "shape"),
    **dict.fromkeys(
        ("TRANSPOSE_MOVEIN", "TRANSPOSE_MOVEOUT", "TRANSPOSE_VNCHWCONV"),
        _movement("transpose", f.transpose, "shape").also(Group.TRANSPOSING),
    ),
    **dict.fromkeys(
        ("PERMUTE", "PERMUTE_ELEMENT"),
        _movement("permute", f.permute, "perm").also(Group.TRANSPOSING),
    ),
    **dict.fromkeys(
        ("REGISTER_COPY", "COPY_IN", "COPY_OUT", "DUPLICATE"),
        _movement("clone", lambda _, x: f.detached(x)),
    ),
    CHECKPOINT: _movement("pass_verify_save", lambda *_: (), "fname format scalars cond"),
    VIEW: _movement("view", None, "isInplace").also(Group.PLACED),
    STORE: _movement("assemble", None, "atomic parallel").also(Group.PLACED),
    LOAD: _movement("", None),
    ASSIGN: _movement("", None, "is_alias"),
    ALLOCATE: _movement("", None),
}
_UNKNOWN = _other("", None)


def opcodes_in(group: Group) -> frozenset[str]:
    return frozenset(opcode for opcode, kind in KINDS.items() if group in kind.group)


MOVERS, AT_AN_OFFSET = opcodes_in(Group.MOVEMENT), opcodes_in(Group.PLACED)
TRANSPOSES = opcodes_in(Group.TRANSPOSING)


def kind_of(op: Op) -> Kind:
    return KINDS.get(op.opcode, _UNKNOWN)


def opcode_of(name: str, *, with_scalar: bool = False) -> str | None:
    """From the name of the function that a kernel calls."""
    named = (code for code, kind in KINDS.items() if kind.name == name)
    return next((code for code in named if bool(KINDS[code].with_tensor) == with_scalar), None)


def computes(op: Op) -> bool:
    is_cast = op.opcode == CAST
    if is_cast and op.inputs[0].dtype.kind != "float":
        return False
    rounds_on_purpose = is_cast and op.attributes.get("mode", 0) > CastMode.CAST_RINT
    return rounds_on_purpose or (bool(op.outputs) and changes_values(op.opcode, op.output.dtype))


def changes_values(opcode: str, result: DType) -> bool:
    """Whether it does more than move values, or hold them in another float dtype."""
    return result.kind != "float" if opcode == CAST else opcode not in MOVERS
