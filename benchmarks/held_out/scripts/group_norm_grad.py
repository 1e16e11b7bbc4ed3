"""Backward of a grouped RMS norm. Each core leaves its share of the gain's gradient in a buffer."""

from dataclasses import dataclass

import pypto
import torch
import torch.nn.functional as F

FP32, DYN = pypto.DT_FP32, pypto.DYNAMIC


@dataclass(frozen=True)
class NormConfig:
    width: int = 96
    cores: int = 6
    max_rows_per_core: int = 8
    eps: float = 1e-5


CFG = NormConfig()


def patch_of(tensor, row, count, column, width):
    shape = [CFG.max_rows_per_core, width]
    return pypto.view(tensor, shape, [row, column], valid_shape=[count, width])


def group_gradients(x, dy, gain, inv_rms, group):
    unit = x * inv_rms
    weighted = dy * gain
    along = pypto.sum(unit * weighted, -1, True) * (1.0 / group)
    return (weighted - unit * along) * inv_rms, pypto.sum(dy * unit, 0, True)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def backward_kernel(
    x: pypto.Tensor([DYN, CFG.width], FP32),
    dy: pypto.Tensor([DYN, CFG.width], FP32),
    gain: pypto.Tensor([1, CFG.width], FP32),
    inv_rms: pypto.Tensor([DYN, 1], FP32),
    dx: pypto.Tensor([DYN, CFG.width], FP32),
    shares: pypto.Tensor([CFG.cores, CFG.width], FP32),
    group: int,
):
    pypto.set_vec_tile_shapes(CFG.max_rows_per_core, CFG.width)
    rows = x.shape[0]
    per_core = (rows + CFG.cores - 1) // CFG.cores
    for core in pypto.loop(CFG.cores, name="cores", idx_name="core"):
        row = core * per_core
        if row < rows:
            count = (rows - row).min(per_core)
            for g in range(CFG.width // group):
                column = g * group
                inputs = patch_of(x, row, count, column, group)
                upstream = patch_of(dy, row, count, column, group)
                weights = pypto.view(gain, [1, group], [0, column])
                saved = patch_of(inv_rms, g * rows + row, count, 0, 1)
                d_inputs, d_weights = group_gradients(inputs, upstream, weights, saved, group)
                pypto.assemble(d_inputs, [row, column], dx)
                pypto.assemble(d_weights, [core, column], shares)
        else:
            pypto.assemble(pypto.full([1, CFG.width], 0.0, FP32), [core, 0], shares)


def norm_backward(x, dy, gain, inv_rms, workspace, group_size=None):
    if len(x) > CFG.cores * CFG.max_rows_per_core:
        raise ValueError(f"too many rows: {len(x)}")
    dx = torch.zeros_like(x)
    backward_kernel(x, dy, gain[None], inv_rms, dx, workspace, group_size or CFG.width)
    return dx, workspace.sum(0)


class GroupedNorm:
    def __init__(self, gain, groups):
        self.gain = gain
        self.group_size = CFG.width // groups
        self.workspace = torch.zeros(CFG.cores, CFG.width)
        self.saved = None

    def forward(self, x):
        grouped = x.unflatten(1, (-1, self.group_size))
        inv_rms = (grouped.square().mean(-1, keepdim=True) + CFG.eps).rsqrt()
        self.saved = x, inv_rms.transpose(0, 1).reshape(-1, 1)
        return (grouped * inv_rms).flatten(1) * self.gain

    def backward(self, dy):
        x, inv_rms = self.saved
        return norm_backward(x, dy, self.gain, inv_rms, self.workspace, self.group_size)


def by_autograd(x, gain, dy, groups):
    x, gain = x.clone().requires_grad_(), gain.clone().requires_grad_()
    pieces = [F.rms_norm(piece, piece.shape[1:], eps=CFG.eps) for piece in x.chunk(groups, 1)]
    return torch.autograd.grad(torch.cat(pieces, 1) * gain, (x, gain), dy)


def main():
    torch.manual_seed(27)
    groups = 3
    gain = 1 + 0.2 * torch.randn(CFG.width)
    layer = GroupedNorm(gain, groups)
    for rows in (40, 13):
        x, dy = torch.randn(2, rows, CFG.width)
        layer.forward(x)
        dx, dgain = layer.backward(dy)
        want_dx, want_dgain = by_autograd(x, gain, dy, groups)
        torch.testing.assert_close(dx, want_dx, rtol=1e-4, atol=1e-4)
        torch.testing.assert_close(dgain, want_dgain, rtol=1e-4, atol=1e-4)


if __name__ == "__main__":
    main()
