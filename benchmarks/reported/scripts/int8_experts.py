"""The fused gate and up projection of int8 experts, with a bias and SwiGLU."""

import pypto
import torch

EXPERTS, CAPACITY, HIDDEN, INNER = 3, 16, 64, 32
ROWS = EXPERTS * CAPACITY


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def experts_kernel(
    x: pypto.Tensor([ROWS, HIDDEN], pypto.DT_INT8),
    x_scale: pypto.Tensor([ROWS, 1], pypto.DT_FP32),
    w: pypto.Tensor([EXPERTS * HIDDEN, 2 * INNER], pypto.DT_INT8),
    w_scale: pypto.Tensor([EXPERTS, 2 * INNER], pypto.DT_FP32),
    bias: pypto.Tensor([EXPERTS, 2 * INNER], pypto.DT_FP32),
    out: pypto.Tensor([ROWS, INNER], pypto.DT_FP32),
):
    pypto.set_cube_tile_shapes([16, 16], [64, 64], [32, 32])
    pypto.set_vec_tile_shapes(CAPACITY, 2 * INNER)
    for e in pypto.loop(EXPERTS, name="experts", idx_name="e"):
        tokens = pypto.view(x, [CAPACITY, HIDDEN], [e * CAPACITY, 0])
        weight = pypto.view(w, [HIDDEN, 2 * INNER], [e * HIDDEN, 0])
        per_token = pypto.view(x_scale, [CAPACITY, 1], [e * CAPACITY, 0])
        per_column = pypto.view(w_scale, [1, 2 * INNER], [e, 0])
        acc = pypto.cast(pypto.matmul(tokens, weight, pypto.DT_INT32), pypto.DT_FP32)
        acc = acc * per_token * per_column
        acc = acc + pypto.view(bias, [1, 2 * INNER], [e, 0])
        gate = pypto.view(acc, [CAPACITY, INNER], [0, 0])
        up = pypto.view(acc, [CAPACITY, INNER], [0, INNER])
        pypto.assemble(gate * pypto.sigmoid(gate) * up, [e * CAPACITY, 0], out)


def quantize(x, dims):
    scale = x.abs().amax(dims, keepdim=True) / 127
    return (x / scale).round().to(torch.int8), scale


def fuse(gate, gate_scale, up, up_scale):
    codes = torch.cat([gate, up], dim=2).view(-1, 2 * INNER)
    scales = torch.cat([gate_scale, up_scale], dim=2)
    return codes, scales.view(EXPERTS, 2).repeat_interleave(INNER, dim=1)


def reference(x, w_gate, w_up, bias):
    gate = x @ w_gate + bias[:, None, :INNER]
    return torch.nn.functional.silu(gate) * (x @ w_up + bias[:, None, INNER:])


def main():
    torch.manual_seed(6)
    x, x_scale = quantize(torch.randn(EXPERTS, CAPACITY, HIDDEN), (2,))
    gate, gate_scale = quantize(torch.randn(EXPERTS, HIDDEN, INNER) * 0.10, (1, 2))
    up, up_scale = quantize(torch.randn(EXPERTS, HIDDEN, INNER) * 0.12, (1, 2))
    bias = torch.randn(EXPERTS, 2 * INNER) * 0.3

    w, w_scale = fuse(gate, gate_scale, up, up_scale)
    out = torch.zeros(ROWS, INNER)
    experts_kernel(x.view(ROWS, HIDDEN), x_scale.view(ROWS, 1), w, w_scale, bias, out)

    want = reference(x * x_scale, gate * gate_scale, up * up_scale, bias)
    torch.testing.assert_close(out.view_as(want), want, rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    main()
