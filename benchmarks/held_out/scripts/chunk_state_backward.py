"""The gradient of a state-space layer's input matrix, through the state that each chunk leaves."""

from dataclasses import dataclass

import pypto
import torch

FP32, DYN = pypto.DT_FP32, pypto.DYNAMIC


@dataclass(frozen=True)
class ChunkConfig:
    heads: int = 2
    head_dim: int = 32
    state: int = 16
    chunk: int = 32
    block: int = 16


CFG = ChunkConfig()


def column(source, row, rows, head):
    return pypto.view(source, [CFG.block, 1], [row, head], valid_shape=[rows, 1])


def survival(log_decay, documents, begin, start, rows, last, head):
    """The share of each token that reaches the chunk's end. None of an earlier document does."""
    own = column(log_decay, begin + start, rows, head)
    gap = pypto.neg(own - pypto.view(log_decay, [1, 1], [last, head]))
    apart = column(documents, begin + start, rows, 0) - pypto.view(documents, [1, 1], [last, 0])
    return pypto.where(pypto.eq(apart, 0.0), pypto.exp(pypto.minimum(gap, 0.0)), 0.0)


def head_share(x, d_states, row, rows, chunk, head):
    shape, valid = [CFG.block, CFG.head_dim], [rows, CFG.head_dim]
    inputs = pypto.view(x, shape, [row, head * CFG.head_dim], valid_shape=valid)
    state_row = (chunk * CFG.heads + head) * CFG.head_dim
    return pypto.matmul(
        inputs, pypto.view(d_states, [CFG.head_dim, CFG.state], [state_row, 0]), FP32
    )


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def input_grad_kernel(
    x: pypto.Tensor([DYN, CFG.heads * CFG.head_dim], FP32),
    dt: pypto.Tensor([DYN, CFG.heads], FP32),
    log_decay: pypto.Tensor([DYN, CFG.heads], FP32),
    documents: pypto.Tensor([DYN, 1], FP32),
    d_states: pypto.Tensor([DYN, CFG.state], FP32),
    d_b: pypto.Tensor([DYN, CFG.state], FP32),
):
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    pypto.set_vec_tile_shapes(CFG.block, CFG.head_dim)
    tokens = x.shape[0]
    for c in pypto.loop((tokens + CFG.chunk - 1) // CFG.chunk, name="chunks", idx_name="c"):
        begin = c * CFG.chunk
        size = (tokens - begin).min(CFG.chunk)
        for m in pypto.loop((size + CFG.block - 1) // CFG.block, name="blocks", idx_name="m"):
            start = m * CFG.block
            row = begin + start
            rows = (size - start).min(CFG.block)
            total = None
            for head in range(CFG.heads):
                reach = survival(log_decay, documents, begin, start, rows, begin + size - 1, head)
                share = head_share(x, d_states, row, rows, c, head)
                part = share * (reach * column(dt, row, rows, head))
                total = part if total is None else total + part
            pypto.assemble(total, [row, 0], d_b)


def input_gradient(x, dt, rates, documents, d_states):
    log_decay = torch.cat([piece.cumsum(0) for piece in (dt * rates).split(CFG.chunk)])
    d_b = torch.zeros(len(x), CFG.state)
    ids = documents.float()[:, None]
    input_grad_kernel(x.flatten(1), dt, log_decay, ids, d_states.flatten(0, 2), d_b)
    return d_b


def chunk_states(u, delta, a, owner, b):
    left = []
    for start in range(0, len(u), CFG.chunk):
        h = torch.zeros(CFG.heads, CFG.head_dim, CFG.state)
        for t in range(start, min(start + CFG.chunk, len(u))):
            keep = (delta[t] * a).exp() * (owner[t] == owner[t - 1])
            h = h * keep[:, None, None] + (u[t] * delta[t, :, None])[..., None] * b[t]
        left.append(h)
    return torch.stack(left)


def main():
    torch.manual_seed(16)
    documents = torch.repeat_interleave(torch.tensor([11, 34, 40]))
    x = torch.randn(len(documents), CFG.heads, CFG.head_dim)
    dt, rates = 0.05 + 0.2 * torch.rand(len(x), CFG.heads), torch.tensor([-0.3, -0.8])
    b = torch.randn(len(x), CFG.state, requires_grad=True)
    states = chunk_states(x, dt, rates, documents, b)
    d_states = torch.randn_like(states)
    (want,) = torch.autograd.grad(states, b, d_states)

    got = input_gradient(x, dt, rates, documents, d_states)

    torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-3)


if __name__ == "__main__":
    main()
