"""Blockwise 4-bit quantization: two codes a byte, and one scale for each block of values."""

from dataclasses import dataclass

import pypto
import torch

FP32, INT16, DYN = pypto.DT_FP32, pypto.DT_INT16, pypto.DYNAMIC


@dataclass(frozen=True)
class QuantConfig:
    block: int = 64
    lane: int = 16
    tile: int = 8
    top_code: int = 7
    zero_code: int = 8


CFG = QuantConfig()
BYTES = CFG.block // 2


def window(source, row, rows, column, width):
    return pypto.view(source, [CFG.tile, width], [row, column], valid_shape=[rows, width])


def encode(values, scale):
    level = pypto.cast(values / scale, INT16, pypto.CastMode.CAST_RINT)
    return pypto.cast(pypto.cast(level, FP32) + float(CFG.zero_code), INT16)


def pack_lanes(x, row, rows, scale):
    """Each pair of neighbouring lanes shares a lane of bytes, the first in the high nibbles."""
    packed, byte = [], None
    for column in range(0, CFG.block, 2 * CFG.lane):
        high = encode(window(x, row, rows, column, CFG.lane), scale)
        low = encode(window(x, row, rows, column + CFG.lane, CFG.lane), scale)
        shifted = pypto.bitwise_left_shift(high, 4)
        byte = pypto.bitwise_or(shifted, low)
        packed.append(byte)
    return window(pypto.concat(packed, -1), 0, rows, 0, BYTES)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def quantize_kernel(
    x: pypto.Tensor([DYN, CFG.block], FP32),
    packed: pypto.Tensor([DYN, BYTES], INT16),
    scales: pypto.Tensor([DYN, 1], FP32),
):
    pypto.set_vec_tile_shapes(CFG.tile, CFG.block)
    blocks = x.shape[0]
    for i in pypto.loop((blocks + CFG.tile - 1) // CFG.tile, name="blocks", idx_name="i"):
        row = i * CFG.tile
        rows = (blocks - row).min(CFG.tile)
        largest = pypto.amax(pypto.abs(window(x, row, rows, 0, CFG.block)), -1, True)
        scale = pypto.maximum(largest, 1e-12) / float(CFG.top_code)
        pypto.assemble(scale, [row, 0], scales)
        pypto.assemble(pack_lanes(x, row, rows, scale), [row, 0], packed)


def as_blocks(weight):
    dense = weight.contiguous()
    return dense.as_strided((dense.numel() // CFG.block, CFG.block), (CFG.block, 1))


def quantize(weight):
    blocks = as_blocks(weight)
    packed = torch.zeros(len(blocks), BYTES, dtype=torch.int16)
    scales = torch.zeros(len(blocks), 1)
    quantize_kernel(blocks, packed, scales)
    return packed.to(torch.uint8), scales


def dequantize(packed, scales, shape):
    lanes = packed.view(len(packed), -1, CFG.lane)
    codes = torch.stack([lanes >> 4, lanes & 15], 2).flatten(1)
    return ((codes.float() - CFG.zero_code) * scales).view(shape)


def fake_quantize(weight):
    blocks = weight.reshape(-1, CFG.block)
    scales = blocks.abs().amax(-1, keepdim=True) / CFG.top_code
    return ((blocks / scales).round() * scales).view(weight.shape), scales


def main():
    torch.manual_seed(37)
    fused_gate_up = 0.05 * torch.randn(11, 4 * CFG.block)
    gate, _ = fused_gate_up.chunk(2, -1)

    packed, scales = quantize(gate)
    want, want_scales = fake_quantize(gate)

    torch.testing.assert_close(scales, want_scales)
    torch.testing.assert_close(dequantize(packed, scales, gate.shape), want)


if __name__ == "__main__":
    main()
