"""Cross attention from packed queries to a short memory per sequence, longest sequence first."""

from dataclasses import dataclass

import pypto
import torch

FP32, BF16, INT32, DYN = pypto.DT_FP32, pypto.DT_BF16, pypto.DT_INT32, pypto.DYNAMIC


@dataclass(frozen=True)
class CrossConfig:
    head_dim: int = 48
    memory: int = 32
    q_tile: int = 16


CFG = CrossConfig()
SCALE = CFG.head_dim**-0.5


def query_tile(q, row, rows):
    tile = pypto.view(q, [CFG.q_tile, CFG.head_dim], [row, 0], valid_shape=[rows, CFG.head_dim])
    return pypto.fillpad(tile, "constant", 0.0)


def memory_of(source, sequence):
    return pypto.view(source, [CFG.memory, CFG.head_dim], [sequence * CFG.memory, 0])


def scaled_scores(query, keys):
    return pypto.matmul(query, keys, FP32, b_trans=True) * SCALE


def store_rows(tile, row, rows, target):
    width = tile.shape[1]
    kept = pypto.view(tile, [CFG.q_tile, width], [0, 0], valid_shape=[rows, width])
    pypto.assemble(kept, [row, 0], target)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def cross_kernel(
    q: pypto.Tensor([DYN, CFG.head_dim], BF16),
    k: pypto.Tensor([DYN, CFG.head_dim], BF16),
    v: pypto.Tensor([DYN, CFG.head_dim], BF16),
    starts: pypto.Tensor([DYN], INT32),
    order: pypto.Tensor([DYN], INT32),
    out: pypto.Tensor([DYN, CFG.head_dim], BF16),
    lse: pypto.Tensor([DYN, 1], FP32),
):
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    pypto.set_vec_tile_shapes(CFG.q_tile, CFG.head_dim)
    for s in pypto.loop(order.shape[0], name="sequences", idx_name="s"):
        sequence = order[s]
        begin, end = starts[sequence], starts[sequence + 1]
        for i in pypto.loop(
            (end - begin + CFG.q_tile - 1) // CFG.q_tile, name="tiles", idx_name="i"
        ):
            row = begin + i * CFG.q_tile
            rows = (end - row).min(CFG.q_tile)
            scores = scaled_scores(query_tile(q, row, rows), memory_of(k, sequence))
            peak = pypto.amax(scores, -1, True)
            weights = pypto.exp(scores - peak)
            total = pypto.sum(weights, -1, True)
            mixed = pypto.matmul(pypto.cast(weights, BF16), memory_of(v, sequence), FP32)
            store_rows(pypto.cast(mixed / total, BF16), row, rows, out)
            log_total = peak + pypto.log(total)
            store_rows(log_total, row, rows, lse)


def cross_attention(q, k, v, lengths):
    starts = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]).int()
    order = lengths.argsort(descending=True).int()
    out, lse = torch.zeros_like(q), torch.zeros(len(q), 1)
    cross_kernel(q, k.flatten(0, 1), v.flatten(0, 1), starts, order, out, lse)
    return out, lse[:, 0]


def reference(q, k, v, lengths):
    owner = torch.repeat_interleave(lengths)
    logits = torch.einsum("td,tmd->tm", q.float(), k.float()[owner]) / CFG.head_dim**0.5
    out = torch.einsum("tm,tmd->td", logits.softmax(-1), v.float()[owner])
    return out, logits.logsumexp(-1)


def main():
    torch.manual_seed(63)
    lengths = torch.tensor([11, 35, 5, 18])
    q = (2 * torch.randn(int(lengths.sum()), CFG.head_dim)).bfloat16()
    k, v = torch.randn(2, len(lengths), CFG.memory, CFG.head_dim).bfloat16()

    out, lse = cross_attention(q, k, v, lengths)
    want_out, want_lse = reference(q, k, v, lengths)

    torch.testing.assert_close(out.float(), want_out, rtol=2e-2, atol=2e-2)
    torch.testing.assert_close(lse, want_lse, rtol=1e-4, atol=1e-4)


if __name__ == "__main__":
    main()
