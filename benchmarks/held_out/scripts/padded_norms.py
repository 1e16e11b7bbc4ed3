"""Layer norm for a width that does not fill its tile, and the gain's gradient of an RMS norm."""

from dataclasses import dataclass

import pypto
import torch
import torch.nn.functional as F

FP32, BF16, DYN = pypto.DT_FP32, pypto.DT_BF16, pypto.DYNAMIC


@dataclass(frozen=True)
class NormConfig:
    hidden: int = 80
    block: int = 128
    tile: int = 16
    eps: float = 1e-5


CFG = NormConfig()


def load_padded(source, row, rows):
    tile = pypto.view(source, [rows, CFG.block], [row, 0], valid_shape=[rows, CFG.hidden])
    return pypto.fillpad(pypto.cast(tile, FP32), "constant", 0.0)


def real_columns():
    lanes = pypto.reshape(pypto.arange(0.0, float(CFG.block), 1.0), [1, CFG.block])
    return pypto.lt(lanes, float(CFG.hidden))


def row_mean(x):
    return pypto.sum(x, -1, True) / float(CFG.hidden)


def standardise(x):
    centred = pypto.where(real_columns(), x - row_mean(x), 0.0)
    variance = row_mean(centred * centred)
    return centred * pypto.rsqrt(variance + CFG.eps)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def layer_norm_kernel(
    x: pypto.Tensor([DYN, CFG.hidden], BF16),
    gain: pypto.Tensor([1, CFG.hidden], BF16),
    shift: pypto.Tensor([1, CFG.hidden], BF16),
    y: pypto.Tensor([DYN, CFG.hidden], BF16),
):
    pypto.set_vec_tile_shapes(CFG.tile, CFG.block)
    for i in pypto.loop(x.shape[0] // CFG.tile, name="tiles", idx_name="i"):
        unit = standardise(load_padded(x, i * CFG.tile, CFG.tile))
        affine = unit * load_padded(gain, 0, 1) + load_padded(shift, 0, 1)
        result = pypto.view(affine, [CFG.tile, CFG.hidden], [0, 0])
        pypto.assemble(pypto.cast(result, BF16), [i * CFG.tile, 0], y)


def gain_share(x, dy):
    """One tile's share. As in the eager layer, the product is formed in the input's type."""
    wide = pypto.cast(x, FP32)
    unit = pypto.cast(wide * pypto.rsqrt(row_mean(wide * wide) + CFG.eps), BF16)
    products = dy * unit
    return pypto.sum(pypto.cast(products, FP32), 0, True)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def gain_grad_kernel(
    x: pypto.Tensor([DYN, CFG.hidden], BF16),
    dy: pypto.Tensor([DYN, CFG.hidden], BF16),
    d_gain: pypto.Tensor([1, CFG.hidden], FP32),
):
    pypto.set_vec_tile_shapes(CFG.tile, CFG.hidden)
    total = pypto.tensor([1, CFG.hidden], FP32, "total")
    for j in pypto.loop(x.shape[0] // CFG.tile, name="shares", idx_name="j"):
        shape, at = [CFG.tile, CFG.hidden], [j * CFG.tile, 0]
        share = gain_share(pypto.view(x, shape, at), pypto.view(dy, shape, at))
        if pypto.is_loop_begin(j):
            total[:] = share
        else:
            total[:] = total + share
        if pypto.is_loop_end(j):
            pypto.assemble(total, [0, 0], d_gain)


def layer_norm(x, gain, shift):
    y = torch.zeros_like(x)
    layer_norm_kernel(x.flatten(0, -2), gain[None], shift[None], y.flatten(0, -2))
    return y


def rms_gain_grad(x, dy):
    d_gain = torch.zeros(1, CFG.hidden)
    gain_grad_kernel(x.flatten(0, -2), dy.flatten(0, -2), d_gain)
    return d_gain[0]


def test_layer_norm():
    torch.manual_seed(106)
    x = (torch.randn(2, 24, CFG.hidden) + torch.randn(2, 24, 1)).bfloat16()
    gain, shift = (torch.rand(2, CFG.hidden) + 0.5).bfloat16()

    want = F.layer_norm(x.float(), [CFG.hidden], gain.float(), shift.float(), CFG.eps)
    torch.testing.assert_close(layer_norm(x, gain, shift).float(), want, rtol=1e-2, atol=1e-2)


def test_rms_gain_grad():
    torch.manual_seed(107)
    x, dy = torch.randn(2, 4, 32, CFG.hidden).bfloat16()

    unit = F.rms_norm(x.float(), [CFG.hidden], eps=CFG.eps).bfloat16()
    want = (dy * unit).sum((0, 1), dtype=torch.float32)
    torch.testing.assert_close(rms_gain_grad(x, dy), want, rtol=1e-3, atol=1e-2)


if __name__ == "__main__":
    test_layer_norm()
    test_rms_gain_grad()
