"""An add and a matmul in pypto_pro, for `speed.py tiles`.

    python benchmarks/tile_kernels.py add|matmul ROWS [without]

With `without`, it does all that the test does but call the kernel.
"""

import sys

import pypto_pro.language as pl
import torch

COLUMNS, DEPTH, TILE, CORES = 4096, 2048, 128, 28


@pl.jit(auto_mutex=True)
def add(
    x: pl.Tensor[[pl.DYNAMIC, pl.DYNAMIC], pl.DT_FP32],
    y: pl.Tensor[[pl.DYNAMIC, pl.DYNAMIC], pl.DT_FP32],
    out: pl.Tensor[[pl.DYNAMIC, pl.DYNAMIC], pl.DT_FP32],
):
    block = pl.TileType(shape=[TILE // 2, TILE], dtype=pl.DT_FP32)
    lefts = pl.make_tile_group(type=block, addrs=0x00000, mutex_ids=[0, 1])
    rights = pl.make_tile_group(type=block, addrs=0x10000, mutex_ids=[2, 3])
    sums = pl.make_tile_group(type=block, addrs=0x20000, mutex_ids=[4, 5])
    with pl.section_vector():
        for i in pl.range(pl.get_block_idx(), x.shape[0] // (TILE // 2), pl.get_block_num()):
            for j in pl.range(0, x.shape[1] // TILE):
                left = lefts.next()
                right = rights.next()
                total = sums.next()
                pl.load_tile(left, x, [i, j])
                pl.load_tile(right, y, [i, j])
                pl.add(total, left, right)
                pl.store_tile(out, total, [i, j])


def slots(space, dtype, address, mutexes):
    block = pl.TileType(shape=[TILE, TILE], dtype=dtype, target_memory=space)
    return pl.make_tile_group(type=block, addrs=address, mutex_ids=mutexes)


@pl.jit(auto_mutex=True)
def matmul(
    x: pl.Tensor[[pl.DYNAMIC, pl.DYNAMIC], pl.DT_FP16],
    y: pl.Tensor[[pl.DYNAMIC, pl.DYNAMIC], pl.DT_FP16],
    out: pl.Tensor[[pl.DYNAMIC, pl.DYNAMIC], pl.DT_FP32],
):
    with pl.section_cube():
        x_l1 = slots(pl.MemorySpace.Mat, pl.DT_FP16, 0x00000, [0, 1])
        y_l1 = slots(pl.MemorySpace.Mat, pl.DT_FP16, 0x10000, [2, 3])
        x_l0 = slots(pl.MemorySpace.Left, pl.DT_FP16, 0, [4, 5])
        y_l0 = slots(pl.MemorySpace.Right, pl.DT_FP16, 0, [6, 7])
        sums = slots(pl.MemorySpace.Acc, pl.DT_FP32, 0, [8, 9])
        across = DEPTH // TILE
        for job in pl.range(pl.get_block_idx(), x.shape[0] // TILE * across, pl.get_block_num()):
            total = sums.next()
            for k in pl.range(0, DEPTH // TILE):
                x_staged = x_l1.next()
                y_staged = y_l1.next()
                left = x_l0.next()
                right = y_l0.next()
                pl.load_tile(x_staged, x, [job // across, k])
                pl.load_tile(y_staged, y, [k, job % across])
                pl.move(left, x_staged)
                pl.move(right, y_staged)
                if k == 0:
                    pl.matmul(total, left, right)
                else:
                    pl.matmul_acc(total, total, left, right)
            pl.store_tile(out, total, [job // across, job % across])


name, rows, *without = sys.argv[1:]
torch.manual_seed(0)
if name == "add":
    x, y = torch.randn(int(rows), COLUMNS), torch.randn(int(rows), COLUMNS)
    golden = x + y
else:
    x, y = torch.randn(int(rows), DEPTH).half(), torch.randn(DEPTH, DEPTH).half()
    golden = x.float() @ y.float()
out = golden.clone() if without else torch.zeros_like(golden)
if not without:
    {"add": add, "matmul": matmul}[name][None, CORES](x, y, out)
torch.testing.assert_close(out, golden, rtol=1e-3, atol=1e-3)
