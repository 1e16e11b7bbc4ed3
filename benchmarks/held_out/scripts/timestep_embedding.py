"""The sinusoidal embedding of a diffusion model's timesteps, followed by its first projection."""

from dataclasses import dataclass

import pypto
import torch

FP32, DYN = pypto.DT_FP32, pypto.DYNAMIC


@dataclass(frozen=True)
class EmbeddingConfig:
    dim: int = 32
    hidden: int = 48
    tile: int = 16
    log_period: float = 9.210340371976184
    cosine_first: bool = True


CFG = EmbeddingConfig()
HALF = CFG.dim // 2


def frequencies():
    index = pypto.reshape(pypto.arange(0.0, float(HALF), 1.0), [1, HALF])
    return pypto.exp(index * (-CFG.log_period / HALF))


def sinusoids(angles):
    halves = [pypto.sin(angles), pypto.cos(angles)]
    if CFG.cosine_first:
        halves = halves[::-1]
    return pypto.concat(halves, -1)


def silu(x):
    return x / (pypto.exp(pypto.neg(x)) + 1.0)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def embedding_kernel(
    steps: pypto.Tensor([DYN, 1], FP32),
    weight: pypto.Tensor([CFG.hidden, CFG.dim], FP32),
    bias: pypto.Tensor([1, CFG.hidden], FP32),
    out: pypto.Tensor([DYN, CFG.hidden], FP32),
):
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    pypto.set_vec_tile_shapes(CFG.tile, CFG.hidden)
    for i in pypto.loop(steps.shape[0] // CFG.tile, name="samples", idx_name="i"):
        row = i * CFG.tile
        times = pypto.view(steps, [CFG.tile, 1], [row, 0])
        features = sinusoids(pypto.expand_clone(times, [CFG.tile, HALF]) * frequencies())
        projected = pypto.matmul(features, weight, FP32, b_trans=True) + bias
        pypto.assemble(silu(projected), [row, 0], out)


def embed(steps, weight, bias):
    padded = torch.nn.functional.pad(steps.float(), (0, -len(steps) % CFG.tile))
    out = torch.zeros(len(padded), CFG.hidden)
    embedding_kernel(padded[:, None], weight, bias[None], out)
    return out[: len(steps)]


def reference(t, matrix, offset):
    phase = torch.outer(t.double(), 10000.0 ** (-torch.arange(HALF).double() / HALF))
    waves = (torch.cos, torch.sin) if CFG.cosine_first else (torch.sin, torch.cos)
    code = torch.cat([wave(phase) for wave in waves], 1).float()
    return torch.nn.functional.silu(torch.nn.functional.linear(code, matrix, offset))


def main():
    torch.manual_seed(20)
    weight, bias = 0.2 * torch.randn(CFG.hidden, CFG.dim), torch.randn(CFG.hidden)
    arguments = torch.randint(1000, (21,)), weight, bias

    torch.testing.assert_close(embed(*arguments), reference(*arguments), rtol=1e-3, atol=1e-3)


if __name__ == "__main__":
    main()
