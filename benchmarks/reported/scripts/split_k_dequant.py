"""A few vectors times an int8 matrix with a scale per row, the long inner axis split in parts."""

from dataclasses import dataclass

import pypto
import torch

FP32, FP16, DYN = pypto.DT_FP32, pypto.DT_FP16, pypto.DYNAMIC


@dataclass(frozen=True)
class SplitConfig:
    k_tile: int = 16
    n_tile: int = 32
    splits: int = 3


CFG = SplitConfig()


def ceil_div(a, b):
    return (a + b - 1) // b


def weight_tile(codes, scales, k, column, columns):
    tile = pypto.view(
        codes, [CFG.k_tile, CFG.n_tile], [k, column], valid_shape=[CFG.k_tile, columns]
    )
    return pypto.cast(pypto.cast(tile, FP16), FP32) * pypto.view(scales, [CFG.k_tile, 1], [k, 0])


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def partial_kernel(
    x: pypto.Tensor([DYN, 1], FP16),
    codes: pypto.Tensor([DYN, DYN], pypto.DT_INT8),
    scales: pypto.Tensor([DYN, 1], FP32),
    partials: pypto.Tensor([DYN, DYN], FP32),
):
    pypto.set_vec_tile_shapes(CFG.k_tile, CFG.n_tile)
    depth, width = codes.shape[0], codes.shape[1]
    share = ceil_div(depth // CFG.k_tile, CFG.splits) * CFG.k_tile
    column_tiles = ceil_div(width, CFG.n_tile)
    for job in pypto.loop(partials.shape[0], name="parts", idx_name="job"):
        vector, begin = job // CFG.splits, job % CFG.splits * share
        extent = (depth - begin).min(share)
        x_start = vector * depth + begin
        for n in pypto.loop(column_tiles, name="columns", idx_name="n"):
            column = n * CFG.n_tile
            columns = (width - column).min(CFG.n_tile)
            acc = pypto.tensor([1, CFG.n_tile], FP32, "acc")
            for j in pypto.loop(extent // CFG.k_tile, name="inner", idx_name="j"):
                piece = pypto.view(x, [CFG.k_tile, 1], [x_start + j * CFG.k_tile, 0])
                weights = weight_tile(codes, scales, begin + j * CFG.k_tile, column, columns)
                product = pypto.sum(weights * pypto.cast(piece, FP32), 0, True)
                if pypto.is_loop_begin(j):
                    acc[:] = product
                else:
                    acc[:] = acc + product
                if pypto.is_loop_end(j):
                    pypto.assemble(acc, [job, column], partials)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def reduce_kernel(
    partials: pypto.Tensor([DYN, DYN], FP32),
    y: pypto.Tensor([DYN, DYN], FP16),
):
    pypto.set_vec_tile_shapes(CFG.splits, CFG.n_tile)
    for v in pypto.loop(y.shape[0], name="vectors", idx_name="v"):
        for c in pypto.loop(ceil_div(y.shape[1], CFG.n_tile), name="sums", idx_name="c"):
            first = c * CFG.n_tile
            valid = [CFG.splits, (y.shape[1] - first).min(CFG.n_tile)]
            parts = pypto.view(
                partials, [CFG.splits, CFG.n_tile], [v * CFG.splits, first], valid_shape=valid
            )
            pypto.assemble(pypto.cast(pypto.sum(parts, 0, True), FP16), [v, first], y)


def quantize(weight):
    scales = weight.abs().amax(1, keepdim=True) / 127
    return (weight / scales).round().to(torch.int8), scales


def quantized_matmul(x, codes, scales):
    partials = torch.zeros(len(x) * CFG.splits, codes.shape[1])
    y = x.new_zeros(len(x), codes.shape[1])
    partial_kernel(x.view(-1, 1), codes, scales, partials)
    reduce_kernel(partials, y)
    return y


def main():
    torch.manual_seed(70)
    vectors, depth, width = 2, 128, 80
    x = torch.randn(vectors, depth).half()
    codes, scales = quantize(torch.randn(depth, width) / depth**0.5)

    got = quantized_matmul(x, codes, scales)
    want = x.float() @ (codes.float() * scales)

    torch.testing.assert_close(got.float(), want, rtol=2e-3, atol=2e-3)


if __name__ == "__main__":
    main()
