"""Products and convolutions, with what the cube unit does on the way in and on the way out."""

import math

import numpy as np

from ...tensors.dtypes import Array
from ..numbers import TO_WHOLE, to_integer
from .basic import OpContext
from .casts import MX_BLOCK

ATTRIBUTES = (
    "trans_a trans_b trans_mode gm_acc has_bias relu_type scale_value vector_quant_flag "
    "is_mx scale_a_copy_in_mode scale_b_copy_in_mode"
)
CONV_ATTRIBUTES = "strides dilations paddings groups relu_type"
_TRANSPOSED = 3
"""The `copy_in_mode` of scales that are given transposed."""
_TF32_MANTISSA = 10
_ELEMENTS_IN_CACHE = 1 << 20
_EXACT_INT8_DEPTH = 2**24 // 128**2
"""Up to here, float32 holds a sum of products of int8 exactly."""


def matmul(context: OpContext, a: Array, b: Array, *operands: Array) -> Array:
    others = iter(operands)
    a = a.swapaxes(-1, -2) if context.get("trans_a") else a
    b = b.swapaxes(-1, -2) if context.get("trans_b") else b
    depth = (*b.shape[:-2], a.shape[-1], b.shape[-1])  # The device takes it from the left alone.
    b = context.undefined.fitted(b, depth, context.op.inputs[1])
    if context.get("is_mx"):
        a = _scaled(context, a, next(others), context["scale_a_copy_in_mode"] == _TRANSPOSED)
        b_is_depth_first = context["scale_b_copy_in_mode"] != _TRANSPOSED
        b = _scaled(context, b.swapaxes(-1, -2), next(others), b_is_depth_first).swapaxes(-1, -2)
    if context.get("trans_mode") and context.rounds:
        a, b = (_as_tf32(x, context["trans_mode"]) for x in (a, b))
    product: Array = a @ b if a.dtype.kind == "f" else _of_integers(a, b)
    if context.get("gm_acc"):
        product += context.fitted(next(others), product.shape)
    if context.get("has_bias"):
        product += _per_column(context, next(others), product)
    if context.get("relu_type"):
        product = np.maximum(product, 0)
    if context.get("vector_quant_flag"):
        product = product * _scale_from(_per_column(context, next(others), product))
    elif "scale_value" in context:
        product = product * _scale_from(np.asarray([context["scale_value"]]))
    dtype = context.op.output.dtype
    if dtype.kind == "int" and dtype.bits == 8:
        return to_integer(np.rint(product), dtype, saturates=True)
    return product


def convolve(context: OpContext, x: Array, weights: Array, bias: Array | None = None) -> Array:
    turn, groups = x.ndim - 4, context["groups"]  # The attributes have the depth last.
    strides, dilations = (np.roll(context[name], turn) for name in ("strides", "dilations"))
    paddings = np.roll(np.reshape(context["paddings"], (-1, 2)), turn, 0)
    (batch, _, *lengths), (filters, channels, *window) = x.shape, weights.shape
    x = np.pad(context.fitted(x, (batch, groups * channels, *lengths)), [(0, 0), (0, 0), *paddings])
    places = context.shape[2:]
    result = np.zeros((batch, groups, filters // groups, math.prod(places)), context.floats)
    for tap in np.ndindex(*window):
        steps = (slice(at, None, step) for at, step in zip(tap * dilations, strides, strict=True))
        under = context.fitted(x[(slice(None), slice(None), *steps)], (*x.shape[:2], *places))
        columns = under.reshape(batch, groups, channels, result.shape[-1])
        result += weights[(..., *tap)].reshape(groups, filters // groups, channels) @ columns
    result = result.reshape(batch, filters, *places)
    if bias is not None:
        result += context.fitted(bias, (1, filters)).reshape(filters, *[1] * len(places))
    return np.maximum(result, 0) if context.get("relu_type") else result


def _of_integers(a: Array, b: Array) -> Array:
    """BLAS has no integers."""
    numbers, depth = "f4" if a.itemsize == 1 else "f8", max(1, a.shape[-1])
    # To convert large weights all at once takes far longer than to multiply a few rows by them.
    cached_rows = _ELEMENTS_IN_CACHE * depth // max(1, b.size)
    step = min(_EXACT_INT8_DEPTH, max(a.shape[-2], cached_rows, 1))
    parts = (slice(start, start + step) for start in range(0, depth, step))
    products = (a[..., part].astype(numbers) @ b[..., part, :].astype(numbers) for part in parts)
    return np.asarray(sum(product.astype("i8") for product in products))


def _per_column(context: OpContext, row: Array, product: Array) -> Array:
    return context.fitted(row, (*row.shape[:-1], product.shape[-1]))


def _scaled(context: OpContext, matrix: Array, scales: Array, is_depth_first: bool) -> Array:
    """The scales come in pairs, and each is for one block of a row."""
    scales = scales.swapaxes(-2, -3) if is_depth_first else scales
    rows = scales.reshape(*scales.shape[:-2], scales.shape[-2] * 2).repeat(MX_BLOCK, -1)
    return np.asarray(matrix * context.fitted(rows, (*rows.shape[:-2], *matrix.shape[-2:])))


def _as_tf32(x: Array, mode: int) -> Array:
    mantissa, exponent = np.frexp(x)
    bits = _TF32_MANTISSA + 1
    return np.asarray(np.ldexp(TO_WHOLE[mode](mantissa * 2**bits), exponent - bits))


def _scale_from(words: Array) -> Array:
    """The low half of each word is a float32, of which the device reads as much as TF32 has."""
    unread = 23 - _TF32_MANTISSA
    return np.asarray(words.astype("u4") >> unread << unread).view("f4")
