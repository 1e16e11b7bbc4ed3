"""Grouped-query attention of a few new tokens over a local window of a dense cache."""

from dataclasses import dataclass

import pypto
import torch
import torch.nn.functional as F

FP32, FP16, INT32, DYN = pypto.DT_FP32, pypto.DT_FP16, pypto.DT_INT32, pypto.DYNAMIC


@dataclass(frozen=True)
class AttentionConfig:
    q_heads: int = 6
    kv_heads: int = 2
    head_dim: int = 32
    new_tokens: int = 16
    capacity: int = 64
    window: int = 12


CFG = AttentionConfig()
GROUP = CFG.q_heads // CFG.kv_heads
Q_WIDTH = CFG.q_heads * CFG.head_dim


def distances(past):
    """How far each slot of the cache lies behind each new token."""
    grid = [CFG.new_tokens, CFG.capacity]
    steps = pypto.reshape(pypto.arange(0.0, float(CFG.new_tokens), 1.0), [CFG.new_tokens, 1])
    slots = pypto.reshape(pypto.arange(0.0, float(CFG.capacity), 1.0), [1, CFG.capacity])
    return pypto.cast(pypto.full(grid, past, INT32), FP32) + steps - slots


def visible(past):
    behind = distances(past)
    causal = pypto.ge(behind, 0.0)
    recent = pypto.lt(behind, float(CFG.window))
    return pypto.logical_and(causal, recent)


def cache_of(cache, request, kv_head):
    row = (request * CFG.kv_heads + kv_head) * CFG.capacity
    return pypto.view(cache, [CFG.capacity, CFG.head_dim], [row, 0])


def attend(query, keys, values, allowed):
    logits = pypto.matmul(query, keys, FP32, b_trans=True) * CFG.head_dim**-0.5
    logits = pypto.where(allowed, logits, float("-inf"))
    raised = pypto.exp(logits - pypto.amax(logits, -1, True))
    probs = raised / pypto.sum(raised, -1, True)
    return pypto.matmul(pypto.cast(probs, FP16), values, FP16)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def attention_kernel(
    q: pypto.Tensor([DYN, Q_WIDTH], FP16),
    k_cache: pypto.Tensor([DYN, CFG.head_dim], FP16),
    v_cache: pypto.Tensor([DYN, CFG.head_dim], FP16),
    past_lengths: pypto.Tensor([DYN], INT32),
    out: pypto.Tensor([DYN, Q_WIDTH], FP16),
):
    pypto.set_cube_tile_shapes([16, 16], [32, 32], [32, 32])
    pypto.set_vec_tile_shapes(CFG.new_tokens, CFG.capacity)
    for b in pypto.loop(past_lengths.shape[0], name="requests", idx_name="b"):
        for h in pypto.loop(CFG.q_heads, name="heads", idx_name="h"):
            kv_head = h // GROUP
            at = [b * CFG.new_tokens, h * CFG.head_dim]
            query = pypto.view(q, [CFG.new_tokens, CFG.head_dim], at)
            keys, values = cache_of(k_cache, b, kv_head), cache_of(v_cache, b, kv_head)
            pypto.assemble(attend(query, keys, values, visible(past_lengths[b])), at, out)


def append(cache, fresh, past_lengths):
    cache = cache.clone()
    for b, past in enumerate(past_lengths.tolist()):
        cache[b, :, past : past + CFG.new_tokens] = fresh[b].transpose(0, 1)
    return cache.flatten(0, 2)


def local_attention(q, k, v, k_cache, v_cache, past_lengths):
    out = torch.zeros_like(q)
    keys, values = append(k_cache, k, past_lengths), append(v_cache, v, past_lengths)
    attention_kernel(q.view(-1, Q_WIDTH), keys, values, past_lengths, out.view(-1, Q_WIDTH))
    return out


def golden(q, k, v, k_cache, v_cache, past_lengths):
    outs = []
    for b, past in enumerate(past_lengths.tolist()):
        keys = torch.cat([k_cache[b, :, :past], k[b].transpose(0, 1)], 1).float()
        values = torch.cat([v_cache[b, :, :past], v[b].transpose(0, 1)], 1).float()
        band = torch.ones(CFG.new_tokens, keys.shape[1], dtype=torch.bool)
        band = band.tril(past).triu(past - CFG.window + 1)
        query = q[b].transpose(0, 1).float()
        heads = F.scaled_dot_product_attention(query, keys, values, band, enable_gqa=True)
        outs.append(heads.transpose(0, 1))
    return torch.stack(outs)


def main():
    torch.manual_seed(111)
    past_lengths = torch.tensor([0, 37, 9], dtype=torch.int32)
    batch = len(past_lengths)
    q = torch.randn(batch, CFG.new_tokens, CFG.q_heads, CFG.head_dim).half()
    k, v = torch.randn(2, batch, CFG.new_tokens, CFG.kv_heads, CFG.head_dim).half()
    k_cache, v_cache = torch.randn(2, batch, CFG.kv_heads, CFG.capacity, CFG.head_dim).half()
    arguments = q, k, v, k_cache, v_cache, past_lengths

    out = local_attention(*arguments)

    torch.testing.assert_close(out.float(), golden(*arguments), rtol=4e-3, atol=4e-3)


if __name__ == "__main__":
    main()
