"""One kernel for the optimizers that keep a single state tensor: RMSprop, Adagrad and Lion."""

from dataclasses import dataclass

import pypto
import torch

FP32, DYN = pypto.DT_FP32, pypto.DYNAMIC
RMSPROP, ADAGRAD, LION = range(3)


@dataclass(frozen=True)
class OptimizerConfig:
    rule: int = LION
    width: int = 48
    tile: int = 16
    lr: float = 3e-3
    beta1: float = 0.9
    beta2: float = 0.99
    weight_decay: float = 0.1
    max_norm: float = 4.0
    eps: float = 1e-8


CFG = OptimizerConfig()


def load(source, row, rows):
    return pypto.view(source, [CFG.tile, CFG.width], [row, 0], valid_shape=[rows, CFG.width])


def blend(old, new, keep):
    return old * keep + new * (1.0 - keep)


def apply_decay(param, grad):
    if CFG.rule in (RMSPROP, ADAGRAD):
        return param, grad + param * CFG.weight_decay
    return param * (1.0 - CFG.lr * CFG.weight_decay), grad


def advance(state, grad):
    if CFG.rule == LION:
        moment = blend(state, grad, CFG.beta2)
        return moment, pypto.sign(blend(state, grad, CFG.beta1))
    square = grad * grad
    energy = blend(state, square, CFG.beta2) if CFG.rule == RMSPROP else state + square
    return energy, grad / (pypto.sqrt(energy) + CFG.eps)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def update_kernel(
    params: pypto.Tensor([DYN, CFG.width], FP32),
    grads: pypto.Tensor([DYN, CFG.width], pypto.DT_FP16),
    states: pypto.Tensor([DYN, CFG.width], FP32),
    clip: pypto.Tensor([1, CFG.width], FP32),
    params_out: pypto.Tensor([DYN, CFG.width], FP32),
    states_out: pypto.Tensor([DYN, CFG.width], FP32),
):
    pypto.set_vec_tile_shapes(CFG.tile, CFG.width)
    total = params.shape[0]
    for i in pypto.loop((total + CFG.tile - 1) // CFG.tile, name="update", idx_name="i"):
        row = i * CFG.tile
        rows = (total - row).min(CFG.tile)
        clipped = pypto.cast(load(grads, row, rows), FP32) * clip
        param, grad = apply_decay(load(params, row, rows), clipped)
        state, step = advance(load(states, row, rows), grad)
        pypto.assemble(state, [row, 0], states_out)
        pypto.assemble(param - step * CFG.lr, [row, 0], params_out)


def optimizer_step(param, grad, state):
    factor = min(1.0, CFG.max_norm / (grad.float().norm().item() + 1e-6))
    new_param, new_state = torch.empty_like(param), torch.empty_like(state)
    update_kernel(param, grad, state, torch.full((1, CFG.width), factor), new_param, new_state)
    return new_param, new_state


def lion_reference(param, grad, exp_avg):
    param = param.clone()
    param.grad = grad.float()
    torch.nn.utils.clip_grad_norm_([param], CFG.max_norm)
    update = torch.lerp(param.grad, exp_avg, CFG.beta1).sign()
    stepped = param - CFG.lr * (update + CFG.weight_decay * param)
    return stepped, torch.lerp(param.grad, exp_avg, CFG.beta2)


def main():
    torch.manual_seed(12)
    param = 0.5 * torch.randn(37, CFG.width)
    grad = (0.2 * torch.randn_like(param)).half()
    exp_avg = 0.02 * torch.randn_like(param)

    got_param, got_state = optimizer_step(param, grad, exp_avg)
    want_param, want_state = lion_reference(param, grad, exp_avg)

    torch.testing.assert_close(got_param, want_param, rtol=1e-5, atol=1e-6)
    torch.testing.assert_close(got_state, want_state, rtol=1e-5, atol=1e-6)


if __name__ == "__main__":
    main()
