"""Normalise keys with a zero-centred gain, then turn them by time, height and width positions."""

from dataclasses import dataclass

import pypto
import torch
import torch.nn.functional as F

FP32, BF16, DYN = pypto.DT_FP32, pypto.DT_BF16, pypto.DYNAMIC


@dataclass(frozen=True)
class KeyConfig:
    heads: int = 2
    head_dim: int = 64
    sections: tuple = (16, 8, 8)
    tile: int = 8
    gain_offset: float = 1.0
    theta: float = 100.0
    eps: float = 1e-6


CFG = KeyConfig()
HALF, WIDTH = CFG.head_dim // 2, CFG.heads * CFG.head_dim


def window(source, row, rows, column, width):
    return pypto.view(source, [CFG.tile, width], [row, column], valid_shape=[rows, width])


def head_norm(x, weight):
    wide = pypto.cast(x, FP32)
    mean_square = pypto.sum(wide * wide, -1, True) * (1.0 / CFG.head_dim)
    gain = pypto.cast(weight, FP32) + CFG.gain_offset
    return wide / pypto.sqrt(mean_square + CFG.eps) * gain


def mixed_sections(table, row, rows, plane):
    parts, column = [], 0
    for axis, width in enumerate(CFG.sections):
        parts.append(window(table, axis * plane + row, rows, column, width))
        column += width
    return window(pypto.concat(parts, -1), 0, rows, 0, HALF)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def key_kernel(
    keys: pypto.Tensor([DYN, WIDTH], BF16),
    weight: pypto.Tensor([1, CFG.head_dim], BF16),
    cos_table: pypto.Tensor([DYN, HALF], FP32),
    sin_table: pypto.Tensor([DYN, HALF], FP32),
    sizes: pypto.Tensor([2], pypto.DT_INT32),
    out: pypto.Tensor([DYN, WIDTH], BF16),
):
    pypto.set_vec_tile_shapes(CFG.tile, CFG.head_dim)
    batch, length = sizes[0], sizes[1]
    for b in pypto.loop(batch, name="samples", idx_name="b"):
        for t in pypto.loop((length + CFG.tile - 1) // CFG.tile, name="tokens", idx_name="t"):
            token = t * CFG.tile
            rows = (length - token).min(CFG.tile)
            row = b * length + token
            plane = batch * length
            cos = mixed_sections(cos_table, row, rows, plane)
            sin = mixed_sections(sin_table, row, rows, plane)
            for h in range(CFG.heads):
                column = h * CFG.head_dim
                normed = head_norm(window(keys, row, rows, column, CFG.head_dim), weight)
                low = window(normed, 0, rows, 0, HALF)
                high = window(normed, 0, rows, HALF, HALF)
                pypto.assemble(pypto.cast(low * cos - high * sin, BF16), [row, column], out)
                pypto.assemble(pypto.cast(high * cos + low * sin, BF16), [row, column + HALF], out)


def frequencies():
    return CFG.theta ** (-torch.arange(HALF) / HALF)


def prepare_keys(keys, weight, positions):
    phase = (positions[..., None] * frequencies()).reshape(-1, HALF)
    sizes = torch.tensor(keys.shape[:2], dtype=torch.int32)
    out = torch.zeros_like(keys)
    key_kernel(
        keys.view(-1, WIDTH), weight[None], phase.cos(), phase.sin(), sizes, out.view(-1, WIDTH)
    )
    return out


def reference(keys, weight, positions):
    normed = F.rms_norm(keys.float(), [CFG.head_dim], 1 + weight.float(), CFG.eps)
    axis_of_channel = torch.repeat_interleave(torch.tensor(CFG.sections))
    phase = positions[axis_of_channel].permute(1, 2, 0) * frequencies()
    phase = phase.repeat(1, 1, 2)[:, :, None]
    low, high = normed.chunk(2, -1)
    return normed * phase.cos() + torch.cat([-high, low], -1) * phase.sin()


def prompt_positions(text, height, width):
    patch = torch.arange(height * width)
    image = torch.stack([torch.zeros_like(patch), patch // width, patch % width]) + text
    return torch.cat([torch.arange(text).expand(3, -1), image], 1)


def main():
    torch.manual_seed(44)
    positions = torch.stack([prompt_positions(2, 3, 4), prompt_positions(8, 2, 3)], 1)
    keys = torch.randn(*positions.shape[1:], CFG.heads, CFG.head_dim).bfloat16()
    weight = (0.2 * torch.randn(CFG.head_dim)).bfloat16()

    got = prepare_keys(keys, weight, positions)

    torch.testing.assert_close(
        got.float(), reference(keys, weight, positions), rtol=1e-2, atol=1e-2
    )


if __name__ == "__main__":
    main()
