"""Arithmetic on tiles. An op covers its result's valid shape, whatever its operands' are."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ....ir.numbers import to_integer
from ....tensors.dtypes import Array, finite_range
from ..machine.cores import Core
from ..machine.pipes import Call
from ..machine.tiles import Tile
from ..machine.values import LackedError, converted, rounded
from .table import Issuer, op


def divide(left: Array, right: Array) -> Any:
    return left / right if left.dtype.kind == "f" else np.trunc(left / right)


def relu(values: Array) -> Any:
    return np.maximum(values, 0)


BINARY: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": divide,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
}
UNARY: dict[str, Callable[..., Any]] = {
    "neg": np.negative,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "relu": relu,
    "not": np.invert,
    "rsqrt": lambda values: 1 / np.sqrt(values),
    "recip": lambda values: 1 / values,
}
COMPARISONS: dict[str, Callable[..., Any]] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(np, name) for name in ("sum", "max", "min", "prod", "argmax", "argmin")
}
_WRAPPING = {("fp16", "uint8"), ("fp16", "int8"), ("fp32", "int16"), ("fp16", "int16")}
_WRAPPING |= {("int64", "int32"), ("int32", "int16")}
"""All other casts to an integer saturate."""


def _operand(issuer: Issuer, given: Any, like: Tile) -> Any:
    return issuer.part(given, like.valid) if isinstance(given, Tile) else rounded(given, like.dtype)


def _elementwise(
    function: Callable[..., Any], count: int, core: Core, call: Call, result: Tile, *given: Any
) -> None:
    """Operands past `count` are scratch."""
    issuer = Issuer(core, call)
    operands = [_operand(issuer, operand, result) for operand in given[:count]]
    issuer.compute(issuer.part(result), function, *operands)


def _reduce(
    function: Callable[..., Any],
    axis: int,
    core: Core,
    call: Call,
    result: Tile,
    source: Tile,
    *_: Any,
) -> None:
    issuer, (rows, columns) = Issuer(core, call), source.valid
    target = issuer.part(result, (rows, 1) if axis else (1, columns))
    if rows and columns:
        issuer.compute(target, partial(function, axis=axis, keepdims=True), issuer.part(source))


def _line(issuer: Issuer, line: Tile, like: Tile, axis: int) -> Any:
    """One value for each row, or for each column."""
    rows, columns = like.valid
    if axis and line.layout.name == "ND" and line.shape[1] > 1 and line.shape[0] < rows:
        raise LackedError("a row as the column to expand")
    return issuer.part(line, (rows, 1) if axis else (1, columns))


def _expand(
    function: Callable[..., Any], axis: int, core: Core, call: Call, result: Tile, *given: Tile
) -> None:
    issuer, (*whole, line) = Issuer(core, call), given
    operands = [issuer.part(tile, result.valid) for tile in whole]
    issuer.compute(issuer.part(result), function, *operands, _line(issuer, line, result, axis))


def _partly(
    function: Callable[..., Any], core: Core, call: Call, result: Tile, *given: Tile
) -> None:
    """Where only one operand is valid, it is copied."""
    issuer = Issuer(core, call)
    shapes = [tuple(map(min, tile.valid, result.valid)) for tile in given]
    if result.valid not in shapes:
        raise LackedError("two operands that are both smaller than the result")

    def combined(*operands: Array) -> Array:
        small, large = sorted(operands, key=np.size)
        both, values = tuple(map(slice, small.shape)), large.copy()
        values[both] = function(large[both], small)
        return values

    issuer.compute(issuer.part(result), combined, *map(issuer.part, given, shapes))  # type: ignore[arg-type]


def _register() -> None:
    for name, function in BINARY.items():
        spelled = {"max": "maximum", "min": "minimum"}.get(name, name)
        op(f"block.{spelled}", f"block.{name}s")(partial(_elementwise, function, 2))
    for name, function in UNARY.items():
        op(f"block.{name}")(partial(_elementwise, function, 1))
    for name in ("add", "mul", "max", "min"):
        op(f"block.part{name}")(partial(_partly, BINARY[name]))
    for axis, kind in enumerate(("col", "row")):
        for name, function in _REDUCTIONS.items():
            op(f"block.{kind}_{name}")(partial(_reduce, function, axis))
        for name in ("add", "sub", "mul", "div", "max", "min"):
            op(f"block.{kind}_expand_{name}")(partial(_expand, BINARY[name], axis))
        op(f"block.{kind}_expand")(partial(_expand, np.asarray, axis))
        op(f"block.{kind}_expand_expdif")(partial(_expand, lambda x, y: np.exp(x - y), axis))
    op("block.expands", "block.full")(partial(_elementwise, np.asarray, 1))
    op("block.addc")(partial(_elementwise, lambda x, y, z: x + y + z, 3))


_register()


@op("block.cast", options="mode target_type")
def cast(core: Core, call: Call, result: Tile, source: Tile) -> None:
    dtypes, mode = (source.dtype, result.dtype), call.options.get("mode", "CAST_ROUND")
    is_wide_float = result.dtype.kind == "float" and result.dtype.bits > 8
    saturates = not is_wide_float and tuple(dtype.name for dtype in dtypes) not in _WRAPPING
    _elementwise(
        lambda x: converted(x, *dtypes, mode, saturates=saturates), 1, core, call, result, source
    )


@op("block.add_relu", "block.sub_relu")
@op("block.add_relu_cast", "block.sub_relu_cast", "block.mul_cast", options="mode target_type")
def fused(core: Core, call: Call, result: Tile, left: Tile, right: Tile) -> None:
    """These are several instructions, which keep what is between them in the left operand."""
    first, *later = call.name.removeprefix("block.").split("_")
    _elementwise(BINARY[first], 2, core, call, left, left, right)
    if "relu" in later:
        _elementwise(relu, 1, core, call, left if "cast" in later else result, left)
    if "cast" in later:
        cast(core, call, result, left)


@op("block.mul_add_dst")
def add_product(core: Core, call: Call, result: Tile, left: Tile, right: Tile) -> None:
    _elementwise(np.multiply, 2, core, call, left, left, right)
    _elementwise(np.add, 2, core, call, result, left, result)


@op("block.fused_mul_add", "block.fused_mul_add_relu")
def scale_and_add(core: Core, call: Call, result: Tile, left: Tile, right: Tile) -> None:
    has_relu = call.name.endswith("relu")
    _elementwise(np.multiply, 2, core, call, left, left, result)
    _elementwise(np.add, 2, core, call, left if has_relu else result, left, right)
    if has_relu:
        _elementwise(relu, 1, core, call, result, left)


@op("block.axpy")
def add_multiple(core: Core, call: Call, result: Tile, source: Tile, factor: float) -> None:
    scale = rounded(factor, source.dtype)
    _elementwise(lambda x, y: x * scale + y, 2, core, call, result, source, result)


@op("block.cmp", "block.cmps", options="cmp_mode")
def compare(core: Core, call: Call, mask: Tile, left: Tile, right: Any) -> None:
    """Each row of the mask starts with one bit for each element."""
    issuer, (rows, columns) = Issuer(core, call), left.valid
    holds = COMPARISONS[call.options["cmp_mode"]]
    issuer.compute(
        _mask_bytes(issuer, mask, rows, columns),
        lambda x, y: np.packbits(holds(x, y), axis=1, bitorder="little"),
        issuer.part(left),
        _operand(issuer, right, left),
    )


def _mask_bytes(issuer: Issuer, mask: Tile, rows: int, columns: int) -> Any:
    if mask.dtype.bits != 8:
        raise LackedError(f"a mask of {mask.dtype.name}")
    return issuer.part(mask, (rows, -(-columns // 8)))


@op("block.sel", "block.sels")
def select(core: Core, call: Call, result: Tile, mask: Tile, *given: Any) -> None:
    issuer, (rows, columns) = Issuer(core, call), result.valid
    choices = [given[0], given[1] if call.name == "block.sel" else _scalar_in(given)]

    def chosen(bits: Array, first: Array, second: Array) -> Array:
        holds = np.unpackbits(bits.view("u1"), axis=1, count=columns, bitorder="little")
        return np.where(holds, first, second)

    operands = (_operand(issuer, choice, result) for choice in choices)
    issuer.compute(issuer.part(result), chosen, _mask_bytes(issuer, mask, rows, columns), *operands)


def _scalar_in(given: Any) -> Any:
    return next(operand for operand in given if not isinstance(operand, Tile))


def pad_value(tile: Tile) -> float:
    low, high = (-np.inf, np.inf) if tile.dtype.kind == "float" else finite_range(tile.dtype)
    return {"min": low, "max": high}.get(tile.pad, 0)


@op("block.fillpad", "block.fillpad_inplace", "block.fillpad_expand")
def fill_padding(core: Core, call: Call, result: Tile, source: Tile) -> None:
    if result.space != "Vec":
        issuer, (rows, columns), height = Issuer(core, call, "MTE2"), result.valid, result.shape[0]
    else:
        issuer, (rows, columns), height = Issuer(core, call), source.valid, result.valid[0]
        if call.name != "block.fillpad_inplace":
            issuer.copy(issuer.part(result, source.valid), issuer.part(source))
    width, filler = result.shape[1], pad_value(result)
    issuer.compute(issuer.part(result, (rows, width - columns), (0, columns)), np.asarray, filler)
    below = issuer.part(result, (max(height - rows, 0), width), (rows, 0))
    issuer.compute(below, np.asarray, filler)


@op("block.quant", options="mode")
def quantize(core: Core, call: Call, result: Tile, source: Tile, *lines: Tile) -> None:
    def quantized(values: Array, scale: Array, offset: Any = 0) -> Array:
        return to_integer(np.rint(values * scale + offset), result.dtype, saturates=True)

    issuer = Issuer(core, call)
    per_row = (_line(issuer, line, source, 1) for line in lines)
    issuer.compute(issuer.part(result, source.valid), quantized, issuer.part(source), *per_row)


@op("block.dequant")
def dequantize(core: Core, call: Call, result: Tile, source: Tile, *lines: Tile) -> None:
    issuer = Issuer(core, call)
    operands = issuer.part(source, result.valid), *(_line(issuer, n, result, 1) for n in lines)
    issuer.compute(issuer.part(result), lambda x, scale, offset: (x - offset) * scale, *operands)
