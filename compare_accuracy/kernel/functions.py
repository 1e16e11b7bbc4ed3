"""What an op's function is given, and the small ones that take more than a line of numpy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..tensors.boxes import Shape
from ..tensors.dtypes import Array
from .graph import Op
from .numbers import held_as, nearest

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


class Given(dict[str, Any]):
    """An op's attributes in one execution, and what else its function may need."""

    shape: Shape
    """The valid shape of its first output. Not set for elementwise ops."""

    def __init__(self, op: Op, *, is_wide: bool, rounds: bool) -> None:
        super().__init__(op.attributes)
        self.op, self.is_wide, self.rounds = op, is_wide, rounds
        self.floats = np.dtype("f8" if is_wide else "f4")

    def scalar_like(self, x: Array) -> Any:
        """So that numpy computes in the tensor's dtype."""
        scalar = self["scalar"]
        return x.dtype.type(scalar) if x.dtype.kind == "f" else scalar

    def rounded(self, values: Array) -> Array:
        """To the dtype of its output."""
        dtype = self.op.output.dtype
        return nearest(values, dtype) if self.rounds and dtype.kind == "float" else values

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


def detached(values: Array) -> Array:
    """Safe from later writes to its memory. What is read-only needs no copy for that."""
    return values.copy() if values.flags.writeable else values


def round_to_decimals(given: Given, x: Array) -> Array:
    return np.round(x, given.get("decimals", 0))


def compare(given: Given, x: Array, other: Array | None = None) -> Any:
    function = list(COMPARISONS.values())[given["cmp_operation"]]
    if other is None:
        dtype, other = given.op.inputs[0].dtype, np.asarray([given.scalar_like(x)])
        other = nearest(other, dtype) if given.rounds and dtype.kind == "float" else other
    return function(x, other)


def leaky_relu(given: Given, x: Array) -> Array:
    return np.where(x < 0, x * given.scalar_like(x), x)


def prelu(_: Given, x: Array, weight: Array) -> Array:
    per_channel = fitted(weight, x.shape[1:2] or (1,)).reshape(-1, *[1] * (x.ndim - 2))
    return np.where(x < 0, x * per_channel, x)


def online_softmax(given: Given, scores: Array) -> tuple[Array, Array, Array]:
    """Each column is one query."""
    scaled = scores * given.scalar_like(scores)
    peak = scaled.max(0, keepdims=True, initial=-math.inf)
    weights = np.exp(scaled - peak)
    return weights, peak, weights.sum(0, keepdims=True)


def online_softmax_update(_: Given, *blocks: Array) -> tuple[Array, Array, Array]:
    old_peak, old_sum, old_output, new_peak, new_sum, new_output = blocks
    peak = np.maximum(old_peak, new_peak)
    old, new = np.exp(old_peak - peak), np.exp(new_peak - peak)
    return peak, old_sum * old + new_sum * new, old_output * old + new_output * new


def pad(given: Given, x: Array) -> Array:
    return detached(fitted(x, given.shape, given["scalar"]))


def where(kinds: str) -> Callable[..., Array]:
    def choose(given: Given, condition: Array, *tensors: Array) -> Array:
        scalars = iter(given["scalars"] if kinds == "SS" else [given.get("scalar")])
        left = iter(tensors)
        first, second = (
            next(left) if kind == "T" else given.result_type.type(next(scalars)) for kind in kinds
        )
        return np.where(condition, first, second)

    return choose


def full(given: Given) -> Array:
    return np.full(given.shape, given["scalar"], given.result_type)


def arange(given: Given) -> Array:
    return np.asarray(given["start"] + given["step"] * np.arange(given.shape[0]))


def reshape(given: Given, x: Array) -> Array:
    """It regroups the whole tile, padding included."""
    if x.size == math.prod(given.shape):
        result = x.reshape(given.shape)
    else:
        axes = zip(given.op.inputs[0].tile, x.shape, strict=True)
        tile = tuple(n if n >= 0 else length for n, length in axes)
        result = fitted(x, tile).reshape(given.op.output.tile)
    is_ready = "isInplace" in given or not np.may_share_memory(result, x)
    return result if is_ready else detached(result)


def expand(given: Given, x: Array) -> Array:
    axes = zip(given.op.inputs[0].tile, x.shape, given.shape, strict=True)
    shape = tuple(new if tile == 1 else old for tile, old, new in axes)
    return np.broadcast_to(x, shape).copy() if x.size else np.zeros(shape, x.dtype)


def transpose(given: Given, x: Array) -> Array:
    return detached(x.swapaxes(*given["shape"]))


def permute(given: Given, x: Array) -> Array:
    return detached(x.transpose(given["perm"]))
