"""Route tokens to experts by sigmoid scores, with a bias that balances the experts' load."""

from dataclasses import dataclass

import pypto
import torch

FP32, INT32, DYN = pypto.DT_FP32, pypto.DT_INT32, pypto.DYNAMIC


@dataclass(frozen=True)
class RouterConfig:
    experts: int = 32
    top_k: int = 4
    tile: int = 8
    renormalize: bool = True
    routed_scale: float = 2.5
    eps: float = 1e-20


CFG = RouterConfig()


def affinities(logits):
    return pypto.reciprocal(pypto.exp(pypto.neg(logits)) + 1.0)


def final_weights(picked):
    if CFG.renormalize:
        total = pypto.sum(picked, -1, True) + CFG.eps
        return picked / total * CFG.routed_scale
    return picked * CFG.routed_scale


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def router_kernel(
    logits: pypto.Tensor([DYN, CFG.experts], FP32),
    balance: pypto.Tensor([1, CFG.experts], FP32),
    weights: pypto.Tensor([DYN, CFG.top_k], FP32),
    expert_ids: pypto.Tensor([DYN, CFG.top_k], INT32),
):
    pypto.set_vec_tile_shapes(CFG.tile, CFG.experts)
    tokens = logits.shape[0]
    for i in pypto.loop((tokens + CFG.tile - 1) // CFG.tile, name="tokens", idx_name="i"):
        row = i * CFG.tile
        rows = (tokens - row).min(CFG.tile)
        tile = pypto.view(
            logits, [CFG.tile, CFG.experts], [row, 0], valid_shape=[rows, CFG.experts]
        )
        scores = affinities(tile)
        ranked = scores + balance
        _, chosen = pypto.topk(ranked, CFG.top_k, -1, True)
        picked = pypto.gather(scores, 1, chosen)
        pypto.assemble(final_weights(picked), [row, 0], weights)
        pypto.assemble(chosen, [row, 0], expert_ids)


def route(hidden, gate, balance):
    logits = hidden @ gate.T
    weights = torch.zeros(len(hidden), CFG.top_k)
    expert_ids = torch.zeros(len(hidden), CFG.top_k, dtype=torch.int32)
    router_kernel(logits, balance[None], weights, expert_ids)
    return weights, expert_ids.long()


def reference(states, gate, correction):
    probability = torch.nn.functional.linear(states, gate).sigmoid()
    winners = (probability + correction).argsort(-1, descending=True)[:, : CFG.top_k]
    share = probability.take_along_dim(winners, -1)
    if CFG.renormalize:
        share = torch.nn.functional.normalize(share, p=1, dim=-1, eps=1e-30)
    return CFG.routed_scale * share, winners


def main():
    torch.manual_seed(13)
    hidden, gate = torch.randn(21, 24), 0.2 * torch.randn(CFG.experts, 24)
    gate[:, 0] = -0.25
    hidden[10, 0] = 900.0  # An outlier channel, as attention sinks have.
    balance = 0.1 * torch.randn(CFG.experts)

    weights, expert_ids = route(hidden, gate, balance)
    want_weights, want_ids = reference(hidden, gate, balance)

    torch.testing.assert_close(expert_ids, want_ids)
    torch.testing.assert_close(weights, want_weights, rtol=1e-4, atol=1e-4)


if __name__ == "__main__":
    main()
