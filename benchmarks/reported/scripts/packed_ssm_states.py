"""Final states of a state-space layer, for resumed sequences that are packed into one chunk."""

import pypto
import torch

SEQS, CHUNK, SPAN, D = 3, 48, 32, 16


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def states_kernel(
    x: pypto.Tensor([CHUNK + SPAN, D], pypto.DT_FP32),
    b_in: pypto.Tensor([CHUNK + SPAN, D], pypto.DT_FP32),
    decay_sums: pypto.Tensor([CHUNK + SPAN + 1, 1], pypto.DT_FP32),
    bounds: pypto.Tensor([SEQS + 1], pypto.DT_INT32),
    initial: pypto.Tensor([SEQS * D, D], pypto.DT_FP32),
    final: pypto.Tensor([SEQS * D, D], pypto.DT_FP32),
):
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    pypto.set_vec_tile_shapes(SPAN, D)
    for s in pypto.loop(SEQS, name="sequences", idx_name="s"):
        start, end = bounds[s], bounds[s + 1]
        count = end - start
        inputs = pypto.view(x, [SPAN, D], [start, 0], valid_shape=[count, D])
        writes = pypto.view(b_in, [SPAN, D], [start, 0], valid_shape=[count, D])
        at_token = pypto.view(decay_sums, [SPAN, 1], [start + 1, 0], valid_shape=[count, 1])
        at_end = pypto.view(decay_sums, [1, 1], [end, 0])
        faded = inputs * pypto.exp(pypto.neg(at_token - at_end))
        fresh = pypto.matmul(faded, writes, pypto.DT_FP32, a_trans=True)
        kept = pypto.exp(at_end - pypto.view(decay_sums, [1, 1], [start, 0]))
        carried = pypto.view(initial, [D, D], [s * D, 0]) * pypto.expand_clone(kept, [1, D])
        pypto.assemble(carried + fresh, [s * D, 0], final)


def reference(x, b_in, decay, bounds, initial):
    states = initial.clone()
    for s in range(SEQS):
        for t in range(bounds[s], bounds[s + 1]):
            states[s] = states[s] * decay[t].exp() + torch.outer(x[t], b_in[t])
    return states


def main():
    torch.manual_seed(20)
    bounds = torch.tensor([0, 13, 35, CHUNK], dtype=torch.int32)
    x, b_in = torch.randn(CHUNK + SPAN, D), torch.randn(CHUNK + SPAN, D)
    decay, initial = -0.08 * torch.rand(CHUNK + SPAN, 1), torch.randn(SEQS, D, D)

    decay_sums = torch.cat([torch.zeros(1, 1), decay.cumsum(0)])
    final = torch.zeros(SEQS * D, D)
    states_kernel(x, b_in, decay_sums, bounds, initial.view(-1, D), final)

    want = reference(x, b_in, decay, bounds, initial)
    torch.testing.assert_close(final.view_as(want), want, rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    main()
