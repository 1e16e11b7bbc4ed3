"""What an op's function is given, and the small ones that take more than a line of numpy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...tensors.boxes import Shape
from ...tensors.dtypes import Array
from ..graph import Op
from ..numbers import held_as, nearest
from ..undefined import Undefined, fitted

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


class OpContext(dict[str, Any]):
    """An op's attributes in one execution, and what else its function may need."""

    shape: Shape
    """The valid shape of its first output. Not set for elementwise ops."""
    undefined: Undefined

    def __init__(self, op: Op, *, is_wide: bool, rounds: bool) -> None:
        super().__init__(op.attributes)
        self.op, self.is_wide, self.rounds = op, is_wide, rounds
        self.floats = np.dtype("f8" if is_wide else "f4")

    def scalar_like(self, x: Array) -> Any:
        """So that numpy computes in the tensor's dtype."""
        scalar, dtype = self["scalar"], self.op.inputs[0].dtype
        if x.dtype.kind != "f":
            return scalar
        if self.rounds and self.get("has_narrow_scalar"):
            scalar = nearest(np.asarray([scalar]), dtype)[0]
        return x.dtype.type(scalar)

    def fitted(self, values: Array, shape: Shape) -> Array:
        """Cut, or padded with garbage."""
        return self.undefined.fitted(values, shape)

    def rounded(self, values: Array) -> Array:
        """To the dtype of its output."""
        dtype = self.op.output.dtype
        return nearest(values, dtype) if self.rounds and dtype.kind == "float" else values

    @property
    def result_type(self) -> np.dtype[Any]:
        dtype = self.op.output.dtype
        return self.floats if dtype.kind == "float" else held_as(dtype)


def detached(values: Array) -> Array:
    """Safe from later writes to its memory. What is read-only needs no copy for that."""
    return values.copy() if values.flags.writeable else values


def round_to_decimals(context: OpContext, x: Array) -> Array:
    return np.round(x, context.get("decimals", 0))


def expm1(context: OpContext, x: Array) -> Array:
    """The device takes 1 from the exponential, and so loses what is near zero."""
    if not context.rounds:
        return np.asarray(np.expm1(x))
    return np.asarray(np.exp(x.astype("f4")) - 1)


def power(base: Any, exponent: Any) -> Any:
    """Of integers, a negative exponent gives the whole part of the fraction."""
    if np.result_type(base, exponent).kind == "f":
        return np.power(base, exponent)
    result = np.power(base, np.abs(exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, result)


def compare(context: OpContext, x: Array, other: Array | None = None) -> Any:
    function = list(COMPARISONS.values())[context["cmp_operation"]]
    if other is None:
        dtype, other = context.op.inputs[0].dtype, np.asarray([context.scalar_like(x)])
        other = nearest(other, dtype) if context.rounds and dtype.kind == "float" else other
    return function(x, other)


def leaky_relu(context: OpContext, x: Array) -> Array:
    return np.where(x < 0, x * context.scalar_like(x), x)


def prelu(context: OpContext, x: Array, weight: Array) -> Array:
    per_channel = context.fitted(weight, x.shape[1:2] or (1,)).reshape(-1, *[1] * (x.ndim - 2))
    return np.where(x < 0, x * per_channel, x)


def online_softmax(context: OpContext, scores: Array) -> tuple[Array, Array, Array]:
    """Each column is one query."""
    scaled = scores * context.scalar_like(scores)
    peak = scaled.max(0, keepdims=True, initial=-math.inf)
    weights = np.exp(scaled - peak)
    return weights, peak, weights.sum(0, keepdims=True)


def online_softmax_update(_: OpContext, *blocks: Array) -> tuple[Array, Array, Array]:
    old_peak, old_sum, old_output, new_peak, new_sum, new_output = blocks
    peak = np.maximum(old_peak, new_peak)
    old, new = np.exp(old_peak - peak), np.exp(new_peak - peak)
    return peak, old_sum * old + new_sum * new, old_output * old + new_output * new


def pad(context: OpContext, x: Array) -> Array:
    return detached(fitted(x, context.shape, context["scalar"]))


def where(kinds: str) -> Callable[..., Array]:
    def choose(context: OpContext, condition: Array, *tensors: Array) -> Array:
        scalars = iter(context["scalars"] if kinds == "SS" else [context.get("scalar")])
        left = iter(tensors)
        first, second = (
            next(left) if kind == "T" else context.result_type.type(next(scalars)) for kind in kinds
        )
        return np.where(condition, first, second)

    return choose


def full(context: OpContext) -> Array:
    return np.full(context.shape, context["scalar"], context.result_type)


def arange(context: OpContext) -> Array:
    return np.asarray(context["start"] + context["step"] * np.arange(context.shape[0]))


def reshape(context: OpContext, x: Array) -> Array:
    """It regroups the whole tile, padding included."""
    if x.size == math.prod(context.shape):
        result = x.reshape(context.shape)
    else:
        axes = zip(context.op.inputs[0].tile, x.shape, strict=True)
        tile = tuple(n if n >= 0 else length for n, length in axes)
        result = context.fitted(x, tile).reshape(context.op.output.tile)
    is_ready = "isInplace" in context or not np.may_share_memory(result, x)
    return result if is_ready else detached(result)


def expand(context: OpContext, x: Array) -> Array:
    axes = zip(context.op.inputs[0].tile, x.shape, context.shape, strict=True)
    shape = tuple(new if tile == 1 else old for tile, old, new in axes)
    return np.broadcast_to(x, shape).copy() if x.size else np.zeros(shape, x.dtype)


def transpose(context: OpContext, x: Array) -> Array:
    return detached(x.swapaxes(*context["shape"]))


def permute(context: OpContext, x: Array) -> Array:
    return detached(x.transpose(context["perm"]))
