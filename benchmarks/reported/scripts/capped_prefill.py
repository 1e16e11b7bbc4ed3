"""One chunk of causal prefill with soft-capped logits; its queries are the last of the keys."""

import pypto
import torch

BATCH, CHUNK, MAX_LEN, D = 3, 16, 64, 16
CAP = 4.0


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def prefill_kernel(
    q: pypto.Tensor([BATCH * CHUNK, D], pypto.DT_FP32),
    k: pypto.Tensor([BATCH * MAX_LEN, D], pypto.DT_FP32),
    v: pypto.Tensor([BATCH * MAX_LEN, D], pypto.DT_FP32),
    band: pypto.Tensor([CHUNK, 2 * MAX_LEN], pypto.DT_FP32),
    key_counts: pypto.Tensor([BATCH], pypto.DT_INT32),
    out: pypto.Tensor([BATCH * CHUNK, D], pypto.DT_FP32),
):
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    pypto.set_vec_tile_shapes(CHUNK, MAX_LEN)
    for b in pypto.loop(BATCH, name="requests", idx_name="b"):
        queries = pypto.view(q, [CHUNK, D], [b * CHUNK, 0])
        keys = pypto.view(k, [MAX_LEN, D], [b * MAX_LEN, 0])
        values = pypto.view(v, [MAX_LEN, D], [b * MAX_LEN, 0])
        mask = pypto.view(band, [CHUNK, MAX_LEN], [0, MAX_LEN + CHUNK - key_counts[b]])
        logits = pypto.matmul(queries, keys, pypto.DT_FP32, b_trans=True) * D**-0.5
        logits = (pypto.sigmoid(logits * (2.0 / CAP)) * 2.0 - 1.0) * CAP
        logits = logits + mask
        weights = pypto.exp(logits - pypto.amax(logits, -1, True))
        probs = weights / pypto.sum(weights, -1, True)
        pypto.assemble(pypto.matmul(probs, values, pypto.DT_FP32), [b * CHUNK, 0], out)


def prefill(q, k, v, requests):
    band = torch.full((CHUNK, 2 * MAX_LEN), -1e4).triu(MAX_LEN + 1)
    counts = [request["cached"] + CHUNK for request in requests]
    out = torch.zeros(BATCH * CHUNK, D)
    key_counts = torch.tensor(counts, dtype=torch.int32)
    prefill_kernel(q.view(-1, D), k.view(-1, D), v.view(-1, D), band, key_counts, out)
    return out.view(BATCH, CHUNK, D)


def reference(q, k, v, requests):
    positions = torch.tensor([r["cached"] for r in requests])[:, None] + torch.arange(CHUNK)
    future = torch.arange(MAX_LEN) > positions[..., None]
    scores = CAP * torch.tanh(q @ k.mT / D**0.5 / CAP)
    return scores.masked_fill(future, float("-inf")).softmax(-1) @ v


def main():
    torch.manual_seed(4)
    requests = [
        {"cached": 24, "prompt": 40},
        {"cached": 16, "prompt": 57},
        {"cached": 0, "prompt": 16},
    ]
    q = torch.randn(BATCH, CHUNK, D)
    k, v = torch.randn(BATCH, MAX_LEN, D), torch.randn(BATCH, MAX_LEN, D)

    got = prefill(q, k, v, requests)

    torch.testing.assert_close(got, reference(q, k, v, requests), rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    main()
