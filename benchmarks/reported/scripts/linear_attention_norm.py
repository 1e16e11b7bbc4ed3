"""Divides the outputs of causal linear attention by the sum of each query's weights."""

import pypto
import torch

BATCH, TIME, HEADS, D = 3, 12, 4, 16


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def normalize_kernel(
    q: pypto.Tensor([BATCH * TIME, HEADS, D], pypto.DT_FP32),
    k: pypto.Tensor([BATCH * TIME, HEADS, D], pypto.DT_FP32),
    raw: pypto.Tensor([BATCH * TIME, HEADS, D], pypto.DT_FP32),
    out: pypto.Tensor([BATCH * TIME, HEADS, D], pypto.DT_FP32),
):
    pypto.set_vec_tile_shapes(TIME, HEADS, D)
    for b in pypto.loop(BATCH, name="sequences", idx_name="b"):
        at = [b * TIME, 0, 0]
        queries = pypto.view(q, [TIME, HEADS, D], at)
        keys = pypto.view(k, [TIME, HEADS, D], at)
        keys_so_far = pypto.cumsum(keys, 0)
        weight = pypto.sum(queries * keys_so_far, -1, True)
        pypto.assemble(pypto.view(raw, [TIME, HEADS, D], at) / (weight + 1e-10), at, out)


def main():
    torch.manual_seed(15)
    q, k = torch.rand(BATCH, TIME, HEADS, D), torch.rand(BATCH, TIME, HEADS, D)
    v = torch.randn(BATCH, TIME, HEADS, D)
    scores = torch.einsum("bihd,bjhd->bhij", q, k).tril()
    raw = torch.einsum("bhij,bjhd->bihd", scores, v).contiguous()

    out = torch.zeros(BATCH * TIME, HEADS, D)
    normalize_kernel(q.flatten(0, 1), k.flatten(0, 1), raw.flatten(0, 1), out)

    want = torch.einsum("bhij,bjhd->bihd", scores / scores.sum(-1, keepdim=True), v)
    torch.testing.assert_close(out.view_as(want), want, rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    main()
