"""RMSNorm with a last tile that is partly filled."""

import pypto
import torch

ROWS, WIDTH, TILE = 40, 32, 16


@pypto.frontend.jit
def rms_norm(
    x: pypto.Tensor([pypto.DYNAMIC, WIDTH], pypto.DT_FP32),
    weight: pypto.Tensor([1, WIDTH], pypto.DT_FP32),
    out: pypto.Tensor([pypto.DYNAMIC, WIDTH], pypto.DT_FP32),
):
    pypto.set_vec_tile_shapes(TILE, WIDTH)
    for i in pypto.loop((x.shape[0] + TILE - 1) // TILE):
        rows = (x.shape[0] - i * TILE).min(TILE)
        block = pypto.view(x, [TILE, WIDTH], [i * TILE, 0], valid_shape=[rows, WIDTH])
        square = block * block
        mean = pypto.sum(square, -1, True) / WIDTH
        root = pypto.sqrt(mean + 1e-6)
        scaled = block / root * weight
        pypto.assemble(scaled, [i * TILE, 0], out)


def test_rms_norm():
    torch.manual_seed(0)
    x, weight = torch.randn(ROWS, WIDTH), torch.rand(1, WIDTH) + 0.5
    variance = x.pow(2).mean(-1, keepdim=True)
    expected = x * torch.rsqrt(variance + 1e-6) * weight

    out = torch.zeros(ROWS, WIDTH, device="npu:0")
    rms_norm(x.npu(), weight.npu(), out)
    torch.testing.assert_close(out.cpu(), expected)


if __name__ == "__main__":
    test_rms_norm()
