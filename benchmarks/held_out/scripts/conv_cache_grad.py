"""The input gradient of a causal depthwise convolution over packed sequences, with a cache."""

from dataclasses import dataclass
from itertools import pairwise

import pypto
import torch
import torch.nn.functional as F

FP32, BF16, INT32, DYN = pypto.DT_FP32, pypto.DT_BF16, pypto.DT_INT32, pypto.DYNAMIC


@dataclass(frozen=True)
class ConvConfig:
    channels: int = 48
    taps: int = 4


CFG = ConvConfig()
CACHED = CFG.taps - 1


def row_of(source, row):
    line = pypto.view(source, [1, CFG.channels], [row, 0])
    return line if source.dtype == FP32 else pypto.cast(line, FP32)


def silu_slope(z):
    gate = pypto.sigmoid(z)
    return gate + z * gate * (gate * -1.0 + 1.0)


def through_activation(dy, before, token, dy_pitch):
    upstream = row_of(dy, token * dy_pitch)
    return upstream * silu_slope(row_of(before, token))


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def input_grad_kernel(
    dy: pypto.Tensor([DYN, CFG.channels], BF16),
    before: pypto.Tensor([DYN, CFG.channels], FP32),
    weight: pypto.Tensor([CFG.taps, CFG.channels], FP32),
    d_cache: pypto.Tensor([DYN, CFG.channels], FP32),
    bounds: pypto.Tensor([DYN], INT32),
    dx: pypto.Tensor([DYN, CFG.channels], FP32),
    dy_pitch: int,
):
    pypto.set_vec_tile_shapes(1, CFG.channels)
    for s in pypto.loop(bounds.shape[0] - 1, name="sequences", idx_name="s"):
        start = bounds[s]
        length = bounds[s + 1] - start
        first_cached = (length - CACHED).max(0)
        for t in pypto.loop(length, name="tokens", idx_name="t"):
            grad = pypto.tensor([1, CFG.channels], FP32, "grad")
            reach = (length - t).min(CFG.taps)
            for lag in pypto.loop(reach, name="lags", idx_name="lag"):
                dz = through_activation(dy, before, start + t + lag, dy_pitch)
                term = dz * row_of(weight, CACHED - lag)
                if pypto.is_loop_begin(lag):
                    grad[:] = term
                else:
                    grad[:] = grad + term
            if t >= first_cached:
                slot = t + CACHED - length
                pypto.assemble(grad + row_of(d_cache, s * CACHED + slot), [start + t, 0], dx)
            else:
                pypto.assemble(grad, [start + t, 0], dx)


def as_rows(x):
    """The memory that x spans, as whole rows, and how many of them lie between two tokens."""
    pitch = x.stride(0) // CFG.channels
    rows = (len(x) - 1) * pitch + 1
    return x.as_strided([rows, CFG.channels], [CFG.channels, 1]), pitch


def conv_input_grad(dy, before, weight, d_cache, bounds):
    dx = torch.zeros(dy.shape)
    dy_rows, pitch = as_rows(dy)
    input_grad_kernel(dy_rows, before, weight, d_cache.flatten(0, 1), bounds, dx, pitch)
    return dx


def eager_conv(x, weight, cache, bounds):
    outputs, caches = [], []
    for past, (begin, end) in zip(cache, pairwise(bounds.tolist()), strict=True):
        joined = torch.cat([past, x[begin:end]])
        outputs.append(F.conv1d(joined.T, weight.T[:, None], groups=CFG.channels).T)
        caches.append(joined[-CACHED:])
    return torch.cat(outputs), torch.stack(caches)


def main():
    torch.manual_seed(101)
    lengths = torch.tensor([6, 2, 9, 1, 3])
    bounds = F.pad(lengths.cumsum(0), (1, 0)).int()
    tokens = int(lengths.sum())
    x = torch.randn(tokens, CFG.channels, requires_grad=True)
    weight = 0.5 * torch.randn(CFG.taps, CFG.channels)
    cache, d_cache = torch.randn(2, len(lengths), CACHED, CFG.channels)
    # The layer's output is joined with two others, so its gradient is a slice of a wider one.
    dy = torch.randn(tokens, 3 * CFG.channels).bfloat16()[:, : CFG.channels]
    before, new_cache = eager_conv(x, weight, cache, bounds)

    dx = conv_input_grad(dy, before.detach().contiguous(), weight, d_cache, bounds)

    (want,) = torch.autograd.grad([F.silu(before), new_cache], x, [dy.float(), d_cache])
    torch.testing.assert_close(dx, want, rtol=1e-4, atol=1e-4)


if __name__ == "__main__":
    main()
