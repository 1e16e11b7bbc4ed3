"""Add the residual, normalize, and scale each group of channels to the range of an 8-bit float."""

from dataclasses import dataclass

import pypto
import torch

FP32, DYN = pypto.DT_FP32, pypto.DYNAMIC


@dataclass(frozen=True)
class FusionConfig:
    hidden: int = 64
    group: int = 32
    tile: int = 8
    eps: float = 1e-6
    format: str = "e4m3fn"


CFG = FusionConfig()
GROUPS = CFG.hidden // CFG.group
LARGEST = {"e4m3fn": 448.0, "e4m3fnuz": 224.0}


def load(source, row, rows, left, width):
    return pypto.view(source, [CFG.tile, width], [row, left], valid_shape=[rows, width])


def normalize(x, gain):
    mean_square = pypto.sum(x * x, -1, True) / float(CFG.hidden)
    return x / pypto.sqrt(mean_square + CFG.eps) * gain


def fit_to_range(values):
    limit = LARGEST[CFG.format]
    scale = pypto.maximum(pypto.amax(pypto.abs(values), -1, True), 1e-10) / limit
    return pypto.minimum(pypto.maximum(values / scale, -limit), limit), scale


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def fused_kernel(
    x: pypto.Tensor([DYN, CFG.hidden], FP32),
    residual: pypto.Tensor([DYN, CFG.hidden], FP32),
    gain: pypto.Tensor([1, CFG.hidden], FP32),
    scaled: pypto.Tensor([DYN, CFG.hidden], FP32),
    scales: pypto.Tensor([DYN, GROUPS], FP32),
    next_residual: pypto.Tensor([DYN, CFG.hidden], FP32),
):
    pypto.set_vec_tile_shapes(CFG.tile, CFG.hidden)
    tokens = x.shape[0]
    for i in pypto.loop((tokens + CFG.tile - 1) // CFG.tile, name="tokens", idx_name="i"):
        row = i * CFG.tile
        rows = (tokens - row).min(CFG.tile)
        stream = load(x, row, rows, 0, CFG.hidden) + load(residual, row, rows, 0, CFG.hidden)
        pypto.assemble(stream, [row, 0], next_residual)
        normed = normalize(stream, gain)
        for group in range(GROUPS):
            fitted, scale = fit_to_range(load(normed, 0, rows, group * CFG.group, CFG.group))
            pypto.assemble(fitted, [row, group * CFG.group], scaled)
            pypto.assemble(scale, [row, group], scales)


def add_norm_scale(x, residual, gain):
    scaled, scales = torch.zeros_like(x), torch.zeros(len(x), GROUPS)
    next_residual = residual.clone()
    fused_kernel(x, residual, gain[None], scaled, scales, next_residual)
    return scaled, scales, next_residual


def reference(update, skip, weight):
    total = update + skip
    unit = total * (total.square().mean(-1, keepdim=True) + CFG.eps).rsqrt()
    blocks = (unit * weight).unflatten(1, (GROUPS, CFG.group))
    steps = blocks.abs().amax(-1) / torch.finfo(torch.float8_e4m3fn).max
    return (blocks / steps[..., None]).flatten(1), steps, total


def main():
    torch.manual_seed(21)
    x, residual = torch.randn(2, 19, CFG.hidden)
    arguments = x, residual, 1 + 0.3 * torch.randn(CFG.hidden)

    torch.testing.assert_close(
        add_norm_scale(*arguments), reference(*arguments), rtol=1e-4, atol=1e-5
    )


if __name__ == "__main__":
    main()
