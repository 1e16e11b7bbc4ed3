"""beta * addend + alpha * x @ w, for 4-bit weights with a scale and a zero point per group."""

from dataclasses import dataclass

import pypto
import torch

FP32, FP16, INT16, DYN = pypto.DT_FP32, pypto.DT_FP16, pypto.DT_INT16, pypto.DYNAMIC


@dataclass(frozen=True)
class MatmulConfig:
    depth: int = 96
    columns: int = 64
    group: int = 32
    tile: int = 16


CFG = MatmulConfig()
GROUPS, PAIRS = CFG.depth // CFG.group, CFG.columns // 2


def unpack(packed):
    """The low nibbles are the left half of the columns, and the high ones the right half."""
    low = pypto.bitwise_and(packed, 15)
    high = pypto.bitwise_and(pypto.bitwise_right_shift(packed, 4), 15)
    return pypto.concat([pypto.cast(low, FP32), pypto.cast(high, FP32)], -1)


def group_weights(codes, zeros, scales, group):
    levels = unpack(pypto.view(codes, [CFG.group, PAIRS], [group * CFG.group, 0]))
    stored = unpack(pypto.view(zeros, [1, PAIRS], [group, 0]))
    zero = pypto.fmod(stored + 1.0, 16.0)
    scale = pypto.view(scales, [1, CFG.columns], [group, 0])
    return pypto.cast((levels - zero) * scale, FP16)


def rows_of(source, row, rows, column, width):
    return pypto.view(source, [CFG.tile, width], [row, column], valid_shape=[rows, width])


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def addmm_kernel(
    addend: pypto.Tensor([DYN, CFG.columns], FP16),
    x: pypto.Tensor([DYN, CFG.depth], FP16),
    codes: pypto.Tensor([CFG.depth, PAIRS], INT16),
    zeros: pypto.Tensor([GROUPS, PAIRS], INT16),
    scales: pypto.Tensor([GROUPS, CFG.columns], FP32),
    out: pypto.Tensor([DYN, CFG.columns], FP16),
    alpha: float,
    beta: float,
):
    pypto.set_cube_tile_shapes([16, 16], [32, 32], [32, 32])
    pypto.set_vec_tile_shapes(CFG.tile, CFG.columns)
    tokens = x.shape[0]
    for i in pypto.loop((tokens + CFG.tile - 1) // CFG.tile, name="rows", idx_name="i"):
        row = i * CFG.tile
        rows = (tokens - row).min(CFG.tile)
        acc = pypto.full([CFG.tile, CFG.columns], 0.0, FP32, valid_shape=[rows, CFG.columns])
        for group in range(GROUPS):
            part = rows_of(x, row, rows, group * CFG.group, CFG.group)
            acc = acc + pypto.matmul(part, group_weights(codes, zeros, scales, group), FP32)
        extra = rows_of(addend, row, rows, 0, CFG.columns)
        result = acc * alpha + pypto.cast(extra, FP32) * beta
        pypto.assemble(pypto.cast(result, FP16), [row, 0], out)


def pack(values):
    left, right = (values.to(torch.int16) & 15).chunk(2, -1)
    return left | (right << 4)


def int4_addmm(addend, x, levels, zero_points, scales, alpha=1.0, beta=1.0):
    out = x.new_zeros(len(x), CFG.columns)
    addend = addend.expand_as(out).contiguous()
    stored_zeros = pack(zero_points - 1)  # The format keeps each zero point less one.
    addmm_kernel(addend, x, pack(levels), stored_zeros, scales, out, alpha, beta)
    return out


def quantise(weight):
    groups = weight.view(GROUPS, CFG.group, CFG.columns)
    low, high = groups.amin(1).clamp(max=0), groups.amax(1).clamp(min=0)
    scales = (high - low) / 15
    zero_points = (-low / scales).round()
    levels = ((groups / scales[:, None]).round() + zero_points[:, None]).clamp(0, 15)
    return levels.flatten(0, 1).long(), zero_points.long(), scales


def golden(addend, x, levels, zero_points, scales, alpha, beta):
    group_of = torch.arange(CFG.depth) // CFG.group
    weight = (levels - zero_points[group_of]) * scales[group_of]
    return torch.addmm(addend.float(), x.float(), weight, alpha=alpha, beta=beta)


def main():
    torch.manual_seed(114)
    tokens = 26
    x, addend = torch.randn(tokens, CFG.depth).half(), torch.randn(tokens, CFG.columns).half()
    # Some groups lie wholly on one side of zero.
    centres = 0.1 * torch.randn(GROUPS, CFG.columns).repeat_interleave(CFG.group, 0)
    weight = centres + 0.07 * torch.randn(CFG.depth, CFG.columns)
    arguments = addend, x, *quantise(weight), 0.75, 0.5

    out = int4_addmm(*arguments)

    torch.testing.assert_close(out.float(), golden(*arguments), rtol=4e-3, atol=4e-3)


if __name__ == "__main__":
    main()
