"""Decode of two tokens a request over a cache that holds one entry for every RATIO tokens."""

import pypto
import torch

BATCH, DRAFT, HEADS, D = 3, 2, 16, 16
RATIO, MAX_LEN, INDEX_TOPK = 4, 128, 24
SLOTS = MAX_LEN // RATIO
TOKENS = BATCH * DRAFT


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def decode_kernel(
    q: pypto.Tensor([TOKENS * HEADS, D], pypto.DT_FP32),
    cache: pypto.Tensor([BATCH * SLOTS, D], pypto.DT_FP32),
    lengths: pypto.Tensor([BATCH], pypto.DT_INT32),
    out: pypto.Tensor([TOKENS * HEADS, D], pypto.DT_FP32),
):
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    pypto.set_vec_tile_shapes(HEADS, SLOTS)
    for b in pypto.loop(BATCH, name="requests", idx_name="b"):
        for s in pypto.loop(DRAFT, name="tokens", idx_name="s"):
            row = (b * DRAFT + s) * HEADS
            closed = (lengths[b] - DRAFT + s + 1) // RATIO
            visible = closed.min(SLOTS)
            entries = pypto.view(cache, [SLOTS, D], [b * SLOTS, 0], valid_shape=[visible, D])
            queries = pypto.view(q, [HEADS, D], [row, 0])
            logits = pypto.matmul(queries, entries, pypto.DT_FP32, b_trans=True) * D**-0.5
            weights = pypto.exp(logits - pypto.amax(logits, -1, True))
            probs = weights / pypto.sum(weights, -1, True)
            pypto.assemble(pypto.matmul(probs, entries, pypto.DT_FP32), [row, 0], out)


def reference(q, cache, lengths):
    positions = lengths[:, None] - DRAFT + torch.arange(DRAFT)
    last_member = torch.arange(SLOTS) * RATIO + RATIO - 1
    hidden = last_member > positions[..., None, None]
    scores = torch.einsum("bshd,bcd->bshc", q, cache) / D**0.5
    return scores.masked_fill(hidden, float("-inf")).softmax(-1) @ cache[:, None]


def main():
    torch.manual_seed(18)
    q, cache = torch.randn(BATCH, DRAFT, HEADS, D), torch.randn(BATCH, SLOTS, D)
    lengths = torch.tensor([43, 64, 118], dtype=torch.int32)

    out = torch.zeros(TOKENS * HEADS, D)
    decode_kernel(q.view(-1, D), cache.view(-1, D), lengths, out)

    torch.testing.assert_close(out.view_as(q), reference(q, cache, lengths), rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    main()
