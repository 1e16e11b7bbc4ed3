"""A test of a transformer layer over 10,240 tokens."""

import pypto
import torch

BATCH, LENGTH, WIDTH, HEADS, HIDDEN, CHUNK = 160, 64, 64, 4, 4096, 1024
HEAD = WIDTH // HEADS


def product(left, right, **options):
    return pypto.matmul(left, right, pypto.DT_FP32, **options)


def norm(x):
    return x / pypto.sqrt(pypto.sum(x * x, -1, True) / WIDTH + 1e-6)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def layer(
    x: pypto.Tensor(),
    qkv: pypto.Tensor(),
    up: pypto.Tensor(),
    down: pypto.Tensor(),
    out: pypto.Tensor(),
):
    pypto.set_cube_tile_shapes([64, 64], [64, 64], [64, 64])
    pypto.set_vec_tile_shapes(LENGTH, WIDTH)
    for b in pypto.loop(BATCH):
        tokens = pypto.view(x, [LENGTH, WIDTH], [b * LENGTH, 0])
        projected = product(norm(tokens), qkv)
        heads = []
        for h in range(HEADS):
            q = pypto.view(projected, [LENGTH, HEAD], [0, h * HEAD])
            k = pypto.view(projected, [LENGTH, HEAD], [0, WIDTH + h * HEAD])
            v = pypto.view(projected, [LENGTH, HEAD], [0, 2 * WIDTH + h * HEAD])
            scores = product(q, k, b_trans=True) * HEAD**-0.5
            heads.append(product(pypto.softmax(scores, -1), v))
        state = tokens + pypto.concat(heads, -1)
        unit = norm(state)
        for c in range(0, HIDDEN, CHUNK):
            hidden = product(unit, pypto.view(up, [WIDTH, CHUNK], [0, c]))
            active = hidden * pypto.sigmoid(hidden)
            state = state + product(active, pypto.view(down, [CHUNK, WIDTH], [c, 0]))
        pypto.assemble(state, [b * LENGTH, 0], out)


def reference(x, qkv, up, down):
    x = x.view(BATCH, LENGTH, WIDTH)
    projected = torch.rms_norm(x, [WIDTH], eps=1e-6) @ qkv
    q, k, v = projected.view(BATCH, LENGTH, 3, HEADS, HEAD).permute(2, 0, 3, 1, 4)
    mixed = torch.softmax(q @ k.mT * HEAD**-0.5, -1) @ v
    state = x + mixed.transpose(1, 2).flatten(2)
    hidden = torch.rms_norm(state, [WIDTH], eps=1e-6) @ up
    return (state + (hidden * hidden.sigmoid()) @ down).flatten(0, 1)


def test_layer():
    torch.manual_seed(0)
    shapes = ((WIDTH, 3 * WIDTH), (WIDTH, HIDDEN), (HIDDEN, WIDTH))
    inputs = [torch.randn(BATCH * LENGTH, WIDTH), *(torch.randn(s) / s[0] ** 0.5 for s in shapes)]
    out = torch.zeros_like(inputs[0])
    layer(*inputs, out)
    torch.testing.assert_close(out, reference(*inputs), rtol=1e-3, atol=1e-3)


if __name__ == "__main__":
    test_layer()
