"""An int8 linear layer whose activations have a static scale and zero point."""

from dataclasses import dataclass

import pypto
import torch

FP32, INT32, INT8, DYN = pypto.DT_FP32, pypto.DT_INT32, pypto.DT_INT8, pypto.DYNAMIC


@dataclass(frozen=True)
class LinearConfig:
    inputs: int = 64
    outputs: int = 32
    tile: int = 16
    scale: float = 0.03125
    zero_point: int = -90


CFG = LinearConfig()


def saturate(levels):
    return pypto.minimum(pypto.maximum(levels, -128.0), 127.0)


def quantize(x):
    steps = pypto.cast(pypto.cast(x / CFG.scale, INT32, pypto.CastMode.CAST_RINT), FP32)
    levels = saturate(steps + float(CFG.zero_point))
    return pypto.cast(pypto.cast(levels, pypto.DT_FP16), INT8)


def dequantize(acc, correction, bias, weight_scale):
    centred = pypto.cast(acc, FP32) - pypto.cast(correction, FP32)
    step = weight_scale * CFG.scale
    return (centred + pypto.cast(bias, FP32)) * step


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def linear_kernel(
    x: pypto.Tensor([DYN, CFG.inputs], FP32),
    weight: pypto.Tensor([CFG.inputs, CFG.outputs], INT8),
    weight_scale: pypto.Tensor([1, CFG.outputs], FP32),
    correction: pypto.Tensor([1, CFG.outputs], INT32),
    bias: pypto.Tensor([1, CFG.outputs], INT32),
    out: pypto.Tensor([DYN, CFG.outputs], FP32),
):
    pypto.set_cube_tile_shapes([16, 16], [32, 32], [32, 32])
    pypto.set_vec_tile_shapes(CFG.tile, CFG.inputs)
    tokens = x.shape[0]
    for i in pypto.loop((tokens + CFG.tile - 1) // CFG.tile, name="tokens", idx_name="i"):
        row = i * CFG.tile
        rows = (tokens - row).min(CFG.tile)
        tile = pypto.view(x, [CFG.tile, CFG.inputs], [row, 0], valid_shape=[rows, CFG.inputs])
        acc = pypto.matmul(quantize(tile), weight, INT32)
        pypto.assemble(dequantize(acc, correction, bias, weight_scale), [row, 0], out)


class QuantizedLinear:
    def __init__(self, weight, weight_scale, bias):
        self.weight = weight.T.contiguous()
        self.weight_scale, self.bias = weight_scale[None], bias[None]
        column_sums = self.weight.sum(0, keepdim=True, dtype=torch.int32)
        self.correction = column_sums * CFG.zero_point

    def __call__(self, x):
        out = x.new_zeros(len(x), CFG.outputs)
        linear_kernel(x, self.weight, self.weight_scale, self.correction, self.bias, out)
        return out


def reference(activations, codes, channel_scale, bias_codes):
    seen = torch.fake_quantize_per_tensor_affine(activations, CFG.scale, CFG.zero_point, -128, 127)
    matrix = codes.float() * channel_scale[:, None]
    return torch.nn.functional.linear(seen, matrix, bias_codes * channel_scale * CFG.scale)


def main():
    torch.manual_seed(14)
    x = torch.nn.functional.gelu(2.0 * torch.randn(37, CFG.inputs))
    weight = torch.randint(-127, 128, (CFG.outputs, CFG.inputs), dtype=torch.int8)
    weight_scale = 0.002 + 0.002 * torch.rand(CFG.outputs)
    bias = torch.randint(-4000, 4000, (CFG.outputs,), dtype=torch.int32)

    got = QuantizedLinear(weight, weight_scale, bias)(x)

    torch.testing.assert_close(got, reference(x, weight, weight_scale, bias), rtol=1e-3, atol=1e-3)


if __name__ == "__main__":
    main()
