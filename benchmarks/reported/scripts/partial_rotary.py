"""Rotary embedding on the leading channels of each head: training backward and one-token decode."""

from dataclasses import dataclass

import pypto
import torch

FP32, BF16, DYN = pypto.DT_FP32, pypto.DT_BF16, pypto.DYNAMIC


@dataclass(frozen=True)
class RotaryConfig:
    heads: int = 4
    head_dim: int = 48
    rotary_dim: int = 32
    tile: int = 8
    max_position: int = 40
    theta: float = 10000.0


CFG = RotaryConfig()
HALF, PLAIN = CFG.rotary_dim // 2, CFG.head_dim - CFG.rotary_dim


def channels(source, row, rows, first, width):
    tile = pypto.view(source, [CFG.tile, width], [row, first], valid_shape=[rows, width])
    return pypto.cast(tile, FP32)


def turn(source, row, rows, cos, sin):
    low = channels(source, row, rows, 0, HALF)
    high = channels(source, row, rows, HALF, HALF)
    return low * cos - high * sin, high * cos + low * sin


def store(parts, row, target):
    for part, first in zip(parts, (0, HALF, CFG.rotary_dim), strict=True):
        pypto.assemble(pypto.cast(part, BF16), [row, first], target)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def decode_kernel(
    x: pypto.Tensor([DYN, CFG.head_dim], BF16),
    table: pypto.Tensor([CFG.max_position, CFG.rotary_dim], FP32),
    launch: pypto.Tensor([2], pypto.DT_INT32),
    y: pypto.Tensor([DYN, CFG.head_dim], BF16),
):
    pypto.set_vec_tile_shapes(CFG.tile, HALF)
    position, vectors = launch[0], launch[1]
    for i in pypto.loop((vectors + CFG.tile - 1) // CFG.tile, name="vectors", idx_name="i"):
        row = i * CFG.tile
        rows = (vectors - row).min(CFG.tile)
        cos = pypto.view(table, [1, HALF], [position, 0])
        sin = pypto.view(table, [1, HALF], [position, HALF])
        first, second = turn(x, row, rows, cos, sin)
        store([first, second, channels(x, row, rows, CFG.rotary_dim, PLAIN)], row, y)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def backward_kernel(
    dy: pypto.Tensor([DYN, CFG.head_dim], BF16),
    table: pypto.Tensor([DYN, CFG.rotary_dim], FP32),
    dx: pypto.Tensor([DYN, CFG.head_dim], BF16),
):
    pypto.set_vec_tile_shapes(CFG.tile, HALF)
    length = table.shape[0]
    for h in pypto.loop(dy.shape[0] // length, name="heads", idx_name="h"):
        for t in pypto.loop((length + CFG.tile - 1) // CFG.tile, name="tokens", idx_name="t"):
            token = t * CFG.tile
            row, rows = h * length + token, (length - token).min(CFG.tile)
            cos = pypto.view(table, [CFG.tile, HALF], [token, 0], valid_shape=[rows, HALF])
            sin = pypto.view(table, [CFG.tile, HALF], [token, HALF], valid_shape=[rows, HALF])
            d_low, d_high = turn(dy, row, rows, cos, pypto.neg(sin))
            d_plain = channels(dy, row, rows, CFG.rotary_dim, PLAIN)
            store([d_low, d_high, d_plain], row, dx)


def angles(count):
    return torch.outer(torch.arange(count), CFG.theta ** (-torch.arange(HALF) / HALF))


def angle_table(count):
    return torch.cat([angles(count).cos(), angles(count).sin()], -1)


def rotate_new_token(x, position):
    batch, heads = x.shape[:2]
    launch = torch.tensor([position, batch * heads], dtype=torch.int32)
    y = torch.zeros_like(x)
    decode_kernel(x.flatten(0, 2), angle_table(CFG.max_position), launch, y.flatten(0, 2))
    return y


def rotary_backward(dy):
    dx = torch.zeros_like(dy)
    backward_kernel(dy.flatten(0, 2), angle_table(dy.shape[2]), dx.flatten(0, 2))
    return dx


def reference(x, start=0):
    low, high, plain = x.split([HALF, HALF, PLAIN], -1)
    phase = angles(start + x.shape[2])[start:]
    turned = torch.complex(low, high) * torch.polar(torch.ones_like(phase), phase)
    return torch.cat([turned.real, turned.imag, plain], -1)


def main():
    torch.manual_seed(5)
    token = torch.randn(3, CFG.heads, 1, CFG.head_dim).bfloat16()
    torch.testing.assert_close(
        rotate_new_token(token, 17).float(), reference(token.float(), 17), rtol=1e-2, atol=1e-2
    )

    x = torch.randn(1, CFG.heads, 13, CFG.head_dim, requires_grad=True)
    dy = torch.randn_like(x).bfloat16()
    (want_dx,) = torch.autograd.grad(reference(x), x, dy.float())
    torch.testing.assert_close(rotary_backward(dy).float(), want_dx, rtol=1e-2, atol=1e-2)


if __name__ == "__main__":
    main()
