"""Take the queries out of a fused QKV projection and turn them by each sample's own positions."""

from dataclasses import dataclass

import pypto
import torch

FP32, BF16, DYN = pypto.DT_FP32, pypto.DT_BF16, pypto.DYNAMIC


@dataclass(frozen=True)
class RotaryConfig:
    q_heads: int = 4
    kv_heads: int = 1
    dim: int = 32
    base: float = 10000.0


CFG = RotaryConfig()
HALF = CFG.dim // 2
FUSED_HEADS = CFG.q_heads + 2 * CFG.kv_heads


def half_of(qkv, row, side):
    return pypto.cast(pypto.view(qkv, [CFG.q_heads, HALF], [row, side * HALF]), FP32)


def turn(first, second, cos, sin):
    return pypto.concat([first * cos - second * sin, second * cos + first * sin], -1)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def rotary_kernel(
    qkv: pypto.Tensor([DYN, CFG.dim], BF16),
    cos_table: pypto.Tensor([DYN, DYN, HALF], FP32),
    sin_table: pypto.Tensor([DYN, DYN, HALF], FP32),
    out: pypto.Tensor([DYN, CFG.dim], BF16),
):
    batch, length = cos_table.shape[0], cos_table.shape[1]
    for b in pypto.loop(batch, name="samples", idx_name="b"):
        for t in pypto.loop(length, name="tokens", idx_name="t"):
            pypto.set_vec_tile_shapes(1, 1, HALF)
            place = [b, t, 0]
            cos = pypto.reshape(pypto.view(cos_table, [1, 1, HALF], place), [1, HALF])
            sin = pypto.reshape(pypto.view(sin_table, [1, 1, HALF], place), [1, HALF])
            pypto.set_vec_tile_shapes(CFG.q_heads, CFG.dim)
            token = b * length + t
            source = token * FUSED_HEADS
            turned = turn(half_of(qkv, source, 0), half_of(qkv, source, 1), cos, sin)
            pypto.assemble(pypto.cast(turned, BF16), [token * CFG.q_heads, 0], out)


def rotated_queries(qkv, positions, workspace):
    """The result lives at the start of the workspace, which all layers share."""
    angles = positions[..., None] * CFG.base ** (-torch.arange(HALF) / HALF)
    rotary_kernel(qkv.view(-1, CFG.dim), angles.cos(), angles.sin(), workspace)
    return workspace[: positions.numel() * CFG.q_heads].view(*positions.shape, -1, CFG.dim)


def reference(projection, positions):
    heads = projection.double().unflatten(-1, (-1, CFG.dim))[:, :, : CFG.q_heads]
    pairs = torch.complex(*heads.chunk(2, -1))
    frequency = torch.logspace(0, -(HALF - 1) / HALF, HALF, CFG.base, dtype=torch.double)
    spun = pairs * torch.exp(1j * positions[..., None, None] * frequency)
    return torch.cat([spun.real, spun.imag], -1).float()


def main():
    torch.manual_seed(19)
    positions = torch.tensor([0, 14, 3])[:, None] + torch.arange(5)
    qkv = torch.randn(*positions.shape, FUSED_HEADS * CFG.dim).bfloat16()
    workspace = torch.zeros(128, CFG.dim, dtype=torch.bfloat16)

    got = rotated_queries(qkv, positions, workspace)

    torch.testing.assert_close(got.float(), reference(qkv, positions), rtol=1e-2, atol=1e-2)


if __name__ == "__main__":
    main()
