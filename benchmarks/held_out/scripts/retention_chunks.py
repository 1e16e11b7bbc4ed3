"""Chunked linear attention: the decayed state after a prompt, and the undecayed key gradients."""

from dataclasses import dataclass

import pypto
import torch

FP32, INT32, DYN = pypto.DT_FP32, pypto.DT_INT32, pypto.DYNAMIC


@dataclass(frozen=True)
class RetentionConfig:
    heads: int = 2
    dim: int = 32
    chunk: int = 16


CFG = RetentionConfig()
SCALE = CFG.dim**-0.5


def load_chunk(source, row, count, head):
    shape, offsets = [CFG.chunk, CFG.dim], [row, head * CFG.dim]
    chunk = pypto.view(source, shape, offsets, valid_shape=[count, CFG.dim])
    return pypto.fillpad(chunk, "constant", 0.0)


def decays(rate, steps):
    """What is left after `steps` tokens: of each token of the chunk, and of the state."""
    place = pypto.reshape(pypto.arange(1.0, CFG.chunk + 1.0, 1.0), [CFG.chunk, 1])
    end = pypto.cast(pypto.full([CFG.chunk, 1], steps, INT32), FP32)
    whole = pypto.cast(pypto.full([CFG.dim, 1], steps, INT32), FP32)
    return pypto.exp((end - place) * rate), pypto.exp(whole * rate)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def state_kernel(
    k: pypto.Tensor([DYN, CFG.heads * CFG.dim], FP32),
    v: pypto.Tensor([DYN, CFG.heads * CFG.dim], FP32),
    log_decay: pypto.Tensor([CFG.heads, 1], FP32),
    final: pypto.Tensor([CFG.heads * CFG.dim, CFG.dim], FP32),
):
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    pypto.set_vec_tile_shapes(CFG.chunk, CFG.dim)
    tokens = k.shape[0]
    for h in pypto.loop(CFG.heads, name="heads", idx_name="h"):
        state = pypto.tensor([CFG.dim, CFG.dim], FP32, "state")
        for c in pypto.loop((tokens + CFG.chunk - 1) // CFG.chunk, name="chunks", idx_name="c"):
            row = c * CFG.chunk
            count = (tokens - row).min(CFG.chunk)
            rate = pypto.view(log_decay, [1, 1], [h, 0])
            of_tokens, of_state = decays(rate, count)
            faded = load_chunk(v, row, count, h) * of_tokens
            update = pypto.matmul(load_chunk(k, row, count, h), faded, FP32, a_trans=True)
            if pypto.is_loop_begin(c):
                state[:] = update
            else:
                state[:] = state * of_state + update
            if pypto.is_loop_end(c):
                pypto.assemble(state, [h * CFG.dim, 0], final)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def grad_kernel(
    q: pypto.Tensor([DYN, CFG.dim], FP32),
    k: pypto.Tensor([DYN, CFG.dim], FP32),
    v: pypto.Tensor([DYN, CFG.dim], FP32),
    d_out: pypto.Tensor([DYN, CFG.dim], FP32),
    dk: pypto.Tensor([DYN, CFG.dim], FP32),
    dv: pypto.Tensor([DYN, CFG.dim], FP32),
):
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    pypto.set_vec_tile_shapes(CFG.chunk, CFG.dim)
    chunks = q.shape[0] // CFG.chunk
    d_state = pypto.tensor([CFG.dim, CFG.dim], FP32, "d_state")
    for i in pypto.loop(chunks, name="backwards", idx_name="i"):
        if pypto.is_loop_begin(i):
            d_state[:] = pypto.full([CFG.dim, CFG.dim], 0.0, FP32)
        at = [(chunks - 1 - i) * CFG.chunk, 0]
        queries = pypto.view(q, [CFG.chunk, CFG.dim], at)
        keys = pypto.view(k, [CFG.chunk, CFG.dim], at)
        values = pypto.view(v, [CFG.chunk, CFG.dim], at)
        upstream = pypto.view(d_out, [CFG.chunk, CFG.dim], at)
        scores = pypto.triu(pypto.matmul(keys, queries, FP32, b_trans=True))
        d_scores = pypto.triu(pypto.matmul(values, upstream, FP32, b_trans=True))
        dk_near = pypto.matmul(d_scores, queries, FP32)
        dk_far = pypto.matmul(values, d_state, FP32, b_trans=True)
        pypto.assemble((dk_near + dk_far) * SCALE, at, dk)
        dv_near = pypto.matmul(scores, upstream, FP32)
        dv_far = pypto.matmul(keys, d_state, FP32)
        pypto.assemble((dv_near + dv_far) * SCALE, at, dv)
        d_state[:] = d_state + pypto.matmul(queries, upstream, FP32, a_trans=True)


def prompt_state(k, v, decay):
    final = torch.zeros(CFG.heads, CFG.dim, CFG.dim)
    state_kernel(k.flatten(1), v.flatten(1), decay.log()[:, None], final.flatten(0, 1))
    return final


def key_value_grads(q, k, v, d_out):
    dk, dv = torch.zeros_like(k), torch.zeros_like(v)
    grad_kernel(q, k, v, d_out, dk, dv)
    return dk, dv


def test_prompt_state():
    torch.manual_seed(102)
    k, v = torch.randn(2, 43, CFG.heads, CFG.dim)
    decay = 1 - 2.0 ** (-4 - torch.arange(CFG.heads))

    want = torch.zeros(CFG.heads, CFG.dim, CFG.dim)
    for key, value in zip(k, v, strict=True):
        want = want * decay[:, None, None] + key[:, :, None] * value[:, None]
    torch.testing.assert_close(prompt_state(k, v, decay), want, rtol=1e-3, atol=1e-3)


def test_key_value_grads():
    torch.manual_seed(103)
    q, k, v, d_out = torch.randn(4, 3 * CFG.chunk, CFG.dim)

    dk, dv = key_value_grads(q, k, v, d_out)

    leaves = k.clone().requires_grad_(), v.clone().requires_grad_()
    out = (SCALE * q @ leaves[0].T).tril() @ leaves[1]
    want_dk, want_dv = torch.autograd.grad(out, leaves, d_out)
    torch.testing.assert_close(dk, want_dk, rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(dv, want_dv, rtol=1e-3, atol=1e-3)


if __name__ == "__main__":
    test_prompt_state()
    test_key_value_grads()
