"""Rotary embedding of queries and keys, with positions per sequence and rescaled frequencies."""

import math
from dataclasses import dataclass

import pypto
import torch

FP32, BF16, DYN = pypto.DT_FP32, pypto.DT_BF16, pypto.DYNAMIC


@dataclass(frozen=True)
class RopeConfig:
    q_heads: int = 4
    kv_heads: int = 2
    head_dim: int = 32
    base: float = 10000.0
    stretch: float = 8.0
    trained_length: int = 256
    slow_turns: float = 1.0
    fast_turns: float = 4.0


CFG = RopeConfig()
HALF = CFG.head_dim // 2


def rotate(source, target, token, heads, cos, sin):
    row = token * heads
    left = pypto.cast(pypto.view(source, [heads, HALF], [row, 0]), FP32)
    right = pypto.cast(pypto.view(source, [heads, HALF], [row, HALF]), FP32)
    turned = pypto.concat([left * cos - right * sin, right * cos + left * sin], -1)
    pypto.assemble(pypto.cast(turned, BF16), [row, 0], target)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def rope_kernel(
    q: pypto.Tensor([DYN, CFG.head_dim], BF16),
    k: pypto.Tensor([DYN, CFG.head_dim], BF16),
    cos_table: pypto.Tensor([DYN, HALF], FP32),
    sin_table: pypto.Tensor([DYN, HALF], FP32),
    q_out: pypto.Tensor([DYN, CFG.head_dim], BF16),
    k_out: pypto.Tensor([DYN, CFG.head_dim], BF16),
    length: int,
    table_pitch: int,
):
    pypto.set_vec_tile_shapes(CFG.q_heads, CFG.head_dim)
    for token in pypto.loop(q.shape[0] // CFG.q_heads, name="tokens", idx_name="token"):
        entry = token // length * table_pitch + token % length
        cos = pypto.view(cos_table, [1, HALF], [entry, 0])
        sin = pypto.view(sin_table, [1, HALF], [entry, 0])
        rotate(q, q_out, token, CFG.q_heads, cos, sin)
        rotate(k, k_out, token, CFG.kv_heads, cos, sin)


def angle_tables(positions, factors=None):
    frequencies = CFG.base ** (-torch.arange(HALF) / HALF)
    if factors is not None:
        frequencies = frequencies / factors
    angles = positions[..., None] * frequencies
    return angles.cos().flatten(0, 1), angles.sin().flatten(0, 1)


def apply_rope(q, k, positions, factors):
    """`positions` has a row for each sequence, or one row for all of them."""
    length = q.shape[1]
    cos, sin = angle_tables(positions, factors)
    table_pitch = length if len(positions) > 1 else 0
    q_out, k_out = torch.zeros_like(q), torch.zeros_like(k)
    rope_kernel(
        q.flatten(0, 2),
        k.flatten(0, 2),
        cos,
        sin,
        q_out.flatten(0, 2),
        k_out.flatten(0, 2),
        length,
        table_pitch,
    )
    return q_out, k_out


def checkpoint_factors():
    """Slow pairs are stretched fully, fast ones not at all, and the rest in between."""
    turns = CFG.trained_length * CFG.base ** (-torch.arange(HALF) / HALF) / (2 * math.pi)
    kept = ((turns - CFG.slow_turns) / (CFG.fast_turns - CFG.slow_turns)).clamp(0, 1)
    return 1 / (kept + (1 - kept) / CFG.stretch)


def golden(x, positions, factors):
    speeds = torch.logspace(0, -(HALF - 1) / HALF, HALF, CFG.base, dtype=torch.float64) / factors
    phases = torch.exp(1j * positions[:, :, None, None] * speeds)
    pairs = torch.complex(*x.double().chunk(2, -1)) * phases
    return torch.cat([pairs.real, pairs.imag], -1).float()


def main():
    torch.manual_seed(108)
    length, starts = 7, torch.tensor([0, 310, 45])
    positions = starts[:, None] + torch.arange(length)
    q = torch.randn(len(starts), length, CFG.q_heads, CFG.head_dim).bfloat16()
    k = torch.randn(len(starts), length, CFG.kv_heads, CFG.head_dim).bfloat16()
    factors = checkpoint_factors()

    q_out, k_out = apply_rope(q, k, positions, factors)

    for got, source in (q_out, q), (k_out, k):
        want = golden(source, positions, factors)
        torch.testing.assert_close(got.float(), want, rtol=1e-2, atol=1e-2)


if __name__ == "__main__":
    main()
