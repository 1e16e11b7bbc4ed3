"""Sums the outputs of a token's two experts and applies an RMS norm with a zero-centred gain."""

import pypto
import torch

TOKENS, HIDDEN, TILE = 27, 64, 8
CONFIG = {"rms_norm_eps": 1e-5, "initializer_range": 0.02}


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def combine_kernel(
    first: pypto.Tensor([TOKENS, HIDDEN], pypto.DT_FP32),
    second: pypto.Tensor([TOKENS, HIDDEN], pypto.DT_FP32),
    gain: pypto.Tensor([1, HIDDEN], pypto.DT_FP32),
    out: pypto.Tensor([TOKENS, HIDDEN], pypto.DT_FP32),
):
    pypto.set_vec_tile_shapes(TILE, HIDDEN)
    for t in pypto.loop((TOKENS + TILE - 1) // TILE, name="tokens", idx_name="t"):
        shape = [(TOKENS - t * TILE).min(TILE), HIDDEN]
        a = pypto.view(first, [TILE, HIDDEN], [t * TILE, 0], valid_shape=shape)
        b = pypto.view(second, [TILE, HIDDEN], [t * TILE, 0], valid_shape=shape)
        y = a + b
        mean_square = pypto.sum(y * y, -1, True) / float(HIDDEN)
        y = y * pypto.rsqrt(mean_square + 1e-5)
        y = y * (gain + 1.0)
        pypto.assemble(y, [t * TILE, 0], out)


def main():
    torch.manual_seed(7)
    first, second = torch.randn(2, TOKENS, HIDDEN) * CONFIG["initializer_range"]
    gain = torch.randn(1, HIDDEN) * 0.2

    out = torch.zeros(TOKENS, HIDDEN)
    combine_kernel(first, second, gain, out)

    want = torch.nn.functional.rms_norm(
        first + second, [HIDDEN], 1 + gain[0], CONFIG["rms_norm_eps"]
    )
    torch.testing.assert_close(out, want, rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    main()
