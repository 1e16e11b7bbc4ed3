"""Kernels that PyPTO 0.2.0 cannot build. They are tested as stored programs.

A case gives the kernel, its arguments, and the expected values by the argument's position.
"""

import pypto as p
import torch
import torch.nn.functional as nn

from support.engines import jit
from support.op_cases import normal, whole

CASES = {"910B": {}, "950": {}}
FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def on(*chips):
    def register(function):
        for chip in chips:
            CASES[chip][f"{function.__name__}_on_{chip}"] = function

    return register


def _conv_tiles():
    p.set_conv_tile_shapes(
        p.pypto_impl.TileL1Info(
            tileHin=1,
            tileHout=1,
            tileWin=16,
            tileWout=16,
            tileCinFmap=8,
            tileCinWeight=8,
            tileN=16,
            tileBatch=1,
        ),
        p.pypto_impl.TileL0Info(tileH=1, tileW=16, tileK=8, tileN=16),
    )


@on("910B")
def branches_set_bounds_and_offsets():
    @jit
    def kernel(x: p.Tensor([p.DYN, 8], p.DT_FP32), out: p.Tensor([p.DYN, 8], p.DT_FP32)):
        p.set_vec_tile_shapes(8, 8)
        for i in p.loop(3):
            if i == 0:
                count, shift = 1, 3
            elif i == 1:
                count, shift = 2, 0
            else:
                count, shift = 6 // i, 1
            for j in p.loop(count):
                p.assemble(p.view(x, [1, 8], [j + shift, 0]) * 2.0, [i * 3 + j, 0], out)

    x, out = normal(9, 8), torch.zeros(9, 8)
    expected = out.index_copy(0, torch.tensor([0, 3, 4, 6, 7, 8]), x[[3, 0, 1, 1, 2, 3]] * 2)
    return kernel, [x, out], {1: expected}


@on("910B")
def nz_arguments_are_padded_with_zeros():
    nz = {"dtype": p.DT_FP16, "format": p.TileOpFormat.TILEOP_NZ}

    @jit
    def kernel(a: p.Tensor([p.DYN, p.STATIC], **nz), b: p.Tensor([], **nz), out: p.Tensor()):
        p.set_cube_tile_shapes([16, 16], [32, 32], [32, 32])
        for i in p.loop(a.shape[0] // 16):
            p.assemble(p.matmul(a[i * 16 : i * 16 + 16, :], b, p.DT_FP32), [i * 16, 0], out)

    a, b = normal(20, 30).half(), normal(30, 17).half()
    return kernel, [a, b, torch.ones(32, 32)], {2: nn.pad(a.float() @ b.float(), (0, 15, 0, 12))}


@on("910B", "950")
def conv1d_with_groups_bias_and_relu():
    @jit
    def kernel(x: p.Tensor(), weights: p.Tensor(), bias: p.Tensor(), out: p.Tensor()):
        _conv_tiles()
        p.set_vec_tile_shapes(16, 16, 16)
        more = {"bias_tensor": bias, "relu_type": p.pypto_impl.ConvReLuType.RELU}
        out[:] = p.conv(x, weights, p.DT_FP32, [2], [2, 1], [2], groups=2, extend_params=more)

    x, weights, bias = normal(1, 16, 32), normal(16, 8, 3), normal(16)
    expected = nn.conv1d(nn.pad(x, (2, 1)), weights, bias, 2, 0, 2, groups=2).relu()
    return kernel, [x, weights, bias, torch.zeros_like(expected)], {3: expected}


@on("910B", "950")
def conv3d_with_other_steps_on_each_axis():
    @jit
    def kernel(x: p.Tensor(), weights: p.Tensor(), out: p.Tensor()):
        _conv_tiles()
        p.set_vec_tile_shapes(1, 16, 1, 1, 16)
        out[:] = p.conv(
            x, weights, p.DT_FP32, [3, 2, 1], [1, 0, 0, 1, 1, 1], [1, 1, 2], extend_params={}
        )

    x, weights = normal(1, 2, 4, 5, 16), normal(16, 2, 2, 2, 2)
    expected = nn.conv3d(nn.pad(x, (1, 1, 0, 1, 1, 0)), weights, None, (3, 2, 1), 0, (1, 1, 2))
    return kernel, [x, weights, torch.zeros_like(expected)], {2: expected}


@on("950")
def uniform_follows_philox():
    @jit
    def kernel(wide: p.Tensor(), narrow: p.Tensor()):
        p.set_vec_tile_shapes(4)
        wide[:] = p.uniform([4], [0], [0, 0], [1], p.DT_FP32)
        narrow[:] = p.uniform([4], [0], [0, 0], [1], p.DT_FP16)

    # What Philox 4x32-10 gives for a key and a counter of zero.
    words = torch.tensor([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])
    expected = {0: words % 2**23 / 2**23, 1: words % 2**10 / 2**10}
    return kernel, [torch.zeros(4), torch.zeros(4).half()], expected


@on("950")
def quant_mx_along_each_axis():
    fp8, fp4, power = p.DT_FP8E4M3, p.DT_FP4_E2M1X2, p.DT_FP8E8M0

    @jit
    def kernel(
        x: p.Tensor(),
        rows: p.Tensor([], fp8),
        row_scales: p.Tensor([], power),
        columns: p.Tensor([], fp4),
        column_scales: p.Tensor([], power),
    ):
        p.set_vec_tile_shapes(64, 128)
        rows[:], row_scales[:] = p.quant_mx(x, fp8, p.ROUND_DOWN, -1)
        columns[:], column_scales[:] = p.quant_mx(x, fp4, p.ROUND_UP, -2)

    # Each block of 32 x 32 has the values of fp4 times a power of its own, and 6 in every line.
    codes = whole(0, 16, 64, 128).masked_fill(torch.eye(32).repeat(2, 4).bool(), 7)
    powers = 2.0 ** torch.arange(-4, 4).reshape(2, 4)
    by_row, by_column = powers.repeat_interleave(32, 0), powers.repeat_interleave(32, 1)
    x = FP4[codes] * by_row.repeat_interleave(32, 1)
    expected = {
        1: FP4[codes] * 64,
        2: by_row.reshape(64, 2, 2) / 64,
        3: nn.pad(FP4[codes].flatten(), (0, x.numel())).reshape(64, 256),
        4: by_column.T[None],
    }
    outputs = [
        torch.zeros(64, 128, dtype=torch.float8_e4m3fn),
        torch.zeros(64, 2, 2, dtype=torch.float8_e8m0fnu),
        torch.zeros(64, 128, dtype=torch.uint8),
        torch.zeros(1, 128, 2, dtype=torch.float8_e8m0fnu),
    ]
    return kernel, [x.half(), *outputs], expected


@on("950")
def fp4_comes_with_two_elements_to_a_byte():
    @jit
    def kernel(
        a: p.Tensor([], p.DT_FP4_E2M1),
        b: p.Tensor([], p.DT_FP4_E2M1),
        scales: p.Tensor([], p.DT_FP8E8M0),
        out: p.Tensor(),
    ):
        p.set_cube_tile_shapes([64, 64], [64, 64], [64, 64])
        out[:] = p.scaled_mm(a, b, p.DT_FP32, scales, scales, b_trans=True, scale_b_trans=True)

    a, b = whole(0, 16, 2, 16, 64)
    packed = [(codes[:, ::2] | codes[:, 1::2] << 4).byte() for codes in (a, b)]
    scales = torch.ones(16, 1, 2).to(torch.float8_e8m0fnu)
    expected = {0: FP4[a], 1: FP4[b], 2: scales.float(), 3: FP4[a] @ FP4[b].T}
    return kernel, [*packed, scales, torch.zeros(16, 16)], expected
