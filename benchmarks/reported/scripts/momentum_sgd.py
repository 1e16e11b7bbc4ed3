"""SGD with momentum on a flat bucket of weights, with loss scaling and a bf16 model copy."""

from dataclasses import dataclass

import pypto
import torch

FP32, BF16, DYN = pypto.DT_FP32, pypto.DT_BF16, pypto.DYNAMIC


@dataclass(frozen=True)
class SgdConfig:
    width: int = 64
    tile: int = 8
    lr: float = 0.05
    momentum: float = 0.9
    dampening: float = 0.1
    weight_decay: float = 0.02
    nesterov: bool = False
    loss_scale: float = 128.0


CFG = SgdConfig()


def load(source, row, rows):
    return pypto.view(source, [CFG.tile, CFG.width], [row, 0], valid_shape=[rows, CFG.width])


def direction(grad, velocity):
    if CFG.nesterov:
        return grad + velocity * CFG.momentum
    return velocity


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def sgd_kernel(
    master: pypto.Tensor([DYN, CFG.width], FP32),
    scaled_grad: pypto.Tensor([DYN, CFG.width], BF16),
    buffer: pypto.Tensor([DYN, CFG.width], FP32),
    steps_done: pypto.Tensor([1], pypto.DT_INT32),
    new_master: pypto.Tensor([DYN, CFG.width], FP32),
    new_buffer: pypto.Tensor([DYN, CFG.width], FP32),
    model: pypto.Tensor([DYN, CFG.width], BF16),
):
    pypto.set_vec_tile_shapes(CFG.tile, CFG.width)
    total = master.shape[0]
    for i in pypto.loop((total + CFG.tile - 1) // CFG.tile, name="rows", idx_name="i"):
        row = i * CFG.tile
        rows = (total - row).min(CFG.tile)
        weight = load(master, row, rows)
        unscaled = pypto.cast(load(scaled_grad, row, rows), FP32) * (1.0 / CFG.loss_scale)
        grad = unscaled + weight * CFG.weight_decay
        velocity = pypto.tensor([CFG.tile, CFG.width], FP32, "velocity")
        if steps_done[0] == 0:
            velocity[:] = pypto.clone(grad)
        else:
            velocity[:] = load(buffer, row, rows) * CFG.momentum + grad * (1.0 - CFG.dampening)
        pypto.assemble(velocity, [row, 0], new_buffer)
        updated = weight - direction(grad, velocity) * CFG.lr
        pypto.assemble(updated, [row, 0], new_master)
        pypto.assemble(pypto.cast(updated, BF16), [row, 0], model)


class FusedSgd:
    def __init__(self, weights):
        self.master = weights.clone()
        self.buffer = torch.zeros_like(weights)
        self.model = weights.bfloat16()
        self.steps = 0

    def step(self, scaled_grad):
        master, buffer = torch.empty_like(self.master), torch.empty_like(self.buffer)
        steps = torch.tensor([self.steps], dtype=torch.int32)
        sgd_kernel(self.master, scaled_grad, self.buffer, steps, master, buffer, self.model)
        self.master, self.buffer = master, buffer
        self.steps += 1


def reference(weights, scaled_grads):
    param = torch.nn.Parameter(weights.clone())
    optimizer = torch.optim.SGD(
        [param], CFG.lr, CFG.momentum, CFG.dampening, CFG.weight_decay, CFG.nesterov
    )
    for scaled in scaled_grads:
        param.grad = scaled.float() / CFG.loss_scale
        optimizer.step()
    return param.detach(), optimizer.state[param]["momentum_buffer"]


def main():
    torch.manual_seed(31)
    weights = torch.randn(21, CFG.width)
    scaled_grads = (0.3 * CFG.loss_scale * torch.randn(3, *weights.shape)).bfloat16()

    optimizer = FusedSgd(weights)
    for scaled in scaled_grads:
        optimizer.step(scaled)
    want_weights, want_buffer = reference(weights, scaled_grads)

    torch.testing.assert_close(optimizer.master, want_weights, rtol=1e-5, atol=1e-6)
    torch.testing.assert_close(optimizer.buffer, want_buffer, rtol=1e-5, atol=1e-6)
    torch.testing.assert_close(optimizer.model, want_weights.bfloat16())


if __name__ == "__main__":
    main()
