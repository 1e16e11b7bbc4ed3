"""A bf16 linear layer with a low-rank update, tiled both ways, against torch modules."""

import pypto
import torch

TOKENS, INNER, OUTER, RANK = 64, 64, 96, 16
TILE, ALPHA = 32, 2.0


@pypto.frontend.jit
def lora(
    x: pypto.Tensor(),
    w: pypto.Tensor(),
    bias: pypto.Tensor(),
    down: pypto.Tensor(),
    up: pypto.Tensor(),
    out: pypto.Tensor(),
):
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    pypto.set_vec_tile_shapes(TILE, TILE)
    for i in pypto.loop(TOKENS // TILE):
        for j in pypto.loop(OUTER // TILE):
            tokens = pypto.view(x, [TILE, INNER], [i * TILE, 0])
            w_j = pypto.view(w, [TILE, INNER], [j * TILE, 0])
            up_j = pypto.view(up, [TILE, RANK], [j * TILE, 0])
            bias_j = pypto.view(bias, [1, TILE], [0, j * TILE])
            base = pypto.matmul(tokens, w_j, pypto.DT_FP32, b_trans=True)
            narrow = pypto.matmul(tokens, down, pypto.DT_BF16, b_trans=True)
            update = pypto.matmul(narrow, up_j, pypto.DT_FP32, b_trans=True)
            total = base + update * ALPHA
            shifted = total + pypto.cast(bias_j, pypto.DT_FP32)
            active = pypto.maximum(shifted, 0.0)
            pypto.assemble(pypto.cast(active, pypto.DT_BF16), [i * TILE, j * TILE], out)


@torch.no_grad()
def test_lora():
    torch.manual_seed(3)
    base = torch.nn.Linear(INNER, OUTER).bfloat16()
    down = torch.nn.Linear(INNER, RANK, bias=False).bfloat16()
    up = torch.nn.Linear(RANK, OUTER, bias=False).bfloat16()
    base.bias.normal_()
    x = (torch.randn(TOKENS, INNER) * 4).bfloat16()
    expected = torch.relu(base(x) + ALPHA * up(down(x)))

    out = torch.zeros_like(expected)
    lora(x, base.weight.data, base.bias.data[None], down.weight.data, up.weight.data, out)
    torch.testing.assert_close(out, expected, rtol=2e-2, atol=5e-2)


if __name__ == "__main__":
    test_lora()
