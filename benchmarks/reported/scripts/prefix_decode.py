"""Decode attention over a shared prefix and each request's own suffix, merged by log-sum-exp."""

import math

import pypto
import torch

BATCH, HEADS, DK, DV, BV = 2, 16, 16, 32, 16
PREFIX, SUFFIX = 48, 16
LN2 = math.log(2.0)


def attend(queries, keys, values):
    logits = pypto.matmul(queries, keys, pypto.DT_FP32, b_trans=True) * (DK**-0.5 / LN2)
    top = pypto.amax(logits, -1, True)
    weights = pypto.exp((logits - top) * LN2)
    total = pypto.sum(weights, -1, True)
    lse = top + pypto.log(total) / LN2
    return pypto.matmul(weights / total, values, pypto.DT_FP32), lse * LN2


def merge(out_a, lse_a, out_b, lse_b):
    top = pypto.maximum(lse_a, lse_b)
    mass_a, mass_b = pypto.exp(lse_a - top), pypto.exp(lse_b - top)
    return (out_a * mass_a + out_b * mass_b) / (mass_a + mass_b)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def decode_kernel(
    q: pypto.Tensor([BATCH * HEADS, DK], pypto.DT_FP32),
    k_prefix: pypto.Tensor([PREFIX, DK], pypto.DT_FP32),
    v_prefix: pypto.Tensor([PREFIX, DV], pypto.DT_FP32),
    k_own: pypto.Tensor([BATCH * SUFFIX, DK], pypto.DT_FP32),
    v_own: pypto.Tensor([BATCH * SUFFIX, DV], pypto.DT_FP32),
    out: pypto.Tensor([BATCH * HEADS, DV], pypto.DT_FP32),
):
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    pypto.set_vec_tile_shapes(HEADS, PREFIX)
    for b in pypto.loop(BATCH, name="requests", idx_name="b"):
        for j in pypto.loop(DV // BV, name="value_blocks", idx_name="j"):
            queries = pypto.view(q, [HEADS, DK], [b * HEADS, 0])
            shared = pypto.view(v_prefix, [PREFIX, BV], [0, j * BV])
            keys = pypto.view(k_own, [SUFFIX, DK], [b * SUFFIX, 0])
            values = pypto.view(v_own, [SUFFIX, BV], [b * SUFFIX, j * BV])
            old, old_lse = attend(queries, k_prefix, shared)
            new, new_lse = attend(queries, keys, values)
            pypto.assemble(merge(old, old_lse, new, new_lse), [b * HEADS, j * BV], out)


def main():
    torch.manual_seed(10)
    q = torch.randn(BATCH, HEADS, DK)
    k_prefix, v_prefix = torch.randn(PREFIX, DK), torch.randn(PREFIX, DV)
    k_own, v_own = torch.randn(BATCH, SUFFIX, DK), torch.randn(BATCH, SUFFIX, DV)

    out = torch.zeros(BATCH * HEADS, DV)
    decode_kernel(q.view(-1, DK), k_prefix, v_prefix, k_own.view(-1, DK), v_own.view(-1, DV), out)

    k = torch.cat([k_prefix.expand(BATCH, -1, -1), k_own], dim=1)
    v = torch.cat([v_prefix.expand(BATCH, -1, -1), v_own], dim=1)
    want = (q @ k.mT / DK**0.5).softmax(-1) @ v
    torch.testing.assert_close(out.view_as(want), want, rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    main()
