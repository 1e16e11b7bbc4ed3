"""The softened gravitational potential at probe points in a plane, summed over tiles of bodies."""

import pypto
import torch

PROBES, BODIES, TILE = 16, 56, 16
SOFTENING = 0.05


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def potential_kernel(
    probes: pypto.Tensor([2 * PROBES, 1], pypto.DT_FP32),
    bodies: pypto.Tensor([3, BODIES], pypto.DT_FP32),
    out: pypto.Tensor([PROBES, 1], pypto.DT_FP32),
):
    pypto.set_vec_tile_shapes(PROBES, TILE)
    tiles = (BODIES + TILE - 1) // TILE
    total = pypto.tensor([PROBES, 1], pypto.DT_FP32, "total")
    for j in pypto.loop(tiles, name="bodies", idx_name="j"):
        live = (BODIES - j * TILE).min(TILE)
        x = pypto.view(bodies, [1, TILE], [0, j * TILE], valid_shape=[1, live])
        y = pypto.view(bodies, [1, TILE], [1, j * TILE], valid_shape=[1, live])
        mass = pypto.view(bodies, [1, TILE], [2, j * TILE], valid_shape=[1, live])
        dx = pypto.expand_clone(x, [PROBES, TILE], valid_shape=[PROBES, live])
        dy = pypto.expand_clone(y, [PROBES, TILE], valid_shape=[PROBES, live])
        dx = dx - pypto.view(probes, [PROBES, 1], [0, 0])
        dy = dy - pypto.view(probes, [PROBES, 1], [PROBES, 0])
        pull = pypto.sum(pypto.rsqrt(dx * dx + dy * dy + SOFTENING) * mass, -1, True)
        if pypto.is_loop_begin(j):
            total[:] = pull
        else:
            total[:] = total + pull
        if pypto.is_loop_end(j):
            pypto.assemble(pypto.neg(total), [0, 0], out)


def main():
    torch.manual_seed(11)
    probes, places, mass = torch.randn(2, PROBES), torch.randn(2, BODIES), torch.rand(1, BODIES)

    out = torch.zeros(PROBES, 1)
    potential_kernel(probes.view(-1, 1), torch.cat([places, mass]), out)

    squared = (probes[:, :, None] - places[:, None]).square().sum(0)
    want = -(mass / (squared + SOFTENING).sqrt()).sum(1, keepdim=True)
    torch.testing.assert_close(out, want, rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    main()
