"""State-space duality, backward: the gradient of B from the gradient of each chunk's end state."""

from dataclasses import dataclass

import pypto
import torch
import torch.nn.functional as F

FP32, BF16, INT32, DYN = pypto.DT_FP32, pypto.DT_BF16, pypto.DT_INT32, pypto.DYNAMIC


@dataclass(frozen=True)
class ScanConfig:
    heads: int = 2
    head_dim: int = 16
    state: int = 32
    chunk: int = 16
    linear_above: float = 20.0


CFG = ScanConfig()


def rows_of(tensor, row, count, column, width):
    return pypto.view(tensor, [CFG.chunk, width], [row, column], valid_shape=[count, width])


def step_sizes(raw, bias):
    shifted = raw + bias
    smooth = pypto.log(pypto.exp(shifted) + 1.0)
    return pypto.where(pypto.le(shifted, CFG.linear_above), smooth, shifted)


def in_last_sequence(seq_ids, row, count):
    ids = pypto.cast(rows_of(seq_ids, row, count, 0, 1), FP32)
    last = pypto.cast(pypto.view(seq_ids, [1, 1], [row + count - 1, 0]), FP32)
    return pypto.eq(ids - last, 0.0)


def share_at_chunk_end(dt, rate, alive):
    log_decay = dt * rate
    remaining = pypto.neg(pypto.cumsum(log_decay, 0) - pypto.sum(log_decay, 0, True))
    survival = pypto.exp(pypto.minimum(remaining, 0.0))
    return pypto.where(alive, survival, 0.0) * dt


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def grad_b_kernel(
    x: pypto.Tensor([DYN, CFG.heads * CFG.head_dim], BF16),
    raw_dt: pypto.Tensor([DYN, CFG.heads], FP32),
    dt_bias: pypto.Tensor([1, CFG.heads], FP32),
    rates: pypto.Tensor([1, CFG.heads], FP32),
    seq_ids: pypto.Tensor([DYN, 1], INT32),
    grad_states: pypto.Tensor([DYN, CFG.state], BF16),
    grad_b: pypto.Tensor([DYN, CFG.state], FP32),
):
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [32, 32])
    pypto.set_vec_tile_shapes(CFG.chunk, CFG.state)
    tokens = x.shape[0]
    for c in pypto.loop((tokens + CFG.chunk - 1) // CFG.chunk, name="chunks", idx_name="c"):
        row = c * CFG.chunk
        count = (tokens - row).min(CFG.chunk)
        alive = in_last_sequence(seq_ids, row, count)
        total = pypto.full([CFG.chunk, CFG.state], 0.0, FP32, valid_shape=[count, CFG.state])
        for h in range(CFG.heads):
            bias, rate = pypto.view(dt_bias, [1, 1], [0, h]), pypto.view(rates, [1, 1], [0, h])
            dt = step_sizes(rows_of(raw_dt, row, count, h, 1), bias)
            inputs = rows_of(x, row, count, h * CFG.head_dim, CFG.head_dim)
            first = (c * CFG.heads + h) * CFG.head_dim
            upstream = pypto.view(grad_states, [CFG.head_dim, CFG.state], [first, 0])
            share = share_at_chunk_end(dt, rate, alive)
            total = total + pypto.matmul(inputs, upstream, FP32) * share
        pypto.assemble(total, [row, 0], grad_b)


def chunk_state_grad_b(x, raw_dt, dt_bias, log_rates, seq_ids, grad_states):
    grad_b = torch.zeros(len(x), CFG.state)
    grad_b_kernel(
        x.flatten(1),
        raw_dt,
        dt_bias[None],
        -log_rates.exp()[None],
        seq_ids.int()[:, None],
        grad_states.flatten(0, 2),
        grad_b,
    )
    return grad_b


def by_autograd(x, raw_dt, dt_bias, log_rates, seq_ids, grad_states):
    b = torch.zeros(len(x), CFG.state, requires_grad=True)
    dt = F.softplus(raw_dt + dt_bias)
    ends = []
    for span in torch.arange(len(x)).split(CFG.chunk):
        state = torch.zeros(CFG.heads, CFG.head_dim, CFG.state)
        for t in span.tolist():
            if t and seq_ids[t] != seq_ids[t - 1]:
                state = torch.zeros_like(state)
            decay = torch.exp(-dt[t] * log_rates.exp())[:, None, None]
            state = state * decay + (dt[t, :, None] * x[t].float())[..., None] * b[t]
        ends.append(state)
    return torch.autograd.grad(torch.stack(ends), b, grad_states.float())[0]


def main():
    torch.manual_seed(12)
    seq_ids = torch.repeat_interleave(torch.tensor([21, 14, 8]))
    tokens = len(seq_ids)
    x = torch.randn(tokens, CFG.heads, CFG.head_dim).bfloat16()
    raw_dt = torch.randn(tokens, CFG.heads)
    raw_dt[6, 1], raw_dt[27, 0] = 35.0, 96.0
    dt_bias, log_rates = torch.randn(CFG.heads) * 0.3, torch.rand(CFG.heads) - 2.5
    chunks = -(-tokens // CFG.chunk)
    grad_states = torch.randn(chunks, CFG.heads, CFG.head_dim, CFG.state).bfloat16()
    arguments = x, raw_dt, dt_bias, log_rates, seq_ids, grad_states

    got = chunk_state_grad_b(*arguments)

    torch.testing.assert_close(got, by_autograd(*arguments), rtol=1e-3, atol=1e-3)


if __name__ == "__main__":
    main()
