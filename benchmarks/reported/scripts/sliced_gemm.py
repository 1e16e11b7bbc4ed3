"""A half-precision matrix product that walks the inner dimension in slices."""

import pypto
import torch

M, N, K = 32, 32, 96
BM, BK = 16, 32


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def gemm_kernel(
    a: pypto.Tensor([M, K], pypto.DT_FP16),
    b: pypto.Tensor([K, N], pypto.DT_FP16),
    c: pypto.Tensor([M, N], pypto.DT_FP16),
):
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    pypto.set_vec_tile_shapes(BM, N)
    for m in pypto.loop(M // BM, name="rows", idx_name="m"):
        acc = pypto.tensor([BM, N], pypto.DT_FP32, "acc")
        for s in pypto.loop(K // BK, name="slices", idx_name="s"):
            left = pypto.view(a, [BM, BK], [m * BM, s * BK])
            right = pypto.view(b, [BK, N], [s * BK, 0])
            if pypto.is_loop_begin(s):
                acc[:] = pypto.full([BM, N], 0.0, pypto.DT_FP32)
            acc[:] = acc + pypto.matmul(left, right, pypto.DT_FP32)
            if pypto.is_loop_end(s):
                pypto.assemble(pypto.cast(acc, pypto.DT_FP16), [m * BM, 0], c)


def main():
    torch.manual_seed(8)
    a, b = torch.randn(M, K).half(), torch.randn(K, N).half()

    c = torch.zeros(M, N, dtype=torch.float16)
    gemm_kernel(a, b, c)

    torch.testing.assert_close(c, (a.float() @ b.float()).half(), rtol=1e-2, atol=1e-2)


if __name__ == "__main__":
    main()
