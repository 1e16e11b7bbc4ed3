"""Sum the outputs of this rank's experts for each token, with the shared expert as a last slot."""

from dataclasses import dataclass

import pypto
import torch

FP32, BF16, INT32, DYN = pypto.DT_FP32, pypto.DT_BF16, pypto.DT_INT32, pypto.DYNAMIC
NOWHERE = -1


@dataclass(frozen=True)
class MoeConfig:
    hidden: int = 64
    layers: int = 2
    experts: int = 8
    top_k: int = 3
    routed_scale: float = 2.5
    scale_in_router: bool = True


CFG = MoeConfig()
SLOTS = CFG.top_k + 1


def weighted_slot(slot_out, weights, token, slot):
    row = pypto.view(slot_out, [1, CFG.hidden], [token * SLOTS + slot, 0])
    return pypto.cast(row, FP32) * pypto.view(weights, [1, 1], [token, slot])


def finish(total):
    scaled = total if CFG.scale_in_router else total * CFG.routed_scale
    return pypto.cast(scaled, BF16)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def combine_kernel(
    slot_out: pypto.Tensor([DYN, CFG.hidden], BF16),
    weights: pypto.Tensor([DYN, SLOTS], FP32),
    expert_ids: pypto.Tensor([DYN, CFG.top_k], INT32),
    local_ids: pypto.Tensor([CFG.layers * CFG.experts], INT32),
    layer: pypto.Tensor([1], INT32),
    out: pypto.Tensor([DYN, CFG.hidden], BF16),
):
    pypto.set_vec_tile_shapes(1, CFG.hidden)
    for t in pypto.loop(out.shape[0], name="tokens", idx_name="t"):
        total = pypto.tensor([1, CFG.hidden], FP32, "total")
        for k in pypto.loop(CFG.top_k, name="slots", idx_name="k"):
            if pypto.is_loop_begin(k):
                total[:] = weighted_slot(slot_out, weights, t, CFG.top_k)
            expert = expert_ids[t, k]
            local = local_ids[layer[0] * CFG.experts + expert]
            if expert.min(local) > NOWHERE:
                total[:] = total + weighted_slot(slot_out, weights, t, k)
            if pypto.is_loop_end(k):
                pypto.assemble(finish(total), [t, 0], out)


def slot_weights(gates):
    routed = gates * CFG.routed_scale if CFG.scale_in_router else gates
    shared = 1.0 if CFG.scale_in_router else 1.0 / CFG.routed_scale
    return torch.cat([routed, torch.full((len(gates), 1), shared)], 1)


def combine(slot_out, gates, expert_ids, hosted, layer):
    local_ids = torch.where(hosted, hosted.cumsum(1) - 1, NOWHERE).int().flatten()
    weights = slot_weights(gates)
    out = slot_out.new_zeros(len(slot_out), CFG.hidden)
    which = torch.tensor([layer], dtype=torch.int32)
    combine_kernel(slot_out.flatten(0, 1), weights, expert_ids.int(), local_ids, which, out)
    return out


def reference(slot_out, gates, expert_ids, hosted, layer):
    here = torch.isin(expert_ids, hosted[layer].nonzero().flatten())
    routed = torch.einsum("tk,tkh->th", gates * here, slot_out[:, :-1].float())
    return CFG.routed_scale * routed + slot_out[:, -1].float()


def route(logits, capacity):
    scores, expert_ids = logits.sigmoid().topk(CFG.top_k)
    taken = torch.zeros_like(logits).scatter(1, expert_ids, 1.0).cumsum(0).gather(1, expert_ids)
    return scores / scores.sum(-1, keepdim=True), expert_ids.masked_fill(taken > capacity, NOWHERE)


def main():
    torch.manual_seed(83)
    tokens = 10
    hosted = torch.tensor([[0, 1, 0, 0, 1, 0, 1, 1], [1, 1, 0, 1, 0, 0, 1, 0]]).bool()
    gates, expert_ids = route(torch.randn(tokens, CFG.experts), capacity=4)
    slot_out = torch.randn(tokens, SLOTS, CFG.hidden).bfloat16()
    arguments = slot_out, gates, expert_ids, hosted, 1

    torch.testing.assert_close(
        combine(*arguments).float(), reference(*arguments), rtol=1e-2, atol=1e-2
    )


if __name__ == "__main__":
    main()
