"""alpha * (a @ b) + beta * c, where c is a bias vector or a full matrix, with ragged edge tiles."""

from dataclasses import dataclass

import pypto
import torch

FP32, FP16, DYN = pypto.DT_FP32, pypto.DT_FP16, pypto.DYNAMIC


@dataclass(frozen=True)
class GemmConfig:
    depth: int = 64
    tile: int = 16
    alpha: float = 0.75
    beta: float = 1.0


CFG = GemmConfig()


def tiles(size):
    return (size + CFG.tile - 1) // CFG.tile


def product_tile(a, b, top, left, rows, columns, alpha=1.0):
    lhs = pypto.view(a, [CFG.tile, CFG.depth], [top, 0], valid_shape=[rows, CFG.depth])
    rhs = pypto.view(b, [CFG.depth, CFG.tile], [0, left], valid_shape=[CFG.depth, columns])
    product = pypto.matmul(lhs, rhs, FP32)
    return product if alpha == 1.0 else product * alpha


def load_inner(source, top, left):
    return pypto.view(source, [CFG.tile, CFG.tile], [top, left])


def load_edge(source, top, left, rows, columns):
    return pypto.view(source, [CFG.tile, CFG.tile], [top, left], valid_shape=[rows, columns])


def finish(product, addend):
    return pypto.cast(product + pypto.cast(addend, FP32) * CFG.beta, FP16)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def bias_kernel(
    a: pypto.Tensor([DYN, CFG.depth], FP16),
    b: pypto.Tensor([CFG.depth, DYN], FP16),
    bias: pypto.Tensor([1, DYN], FP16),
    out: pypto.Tensor([DYN, DYN], FP16),
):
    pypto.set_cube_tile_shapes([16, 16], [32, 32], [16, 16])
    pypto.set_vec_tile_shapes(CFG.tile, CFG.tile)
    m, n = a.shape[0], b.shape[1]
    for i in pypto.loop(tiles(m), name="bias_rows", idx_name="i"):
        for j in pypto.loop(tiles(n), name="bias_columns", idx_name="j"):
            top, left = i * CFG.tile, j * CFG.tile
            rows, columns = (m - top).min(CFG.tile), (n - left).min(CFG.tile)
            linear = product_tile(a, b, top, left, rows, columns, CFG.alpha)
            shift = pypto.view(bias, [1, CFG.tile], [0, left], valid_shape=[1, columns])
            pypto.assemble(finish(linear, shift), [top, left], out)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def matrix_kernel(
    a: pypto.Tensor([DYN, CFG.depth], FP16),
    b: pypto.Tensor([CFG.depth, DYN], FP16),
    c: pypto.Tensor([DYN, DYN], FP16),
    out: pypto.Tensor([DYN, DYN], FP16),
):
    pypto.set_cube_tile_shapes([16, 16], [32, 32], [16, 16])
    pypto.set_vec_tile_shapes(CFG.tile, CFG.tile)
    m, n = a.shape[0], b.shape[1]
    for i in pypto.loop(tiles(m), name="matrix_rows", idx_name="i"):
        for j in pypto.loop(tiles(n), name="matrix_columns", idx_name="j"):
            top, left = i * CFG.tile, j * CFG.tile
            rows, columns = (m - top).min(CFG.tile), (n - left).min(CFG.tile)
            product = product_tile(a, b, top, left, rows, columns, CFG.alpha)
            if rows.min(columns) == CFG.tile:
                pypto.assemble(finish(product, load_inner(c, top, left)), [top, left], out)
            else:
                edge = load_edge(c, top, left, rows, columns)
                pypto.assemble(finish(product, edge), [top, left], out)


def addmm(c, a, b):
    out = a.new_zeros(len(a), b.shape[1])
    if c.dim() == 1:
        bias_kernel(a, b, c[None], out)
    else:
        matrix_kernel(a, b, c, out)
    return out


def main():
    torch.manual_seed(9)
    m, n = 27, 56
    a = torch.randn(m, CFG.depth).half()
    b = (torch.randn(CFG.depth, n) / 8).half()

    for c in (torch.randn(n).half(), torch.randn(m, n).half()):
        want = torch.addmm(c.float(), a.float(), b.float(), alpha=CFG.alpha, beta=CFG.beta)
        torch.testing.assert_close(addmm(c, a, b).float(), want, rtol=2e-3, atol=2e-3)


if __name__ == "__main__":
    main()
