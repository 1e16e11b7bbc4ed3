"""A linear layer in int8, with a calibrated scale and zero point for its activations."""

from dataclasses import dataclass

import pypto
import torch
import torch.nn.functional as F

FP32, FP16, DYN = pypto.DT_FP32, pypto.DT_FP16, pypto.DYNAMIC
INT8, INT32 = pypto.DT_INT8, pypto.DT_INT32


@dataclass(frozen=True)
class LinearConfig:
    inputs: int = 128
    outputs: int = 64
    row_tile: int = 16
    column_tile: int = 32


CFG = LinearConfig()


@dataclass(frozen=True)
class Checkpoint:
    weight: torch.Tensor
    weight_scale: torch.Tensor
    bias: torch.Tensor
    """In int32, in units of the product of the two scales."""
    input_scale: float
    input_zero: int


def quantise(x, scale, zero):
    steps = pypto.round(pypto.cast(x, FP32) / scale) + float(zero)
    return pypto.cast(pypto.cast(pypto.clip(steps, -128.0, 127.0), FP16), INT8)


def columns_of(vector, column):
    return pypto.view(vector, [1, CFG.column_tile], [0, column])


def epilogue(acc, correction, bias, step):
    centred = pypto.cast(acc - correction, FP32)
    offset = pypto.cast(bias, FP32)
    return pypto.cast((centred + offset) * step, FP16)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def linear_kernel(
    x: pypto.Tensor([DYN, CFG.inputs], FP16),
    weight: pypto.Tensor([CFG.outputs, CFG.inputs], INT8),
    weight_scale: pypto.Tensor([1, CFG.outputs], FP32),
    correction: pypto.Tensor([1, CFG.outputs], INT32),
    bias: pypto.Tensor([1, CFG.outputs], INT32),
    y: pypto.Tensor([DYN, CFG.outputs], FP16),
    input_scale: float,
    input_zero: int,
):
    pypto.set_cube_tile_shapes([16, 16], [64, 64], [32, 32])
    pypto.set_vec_tile_shapes(CFG.row_tile, CFG.inputs)
    tokens = x.shape[0]
    for i in pypto.loop((tokens + CFG.row_tile - 1) // CFG.row_tile, name="rows", idx_name="i"):
        row = i * CFG.row_tile
        rows = (tokens - row).min(CFG.row_tile)
        tile = pypto.view(x, [CFG.row_tile, CFG.inputs], [row, 0], valid_shape=[rows, CFG.inputs])
        levels = quantise(tile, input_scale, input_zero)
        for column in range(0, CFG.outputs, CFG.column_tile):
            panel = pypto.view(weight, [CFG.column_tile, CFG.inputs], [column, 0])
            acc = pypto.matmul(levels, panel, INT32, b_trans=True)
            step = columns_of(weight_scale, column) * input_scale
            result = epilogue(acc, columns_of(correction, column), columns_of(bias, column), step)
            pypto.assemble(result, [row, column], y)


class Int8Linear:
    def __init__(self, checkpoint):
        self.stored = checkpoint
        weight_sums = checkpoint.weight.sum(1, dtype=torch.int32)
        self.correction = checkpoint.input_zero * weight_sums

    def __call__(self, x):
        stored = self.stored
        y = x.new_zeros(len(x), CFG.outputs)
        linear_kernel(
            x,
            stored.weight,
            stored.weight_scale[None],
            self.correction[None],
            stored.bias[None],
            y,
            stored.input_scale,
            stored.input_zero,
        )
        return y


def calibrate(weight, bias, sample):
    low, high = sample.min().item(), sample.max().item()
    input_scale = 2.0 ** torch.tensor((high - low) / 255).log2().ceil().item()
    weight_scale = weight.abs().amax(1) / 127
    return Checkpoint(
        weight=(weight / weight_scale[:, None]).round().to(torch.int8),
        weight_scale=weight_scale,
        bias=(bias / weight_scale / input_scale).round().int(),
        input_scale=input_scale,
        input_zero=-128 - round(low / input_scale),
    )


def golden(x, stored):
    seen = torch.fake_quantize_per_tensor_affine(
        x.float(), stored.input_scale, stored.input_zero, -128, 127
    )
    weight = stored.weight * stored.weight_scale[:, None]
    return F.linear(seen, weight, stored.bias * stored.weight_scale * stored.input_scale)


def main():
    torch.manual_seed(113)
    x = F.gelu(1.5 * torch.randn(37, CFG.inputs)).half()
    weight, bias = 0.1 * torch.randn(CFG.outputs, CFG.inputs), 0.3 * torch.randn(CFG.outputs)
    stored = calibrate(weight, bias, x)

    y = Int8Linear(stored)(x)

    torch.testing.assert_close(y.float(), golden(x, stored), rtol=2e-3, atol=2e-3)


if __name__ == "__main__":
    main()
