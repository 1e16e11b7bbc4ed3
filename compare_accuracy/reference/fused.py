"""The steps inside torch's fused ops, as a kernel would write them out.

They are computed beside the op, only so that a kernel's values can be found in them.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def _softmax(x: Tensor, dim: int, *_: Any, **__: Any) -> Tensor:
    x = _wide(x)
    powers = (x - x.amax(dim, keepdim=True)).exp()
    return powers / powers.sum(dim, keepdim=True)


def _wide(x: Tensor) -> Tensor:
    """The fused ops compute narrow dtypes in float32."""
    return x if x.dtype == torch.float64 else x.float()


def _normalize(x: Tensor, shape: Sequence[int], weight: Tensor | None, eps: float | None) -> None:
    axes = list(range(-len(shape), 0))
    variance = (x * x).sum(axes, keepdim=True) / math.prod(shape)
    deviation = (variance + (eps or torch.finfo(x.dtype).eps)).sqrt()
    unit = x * deviation.reciprocal()
    if weight is not None:
        unit.mul(weight)


def _layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Any, eps: float
) -> None:
    x = _wide(x)
    mean = x.sum(list(range(-len(shape), 0)), keepdim=True) / math.prod(shape)
    _normalize(x - mean, shape, weight, eps)


def _rms_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> None:
    _normalize(_wide(x), shape, weight, eps)


def _sigmoid(x: Tensor) -> Tensor:
    return ((-_wide(x)).exp() + 1).reciprocal()


def _gelu(x: Tensor, approximate: str = "none") -> None:
    x = _wide(x)
    if approximate == "tanh":
        ((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).tanh().add(1)
    else:
        (x * math.sqrt(0.5)).erf().add(1)


def _mean(x: Tensor, dim: list[int] | None = None, keepdim: bool = False, **_: Any) -> None:
    _wide(x).sum(dim, keepdim=keepdim)


def _variance(x: Tensor, dim: list[int] | None = None, *_: Any, **__: Any) -> None:
    x = _wide(x)
    centred = x - x.mean(dim, keepdim=True)
    (centred * centred).sum(dim, keepdim=True)


def _product(addend: Tensor, left: Tensor, right: Tensor, **_: Any) -> None:
    torch.matmul(_wide(left), _wide(right))


def _scaled_sum(x: Any, other: Any, alpha: float = 1) -> None:
    if alpha != 1 and isinstance(other, Tensor):
        other.mul(alpha)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> None:
    key = key.repeat_interleave(query.shape[-3] // key.shape[-3], -3)
    scores = _wide(query) @ _wide(key).mT * (scale or query.shape[-1] ** -0.5)
    if is_causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf)
    _softmax(scores if attn_mask is None else scores + attn_mask, -1)


STEPS: dict[str, Callable[..., object]] = {
    **dict.fromkeys(("_softmax", "_safe_softmax", "_log_softmax"), _softmax),
    **dict.fromkeys(("sigmoid", "silu"), _sigmoid),
    **dict.fromkeys(("var", "std", "var_mean"), _variance),
    **dict.fromkeys(("addmm", "baddbmm"), _product),
    **dict.fromkeys(("add", "sub"), _scaled_sum),
    "native_layer_norm": _layer_norm,
    "_fused_rms_norm": _rms_norm,
    "gelu": _gelu,
    "mean": _mean,
    "rsqrt": lambda x: _wide(x).sqrt(),
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
}
"""By the name of the op, without the underscore of an in-place one."""
