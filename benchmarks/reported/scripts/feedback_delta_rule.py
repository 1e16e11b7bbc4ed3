"""A few decode steps of a delta rule that reads its state back through a probe of its own."""

import pypto
import torch

STEPS, D = 4, 16


def unit_length(x):
    return x / (pypto.sqrt(pypto.sum(x * x, -1, True)) + 1e-6)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def decode_kernel(
    q: pypto.Tensor([STEPS, D], pypto.DT_FP32),
    k: pypto.Tensor([STEPS, D], pypto.DT_FP32),
    p: pypto.Tensor([STEPS, D], pypto.DT_FP32),
    v: pypto.Tensor([STEPS * D, 1], pypto.DT_FP32),
    initial: pypto.Tensor([D, D], pypto.DT_FP32),
    out: pypto.Tensor([STEPS * D, 1], pypto.DT_FP32),
):
    pypto.set_vec_tile_shapes(D, D)
    state = pypto.tensor([D, D], pypto.DT_FP32, "state")
    for t in pypto.loop(STEPS, name="steps", idx_name="t"):
        if pypto.is_loop_begin(t):
            state[:] = pypto.clone(initial)
        query = unit_length(pypto.view(q, [1, D], [t, 0]))
        key = unit_length(pypto.view(k, [1, D], [t, 0]))
        probe = unit_length(pypto.view(p, [1, D], [t, 0]))
        error = pypto.view(v, [D, 1], [t * D, 0]) - pypto.sum(state * probe, -1, True)
        updated = state * 0.9 + pypto.expand_clone(error, [D, D]) * key
        pypto.assemble(pypto.sum(updated * query, -1, True) * D**-0.5, [t * D, 0], out)
        state[:] = updated


def reference(q, k, p, v, state):
    q, k, p = (torch.nn.functional.normalize(x, dim=-1) for x in (q, k, p))
    outs = []
    for t in range(STEPS):
        state = 0.9 * state + torch.outer(v[t] - state @ p[t], k[t])
        outs.append(state @ q[t] / D**0.5)
    return torch.stack(outs)


def main():
    torch.manual_seed(13)
    q, k, p, v = (torch.randn(STEPS, D) for _ in range(4))
    initial = torch.randn(D, D)

    out = torch.zeros(STEPS * D, 1)
    decode_kernel(q, k, p, v.view(-1, 1), initial, out)

    torch.testing.assert_close(
        out.view(STEPS, D), reference(q, k, p, v, initial), rtol=1e-3, atol=1e-4
    )


if __name__ == "__main__":
    main()
