"""Sigmoid router of a mixture of experts: the chosen experts, their weights, and load scores."""

from dataclasses import dataclass

import pypto
import torch
import torch.nn.functional as F

FP32, INT32, DYN = pypto.DT_FP32, pypto.DT_INT32, pypto.DYNAMIC
TINY = 1e-20


@dataclass(frozen=True)
class RouterConfig:
    top_k: int
    experts: int = 32
    route_scale: float = 2.5
    row_tile: int = 8


def logistic(logits):
    return pypto.reciprocal(pypto.exp(pypto.neg(logits)) + 1.0)


def choose_experts(scores, bias, cfg):
    _, chosen = pypto.topk(scores + bias, cfg.top_k, -1, True)
    return chosen, pypto.gather(scores, 1, chosen)


def combine_weights(picked, cfg):
    if cfg.top_k > 1:
        picked = picked / (pypto.sum(picked, -1, True) + TINY)
    return picked * cfg.route_scale


def shares_of(scores):
    """What the auxiliary loss averages over the tokens."""
    total = pypto.sum(scores, -1, True)
    return scores / pypto.maximum(total, TINY)


def build_router(cfg):
    @pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
    def router_kernel(
        logits: pypto.Tensor([DYN, cfg.experts], FP32),
        bias: pypto.Tensor([1, cfg.experts], FP32),
        expert_ids: pypto.Tensor([DYN, cfg.top_k], INT32),
        weights: pypto.Tensor([DYN, cfg.top_k], FP32),
        balance: pypto.Tensor([DYN, cfg.experts], FP32),
    ):
        pypto.set_vec_tile_shapes(cfg.row_tile, cfg.experts)
        tokens = logits.shape[0]
        tiles = (tokens + cfg.row_tile - 1) // cfg.row_tile
        for i in pypto.loop(tiles, name="tokens", idx_name="i"):
            row = i * cfg.row_tile
            valid = [(tokens - row).min(cfg.row_tile), cfg.experts]
            tile = pypto.view(logits, [cfg.row_tile, cfg.experts], [row, 0], valid_shape=valid)
            scores = logistic(tile)
            chosen, picked = choose_experts(scores, bias, cfg)
            pypto.assemble(chosen, [row, 0], expert_ids)
            pypto.assemble(combine_weights(picked, cfg), [row, 0], weights)
            load = shares_of(scores)
            pypto.assemble(load, [row, 0], balance)

    return router_kernel


def route(logits, bias, cfg):
    expert_ids = torch.zeros(len(logits), cfg.top_k, dtype=torch.int32)
    weights, balance = torch.zeros(len(logits), cfg.top_k), torch.zeros_like(logits)
    build_router(cfg)(logits, bias[None], expert_ids, weights, balance)
    return expert_ids.long(), weights, balance


def golden(logits, bias, cfg):
    affinity = logits.sigmoid()
    order = (affinity + bias).argsort(-1, descending=True)[:, : cfg.top_k]
    gates = affinity.take_along_dim(order, -1)
    if cfg.top_k != 1:
        gates = F.normalize(gates, p=1, dim=-1)
    return order, cfg.route_scale * gates, F.normalize(affinity, p=1, dim=-1)


def main():
    torch.manual_seed(6)
    for cfg in RouterConfig(top_k=4), RouterConfig(top_k=1):
        logits = 1.5 * torch.randn(21, cfg.experts)
        logits[13] -= 150.0  # A token that no expert wants.
        bias = 0.1 * torch.randn(cfg.experts)

        expert_ids, weights, balance = route(logits, bias, cfg)

        want_ids, want_weights, want_balance = golden(logits, bias, cfg)
        torch.testing.assert_close(expert_ids, want_ids)
        torch.testing.assert_close(weights, want_weights, rtol=1e-4, atol=1e-6)
        torch.testing.assert_close(balance, want_balance, rtol=1e-4, atol=1e-6)


if __name__ == "__main__":
    main()
