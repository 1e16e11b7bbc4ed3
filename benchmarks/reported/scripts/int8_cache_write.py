"""Writes new keys into slots of an int8 cache, with one scale for each token and head."""

import pypto
import torch

TOKENS, HEADS, D, SLOTS = 5, 8, 32, 8


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def write_kernel(
    keys: pypto.Tensor([TOKENS * HEADS, D], pypto.DT_FP32),
    slots: pypto.Tensor([TOKENS], pypto.DT_INT32),
    cache: pypto.Tensor([SLOTS * HEADS, D], pypto.DT_INT8),
    scales: pypto.Tensor([SLOTS * HEADS, 1], pypto.DT_FP32),
):
    pypto.set_vec_tile_shapes(HEADS, D)
    for t in pypto.loop(TOKENS, name="tokens", idx_name="t"):
        key = pypto.view(keys, [HEADS, D], [t * HEADS, 0])
        scale = pypto.amax(pypto.abs(key), -1, True) / 127.0
        bounded = pypto.clip(key / scale, -128.0, 127.0)
        whole = pypto.cast(bounded, pypto.DT_INT32, pypto.CastMode.CAST_RINT)
        codes = pypto.cast(pypto.cast(whole, pypto.DT_FP16), pypto.DT_INT8)
        pypto.assemble(codes, [slots[t] * HEADS, 0], cache)
        pypto.assemble(scale, [slots[t] * HEADS, 0], scales)


def main():
    torch.manual_seed(9)
    keys = torch.randn(TOKENS, HEADS, D)
    slots = torch.tensor([6, 1, 2, 7, 4], dtype=torch.int32)

    cache = torch.zeros(SLOTS * HEADS, D, dtype=torch.int8)
    scales = torch.zeros(SLOTS * HEADS, 1)
    write_kernel(keys.view(-1, D), slots, cache, scales)

    want_scales = torch.zeros(SLOTS, HEADS, 1)
    want_cache = torch.zeros(SLOTS, HEADS, D, dtype=torch.int8)
    want_scales[slots] = keys.abs().amax(-1, keepdim=True) / 127
    want_cache[slots] = (keys / want_scales[slots]).round().to(torch.int8)
    torch.testing.assert_close(scales.view_as(want_scales), want_scales)
    torch.testing.assert_close(cache.view_as(want_cache), want_cache)


if __name__ == "__main__":
    main()
