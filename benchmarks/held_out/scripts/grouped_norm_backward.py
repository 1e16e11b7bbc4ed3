"""The backward pass of an RMS norm that treats each group of channels on its own."""

from dataclasses import dataclass

import pypto
import torch

FP32, BF16, DYN = pypto.DT_FP32, pypto.DT_BF16, pypto.DYNAMIC


@dataclass(frozen=True)
class NormConfig:
    hidden: int = 96
    groups: int = 3
    tile: int = 16
    eps: float = 1e-5


CFG = NormConfig()


def load(source, row, rows, left, width):
    return pypto.view(source, [CFG.tile, width], [row, left], valid_shape=[rows, width])


def row_mean(x, width):
    return pypto.sum(x, -1, True) / float(width)


def gain_gradient(upstream, normed):
    return pypto.sum(upstream * normed, 0, True)


def backward_tile(x, dy, gain, dx, partials, index, rows, group_size=CFG.hidden):
    row = index * CFG.tile
    for left in range(0, CFG.hidden, group_size):
        inputs = pypto.cast(load(x, row, rows, left, group_size), FP32)
        upstream = pypto.cast(load(dy, row, rows, left, group_size), FP32)
        rms = pypto.sqrt(row_mean(inputs * inputs, group_size) + CFG.eps)
        normed = inputs / rms
        pulled = upstream * pypto.view(gain, [1, group_size], [0, left])
        d_inputs = (pulled - normed * row_mean(pulled * normed, group_size)) / rms
        pypto.assemble(pypto.cast(d_inputs, BF16), [row, left], dx)
        pypto.assemble(gain_gradient(upstream, normed), [index, left], partials)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def norm_backward_kernel(
    x: pypto.Tensor([DYN, CFG.hidden], BF16),
    dy: pypto.Tensor([DYN, CFG.hidden], BF16),
    gain: pypto.Tensor([1, CFG.hidden], FP32),
    dx: pypto.Tensor([DYN, CFG.hidden], BF16),
    partials: pypto.Tensor([DYN, CFG.hidden], FP32),
):
    pypto.set_vec_tile_shapes(CFG.tile, CFG.hidden)
    for i in pypto.loop(partials.shape[0], name="tiles", idx_name="i"):
        rows = (x.shape[0] - i * CFG.tile).min(CFG.tile)
        backward_tile(x, dy, gain, dx, partials, i, rows, group_size=CFG.hidden // CFG.groups)


def norm_backward(x, dy, gain):
    flat_x, flat_dy = x.flatten(0, -2), dy.flatten(0, -2)
    dx = torch.zeros_like(flat_x)
    partials = torch.zeros(-(-len(flat_x) // CFG.tile), CFG.hidden)
    norm_backward_kernel(flat_x, flat_dy, gain[None], dx, partials)
    return dx.view_as(x), partials.sum(0)


def reference(activations, d_out, weight):
    leaves = [t.double().requires_grad_() for t in (activations, weight)]
    grouped = leaves[0].unflatten(-1, (CFG.groups, -1))
    unit = grouped * (grouped.square().mean(-1, keepdim=True) + CFG.eps).rsqrt()
    return torch.autograd.grad(unit.flatten(-2) * leaves[1], leaves, d_out.double())


def main():
    torch.manual_seed(17)
    x, dy = torch.randn(2, 3, 19, CFG.hidden).bfloat16()
    gain = 1 + 0.2 * torch.randn(CFG.hidden)

    dx, d_gain = norm_backward(x, dy, gain)
    want_dx, want_gain = reference(x, dy, gain)

    torch.testing.assert_close(dx.double(), want_dx, rtol=1e-2, atol=1e-2)
    torch.testing.assert_close(d_gain.double(), want_gain, rtol=1e-3, atol=1e-3)


if __name__ == "__main__":
    main()
