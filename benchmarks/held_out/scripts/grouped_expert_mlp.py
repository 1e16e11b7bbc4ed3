"""Gated MLPs for tokens sorted by expert. The routing weight joins at the activation."""

from dataclasses import dataclass

import pypto
import torch

FP32, INT32, DYN = pypto.DT_FP32, pypto.DT_INT32, pypto.DYNAMIC


@dataclass(frozen=True)
class ExpertConfig:
    experts: int = 4
    top_k: int = 2
    hidden: int = 32
    inner: int = 16
    tile: int = 16
    slope: float = 1.702


CFG = ExpertConfig()


def load(source, row, rows, width):
    return pypto.view(source, [CFG.tile, width], [row, 0], valid_shape=[rows, width])


def project(x, weights, index, height, width):
    return pypto.matmul(x, pypto.view(weights, [height, width], [index * height, 0]), FP32)


def activate(gate, up):
    return gate / (pypto.exp(gate * -CFG.slope) + 1.0) * (up + 1.0)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def experts_kernel(
    x: pypto.Tensor([DYN, CFG.hidden], FP32),
    probs: pypto.Tensor([DYN, 1], FP32),
    w_in: pypto.Tensor([DYN, CFG.inner], FP32),
    w_down: pypto.Tensor([DYN, CFG.hidden], FP32),
    b_down: pypto.Tensor([DYN, CFG.hidden], FP32),
    bounds: pypto.Tensor([DYN], INT32),
    out: pypto.Tensor([DYN, CFG.hidden], FP32),
):
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    pypto.set_vec_tile_shapes(CFG.tile, CFG.hidden)
    for e in pypto.loop(b_down.shape[0], name="experts", idx_name="e"):
        begin = bounds[e]
        count = bounds[e + 1] - begin
        for i in pypto.loop((count + CFG.tile - 1) // CFG.tile, name="tiles", idx_name="i"):
            row = begin + i * CFG.tile
            rows = (count - i * CFG.tile).min(CFG.tile)
            tokens, prob = load(x, row, rows, CFG.hidden), load(probs, row, rows, 1)
            gate = project(tokens, w_in, 2 * e, CFG.hidden, CFG.inner)
            up = project(tokens, w_in, 2 * e + 1, CFG.hidden, CFG.inner)
            down = project(activate(gate, up) * prob, w_down, e, CFG.inner, CFG.hidden)
            bias_row = pypto.view(b_down, [1, CFG.hidden], [e, 0])
            bias = pypto.expand_clone(
                bias_row, [CFG.tile, CFG.hidden], valid_shape=[rows, CFG.hidden]
            )
            pypto.assemble(down + bias * prob, [row, 0], out)


def moe(x, probs, expert_ids, w_in, w_down, b_down):
    order = expert_ids.flatten().argsort(stable=True)
    owners = order // CFG.top_k
    counts = expert_ids.flatten().bincount(minlength=CFG.experts)
    bounds = torch.nn.functional.pad(counts.cumsum(0), (1, 0)).int()
    out = torch.zeros(len(order), CFG.hidden)
    weights = w_in.flatten(0, 2), w_down.flatten(0, 1), b_down
    experts_kernel(x[owners], probs.flatten()[order, None], *weights, bounds, out)
    return torch.zeros_like(x).index_add(0, owners, out)


def reference(states, mix, chosen, first, second, offset):
    g, u = torch.einsum("th,tkphi->ptki", states, first[chosen])
    inner = g * torch.sigmoid(CFG.slope * g) * (u + 1)
    each = torch.einsum("tki,tkih->tkh", inner, second[chosen]) + offset[chosen]
    return torch.einsum("tk,tkh->th", mix, each)


def main():
    torch.manual_seed(22)
    x = torch.randn(35, CFG.hidden)
    best, expert_ids = torch.randn(len(x), CFG.experts).topk(CFG.top_k)
    w_in = 0.2 * torch.randn(CFG.experts, 2, CFG.hidden, CFG.inner)
    w_down = 0.2 * torch.randn(CFG.experts, CFG.inner, CFG.hidden)
    b_down = 0.1 * torch.randn(CFG.experts, CFG.hidden)
    arguments = x, best.softmax(-1), expert_ids, w_in, w_down, b_down

    torch.testing.assert_close(moe(*arguments), reference(*arguments), rtol=1e-3, atol=1e-3)


if __name__ == "__main__":
    main()
