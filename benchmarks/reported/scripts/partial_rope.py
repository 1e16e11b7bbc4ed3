"""Rotary embedding of the leading channels of an indexer's keys, paired half against half."""

import pypto
import torch

TOKENS, DIM, ROTARY, TILE = 40, 48, 32, 16
HALF = ROTARY // 2


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def rope_kernel(
    x: pypto.Tensor([TOKENS, ROTARY], pypto.DT_FP32),
    cos: pypto.Tensor([TOKENS, HALF], pypto.DT_FP32),
    sin: pypto.Tensor([TOKENS, HALF], pypto.DT_FP32),
    out: pypto.Tensor([TOKENS, ROTARY], pypto.DT_FP32),
):
    pypto.set_vec_tile_shapes(TILE, HALF)
    for t in pypto.loop((TOKENS + TILE - 1) // TILE, name="tokens", idx_name="t"):
        row = t * TILE
        live = (TOKENS - row).min(TILE)
        c = pypto.view(cos, [TILE, HALF], [row, 0], valid_shape=[live, HALF])
        s = pypto.view(sin, [TILE, HALF], [row, 0], valid_shape=[live, HALF])
        low = pypto.view(x, [TILE, HALF], [row, 0], valid_shape=[live, HALF])
        high = pypto.view(x, [TILE, HALF], [row, HALF], valid_shape=[live, HALF])
        new_low = low * c - high * s
        new_high = high * c + low * s
        pypto.assemble(new_low, [row, 0], out)
        pypto.assemble(new_high, [row, HALF], out)


def apply_rope(keys, angles, interleaved):
    order = torch.arange(ROTARY)
    if interleaved:
        order = torch.cat([order[0::2], order[1::2]])
    part = keys[:, order].contiguous()
    turned = part.clone()
    rope_kernel(part, angles.cos(), angles.sin(), turned)
    result = keys.clone()
    result[:, order] = turned
    return result


def indexer_keys(hidden, w_key, angles):
    return apply_rope(hidden @ w_key, angles, interleaved=False)


def reference(hidden, w_key, angles):
    keys = hidden @ w_key
    z = torch.complex(keys[:, :HALF], keys[:, HALF:ROTARY]) * torch.exp(1j * angles)
    return torch.cat([z.real, z.imag, keys[:, ROTARY:]], dim=1)


def main():
    torch.manual_seed(3)
    hidden, w_key = torch.randn(TOKENS, 24), torch.randn(24, DIM) * 0.2
    angles = torch.arange(5, TOKENS + 5)[:, None] * 1000.0 ** (-torch.arange(HALF) / HALF)

    got = indexer_keys(hidden, w_key, angles)

    torch.testing.assert_close(got, reference(hidden, w_key, angles), rtol=1e-4, atol=1e-5)


if __name__ == "__main__":
    main()
