"""A softmax-weighted mean over column blocks, with a running maximum, against torch.softmax."""

import pypto
import torch

ROWS, COLUMNS, BLOCK = 32, 160, 32


@pypto.frontend.jit
def weighted_mean(scores: pypto.Tensor(), values: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(ROWS, BLOCK)
    peak = pypto.tensor([ROWS, 1], pypto.DT_FP32)
    mass = pypto.tensor([ROWS, 1], pypto.DT_FP32)
    total = pypto.tensor([ROWS, 1], pypto.DT_FP32)
    for j in pypto.loop(COLUMNS // BLOCK):
        if pypto.is_loop_begin(j):
            peak[:] = pypto.full([ROWS, 1], -30.0, pypto.DT_FP32)
            mass[:] = pypto.full([ROWS, 1], 0.0, pypto.DT_FP32)
            total[:] = pypto.full([ROWS, 1], 0.0, pypto.DT_FP32)
        s = pypto.view(scores, [ROWS, BLOCK], [0, j * BLOCK])
        v = pypto.view(values, [ROWS, BLOCK], [0, j * BLOCK])
        higher = pypto.maximum(peak, pypto.amax(s, -1, True))
        fade = pypto.exp(peak - higher)
        weights = pypto.exp(s - higher)
        mass[:] = mass * fade + pypto.sum(weights, -1, True)
        total[:] = total * fade + pypto.sum(weights * v, -1, True)
        peak[:] = higher
        if pypto.is_loop_end(j):
            out[:] = total / mass


def test_weighted_mean():
    torch.manual_seed(6)
    scores, values = torch.randn(ROWS, COLUMNS) * 2, torch.randn(ROWS, COLUMNS) + 1
    out = torch.zeros(ROWS, 1)
    weighted_mean(scores, values, out)
    expected = (torch.softmax(scores, -1) * values).sum(-1, keepdim=True)
    torch.testing.assert_close(out, expected, rtol=1e-4, atol=1e-5)


if __name__ == "__main__":
    test_weighted_mean()
