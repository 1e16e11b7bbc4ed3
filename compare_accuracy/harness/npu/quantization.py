"""torch_npu's operators that quantize, dequantize and cast.

Parameters are named as torch_npu names them, since a script may pass them by name.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ...tensors.minifloats import hifloat8
from .departures import lacking

DTYPES = {
    "int4": 285,
    "hifloat8": 290,
    "float8_e5m2": torch.float8_e5m2,
    "float8_e4m3fn": torch.float8_e4m3fn,
    "float8_e8m0fnu": 293,
    "float4_e2m1fn_x2": 296,
    "float4_e1m2fn_x2": 297,
}
_INTEGERS = {torch.qint8: torch.int8, torch.quint8: torch.uint8, torch.qint32: torch.int32}
_HIF8, _E4M3 = DTYPES["hifloat8"], torch.float8_e4m3fn
_LARGEST = {None: 127, torch.int8: 127, _E4M3: 448, torch.float8_e5m2: 57344, _HIF8: 32768}
_MX_GROUPS = [1, 1, 32]
_HALVES = (torch.float16, torch.bfloat16)
# A packed parameter has a 19-bit float at the top of its low word, and above it a 9-bit offset.
_DROPPED_BITS, _OFFSET_SHIFT, _SIGNED_FLAG = 13, 37, 1 << 46


def npu_quantize(
    input: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    dtype: torch.dtype,
    axis: int = 1,
    div_mode: bool = True,
) -> Tensor:
    _require("npu_quantize", "dtype", dtype, (*_INTEGERS, *_INTEGERS.values()))
    if not div_mode and axis > -2:
        axis = -1

    def along_axis(values: Tensor) -> Tensor:
        if values.dim() != 1 or values.numel() == 1:
            return values.float()
        return values.float().reshape(-1, *[1] * (input.dim() - 1 - axis % input.dim()))

    scaled = input.float() / along_axis(scales) if div_mode else input.float() * along_axis(scales)
    if zero_points is not None:
        scaled = scaled + along_axis(zero_points)
    return _saturate(scaled, _INTEGERS.get(dtype, dtype))


def npu_anti_quant(
    x: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    dst_dtype: torch.dtype | None = None,
    src_dtype: torch.dtype | None = None,
) -> Tensor:
    _require("npu_anti_quant", "x.dtype", x.dtype, (torch.int8,))
    _require("npu_anti_quant", "src_dtype", src_dtype, (None, torch.int8))
    shifted = x.float() if offset is None else x.float() + offset.float()
    return (shifted * scale.float()).to(dst_dtype or torch.float16)


def npu_dynamic_quant(
    x: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    group_index: Tensor | None = None,
    dst_type: Any = None,
    quant_mode: str = "pertoken",
) -> tuple[Tensor, Tensor]:
    _require("npu_dynamic_quant", "dst_type", dst_type, tuple(_LARGEST))
    _require("npu_dynamic_quant", "quant_mode", quant_mode, ("pertoken",))
    values = x.float()
    if smooth_scales is not None:
        if group_index is not None:
            rows = torch.arange(math.prod(x.shape[:-1]))
            groups = torch.bucketize(rows, group_index.long(), right=True)
            smooth_scales = smooth_scales[groups].reshape(x.shape)
        values = values * smooth_scales.float()
    scale = values.abs().amax(-1, keepdim=True) / _LARGEST[dst_type]
    # A row of zeros has a scale of zero, and stays zeros.
    scaled = values / scale.masked_fill(scale == 0, 1)
    if dst_type in (None, torch.int8):
        return _saturate(scaled, torch.int8), scale.squeeze(-1)
    return npu_dtype_cast(scaled, dst_type), scale.squeeze(-1)


def npu_trans_quant_param(
    scale: Tensor, offset: Tensor | None = None, round_mode: int | None = 0
) -> Tensor:
    _require("npu_trans_quant_param", "round_mode", round_mode, (None, 0, 1))
    bits = scale.float().view(torch.int32).long() & 0xFFFFFFFF
    if round_mode == 1:  # To the nearest, with ties to even.
        bits = bits + ((1 << _DROPPED_BITS - 1) - 1) + (bits >> _DROPPED_BITS & 1)
    packed = bits >> _DROPPED_BITS << _DROPPED_BITS | _SIGNED_FLAG
    if offset is None:
        return packed
    return packed | (offset.round().clamp(-256, 255).long() & 0x1FF) << _OFFSET_SHIFT


def npu_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    bias: Tensor | None = None,
    output_dtype: torch.dtype | None = None,
    x1_dtype: Any = None,
    x2_dtype: Any = None,
    pertoken_scale_dtype: Any = None,
    scale_dtype: Any = None,
    group_sizes: list[int] | None = None,
) -> Tensor:
    dtype, kinds = output_dtype or torch.int8, (x1_dtype or x1.dtype, x2_dtype or x2.dtype)
    _require("npu_quant_matmul", "dtypes", kinds, tuple((k, k) for k in (torch.int8, _E4M3, _HIF8)))
    others = (torch.int8, torch.int32) if kinds[0] == torch.int8 else (torch.float32,)
    _require("npu_quant_matmul", "output_dtype", dtype, (*others, *_HALVES))
    scales = group_sizes, scale_dtype, pertoken_scale_dtype
    in_blocks = (
        (_MX_GROUPS, k, k) for k in (getattr(torch, "float8_e8m0fnu", 0), DTYPES["float8_e8m0fnu"])
    )
    _require("npu_quant_matmul", "group_sizes and dtypes", scales, ((None,) * 3, *in_blocks))
    x1, x2 = (x.int() if kinds[0] == torch.int8 else _floats(x, kinds[0]) for x in (x1, x2))
    if group_sizes and pertoken_scale is not None:
        x1 = x1 * _block_scales(pertoken_scale, x1)
        x2 = x2 * _block_scales(scale.transpose(0, 1), x2.T).T
        scale, pertoken_scale = x1.new_ones(1), None
    product = x1 @ x2
    if bias is not None and not bias.is_floating_point():
        product, bias = product + bias, None
    if dtype == torch.int32:
        for name, value in (("offset", offset), ("pertoken_scale", pertoken_scale), ("bias", bias)):
            if value is not None:
                raise lacking(f"torch_npu.npu_quant_matmul with an int32 output and a float {name}")
        return product
    if scale.dtype == torch.int64:
        scale, packed_offset = _unpack(scale)
        if offset is None and dtype == torch.int8:
            offset = packed_offset
    result = product.float() * scale.float()
    if pertoken_scale is not None:
        result = result * pertoken_scale.unsqueeze(-1)
    for addend in (offset, bias):
        if addend is not None:
            result = result + addend.float()
    return _saturate(result, dtype) if dtype == torch.int8 else result.to(dtype)


def npu_dtype_cast(input: Tensor, dtype: Any, input_dtype: Any = None) -> Tensor:
    _require("npu_dtype_cast", "input_dtype", input_dtype, (None, input.dtype, _HIF8))
    if input_dtype == _HIF8:
        input = _floats(input, _HIF8)
    if dtype == _HIF8:
        return _as_hifloat8(input.float())
    if not isinstance(dtype, torch.dtype):
        raise lacking(f"torch_npu.npu_dtype_cast with dtype={dtype}")
    return input.to(dtype)


def _floats(codes: Tensor, dtype: Any) -> Tensor:
    if dtype != _HIF8:
        return codes.view(dtype).float()
    return codes.new_tensor(hifloat8(), dtype=torch.float32)[codes.view(torch.uint8).long()]


def _as_hifloat8(values: Tensor) -> Tensor:
    """A tie goes away from zero. Infinity has the place of 1.5 times the largest number."""
    sizes, codes = values.new_tensor(hifloat8()[:128]).clamp(max=1.5 * _LARGEST[_HIF8]).sort()
    nearest = codes[torch.bucketize(values.abs(), (sizes[:-1] + sizes[1:]) / 2, right=True)]
    signed = nearest + 128 * ((values < 0) & (nearest != 0))
    return signed.masked_fill(values.isnan(), 128).to(torch.uint8)


def _block_scales(scales: Tensor, rows: Tensor) -> Tensor:
    """They come in pairs, and each is the power of two for one block of a row."""
    exponents = scales.view(torch.uint8).flatten(1).float() - 127
    return exponents.exp2().repeat_interleave(_MX_GROUPS[-1], 1)[:, : rows.shape[1]]


def _require(operator: str, name: str, value: Any, implemented: tuple[Any, ...]) -> None:
    if value not in implemented:
        raise lacking(f"torch_npu.{operator} with {name}={value}")


def _saturate(values: Tensor, dtype: torch.dtype) -> Tensor:
    limits = torch.iinfo(dtype)
    if dtype == torch.int32:  # float32 can't hold its largest value.
        values = values.double()
    return values.round().clamp(limits.min, limits.max).to(dtype)


def _unpack(packed: Tensor) -> tuple[Tensor, Tensor]:
    """The scale and the offset."""
    scale = (packed >> _DROPPED_BITS << _DROPPED_BITS).int().view(torch.float32)
    return scale, ((packed >> _OFFSET_SHIFT & 0x1FF) ^ 0x100) - 0x100


OPERATORS = (
    npu_quantize,
    npu_anti_quant,
    npu_dynamic_quant,
    npu_trans_quant_param,
    npu_quant_matmul,
    npu_dtype_cast,
)
