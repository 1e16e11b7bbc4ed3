"""The key gradient of attention with a forget gate, over packed sequences and split values."""

from dataclasses import dataclass
from itertools import pairwise

import pypto
import torch
import torch.nn.functional as F

FP32, INT32, DYN = pypto.DT_FP32, pypto.DT_INT32, pypto.DYNAMIC


@dataclass(frozen=True)
class AttentionConfig:
    key_dim: int = 32
    value_dim: int = 64
    value_split: int = 32
    block: int = 16
    """Every sequence is a whole number of blocks."""


CFG = AttentionConfig()
SPLITS = CFG.value_dim // CFG.value_split
SCALE = CFG.key_dim**-0.5


def key_block(source, row):
    return pypto.view(source, [CFG.block, CFG.key_dim], [row, 0])


def value_block(source, row, split):
    return pypto.view(source, [CFG.block, CFG.value_split], [row, split * CFG.value_split])


def per_token(source, row):
    return pypto.view(source, [CFG.block, 1], [row, 0])


def probabilities(q, k, log_kept, lse, query_row, key_row):
    """Both gates are taken from the keys' last token, which keeps the two terms small."""
    pivot = pypto.view(log_kept, [1, 1], [key_row + CFG.block - 1, 0])
    query_side = per_token(log_kept, query_row) - pivot - per_token(lse, query_row)
    key_side = pivot - per_token(log_kept, key_row)
    dots = pypto.matmul(key_block(q, query_row), key_block(k, key_row), FP32, b_trans=True)
    return pypto.exp(dots * SCALE + query_side + pypto.reshape(key_side, [1, CFG.block]))


def prob_grads(v, out, d_out, query_row, key_row, split):
    upstream = value_block(d_out, query_row, split)
    drift = pypto.sum(upstream * value_block(out, query_row, split), -1, True)
    return pypto.matmul(upstream, value_block(v, key_row, split), FP32, b_trans=True) - drift


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def key_grad_kernel(
    q: pypto.Tensor([DYN, CFG.key_dim], FP32),
    k: pypto.Tensor([DYN, CFG.key_dim], FP32),
    v: pypto.Tensor([DYN, CFG.value_dim], FP32),
    log_kept: pypto.Tensor([DYN, 1], FP32),
    lse: pypto.Tensor([DYN, 1], FP32),
    out: pypto.Tensor([DYN, CFG.value_dim], FP32),
    d_out: pypto.Tensor([DYN, CFG.value_dim], FP32),
    bounds: pypto.Tensor([DYN], INT32),
    partials: pypto.Tensor([DYN, CFG.key_dim], FP32),
):
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    pypto.set_vec_tile_shapes(CFG.block, CFG.key_dim)
    for job in pypto.loop((bounds.shape[0] - 1) * SPLITS, name="jobs", idx_name="job"):
        sequence, split = job // SPLITS, job % SPLITS
        start = bounds[sequence]
        length = bounds[sequence + 1] - start
        plane = split * q.shape[0]
        for j in pypto.loop(length // CFG.block, name="keys", idx_name="j"):
            key_row = start + j * CFG.block
            dk = pypto.tensor([CFG.block, CFG.key_dim], FP32, "dk")
            for i in pypto.loop(length // CFG.block - j, name="queries", idx_name="i"):
                query_row = key_row + i * CFG.block
                probs = probabilities(q, k, log_kept, lse, query_row, key_row)
                d_logits = probs * prob_grads(v, out, d_out, query_row, key_row, split)
                queries = key_block(q, query_row) * SCALE
                if pypto.is_loop_begin(i):
                    dk[:] = pypto.matmul(pypto.tril(d_logits), queries, FP32, a_trans=True)
                else:
                    dk[:] = dk + pypto.matmul(d_logits, queries, FP32, a_trans=True)
                if pypto.is_loop_end(i):
                    pypto.assemble(dk, [plane + key_row, 0], partials)


def key_grad(q, k, v, log_forget, lse, out, d_out, bounds):
    pieces = log_forget.split(bounds.diff().tolist())
    log_kept = torch.cat([piece.cumsum(0) for piece in pieces])[:, None]
    partials = torch.zeros(SPLITS, *k.shape)
    key_grad_kernel(q, k, v, log_kept, lse[:, None], out, d_out, bounds, partials.flatten(0, 1))
    return partials.sum(0)


def eager_attention(q, k, v, log_forget, bounds):
    outs, lses = [], []
    for begin, end in pairwise(bounds.tolist()):
        size = end - begin
        forgotten = log_forget[begin:end, None].expand(size, size).tril(-1).cumsum(0)
        logits = SCALE * q[begin:end] @ k[begin:end].T + forgotten
        logits = logits + torch.full([size, size], float("-inf")).triu(1)
        outs.append(logits.softmax(-1) @ v[begin:end])
        lses.append(logits.logsumexp(-1))
    return torch.cat(outs), torch.cat(lses)


def main():
    torch.manual_seed(115)
    bounds = torch.tensor([0, 48, 64, 96], dtype=torch.int32)
    tokens = int(bounds[-1])
    q, k = torch.randn(2, tokens, CFG.key_dim)
    v, d_out = torch.randn(2, tokens, CFG.value_dim)
    log_forget = F.logsigmoid(3 + torch.randn(tokens))
    leaf = k.clone().requires_grad_()
    out, lse = eager_attention(q, leaf, v, log_forget, bounds)

    dk = key_grad(q, k, v, log_forget, lse.detach(), out.detach(), d_out, bounds)

    (want,) = torch.autograd.grad(out, leaf, d_out)
    torch.testing.assert_close(dk, want, rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    main()
