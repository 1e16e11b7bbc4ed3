"""One decode step of a delta-rule layer: a short convolution, then the recurrent state update."""

from dataclasses import dataclass

import pypto
import torch
import torch.nn.functional as F

FP32, INT32, DYN = pypto.DT_FP32, pypto.DT_INT32, pypto.DYNAMIC
PAD_SLOT = -1


@dataclass(frozen=True)
class DeltaConfig:
    dim: int = 16
    taps: int = 4
    eps: float = 1e-6


CFG = DeltaConfig()
MIXED, PAST = 3 * CFG.dim, CFG.taps - 1


def convolve(current, history, filters, slot, new_history):
    past = pypto.view(history, [PAST, MIXED], [slot * PAST, 0])
    window = pypto.concat([past, current], 0)
    pypto.assemble(pypto.view(window, [PAST, MIXED], [1, 0]), [slot * PAST, 0], new_history)
    mixed = pypto.sum(window * filters, 0, True)
    return mixed * pypto.sigmoid(mixed)


def unit_column(mixed, part):
    vector = pypto.view(mixed, [1, CFG.dim], [0, part * CFG.dim])
    unit = vector * pypto.rsqrt(pypto.sum(vector * vector, -1, True) + CFG.eps)
    return pypto.reshape(unit, [CFG.dim, 1])


def delta_update(memory, key, value, beta, log_decay):
    if log_decay is not None:
        memory = memory * pypto.exp(log_decay)
    value = (value - pypto.sum(memory * key, 0, True)) * beta
    return memory + key * value


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def decode_kernel(
    qkv: pypto.Tensor([DYN, MIXED], FP32),
    filters: pypto.Tensor([CFG.taps, MIXED], FP32),
    betas: pypto.Tensor([DYN, 1], FP32),
    log_decays: pypto.Tensor([DYN, CFG.dim], FP32),
    slots: pypto.Tensor([DYN], INT32),
    history: pypto.Tensor([DYN, MIXED], FP32),
    memories: pypto.Tensor([DYN, CFG.dim], FP32),
    new_history: pypto.Tensor([DYN, MIXED], FP32),
    new_memories: pypto.Tensor([DYN, CFG.dim], FP32),
    out: pypto.Tensor([DYN, CFG.dim], FP32),
    gated: bool,
):
    pypto.set_vec_tile_shapes(CFG.dim, MIXED)
    for b in pypto.loop(slots.shape[0], name="requests", idx_name="b"):
        slot = slots[b]
        if slot != PAD_SLOT:
            current = pypto.view(qkv, [1, MIXED], [b, 0])
            mixed = convolve(current, history, filters, slot, new_history)
            query, key = unit_column(mixed, 0), unit_column(mixed, 1)
            value = pypto.view(mixed, [1, CFG.dim], [0, 2 * CFG.dim])
            beta = pypto.sigmoid(pypto.view(betas, [1, 1], [b, 0]))
            log_decay = pypto.view(log_decays, [1, CFG.dim], [b, 0]) if gated else None
            memory = pypto.view(memories, [CFG.dim, CFG.dim], [slot * CFG.dim, 0])
            updated = delta_update(memory, key, value, beta, log_decay)
            pypto.assemble(updated, [slot * CFG.dim, 0], new_memories)
            pypto.assemble(pypto.sum(updated * query, 0, True) * CFG.dim**-0.5, [b, 0], out)


def decode_step(qkv, filters, betas, log_decays, slots, history, memories):
    gated = log_decays is not None
    history, memories, out = history.clone(), memories.clone(), torch.zeros(len(qkv), CFG.dim)
    decays = log_decays[:, None].repeat(1, CFG.dim) if gated else torch.zeros_like(out)
    pools = history.flatten(0, 1), memories.flatten(0, 1)
    decode_kernel(qkv, filters, betas[:, None], decays, slots, *pools, *pools, out, gated)
    return out, history, memories


def golden(qkv, filters, betas, log_decays, slots, history, memories):
    history, memories, out = history.clone(), memories.clone(), torch.zeros(len(qkv), CFG.dim)
    live = slots >= 0
    used = slots[live].long()
    signal = torch.cat([history[used], qkv[live, None]], 1)
    mixed = F.silu(F.conv1d(signal.mT, filters.T[:, None], groups=MIXED))
    q, k, v = mixed.chunk(3, 1)
    q, k, rate = F.normalize(q), F.normalize(k), betas[live, None, None].sigmoid()
    transition = torch.eye(CFG.dim) - rate * k @ k.mT
    if log_decays is not None:
        transition = transition * log_decays[live, None, None].exp()
    history[used], memories[used] = signal[:, 1:], transition @ memories[used] + rate * k @ v.mT
    out[live] = (q.mT @ memories[used])[:, 0] / CFG.dim**0.5
    return out, history, memories


def main():
    torch.manual_seed(73)
    slots = torch.tensor([4, 0, 2, PAD_SLOT, PAD_SLOT], dtype=torch.int32)
    batch, pool = len(slots), 6
    filters = 0.5 * torch.randn(CFG.taps, MIXED)
    history, memories = torch.randn(pool, PAST, MIXED), torch.randn(pool, CFG.dim, CFG.dim)
    for log_decays in -torch.rand(batch), None:
        qkv, betas = torch.randn(batch, MIXED), torch.randn(batch)
        arguments = qkv, filters, betas, log_decays, slots, history, memories
        for got, want in zip(decode_step(*arguments), golden(*arguments), strict=True):
            torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)


if __name__ == "__main__":
    main()
