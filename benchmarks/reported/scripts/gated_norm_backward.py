"""Backward of a gated layer norm that feeds a linear layer, whose input it computes again."""

import pypto
import torch

ROWS, WIDTH, OUT, TILE = 24, 32, 16, 8
EPS = 1e-5


def row_mean(x):
    return pypto.sum(x, -1, True) / float(WIDTH)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def backward_kernel(
    x: pypto.Tensor([ROWS, WIDTH], pypto.DT_FP32),
    g: pypto.Tensor([ROWS, WIDTH], pypto.DT_FP32),
    gamma: pypto.Tensor([1, WIDTH], pypto.DT_FP32),
    dy: pypto.Tensor([ROWS, WIDTH], pypto.DT_FP32),
    dx: pypto.Tensor([ROWS, WIDTH], pypto.DT_FP32),
    dg: pypto.Tensor([ROWS, WIDTH], pypto.DT_FP32),
    y: pypto.Tensor([ROWS, WIDTH], pypto.DT_FP32),
):
    pypto.set_vec_tile_shapes(TILE, WIDTH)
    for i in pypto.loop(ROWS // TILE, name="rows", idx_name="i"):
        at = [i * TILE, 0]
        block = pypto.view(x, [TILE, WIDTH], at)
        z = pypto.view(g, [TILE, WIDTH], at)
        grad = pypto.view(dy, [TILE, WIDTH], at)
        centred = block - row_mean(block)
        rstd = pypto.rsqrt(row_mean(centred * centred) + EPS)
        unit = centred * rstd
        normed = unit * gamma
        sig = pypto.sigmoid(z)
        swish = z * sig
        pypto.assemble(normed * swish, at, y)
        pypto.assemble(grad * normed * (sig + swish - swish * sig), at, dg)
        d_unit = grad * swish * gamma
        drift = pypto.sum(d_unit, -1, True)
        stretch = pypto.sum(d_unit * unit, -1, True)
        pypto.assemble((d_unit - (unit * stretch + drift) / float(WIDTH)) * rstd, at, dx)


def backward(x, g, gamma, weight, d_out):
    dx, dg, y = (torch.zeros(ROWS, WIDTH) for _ in range(3))
    backward_kernel(x, g, gamma, d_out @ weight, dx, dg, y)
    return dx, dg, d_out.T @ y


def reference(x, g, gamma, weight, d_out):
    x, g, weight = (t.clone().requires_grad_() for t in (x, g, weight))
    y = torch.nn.functional.layer_norm(x, [WIDTH], gamma[0], eps=EPS) * torch.nn.functional.silu(g)
    return torch.autograd.grad(y @ weight.T, (x, g, weight), d_out)


def main():
    torch.manual_seed(12)
    x, g, gamma = torch.randn(ROWS, WIDTH), torch.randn(ROWS, WIDTH), torch.rand(1, WIDTH) + 0.5
    weight, d_out = torch.randn(OUT, WIDTH) * 0.2, torch.randn(ROWS, OUT)

    dx, dg, d_weight = backward(x, g, gamma, weight, d_out)

    want_dx, want_dg, want_d_weight = reference(x, g, gamma, weight, d_out)
    torch.testing.assert_close(dx, want_dx, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(dg, want_dg, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(d_weight, want_d_weight, rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    main()
