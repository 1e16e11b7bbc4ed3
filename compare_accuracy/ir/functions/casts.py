"""The ops that give values another dtype."""

import numpy as np

from ...tensors.dtypes import Array, DType, finite_range
from ..numbers import TO_WHOLE, CastMode, decoded, encoded, nearest, to_float, to_integer
from .basic import OpContext, detached

SATURATE = 0
"""The `satmode` that saturates."""
MX_BLOCK = 32
"""So many elements share one scale."""
_MX_ROUND_UP, _MX_EXPONENTS = 0, 127


def mode_of(asked: int, source: DType, target: DType) -> int:
    """A mode that the device lacks for a pair of dtypes gives way to that pair's default."""
    if target.name == "hf8":
        return CastMode.CAST_ROUND
    is_lacking = asked == CastMode.CAST_ODD and (source.name, target.name) != ("fp32", "fp16")
    if asked and not is_lacking and not (target.packed and target.kind == "float"):
        return asked
    return CastMode.CAST_TRUNC if target.kind == "int" else CastMode.CAST_RINT


def saturates(satmode: int | None, source: DType, target: DType) -> bool:
    """From a float to a wide integer, the device cannot do otherwise."""
    if target.kind == "float":
        return satmode == SATURATE and target.bits <= 8
    return satmode == SATURATE or (source.kind == "float" and target.bits > 16)


def cast(context: OpContext, x: Array) -> Array:
    source, target = context.op.inputs[0].dtype, context.op.output.dtype
    asked = context.get("mode", CastMode.CAST_NONE)
    mode = mode_of(asked, source, target)
    is_saturated = saturates(context.get("satmode"), source, target)
    if target.kind == "bool":
        return np.asarray(x != 0)
    if target.kind == "int":
        whole = TO_WHOLE[mode](x) if source.kind == "float" else x
        return to_integer(whole, target, saturates=is_saturated)
    if source is target and asked:
        return TO_WHOLE[mode](x)
    is_plain = mode == CastMode.CAST_RINT and not is_saturated
    if is_plain or source.bits < target.bits or target.bits > 32 or not context.rounds:
        return detached(x) if x.dtype == context.floats else x.astype(context.floats)
    return to_float(x, target, mode, saturates=is_saturated)


def reinterpret(context: OpContext, x: Array) -> Array:
    source, target = context.op.inputs[0].dtype, context.op.output.dtype
    is_unrounded = x.dtype == np.float64
    stored = np.array(encoded(nearest(x, source) if is_unrounded else x, source), order="C")
    length = stored.shape[-1] * stored.itemsize // target.stored.itemsize * target.stored.itemsize
    raw = np.ascontiguousarray(stored.view("u1")[..., :length])
    return decoded(raw.view(target.stored), target)


def quantize(context: OpContext, x: Array, scale: Array, zero: Array | None = None) -> Array:
    scaled = x * _per_line(context, scale, x) + (0 if zero is None else _per_line(context, zero, x))
    return to_integer(np.rint(scaled), context.op.output.dtype, saturates=True)


def quantize_mx(context: OpContext, x: Array) -> tuple[Array, Array]:
    """Each block's scale is a power of two. The op's further results are only its scratch."""
    axis, dtype = context["mx_quant_axis"], context.op.output.dtype
    before, count, after = x.shape[:axis], -(-x.shape[axis] // MX_BLOCK), x.shape[axis + 1 :]
    x = context.fitted(x, (*before, count * MX_BLOCK, *after))
    blocks = x.reshape(*before, count, MX_BLOCK, *after).astype("f8")
    peak, largest = np.abs(blocks).max(axis + 1, keepdims=True), finite_range(dtype)[1]
    if context["mx_quant_mode"] == _MX_ROUND_UP:
        exponent = np.ceil(np.log2(peak / largest))
    else:  # It reads the bits, and so takes infinity for the next power of two.
        exponent = np.floor(np.log2(peak)).clip(max=_MX_EXPONENTS + 1) - np.floor(np.log2(largest))
    scales = np.exp2(exponent.clip(-_MX_EXPONENTS, _MX_EXPONENTS))
    values = to_float(blocks / scales, dtype, CastMode.CAST_RINT, saturates=True).reshape(x.shape)
    if not after:
        return values, scales[..., 0]
    pairs = scales.reshape(*before, count // 2, 2, *after).swapaxes(-1, -2)
    return values, pairs.reshape(*before, count // 2, 2 * after[0])


def dequantize(context: OpContext, x: Array, scale: Array, zero: Array) -> Array:
    shifted = x.astype(context.floats) - _per_line(context, zero, x)
    return np.asarray(shifted * _per_line(context, scale, x))


def _per_line(context: OpContext, values: Array, x: Array) -> Array:
    values = np.expand_dims(values, context["axis"]) if values.ndim < x.ndim else values
    shape = list(x.shape)
    shape[context["axis"]] = 1
    return context.fitted(values, tuple(shape))
