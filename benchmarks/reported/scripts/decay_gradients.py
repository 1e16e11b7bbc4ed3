"""Gradients of the forget gates of a linear attention layer, from those of its queries and keys."""

from dataclasses import dataclass

import pypto
import torch

FP32, DYN = pypto.DT_FP32, pypto.DYNAMIC


@dataclass(frozen=True)
class GateConfig:
    dim: int = 16
    max_len: int = 16


CFG = GateConfig()


def load(source, row, rows):
    return pypto.view(source, [CFG.max_len, CFG.dim], [row, 0], valid_shape=[rows, CFG.dim])


def state_of(source, sequence):
    return pypto.view(source, [CFG.dim, CFG.dim], [sequence * CFG.dim, 0])


def suffix_sums(x):
    return x - pypto.cumsum(x, 0) + pypto.sum(x, 0, True)


def through_final_state(state, d_state):
    """States are stored as [value, key]."""
    paired = state * d_state
    return pypto.sum(paired, 0, True)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def gate_grad_kernel(
    q: pypto.Tensor([DYN, CFG.dim], FP32),
    k: pypto.Tensor([DYN, CFG.dim], FP32),
    dq: pypto.Tensor([DYN, CFG.dim], FP32),
    dk: pypto.Tensor([DYN, CFG.dim], FP32),
    raw_gate: pypto.Tensor([DYN, CFG.dim], FP32),
    final: pypto.Tensor([DYN, CFG.dim], FP32),
    d_final: pypto.Tensor([DYN, CFG.dim], FP32),
    starts: pypto.Tensor([DYN], pypto.DT_INT32),
    d_raw: pypto.Tensor([DYN, CFG.dim], FP32),
    d_bias: pypto.Tensor([DYN, CFG.dim], FP32),
):
    pypto.set_vec_tile_shapes(CFG.max_len, CFG.dim)
    for s in pypto.loop(starts.shape[0] - 1, name="sequences", idx_name="s"):
        row = starts[s]
        rows = starts[s + 1] - row
        flow = load(q, row, rows) * load(dq, row, rows) - load(k, row, rows) * load(dk, row, rows)
        carried = through_final_state(state_of(final, s), state_of(d_final, s))
        d_log_decay = suffix_sums(flow) + carried
        log_decay = pypto.neg(pypto.exp(load(raw_gate, row, rows)))
        d_gate = d_log_decay * log_decay
        pypto.assemble(d_gate, [row, 0], d_raw)
        pypto.assemble(pypto.sum(d_gate, 0, True), [s, 0], d_bias)


def gate_gradients(q, k, dq, dk, raw_gate, final, d_final, lengths):
    starts = torch.tensor([0, *lengths]).cumsum(0).int()
    d_raw, d_bias = torch.zeros_like(raw_gate), torch.zeros(len(lengths), CFG.dim)
    states = final.flatten(0, 1), d_final.flatten(0, 1)
    gate_grad_kernel(q, k, dq, dk, raw_gate, *states, starts, d_raw, d_bias)
    return d_raw, d_bias.sum(0)


def recurrence(q, k, v, raw_gate, lengths):
    outs, finals, token = [], [], 0
    for length in lengths:
        state = torch.zeros(CFG.dim, CFG.dim)
        for t in range(token, token + length):
            state = state * (-raw_gate[t].exp()).exp() + torch.outer(v[t], k[t])
            outs.append(state @ q[t])
        finals.append(state)
        token += length
    return torch.stack(outs), torch.stack(finals)


def main():
    torch.manual_seed(52)
    lengths = [13, 16, 5]
    q, k, v, gate, d_out = 0.5 * torch.randn(5, sum(lengths), CFG.dim)
    d_final = 0.5 * torch.randn(len(lengths), CFG.dim, CFG.dim)
    bias = torch.linspace(-2.5, -0.5, CFG.dim)

    leaves = [value.clone().requires_grad_() for value in (q, k, gate, bias)]
    out, final = recurrence(leaves[0], leaves[1], v, leaves[2] + leaves[3], lengths)
    dq, dk, want_gate, want_bias = torch.autograd.grad([out, final], leaves, [d_out, d_final])
    d_gate, d_bias = gate_gradients(q, k, dq, dk, gate + bias, final.detach(), d_final, lengths)

    torch.testing.assert_close(d_gate, want_gate, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(d_bias, want_bias, rtol=1e-4, atol=1e-4)


if __name__ == "__main__":
    main()
