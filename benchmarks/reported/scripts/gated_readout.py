"""Reads and advances per-head linear-attention states, stored value-major, by one chunk."""

import pypto
import torch

SEQS, HEADS, CHUNK, D = 2, 2, 16, 16
ROWS, WIDTH = SEQS * CHUNK, HEADS * D


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def readout_kernel(
    q: pypto.Tensor([ROWS, WIDTH], pypto.DT_FP32),
    k: pypto.Tensor([ROWS, WIDTH], pypto.DT_FP32),
    v: pypto.Tensor([ROWS, WIDTH], pypto.DT_FP32),
    gate: pypto.Tensor([ROWS, WIDTH], pypto.DT_FP32),
    causal: pypto.Tensor([CHUNK, CHUNK], pypto.DT_FP32),
    states: pypto.Tensor([SEQS * HEADS * D, D], pypto.DT_FP32),
    out: pypto.Tensor([ROWS, WIDTH], pypto.DT_FP32),
    new_states: pypto.Tensor([SEQS * HEADS * D, D], pypto.DT_FP32),
):
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    pypto.set_vec_tile_shapes(CHUNK, D)
    for s in pypto.loop(SEQS, name="sequences", idx_name="s"):
        for h in pypto.loop(HEADS, name="heads", idx_name="h"):
            first, col, slot = s * CHUNK, h * D, (s * HEADS + h) * D
            g = pypto.view(gate, [CHUNK, D], [first, col])
            q_g = pypto.view(q, [CHUNK, D], [first, col]) * pypto.exp(g)
            k_g = pypto.view(k, [CHUNK, D], [first, col]) / pypto.exp(g)
            values = pypto.view(v, [CHUNK, D], [first, col])
            state = pypto.view(states, [D, D], [slot, 0])
            past = pypto.matmul(q_g, state, pypto.DT_FP32, b_trans=True)
            local = pypto.matmul(q_g, k_g, pypto.DT_FP32, b_trans=True) * causal
            pypto.assemble(past + pypto.matmul(local, values, pypto.DT_FP32), [first, col], out)
            g_last = pypto.view(gate, [1, D], [first + CHUNK - 1, col])
            written = pypto.matmul(values, k_g, pypto.DT_FP32, a_trans=True)
            pypto.assemble((state + written) * pypto.exp(g_last), [slot, 0], new_states)


def reference(q, k, v, decay, state):
    outs = []
    for t in range(CHUNK):
        state = state * decay[:, t, :, None].exp() + v[:, t, :, :, None] * k[:, t, :, None]
        outs.append(torch.einsum("shvk,shk->shv", state, q[:, t]))
    return torch.stack(outs, 1), state


def main():
    torch.manual_seed(5)
    q, k, v = (torch.randn(SEQS, CHUNK, HEADS, D) * 0.5 for _ in range(3))
    decay = -0.15 * torch.rand(SEQS, CHUNK, HEADS, D)
    states = torch.randn(SEQS, HEADS, D, D)

    flat = [x.reshape(ROWS, WIDTH) for x in (q, k, v, decay.cumsum(1))]
    out, new_states = torch.zeros(ROWS, WIDTH), torch.zeros(SEQS * HEADS * D, D)
    readout_kernel(*flat, torch.ones(CHUNK, CHUNK).tril(), states.view(-1, D), out, new_states)

    want_out, want_states = reference(q, k, v, decay, states)
    torch.testing.assert_close(out.view_as(q), want_out, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(new_states.view_as(states), want_states, rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    main()
