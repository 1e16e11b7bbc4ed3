"""A residual stack in which every other layer, the last among them, also has a gate."""

import pypto
import torch

TOKENS, WIDTH = 16, 16
LAYERS, GATED_LAYERS = 5, 3
LAST_LAYER = LAYERS - 1


def layer(x, weights, index):
    weight = pypto.view(weights, [WIDTH, WIDTH], [index * WIDTH, 0])
    return pypto.relu(pypto.matmul(x, weight, pypto.DT_FP32))


def gate(gates, index):
    return pypto.sigmoid(pypto.view(gates, [1, WIDTH], [index, 0]))


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def stack_kernel(
    x: pypto.Tensor([TOKENS, WIDTH], pypto.DT_FP32),
    weights: pypto.Tensor([LAYERS * WIDTH, WIDTH], pypto.DT_FP32),
    gates: pypto.Tensor([GATED_LAYERS, WIDTH], pypto.DT_FP32),
    out: pypto.Tensor([TOKENS, WIDTH], pypto.DT_FP32),
):
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    pypto.set_vec_tile_shapes(TOKENS, WIDTH)
    hidden = pypto.tensor([TOKENS, WIDTH], pypto.DT_FP32, "hidden")
    for i in pypto.loop(LAYERS // 2, name="pairs", idx_name="i"):
        if pypto.is_loop_begin(i):
            hidden[:] = pypto.clone(x)
        even = hidden + layer(hidden, weights, 2 * i) * gate(gates, i)
        odd = even + layer(even, weights, 2 * i + 1)
        if pypto.is_loop_end(i):
            last = layer(odd, weights, LAST_LAYER) * gate(gates, GATED_LAYERS - 1)
            pypto.assemble(odd + last, [0, 0], out)
        hidden[:] = odd


def reference(x, weights, gates):
    for index, weight in enumerate(weights):
        update = (x @ weight).relu()
        x = x + (update if index % 2 else update * gates[index // 2].sigmoid())
    return x


def main():
    torch.manual_seed(19)
    x, gates = torch.randn(TOKENS, WIDTH), torch.randn(GATED_LAYERS, WIDTH)
    weights = torch.randn(LAYERS, WIDTH, WIDTH) * 0.2

    out = torch.zeros(TOKENS, WIDTH)
    stack_kernel(x, weights.view(-1, WIDTH), gates, out)

    torch.testing.assert_close(out, reference(x, weights, gates), rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    main()
