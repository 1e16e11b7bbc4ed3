"""Softmax over rows too wide for one tile, forward and backward, on a fixed number of cores."""

from dataclasses import dataclass

import pypto
import torch

FP32, DYN = pypto.DT_FP32, pypto.DYNAMIC
NEG_INF = float("-inf")


@dataclass(frozen=True)
class SoftmaxConfig:
    width: int = 192
    block: int = 64
    cores: int = 4


CFG = SoftmaxConfig()
COLUMNS = range(0, CFG.width, CFG.block)


def block_of(source, row, column):
    return pypto.view(source, [1, CFG.block], [row, column])


def absorb(peaks, sums, block):
    """One step of the running maximum and the running sum, lane by lane."""
    raised = pypto.maximum(peaks, block)
    grown = sums * pypto.exp(peaks - raised) + pypto.exp(block - raised)
    return raised, pypto.where(pypto.eq(raised, NEG_INF), sums, grown)


def row_statistics(x, row):
    peaks = pypto.full([1, CFG.block], NEG_INF, FP32)
    sums = pypto.full([1, CFG.block], 0.0, FP32)
    for column in COLUMNS:
        peaks, sums = absorb(peaks, sums, block_of(x, row, column))
    peak = pypto.amax(peaks, -1, True)
    return peak, pypto.sum(sums * pypto.exp(peaks - peak), -1, True)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def forward_kernel(
    x: pypto.Tensor([DYN, CFG.width], FP32),
    y: pypto.Tensor([DYN, CFG.width], FP32),
):
    pypto.set_vec_tile_shapes(1, CFG.block)
    for row in pypto.loop(x.shape[0], name="rows", idx_name="row"):
        peak, total = row_statistics(x, row)
        for column in COLUMNS:
            pypto.assemble(pypto.exp(block_of(x, row, column) - peak) / total, [row, column], y)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def backward_kernel(
    y: pypto.Tensor([DYN, CFG.width], FP32),
    dy: pypto.Tensor([DYN, CFG.width], FP32),
    dx: pypto.Tensor([DYN, CFG.width], FP32),
):
    pypto.set_vec_tile_shapes(1, CFG.block)
    rows = y.shape[0]
    for core in pypto.loop(CFG.cores, name="cores", idx_name="core"):
        inner = pypto.tensor([1, 1], FP32, "inner")
        for turn in pypto.loop(
            (rows - core + CFG.cores - 1) // CFG.cores, name="turns", idx_name="turn"
        ):
            row = core + turn * CFG.cores
            inner[:] = pypto.full([1, 1], 0.0, FP32)
            # The row's inner product of y and dy, which every column's gradient needs.
            for b in pypto.loop(len(COLUMNS), name="reduce", idx_name="b"):
                products = block_of(y, row, b * CFG.block) * block_of(dy, row, b * CFG.block)
                inner[:] = inner + pypto.sum(products, -1, True)
            for c in pypto.loop(len(COLUMNS), name="store", idx_name="c"):
                column = c * CFG.block
                centred = block_of(dy, row, column) - inner
                pypto.assemble(block_of(y, row, column) * centred, [row, column], dx)


class WideSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = torch.zeros_like(x)
        forward_kernel(x.detach().view(-1, CFG.width), y.view(-1, CFG.width))
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, dy):
        (y,) = ctx.saved_tensors
        dx = torch.zeros_like(dy)
        flat = [value.detach().reshape(-1, CFG.width) for value in (y, dy, dx)]
        backward_kernel(*flat)
        return dx


def with_gradient(function, x, dy):
    leaf = x.clone().requires_grad_()
    y = function(leaf)
    y.backward(dy)
    return y.detach(), leaf.grad


def main():
    torch.manual_seed(105)
    x, dy = 2 * torch.randn(2, 2, 5, CFG.width)
    x[1, :, :20] = NEG_INF  # The second sequence is padded on the left.

    y, dx = with_gradient(WideSoftmax.apply, x, dy)
    want_y, want_dx = with_gradient(lambda logits: logits.softmax(-1), x, dy)

    torch.testing.assert_close(y, want_y, rtol=1e-4, atol=1e-6)
    torch.testing.assert_close(dx, want_dx, rtol=1e-4, atol=1e-6)


if __name__ == "__main__":
    main()
