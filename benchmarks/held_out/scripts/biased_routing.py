"""Softmax routing with a load-balancing bias, and the weighted sum of the chosen experts."""

from dataclasses import dataclass

import pypto
import torch

FP32, BF16, INT32, DYN = pypto.DT_FP32, pypto.DT_BF16, pypto.DT_INT32, pypto.DYNAMIC


@dataclass(frozen=True)
class MoeConfig:
    hidden: int = 64
    experts: int = 32
    top_k: int = 8
    tile: int = 16
    routed_scale: float = 2.5


CFG = MoeConfig()


def softmax(logits):
    raised = pypto.exp(logits - pypto.amax(logits, -1, True))
    return raised / pypto.sum(raised, -1, True)


def choose(scores, bias):
    ranking = scores + bias
    _, ids = pypto.topk(ranking, CFG.top_k, -1, True)
    return pypto.gather(scores, -1, ids), ids


def finish(weights, renormalize):
    if renormalize:
        total = pypto.sum(weights, -1, True)
        return weights / total * CFG.routed_scale
    return weights * CFG.routed_scale


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def route_kernel(
    x: pypto.Tensor([DYN, CFG.hidden], BF16),
    gate: pypto.Tensor([CFG.experts, CFG.hidden], BF16),
    bias: pypto.Tensor([1, CFG.experts], FP32),
    weights: pypto.Tensor([DYN, CFG.top_k], FP32),
    ids: pypto.Tensor([DYN, CFG.top_k], INT32),
    renormalize: bool,
):
    pypto.set_cube_tile_shapes([16, 16], [32, 32], [32, 32])
    pypto.set_vec_tile_shapes(CFG.tile, CFG.experts)
    tokens = x.shape[0]
    for i in pypto.loop((tokens + CFG.tile - 1) // CFG.tile, name="route", idx_name="i"):
        row = i * CFG.tile
        rows = (tokens - row).min(CFG.tile)
        tile = pypto.view(x, [CFG.tile, CFG.hidden], [row, 0], valid_shape=[rows, CFG.hidden])
        picked, chosen = choose(softmax(pypto.matmul(tile, gate, FP32, b_trans=True)), bias)
        pypto.assemble(finish(picked, renormalize), [row, 0], weights)
        pypto.assemble(chosen, [row, 0], ids)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def combine_kernel(
    answers: pypto.Tensor([DYN, CFG.hidden], BF16),
    weights: pypto.Tensor([DYN, 1], FP32),
    shared: pypto.Tensor([DYN, CFG.hidden], BF16),
    out: pypto.Tensor([DYN, CFG.hidden], BF16),
):
    pypto.set_vec_tile_shapes(CFG.top_k, CFG.hidden)
    for t in pypto.loop(shared.shape[0], name="combine", idx_name="t"):
        own = pypto.cast(pypto.view(answers, [CFG.top_k, CFG.hidden], [t * CFG.top_k, 0]), FP32)
        routed = pypto.sum(own * pypto.view(weights, [CFG.top_k, 1], [t * CFG.top_k, 0]), 0, True)
        common = pypto.cast(pypto.view(shared, [1, CFG.hidden], [t, 0]), FP32)
        pypto.assemble(pypto.cast(routed + common, BF16), [t, 0], out)


def moe_layer(x, gate, bias, experts, shared, renormalize):
    weights = torch.zeros(len(x), CFG.top_k)
    ids = torch.zeros(len(x), CFG.top_k, dtype=torch.int32)
    route_kernel(x, gate, bias[None], weights, ids, renormalize)
    answers = torch.einsum("tkoh,th->tko", experts[ids.long()], x.float()).bfloat16()
    out = torch.zeros_like(x)
    combine_kernel(answers.reshape(-1, CFG.hidden).contiguous(), weights.view(-1, 1), shared, out)
    return out


def golden(x, gate, bias, experts, shared, renormalize):
    probs = (x.float() @ gate.float().T).softmax(-1)
    threshold = (probs + bias).sort(-1).values[:, -CFG.top_k, None]
    dense = probs * (probs + bias >= threshold)
    if renormalize:
        dense = torch.nn.functional.normalize(dense, p=1, dim=-1)
    return shared + CFG.routed_scale * torch.einsum("te,eoh,th->to", dense, experts, x.float())


def check_moe_layer(renormalize):
    torch.manual_seed(110)
    x, shared = torch.randn(2, 21, CFG.hidden).bfloat16()
    gate = (0.15 * torch.randn(CFG.experts, CFG.hidden)).bfloat16()
    bias = 0.03 * torch.randn(CFG.experts)
    experts = torch.randn(CFG.experts, CFG.hidden, CFG.hidden) / 8
    arguments = x, gate, bias, experts, shared, renormalize

    torch.testing.assert_close(
        moe_layer(*arguments).float(), golden(*arguments), rtol=2e-2, atol=2e-2
    )


if __name__ == "__main__":
    check_moe_layer(renormalize=False)
    check_moe_layer(renormalize=True)
