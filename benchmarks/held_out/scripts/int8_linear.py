"""Linear layer with int8 weights, scaled per group of input features or per output channel."""

from dataclasses import dataclass

import pypto
import torch
import torch.nn.functional as F

FP32, FP16, DYN = pypto.DT_FP32, pypto.DT_FP16, pypto.DYNAMIC
PER_CHANNEL = -1


@dataclass(frozen=True)
class LinearConfig:
    outputs: int = 48
    row_tile: int = 16
    depth_tile: int = 64


CFG = LinearConfig()


@dataclass
class QuantizedWeight:
    codes: torch.Tensor
    scales: torch.Tensor
    zeros: torch.Tensor
    group_size: int

    @classmethod
    def of(cls, weight, group_size):
        groups = weight[None] if group_size < 0 else weight.unflatten(0, (-1, group_size))
        low, high = groups.aminmax(dim=1, keepdim=True)
        scales = ((high - low) / 250).half()
        zeros = (-(high + low) / 2 / scales).round()
        codes = (groups / scales + zeros).round().flatten(0, 1).to(torch.int8)
        return cls(codes, scales[:, 0], zeros[:, 0].half(), group_size)

    def dense(self):
        codes = self.codes.float().unflatten(0, (len(self.scales), -1))
        return ((codes - self.zeros[:, None]) * self.scales[:, None]).flatten(0, 1)


def weight_tile(codes, scales, zeros, offset, depth_tile, group):
    raw = pypto.cast(pypto.view(codes, [depth_tile, CFG.outputs], [offset, 0]), FP16)
    index = offset // group
    zero = pypto.view(zeros, [1, CFG.outputs], [index, 0])
    return (raw - zero) * pypto.view(scales, [1, CFG.outputs], [index, 0])


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def linear_kernel(
    x: pypto.Tensor([DYN, DYN], FP16),
    codes: pypto.Tensor([DYN, CFG.outputs], pypto.DT_INT8),
    scales: pypto.Tensor([DYN, CFG.outputs], FP16),
    zeros: pypto.Tensor([DYN, CFG.outputs], FP16),
    bias: pypto.Tensor([1, CFG.outputs], FP32),
    out: pypto.Tensor([DYN, CFG.outputs], FP16),
    depth_tile: int,
    group: int,
):
    pypto.set_cube_tile_shapes([16, 16], [32, 32], [48, 48])
    pypto.set_vec_tile_shapes(CFG.row_tile, CFG.outputs)
    tokens = x.shape[0]
    for i in pypto.loop((tokens + CFG.row_tile - 1) // CFG.row_tile, name="rows", idx_name="i"):
        row = i * CFG.row_tile
        rows = (tokens - row).min(CFG.row_tile)
        valid = [rows, depth_tile]
        acc = pypto.tensor([CFG.row_tile, CFG.outputs], FP32, "acc")
        for k in pypto.loop(codes.shape[0] // depth_tile, name="depth", idx_name="k"):
            offset = k * depth_tile
            inputs = pypto.view(x, [CFG.row_tile, depth_tile], [row, offset], valid_shape=valid)
            weights = weight_tile(codes, scales, zeros, offset, depth_tile, group)
            product = pypto.matmul(inputs, weights, FP32)
            if pypto.is_loop_begin(k):
                acc[:] = product + bias
            else:
                acc[:] = acc + product
            if pypto.is_loop_end(k):
                done = pypto.view(acc, acc.shape, [0, 0], valid_shape=[rows, CFG.outputs])
                pypto.assemble(pypto.cast(done, FP16), [row, 0], out)


def int8_linear(x, weight, bias):
    depth = x.shape[1]
    if depth % CFG.depth_tile:
        raise ValueError(f"unsupported depth {depth}")
    depth_tile = CFG.depth_tile
    if 0 < weight.group_size < depth_tile:
        depth_tile = weight.group_size
    group = depth if weight.group_size == PER_CHANNEL else weight.group_size
    out = x.new_zeros(len(x), CFG.outputs)
    linear_kernel(x, weight.codes, weight.scales, weight.zeros, bias[None], out, depth_tile, group)
    return out


def main():
    torch.manual_seed(38)
    tokens, depth = 21, 256
    x, bias = torch.randn(tokens, depth).half(), torch.randn(CFG.outputs)
    for group_size in (128, 32, PER_CHANNEL):
        weight = QuantizedWeight.of(torch.randn(depth, CFG.outputs) / depth**0.5, group_size)
        out = int8_linear(x, weight, bias)
        want = F.linear(x.float(), weight.dense().T, bias)
        torch.testing.assert_close(out.float(), want, rtol=5e-3, atol=5e-3)


if __name__ == "__main__":
    main()
