"""Causal linear attention in chunks, with a carried state, against the quadratic form."""

import pypto
import torch

LENGTH, WIDTH, CHUNK = 64, 32, 16


@pypto.frontend.jit
def linear_attention(
    q: pypto.Tensor(),
    k: pypto.Tensor(),
    v: pypto.Tensor(),
    mask: pypto.Tensor(),
    out: pypto.Tensor(),
):
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    pypto.set_vec_tile_shapes(CHUNK, WIDTH)
    state = pypto.tensor([WIDTH, WIDTH], pypto.DT_FP32)
    for c in pypto.loop(LENGTH // CHUNK):
        if pypto.is_loop_begin(c):
            state[:] = pypto.full([WIDTH, WIDTH], 0.0, pypto.DT_FP32)
        q_c = pypto.view(q, [CHUNK, WIDTH], [c * CHUNK, 0]) * WIDTH**-0.5
        k_c = pypto.sigmoid(pypto.view(k, [CHUNK, WIDTH], [c * CHUNK, 0]))
        v_c = pypto.view(v, [CHUNK, WIDTH], [c * CHUNK, 0])
        scores = pypto.matmul(q_c, k_c, pypto.DT_FP32, b_trans=True)
        within = pypto.matmul(scores * mask, v_c, pypto.DT_FP32)
        before = pypto.matmul(q_c, state, pypto.DT_FP32)
        pypto.assemble(within + before, [c * CHUNK, 0], out)
        gained = pypto.matmul(k_c, v_c, pypto.DT_FP32, a_trans=True)
        state[:] = state + gained


def test_linear_attention():
    torch.manual_seed(4)
    q, k, v = (torch.randn(LENGTH, WIDTH) for _ in range(3))
    expected = (q @ k.sigmoid().T / WIDTH**0.5).tril() @ v

    out = torch.zeros(LENGTH, WIDTH)
    linear_attention(q, k, v, torch.ones(CHUNK, CHUNK).tril(), out)
    assert (out - expected).abs().max() < 1e-3


if __name__ == "__main__":
    test_linear_attention()
