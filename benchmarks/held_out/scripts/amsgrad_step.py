"""Fused AMSGrad step for mixed precision: unscales gradients, and skips steps that overflow."""

from dataclasses import dataclass

import pypto
import torch

FP32, INT32, DYN = pypto.DT_FP32, pypto.DT_INT32, pypto.DYNAMIC


@dataclass(frozen=True)
class AdamConfig:
    width: int = 48
    row_tile: int = 8
    lr: float = 0.05
    beta1: float = 0.9
    beta2: float = 0.8
    eps: float = 1e-8
    weight_decay: float = 0.01


CFG = AdamConfig()


def tile_of(tensor, row, rows):
    return pypto.view(tensor, [CFG.row_tile, CFG.width], [row, 0], valid_shape=[rows, CFG.width])


def blend(average, sample, beta):
    return average * beta + sample * (1.0 - beta)


def coefficient(table, index):
    return pypto.view(table, [1, CFG.width], [index, 0])


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def step_kernel(
    grad: pypto.Tensor([DYN, CFG.width], FP32),
    coefficients: pypto.Tensor([3, CFG.width], FP32),
    overflow: pypto.Tensor([1], INT32),
    param: pypto.Tensor([DYN, CFG.width], FP32),
    mean: pypto.Tensor([DYN, CFG.width], FP32),
    power: pypto.Tensor([DYN, CFG.width], FP32),
    peak_power: pypto.Tensor([DYN, CFG.width], FP32),
    param_out: pypto.Tensor([DYN, CFG.width], FP32),
    mean_out: pypto.Tensor([DYN, CFG.width], FP32),
    power_out: pypto.Tensor([DYN, CFG.width], FP32),
    peak_power_out: pypto.Tensor([DYN, CFG.width], FP32),
):
    pypto.set_vec_tile_shapes(CFG.row_tile, CFG.width)
    height = param.shape[0]
    for i in pypto.loop((height + CFG.row_tile - 1) // CFG.row_tile, name="rows", idx_name="i"):
        row = i * CFG.row_tile
        rows = (height - row).min(CFG.row_tile)
        if overflow[0] == 0:
            weights = tile_of(param, row, rows)
            unscaled = tile_of(grad, row, rows) / coefficient(coefficients, 0)
            g = unscaled + weights * CFG.weight_decay
            new_mean = blend(tile_of(mean, row, rows), g, CFG.beta1)
            new_power = blend(tile_of(power, row, rows), g * g, CFG.beta2)
            new_peak = pypto.maximum(tile_of(peak_power, row, rows), new_power)
            spread = pypto.sqrt(new_peak / coefficient(coefficients, 2)) + CFG.eps
            update = new_mean / spread * coefficient(coefficients, 1)
            pypto.assemble(weights - update, [row, 0], param_out)
            pypto.assemble(new_mean, [row, 0], mean_out)
            pypto.assemble(new_power, [row, 0], power_out)
            pypto.assemble(new_peak, [row, 0], peak_power_out)


class FusedAmsgrad:
    def __init__(self, param):
        self.param = param
        self.mean, self.power, self.peak_power = (torch.zeros_like(param) for _ in range(3))
        self.steps = 0

    def step(self, grad, grad_scale=None, found_inf=None):
        """`grad_scale` is None if the caller has unscaled already, for instance to clip."""
        overflow = torch.zeros(1, dtype=torch.int32)
        if found_inf is not None:
            overflow.fill_(int(found_inf))
        number = self.steps + 1
        step_size = CFG.lr / (1 - CFG.beta1**number)
        scalars = torch.tensor([grad_scale or 1.0, step_size, 1 - CFG.beta2**number])
        coefficients = scalars[:, None].repeat(1, CFG.width)
        state = self.param, self.mean, self.power, self.peak_power
        step_kernel(grad, coefficients, overflow, *state, *state)
        self.steps = number - int(overflow)


def golden(start, grads):
    param = torch.nn.Parameter(start.clone())
    optimizer = torch.optim.Adam(
        [param],
        CFG.lr,
        (CFG.beta1, CFG.beta2),
        CFG.eps,
        CFG.weight_decay,
        amsgrad=True,
        foreach=False,
    )
    for grad in grads:
        if grad.isfinite().all():
            param.grad = grad.clone()
            optimizer.step()
    return param.detach()


def main():
    torch.manual_seed(15)
    start = torch.randn(19, CFG.width)
    grads = [size * torch.randn_like(start) for size in (2.0, 1.0, 0.3, 1.0, 0.5)]
    grads[1][4, 7] = grads[3][17, 30] = float("inf")
    scales = [1024.0, 1024.0, None, None, 256.0]

    optimizer = FusedAmsgrad(start.clone())
    for grad, scale in zip(grads, scales, strict=True):
        optimizer.step(grad * (scale or 1.0), scale, found_inf=not grad.isfinite().all())

    torch.testing.assert_close(optimizer.param, golden(start, grads), rtol=1e-4, atol=1e-5)


if __name__ == "__main__":
    main()
