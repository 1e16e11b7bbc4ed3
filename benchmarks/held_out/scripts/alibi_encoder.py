"""Bidirectional attention with linear distance biases, by an online softmax in base two."""

import math
from dataclasses import dataclass

import pypto
import torch
import torch.nn.functional as F

FP32, BF16, INT32, DYN = pypto.DT_FP32, pypto.DT_BF16, pypto.DT_INT32, pypto.DYNAMIC
LOG2_E = math.log2(math.e)


@dataclass(frozen=True)
class EncoderConfig:
    heads: int = 4
    head_dim: int = 32
    length: int = 48
    block: int = 16
    max_bias: float = 8.0


CFG = EncoderConfig()


def block_of(source, head, position):
    return pypto.view(source, [CFG.block, CFG.head_dim], [head * CFG.length + position, 0])


def gaps(query_start, key_start):
    lanes = pypto.arange(0.0, float(CFG.block), 1.0)
    apart = pypto.cast(pypto.full([CFG.block, CFG.block], query_start - key_start, INT32), FP32)
    down, across = pypto.reshape(lanes, [CFG.block, 1]), pypto.reshape(lanes, [1, CFG.block])
    return pypto.abs(apart + down - across)


def attend(q, k, v, slope, head, query_start, scale):
    query = block_of(q, head, query_start)
    peak = pypto.full([CFG.block, 1], float("-inf"), FP32)
    mass = pypto.full([CFG.block, 1], 0.0, FP32)
    acc = pypto.full([CFG.block, CFG.head_dim], 0.0, FP32)
    for key_start in range(0, CFG.length, CFG.block):
        dots = pypto.matmul(query, block_of(k, head, key_start), FP32, b_trans=True)
        penalty = gaps(query_start, key_start) * slope
        scale_2 = scale * LOG2_E
        logits = dots * scale_2 - penalty * LOG2_E
        raised = pypto.maximum(peak, pypto.amax(logits, -1, True))
        probs, fade = pypto.exp2(logits - raised), pypto.exp2(peak - raised)
        mixed = pypto.matmul(pypto.cast(probs, BF16), block_of(v, head, key_start), FP32)
        mass = mass * fade + pypto.sum(probs, -1, True)
        acc = acc * fade + mixed
        peak = raised
    return pypto.cast(acc / mass, BF16)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def encoder_kernel(
    q: pypto.Tensor([DYN, CFG.head_dim], BF16),
    k: pypto.Tensor([DYN, CFG.head_dim], BF16),
    v: pypto.Tensor([DYN, CFG.head_dim], BF16),
    slopes: pypto.Tensor([CFG.heads, 1], FP32),
    out: pypto.Tensor([DYN, CFG.head_dim], BF16),
    scale: float,
):
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    pypto.set_vec_tile_shapes(CFG.block, CFG.head_dim)
    for h in pypto.loop(q.shape[0] // CFG.length, name="heads", idx_name="h"):
        for i in pypto.loop(CFG.length // CFG.block, name="queries", idx_name="i"):
            own = pypto.view(slopes, [1, 1], [h % CFG.heads, 0])
            slope = pypto.expand_clone(own, [CFG.block, 1])
            result = attend(q, k, v, slope, h, i * CFG.block, scale)
            pypto.assemble(result, [h * CFG.length + i * CFG.block, 0], out)


def head_slopes():
    step = CFG.max_bias / CFG.heads
    return torch.tensor([[2.0 ** (-step * (head + 1))] for head in range(CFG.heads)])


def encoder_attention(qkv):
    """`qkv` is the fused projection: batch, position, then query, key and value by head."""
    batch = len(qkv)
    by_head = qkv.view(batch, CFG.length, 3, CFG.heads, CFG.head_dim).permute(2, 0, 3, 1, 4)
    q, k, v = by_head.reshape(3, -1, CFG.head_dim)
    out = torch.zeros_like(q)
    encoder_kernel(q, k, v, head_slopes(), out, CFG.head_dim**-0.5)
    return out.view(batch, CFG.heads, CFG.length, CFG.head_dim).transpose(1, 2).flatten(2)


def golden(qkv):
    q, k, v = (
        part.unflatten(-1, (CFG.heads, CFG.head_dim)).transpose(1, 2)
        for part in qkv.float().chunk(3, -1)
    )
    series = torch.full([CFG.heads], 0.5 ** (CFG.max_bias / CFG.heads)).cumprod(0)
    position = torch.arange(CFG.length)
    bias = -series[:, None, None] * (position[:, None] - position).abs()
    return F.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2)


def main():
    torch.manual_seed(112)
    qkv = torch.randn(2, CFG.length, 3 * CFG.heads * CFG.head_dim).bfloat16()

    out = encoder_attention(qkv)

    torch.testing.assert_close(out.float(), golden(qkv), rtol=1e-2, atol=1e-2)


if __name__ == "__main__":
    main()
