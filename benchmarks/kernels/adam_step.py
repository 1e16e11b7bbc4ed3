"""One step of Adam, with three outputs and a reference that works in place."""

import pypto
import torch

ROWS, WIDTH, TILE = 48, 64, 16
BETA1, BETA2, RATE = 0.9, 0.95, 0.1


@pypto.frontend.jit
def adam(
    p: pypto.Tensor(),
    g: pypto.Tensor(),
    m: pypto.Tensor(),
    v: pypto.Tensor(),
    p_out: pypto.Tensor(),
    m_out: pypto.Tensor(),
    v_out: pypto.Tensor(),
):
    pypto.set_vec_tile_shapes(TILE, WIDTH)
    for i in pypto.loop(ROWS // TILE):
        at = [i * TILE, 0]
        grad = pypto.view(g, [TILE, WIDTH], at)
        first = pypto.view(m, [TILE, WIDTH], at) * BETA1 + grad * (1 - BETA1)
        energy = grad * grad
        second = pypto.view(v, [TILE, WIDTH], at) * BETA2 + energy * (1 - BETA2)
        spread = pypto.sqrt(second) + 1e-3
        step = first / spread
        moved = pypto.view(p, [TILE, WIDTH], at) - step * RATE
        pypto.assemble(moved, at, p_out)
        pypto.assemble(first, at, m_out)
        pypto.assemble(second, at, v_out)


def test_adam():
    torch.manual_seed(1)
    p, g, m = torch.randn(3, ROWS, WIDTH).unbind()
    v = torch.rand(ROWS, WIDTH)
    outputs = [torch.zeros(ROWS, WIDTH) for _ in range(3)]
    adam(p.clone(), g.clone(), m.clone(), v.clone(), *outputs)

    m.lerp_(g, 1 - BETA1)
    v.mul_(BETA2).addcmul_(g, g, value=1 - BETA2)
    p.addcdiv_(m, v.sqrt().add_(1e-3), value=-RATE)
    for out, expected in zip(outputs, (p, m, v), strict=True):
        torch.testing.assert_close(out, expected)


if __name__ == "__main__":
    test_adam()
