"""Paged multi-query decode attention with a sliding window and soft-capped logits."""

from dataclasses import dataclass

import pypto
import torch

FP32, BF16, INT32, DYN = pypto.DT_FP32, pypto.DT_BF16, pypto.DT_INT32, pypto.DYNAMIC
MASKED = -5e4


@dataclass(frozen=True)
class DecodeConfig:
    heads: int = 16
    head_dim: int = 32
    page: int = 16
    max_pages: int = 4
    window: int = 22
    soft_cap: float = 3.0


CFG = DecodeConfig()


def slots_between(low, high, shape):
    slots = pypto.reshape(pypto.arange(0.0, float(CFG.page), 1.0), shape)
    first = pypto.cast(pypto.full(shape, low, INT32), FP32)
    end = pypto.cast(pypto.full(shape, high, INT32), FP32)
    return pypto.logical_and(pypto.ge(slots, first), pypto.lt(slots, end))


def soft_cap(logits):
    return (pypto.sigmoid(logits * (2.0 / CFG.soft_cap)) * 2.0 - 1.0) * CFG.soft_cap


def page_logits(query, k_pages, row, low, high, scale):
    keys = pypto.view(k_pages, [CFG.page, CFG.head_dim], [row, 0])
    logits = pypto.matmul(query, keys, FP32, b_trans=True) * scale
    logits = soft_cap(logits)
    logits = pypto.where(slots_between(low, high, [1, CFG.page]), logits, MASKED)
    return logits, pypto.amax(logits, -1, True)


def page_values(v_pages, row, low, high):
    shape = [CFG.page, CFG.head_dim]
    stored = pypto.view(v_pages, shape, [row, 0], valid_shape=[high, CFG.head_dim])
    values = pypto.fillpad(pypto.cast(stored, FP32), "constant", 0.0)
    values = pypto.where(slots_between(low, CFG.page, [CFG.page, 1]), values, 0.0)
    return pypto.cast(values, BF16)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def decode_kernel(
    q: pypto.Tensor([DYN, CFG.head_dim], BF16),
    k_pages: pypto.Tensor([DYN, CFG.head_dim], BF16),
    v_pages: pypto.Tensor([DYN, CFG.head_dim], BF16),
    page_table: pypto.Tensor([DYN, CFG.max_pages], INT32),
    lengths: pypto.Tensor([DYN], INT32),
    out: pypto.Tensor([DYN, CFG.head_dim], BF16),
    scale: float,
):
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    pypto.set_vec_tile_shapes(CFG.heads, CFG.head_dim)
    for b in pypto.loop(lengths.shape[0], name="requests", idx_name="b"):
        length = lengths[b]
        oldest = (length - CFG.window).max(0)
        pages = (length + CFG.page - 1) // CFG.page
        peak = pypto.tensor([CFG.heads, 1], FP32, "peak")
        mass = pypto.tensor([CFG.heads, 1], FP32, "mass")
        acc = pypto.tensor([CFG.heads, CFG.head_dim], FP32, "acc")
        for p in pypto.loop(oldest // CFG.page, pages, 1, name="pages", idx_name="p"):
            row = page_table[b, p] * CFG.page
            low = (oldest - p * CFG.page).max(0)
            high = (length - p * CFG.page).min(CFG.page)
            query = pypto.view(q, [CFG.heads, CFG.head_dim], [b * CFG.heads, 0])
            logits, top = page_logits(query, k_pages, row, low, high, scale)
            probs = pypto.exp(logits - top)
            values = page_values(v_pages, row, low, high)
            mixed = pypto.matmul(pypto.cast(probs, BF16), values, FP32)
            if pypto.is_loop_begin(p):
                peak[:] = top
                mass[:] = pypto.sum(probs, -1, True)
                acc[:] = mixed
            else:
                merged = pypto.maximum(peak, top)
                keep, take = pypto.exp(peak - merged), pypto.exp(top - merged)
                mass[:] = mass * keep + pypto.sum(probs, -1, True) * take
                acc[:] = acc * keep + mixed * take
                peak[:] = merged
            if pypto.is_loop_end(p):
                pypto.assemble(pypto.cast(acc / mass, BF16), [b * CFG.heads, 0], out)


def window_decode(q, k_pages, v_pages, page_table, lengths, sm_scale=None):
    scale = CFG.head_dim**-0.5 if sm_scale is None else sm_scale
    out = torch.zeros_like(q)
    decode_kernel(
        q.flatten(0, 1),
        k_pages.flatten(0, 1),
        v_pages.flatten(0, 1),
        page_table,
        lengths,
        out.flatten(0, 1),
        scale,
    )
    return out


def golden(q, keys, values, lengths, sm_scale):
    position = torch.arange(keys.shape[1])
    age = lengths[:, None] - 1 - position
    hidden = (age < 0) | (age >= CFG.window)
    logits = torch.einsum("bhd,bsd->bhs", q.float(), keys.float()) * sm_scale
    logits = CFG.soft_cap * torch.tanh(logits / CFG.soft_cap)
    return logits.masked_fill(hidden[:, None], float("-inf")).softmax(-1) @ values.float()


def main():
    torch.manual_seed(31)
    lengths = torch.tensor([5, 43, 32, 57], dtype=torch.int32)
    batch, sm_scale = len(lengths), 0.125
    q = torch.randn(batch, CFG.heads, CFG.head_dim).bfloat16()
    keys, values = torch.randn(2, batch, CFG.max_pages * CFG.page, CFG.head_dim).bfloat16()
    page_table = torch.randperm(batch * CFG.max_pages).view(batch, -1).int()
    k_pages = torch.zeros(batch * CFG.max_pages, CFG.page, CFG.head_dim).bfloat16()
    v_pages = torch.full_like(k_pages, float("nan"))  # Slots outside the window hold garbage.
    for b, length in enumerate(lengths.tolist()):
        for position in range(max(length - CFG.window, 0), length):
            place = page_table[b, position // CFG.page], position % CFG.page
            k_pages[place], v_pages[place] = keys[b, position], values[b, position]

    out = window_decode(q, k_pages, v_pages, page_table, lengths, sm_scale)

    want = golden(q, keys, values, lengths, sm_scale)
    torch.testing.assert_close(out.float(), want, rtol=1e-2, atol=1e-2)


if __name__ == "__main__":
    main()
