"""Merge the partial results of attention over key splits. A query with no keys gets zeros."""

from dataclasses import dataclass

import pypto
import torch

FP32, FP16, DYN = pypto.DT_FP32, pypto.DT_FP16, pypto.DYNAMIC
NEG_INF = float("-inf")


@dataclass(frozen=True)
class MergeConfig:
    heads: int = 3
    head_dim: int = 32
    splits: int = 4
    split_keys: int = 8
    tiny: float = 1e-30


CFG = MergeConfig()


def split_shares(lse):
    peak = pypto.amax(lse, 0, True)
    anchor = pypto.where(pypto.eq(peak, NEG_INF), 0.0, peak)
    mass = pypto.exp(lse - anchor)
    total = pypto.sum(mass, 0, True)
    return mass / (total + CFG.tiny)


def merge_row(partial_out, partial_lse, first):
    lse = pypto.view(partial_lse, [CFG.splits, 1], [first, 0])
    parts = pypto.view(partial_out, [CFG.splits, CFG.head_dim], [first, 0])
    return pypto.sum(parts * split_shares(lse), 0, True)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def merge_kernel(
    partial_out: pypto.Tensor([DYN, CFG.head_dim], FP32),
    partial_lse: pypto.Tensor([DYN, 1], FP32),
    sizes: pypto.Tensor([2], pypto.DT_INT32),
    out: pypto.Tensor([DYN, CFG.head_dim], FP16),
):
    pypto.set_vec_tile_shapes(CFG.splits, CFG.head_dim)
    lanes, queries = sizes[0] * CFG.heads, sizes[1]
    for lane in pypto.loop(lanes, name="batch_heads", idx_name="lane"):
        for t in pypto.loop(queries, name="queries", idx_name="t"):
            first = (lane * queries + t) * CFG.splits
            merged = merge_row(partial_out, partial_lse, first)
            target = lane * queries + t
            pypto.assemble(pypto.cast(merged, FP16), [target, 0], out)


def masked_scores(q, k, visible):
    scores = q.float() @ k.float().mT / CFG.head_dim**0.5
    return scores.masked_fill(~visible[:, None], NEG_INF)


def attend_splits(q, k, v, visible):
    outs, lses = [], []
    for split in range(CFG.splits):
        span = slice(split * CFG.split_keys, (split + 1) * CFG.split_keys)
        scores = masked_scores(q, k[:, :, span], visible[..., span])
        outs.append(scores.softmax(-1).nan_to_num() @ v[:, :, span].float())
        lses.append(scores.logsumexp(-1))
    return torch.stack(outs, 3), torch.stack(lses, 3)


def split_attention(q, k, v, visible):
    partial_out, partial_lse = attend_splits(q, k, v, visible)
    sizes = torch.tensor([q.shape[0], q.shape[2]], dtype=torch.int32)
    out = torch.zeros_like(q)
    merge_kernel(
        partial_out.view(-1, CFG.head_dim), partial_lse.view(-1, 1), sizes, out.flatten(0, 2)
    )
    return out


def reference(q, k, v, visible):
    return masked_scores(q, k, visible).softmax(-1).nan_to_num() @ v.float()


def causal_mask(key_counts, queries):
    last_key = key_counts[:, None] - queries + torch.arange(queries)
    return torch.arange(CFG.splits * CFG.split_keys) <= last_key[..., None]


def main():
    torch.manual_seed(58)
    key_counts, queries = torch.tensor([29, 2, 12]), 3
    batch, capacity = len(key_counts), CFG.splits * CFG.split_keys
    q = torch.randn(batch, CFG.heads, queries, CFG.head_dim).half()
    k, v = torch.randn(2, batch, CFG.heads, capacity, CFG.head_dim).half()
    visible = causal_mask(key_counts, queries)

    got = split_attention(q, k, v, visible)

    torch.testing.assert_close(got.float(), reference(q, k, v, visible), rtol=2e-3, atol=2e-3)


if __name__ == "__main__":
    main()
