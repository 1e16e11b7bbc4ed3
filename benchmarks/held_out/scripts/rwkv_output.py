"""The end of an RWKV-style block: a bonus and a gate on the output, then the shifted mix."""

from dataclasses import dataclass

import pypto
import torch

FP32, BF16, DYN = pypto.DT_FP32, pypto.DT_BF16, pypto.DYNAMIC


@dataclass(frozen=True)
class BlockConfig:
    heads: int = 2
    head_dim: int = 32
    tile: int = 8
    tokens_per_launch: int = 24


CFG = BlockConfig()
WIDTH = CFG.heads * CFG.head_dim


def head_tile(source, row, rows, head):
    shape, offsets = [CFG.tile, CFG.head_dim], [row, head * CFG.head_dim]
    return pypto.cast(pypto.view(source, shape, offsets, valid_shape=[rows, CFG.head_dim]), FP32)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def gate_kernel(
    mixed: pypto.Tensor([DYN, WIDTH], BF16),
    r: pypto.Tensor([DYN, WIDTH], BF16),
    k: pypto.Tensor([DYN, WIDTH], BF16),
    v: pypto.Tensor([DYN, WIDTH], BF16),
    gate: pypto.Tensor([DYN, WIDTH], BF16),
    bonus: pypto.Tensor([CFG.heads, CFG.head_dim], FP32),
    out: pypto.Tensor([DYN, WIDTH], FP32),
    first: int,
    count: int,
):
    pypto.set_vec_tile_shapes(CFG.tile, CFG.head_dim)
    for i in pypto.loop((count + CFG.tile - 1) // CFG.tile, name="tiles", idx_name="i"):
        local = i * CFG.tile
        row = first + local
        rows = (count - local).min(CFG.tile).max(0)
        for head in range(CFG.heads):
            weight = pypto.view(bonus, [1, CFG.head_dim], [head, 0])
            match = head_tile(r, row, rows, head) * head_tile(k, row, rows, head) * weight
            extra = head_tile(v, row, rows, head) * pypto.sum(match, -1, True)
            gated = (head_tile(mixed, row, rows, head) + extra) * head_tile(gate, row, rows, head)
            pypto.assemble(gated, [row, head * CFG.head_dim], out)


def kept_token(x, keep, token):
    features = pypto.view(x, [1, WIDTH], [token, 0])
    return features * pypto.view(keep, [1, 1], [token, 0])


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def shift_kernel(
    x: pypto.Tensor([DYN, WIDTH], FP32),
    keep: pypto.Tensor([DYN, 1], FP32),
    ratio: pypto.Tensor([1, WIDTH], FP32),
    out: pypto.Tensor([DYN, WIDTH], FP32),
    length: int,
):
    pypto.set_vec_tile_shapes(1, WIDTH)
    for t in pypto.loop(x.shape[0], name="tokens", idx_name="t"):
        current = kept_token(x, keep, t)
        if t % length == 0:
            pypto.assemble(current - current * ratio, [t, 0], out)
        else:
            previous = kept_token(x, keep, t - 1)
            pypto.assemble(current + (previous - current) * ratio, [t, 0], out)


def block_tail(streams, bonus, ratio, attention_mask):
    batch, length = attention_mask.shape
    tokens = batch * length
    flat = [stream.view(tokens, WIDTH) for stream in streams]
    gated, shifted = torch.zeros(tokens, WIDTH), torch.zeros(tokens, WIDTH)
    for first in range(0, tokens, CFG.tokens_per_launch):
        count = min(CFG.tokens_per_launch, tokens - first)
        gate_kernel(*flat, bonus, gated, first, count)
    keep = attention_mask.float().view(tokens, 1)
    shift_kernel(gated, keep, ratio[None], shifted, length)
    return shifted.view(batch, length, WIDTH)


def golden(streams, bonus, ratio):
    """One sequence, without its padding."""
    mixed, r, k, v, gate = streams.float().unflatten(-1, (CFG.heads, CFG.head_dim))
    extra = torch.einsum("thd,thd,hd->th", r, k, bonus)[..., None] * v
    x = ((mixed + extra) * gate).flatten(1)
    return torch.lerp(x, torch.cat([torch.zeros(1, WIDTH), x[:-1]]), ratio)


def main():
    torch.manual_seed(104)
    length, pads = 14, torch.tensor([0, 5, 2])
    attention_mask = torch.arange(length) >= pads[:, None]
    streams = torch.randn(5, len(pads), length, WIDTH).bfloat16()
    bonus, ratio = 0.2 * torch.randn(CFG.heads, CFG.head_dim), torch.rand(WIDTH)

    out = block_tail(streams, bonus, ratio, attention_mask)

    want = [golden(streams[:, b, pad:], bonus, ratio) for b, pad in enumerate(pads.tolist())]
    torch.testing.assert_close(out[attention_mask], torch.cat(want), rtol=1e-4, atol=1e-4)


if __name__ == "__main__":
    main()
