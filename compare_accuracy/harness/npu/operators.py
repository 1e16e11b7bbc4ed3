"""torch_npu's floating-point operators. Each computes in float32, and rounds once at the end.

Parameters are named as torch_npu names them, since a script may pass them by name.
"""

import torch
from torch import Tensor

from .departures import lacking


def npu_rms_norm(self: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    x = self.float()
    mean_square = (x * x).mean(tuple(range(-gamma.dim(), 0)), keepdim=True)
    inverse_root = torch.rsqrt(mean_square + epsilon)
    return (x * inverse_root * gamma.float()).to(self.dtype), inverse_root


def npu_add_rms_norm(
    x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor, Tensor]:
    total = x1.float() + x2.float()
    normed, inverse_root = npu_rms_norm(total, gamma, epsilon)
    return normed.to(x1.dtype), inverse_root, total.to(x1.dtype)


def npu_silu(self: Tensor) -> Tensor:
    x = self.float()
    return (x * torch.sigmoid(x)).to(self.dtype)


def npu_swiglu(self: Tensor, dim: int = -1) -> Tensor:
    if self.shape[dim] % 2:
        raise RuntimeError(f"npu_swiglu can't halve axis {dim}, whose size is {self.shape[dim]}.")
    gate, up = self.float().chunk(2, dim)
    return (npu_silu(gate) * up).to(self.dtype)


def npu_fast_gelu(self: Tensor) -> Tensor:
    x = self.float()
    return (x * torch.sigmoid(1.702 * x)).to(self.dtype)


def npu_rotary_mul(
    input: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half", rotate: Tensor | None = None
) -> Tensor:
    x = input.float()
    if rotary_mode not in ("half", "interleave"):
        raise lacking(f"torch_npu.npu_rotary_mul with rotary_mode={rotary_mode!r}")
    if rotate is not None:
        turned = x @ rotate.float()
    elif rotary_mode == "half":
        first, second = x.chunk(2, -1)
        turned = torch.cat((-second, first), -1)
    else:
        turned = torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2)
    return (x * r1.float() + turned * r2.float()).to(input.dtype)


def npu_scatter_nd_update_(self: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return self.index_put_(indices.long().unbind(-1), updates)


def npu_scatter_nd_update(self: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return npu_scatter_nd_update_(self.clone(), indices, updates)


OPERATORS = (
    npu_rms_norm,
    npu_add_rms_norm,
    npu_silu,
    npu_swiglu,
    npu_fast_gelu,
    npu_rotary_mul,
    npu_scatter_nd_update,
    npu_scatter_nd_update_,
)
