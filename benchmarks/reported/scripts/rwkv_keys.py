"""The removal and replacement keys of an RWKV-7 time-mixing layer."""

import pypto
import torch

TOKENS, HEADS, D, TILE = 24, 2, 16, 8
WIDTH = HEADS * D


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def keys_kernel(
    k: pypto.Tensor([TOKENS, WIDTH], pypto.DT_FP32),
    rate_logits: pypto.Tensor([TOKENS, WIDTH], pypto.DT_FP32),
    removal_gain: pypto.Tensor([1, WIDTH], pypto.DT_FP32),
    rate_mix: pypto.Tensor([1, WIDTH], pypto.DT_FP32),
    removal: pypto.Tensor([TOKENS, WIDTH], pypto.DT_FP32),
    replacement: pypto.Tensor([TOKENS, WIDTH], pypto.DT_FP32),
):
    pypto.set_vec_tile_shapes(TILE, D)
    for t in pypto.loop(TOKENS // TILE, name="tokens", idx_name="t"):
        for h in pypto.loop(HEADS, name="heads", idx_name="h"):
            at = [t * TILE, h * D]
            key = pypto.view(k, [TILE, D], at)
            rate = pypto.sigmoid(pypto.view(rate_logits, [TILE, D], at))
            gained = key * pypto.view(removal_gain, [1, D], [0, h * D])
            unit_key = gained * pypto.rsqrt(pypto.sum(gained * gained, -1, True) + 1e-12)
            change = key * (rate - 1.0) * pypto.view(rate_mix, [1, D], [0, h * D])
            pypto.assemble(unit_key, at, removal)
            pypto.assemble(key + change, at, replacement)


def main():
    torch.manual_seed(14)
    k, rate_logits = torch.randn(TOKENS, WIDTH), torch.randn(TOKENS, WIDTH)
    removal_gain, rate_mix = torch.rand(1, WIDTH) + 0.5, torch.rand(1, WIDTH)

    removal, replacement = torch.zeros(TOKENS, WIDTH), torch.zeros(TOKENS, WIDTH)
    keys_kernel(k, rate_logits, removal_gain, rate_mix, removal, replacement)

    want_removal = torch.nn.functional.normalize((k * removal_gain).view(-1, HEADS, D), dim=-1)
    want_replacement = torch.lerp(k, k * rate_logits.sigmoid(), rate_mix)
    torch.testing.assert_close(removal, want_removal.flatten(1), rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(replacement, want_replacement, rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    main()
