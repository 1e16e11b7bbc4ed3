"""The ops that take more than a line of numpy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..tensors.boxes import Shape
from ..tensors.dtypes import Array
from .graph import Op
from .numbers import TO_WHOLE, CastMode, held_as, to_float, to_integer

WHERE_KINDS = ("TT", "TS", "ST", "SS")
"""Whether each of the two choices is a tensor or a scalar."""
COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
"""In the order of PyPTO's codes."""
SATURATE = 0
"""The `satmode` that saturates."""


class Given(dict[str, Any]):
    """An op's attributes in one execution, and what else its function may need."""

    shape: Shape
    """The valid shape of its first output. Not set for elementwise ops."""

    def __init__(self, op: Op, *, is_wide: bool, rounds: bool) -> None:
        super().__init__(op.attributes)
        self.op, self.rounds = op, rounds
        self.floats = np.dtype("f8" if is_wide else "f4")

    def scalar_like(self, x: Array) -> Any:
        """So that numpy computes in the tensor's dtype."""
        scalar = self["scalar"]
        return x.dtype.type(scalar) if x.dtype.kind == "f" else scalar

    @property
    def result_type(self) -> np.dtype[Any]:
        dtype = self.op.output.dtype
        return self.floats if dtype.kind == "float" else held_as(dtype)


def fitted(values: Array, shape: Shape, filler: float = 0) -> Array:
    """Cut or padded at the end of each axis."""
    if values.shape == shape:
        return values
    if values.ndim != len(shape):
        return values.reshape(shape)
    part = values[tuple(map(slice, shape))]
    if part.shape == shape:
        return part
    padded = np.full(shape, filler, values.dtype)
    padded[tuple(map(slice, part.shape))] = part
    return padded


def cast(given: Given, x: Array) -> Array:
    source, target = given.op.inputs[0].dtype, given.op.output.dtype
    mode, saturates = given.get("mode", 0), given.get("satmode") == SATURATE
    if target.kind == "bool":
        return np.asarray(x != 0)
    if target.kind == "int":
        whole = TO_WHOLE[mode or CastMode.CAST_TRUNC](x) if source.kind == "float" else x
        return to_integer(whole, target, saturates=saturates)
    if source is target and mode:
        return TO_WHOLE[mode](x)
    if target.name == "hf8":
        mode = CastMode.CAST_ROUND
    is_plain = mode <= CastMode.CAST_RINT and not (saturates and target.bits <= 8)
    is_widening = source.kind == "float" and source.bits < target.bits
    if is_plain or is_widening or target.bits > 16 or not given.rounds:
        return x.astype(given.floats, copy=False)
    return to_float(x, target, mode or CastMode.CAST_RINT, saturates=saturates)


def round_to_decimals(given: Given, x: Array) -> Array:
    return np.round(x, given.get("decimals", 0))


def compare(given: Given, x: Array, other: Array | None = None) -> Any:
    function = list(COMPARISONS.values())[given["cmp_operation"]]
    return function(x, given.scalar_like(x) if other is None else other)


def where(kinds: str) -> Callable[..., Array]:
    def choose(given: Given, condition: Array, *tensors: Array) -> Array:
        scalars = iter(given["scalars"] if kinds == "SS" else [given.get("scalar")])
        left = iter(tensors)
        first, second = (
            next(left) if kind == "T" else given.result_type.type(next(scalars)) for kind in kinds
        )
        return np.where(condition, first, second)

    return choose


def matmul(given: Given, a: Array, b: Array, *others: Array) -> Array:
    a = a.swapaxes(-1, -2) if given.get("trans_a") else a
    b = b.swapaxes(-1, -2) if given.get("trans_b") else b
    depth = min(a.shape[-1], b.shape[-2])
    # BLAS has no integers, and float64 holds their sums exactly.
    numbers = a.dtype if a.dtype.kind == "f" else np.dtype("f8")
    product: Array = np.asarray(a[..., :depth], numbers) @ np.asarray(b[..., :depth, :], numbers)
    if given.get("has_bias"):
        product += fitted(others[0], (*others[0].shape[:-1], product.shape[-1]))
    return product


def full(given: Given) -> Array:
    return np.full(given.shape, given["scalar"], given.result_type)


def arange(given: Given) -> Array:
    return np.asarray(given["start"] + given["step"] * np.arange(given.shape[0]))


def top_k(given: Given, x: Array) -> tuple[Array, Array]:
    axis = given["axis"]
    order = np.argsort(-x if given["order"] else x, axis, kind="stable")
    best = order.take(np.arange(min(given["kvalue"], x.shape[axis])), axis)
    return np.take_along_axis(x, best, axis), best


def gather(given: Given, x: Array, index: Array) -> Array:
    axis = given["axis"] % x.ndim
    shape = tuple(x.shape[at] if at == axis else n for at, n in enumerate(index.shape))
    return np.take_along_axis(fitted(x, shape), index, axis)


def reshape(given: Given, x: Array) -> Array:
    """It regroups the whole tile, padding included."""
    tile, new_tile = given.op.inputs[0].tile, given.op.output.tile
    is_whole = x.shape == tile or min(*tile, *new_tile) < 0
    if is_whole and x.size == math.prod(given.shape):
        return x.reshape(given.shape) if given.get("isInplace") else x.reshape(given.shape).copy()
    if x.size == math.prod(given.shape):
        return x.reshape(given.shape).copy()
    tile = tuple(n if n >= 0 else length for n, length in zip(tile, x.shape, strict=True))
    return fitted(x, tile).reshape(new_tile).copy()


def expand(given: Given, x: Array) -> Array:
    axes = zip(given.op.inputs[0].tile, x.shape, given.shape, strict=True)
    shape = tuple(new if tile == 1 else old for tile, old, new in axes)
    return np.broadcast_to(x, shape).copy() if x.size else np.zeros(shape, x.dtype)


def transpose(given: Given, x: Array) -> Array:
    return x.swapaxes(*given["shape"]).copy()
