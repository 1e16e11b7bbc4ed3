"""One decode step of a selective state-space layer, with a skip path and an output gate."""

from dataclasses import dataclass

import pypto
import torch

FP32, DYN = pypto.DT_FP32, pypto.DYNAMIC


@dataclass(frozen=True)
class SsmConfig:
    channels: int = 40
    state: int = 16
    linear_above: float = 20.0


CFG = SsmConfig()


def per_channel(source, request):
    return pypto.view(source, [1, CFG.channels], [request, 0])


def per_state(source, request):
    return pypto.view(source, [CFG.state, 1], [request * CFG.state, 0])


def softplus(x):
    smooth = pypto.log(pypto.exp(x) + 1.0)
    return pypto.where(pypto.le(x, CFG.linear_above), smooth, x)


def advance(state, x, step, rates, b):
    kept = state * pypto.exp(rates * step)
    return kept + pypto.expand_clone(x * step, [CFG.state, CFG.channels]) * b


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def step_kernel(
    states: pypto.Tensor([DYN, CFG.channels], FP32),
    x: pypto.Tensor([DYN, CFG.channels], FP32),
    dt: pypto.Tensor([DYN, CFG.channels], FP32),
    z: pypto.Tensor([DYN, CFG.channels], FP32),
    b: pypto.Tensor([DYN, 1], FP32),
    c: pypto.Tensor([DYN, 1], FP32),
    rates: pypto.Tensor([CFG.state, CFG.channels], FP32),
    skip: pypto.Tensor([1, CFG.channels], FP32),
    dt_bias: pypto.Tensor([1, CFG.channels], FP32),
    out: pypto.Tensor([DYN, CFG.channels], FP32),
    new_states: pypto.Tensor([DYN, CFG.channels], FP32),
):
    pypto.set_vec_tile_shapes(CFG.state, CFG.channels)
    for r in pypto.loop(x.shape[0], name="requests", idx_name="r"):
        token, gate = per_channel(x, r), per_channel(z, r)
        step = softplus(per_channel(dt, r) + dt_bias)
        before = pypto.view(states, [CFG.state, CFG.channels], [r * CFG.state, 0])
        after = advance(before, token, step, rates, per_state(b, r))
        read = pypto.sum(after * per_state(c, r), 0, True) + token * skip
        pypto.assemble(after, [r * CFG.state, 0], new_states)
        pypto.assemble(read * gate / (pypto.exp(pypto.neg(gate)) + 1.0), [r, 0], out)


def ssm_step(states, x, dt, z, b, c, log_rates, skip, dt_bias):
    out, new_states = torch.zeros_like(x), torch.zeros_like(states)
    inputs = states.flatten(0, 1), x, dt, z, b.reshape(-1, 1), c.reshape(-1, 1)
    step_kernel(*inputs, -log_rates.exp(), skip[None], dt_bias[None], out, new_states.flatten(0, 1))
    return out, new_states


def reference(h, u, delta, z, b, c, log_a, d, delta_bias):
    delta = torch.nn.functional.softplus(delta + delta_bias)
    h = h * torch.exp(-log_a.exp() * delta[:, None]) + torch.einsum("rn,rc->rnc", b, delta * u)
    y = torch.einsum("rnc,rn->rc", h, c) + d * u
    return y * torch.nn.functional.silu(z), h


def main():
    torch.manual_seed(15)
    requests = 5
    states = torch.randn(requests, CFG.state, CFG.channels)
    x, dt, z = torch.randn(3, requests, CFG.channels)
    dt[3] *= 60.0
    b, c = torch.randn(2, requests, CFG.state)
    skip, dt_bias = torch.randn(2, CFG.channels)
    arguments = states, x, dt, z, b, c, torch.rand(CFG.state, CFG.channels), skip, dt_bias

    torch.testing.assert_close(ssm_step(*arguments), reference(*arguments), rtol=1e-3, atol=1e-3)


if __name__ == "__main__":
    main()
