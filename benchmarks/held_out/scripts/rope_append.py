"""Rotate part of each new key, and append keys and values to a pool of pages that holds both."""

from dataclasses import dataclass

import pypto
import torch

FP32, BF16, INT32, DYN = pypto.DT_FP32, pypto.DT_BF16, pypto.DT_INT32, pypto.DYNAMIC


@dataclass(frozen=True)
class CacheConfig:
    heads: int = 4
    head_dim: int = 64
    rotary_dim: int = 48
    page: int = 4
    max_pages: int = 5
    theta: float = 100.0


CFG = CacheConfig()
HALF = CFG.rotary_dim // 2
HALF_TILE = 1 << (HALF - 1).bit_length()


def half_of(tensor, row, rows, column):
    return pypto.view(tensor, [rows, HALF_TILE], [row, column], valid_shape=[rows, HALF])


def angles_at(table, position):
    cos = half_of(table, position, 1, 0)
    sin = half_of(table, position, 1, HALF)
    return cos, sin


def rotated_halves(keys, row, cos, sin):
    front = pypto.cast(half_of(keys, row, CFG.heads, 0), FP32)
    back = pypto.cast(half_of(keys, row, CFG.heads, HALF), FP32)
    return pypto.cast(front * cos - back * sin, BF16), pypto.cast(back * cos + front * sin, BF16)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def append_kernel(
    keys: pypto.Tensor([DYN, CFG.head_dim], BF16),
    values: pypto.Tensor([DYN, CFG.head_dim], BF16),
    table: pypto.Tensor([DYN, CFG.rotary_dim], FP32),
    requests: pypto.Tensor([DYN], INT32),
    positions: pypto.Tensor([DYN], INT32),
    page_table: pypto.Tensor([DYN, CFG.max_pages], INT32),
    pool: pypto.Tensor([DYN, CFG.head_dim], BF16),
    page_stride: int,
    value_offset: int,
):
    pypto.set_vec_tile_shapes(CFG.heads, CFG.head_dim)
    for t in pypto.loop(positions.shape[0], name="tokens", idx_name="t"):
        position = positions[t]
        source = t * CFG.heads
        page = page_table[requests[t], position // CFG.page]
        target = page * page_stride + position % CFG.page * CFG.heads
        cos, sin = angles_at(table, position)
        front, back = rotated_halves(keys, source, cos, sin)
        rest = pypto.view(keys, [CFG.heads, CFG.head_dim - 2 * HALF], [source, 2 * HALF])
        pypto.assemble(front, [target, 0], pool)
        pypto.assemble(back, [target, HALF], pool)
        pypto.assemble(rest, [target, 2 * HALF], pool)
        value = pypto.view(values, [CFG.heads, CFG.head_dim], [source, 0])
        pypto.assemble(value, [target + value_offset, 0], pool)


def frequencies():
    return CFG.theta ** -(torch.arange(HALF) / HALF)


def rope_append(keys, values, requests, positions, page_table, pool):
    k_cache, v_cache = pool.unbind(1)
    page_stride = k_cache.stride(0) // CFG.head_dim
    value_offset = (v_cache.storage_offset() - k_cache.storage_offset()) // CFG.head_dim
    angles = torch.outer(torch.arange(CFG.max_pages * CFG.page), frequencies())
    table = torch.cat([angles.cos(), angles.sin()], 1)
    append_kernel(
        keys.flatten(0, 1),
        values.flatten(0, 1),
        table,
        requests,
        positions,
        page_table,
        pool.view(-1, CFG.head_dim),
        page_stride,
        value_offset,
    )


def golden(keys, values, requests, positions, page_table, pool):
    real, imaginary, rest = keys.float().split([HALF, HALF, CFG.head_dim - CFG.rotary_dim], -1)
    turn = torch.exp(1j * positions[:, None, None] * frequencies())
    turned = torch.complex(real, imaginary) * turn
    pages, slots = page_table[requests, positions // CFG.page], positions % CFG.page
    pool = pool.clone()
    pool[pages, 0, slots] = torch.cat([turned.real, turned.imag, rest], -1).bfloat16()
    pool[pages, 1, slots] = values
    return pool


def main():
    torch.manual_seed(52)
    requests = torch.tensor([0, 0, 0, 0, 0, 1, 2, 2, 2], dtype=torch.int32)
    positions = torch.tensor([0, 1, 2, 3, 4, 17, 6, 7, 8], dtype=torch.int32)
    page_table = torch.randperm(3 * CFG.max_pages).view(3, -1).int()
    keys, values = torch.randn(2, len(positions), CFG.heads, CFG.head_dim).bfloat16()
    pool = torch.randn(page_table.numel(), 2, CFG.page, CFG.heads, CFG.head_dim).bfloat16()
    want = golden(keys, values, requests, positions, page_table, pool)

    rope_append(keys, values, requests, positions, page_table, pool)

    torch.testing.assert_close(pool, want, rtol=1e-2, atol=1e-2)


if __name__ == "__main__":
    main()
