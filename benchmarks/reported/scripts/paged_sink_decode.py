"""Decode attention over a paged cache, with a learned sink per head and values wider than keys."""

from dataclasses import dataclass

import pypto
import torch

FP32, BF16, INT32, DYN = pypto.DT_FP32, pypto.DT_BF16, pypto.DT_INT32, pypto.DYNAMIC


@dataclass(frozen=True)
class DecodeConfig:
    heads: int = 16
    key_dim: int = 32
    value_dim: int = 48
    lanes: int = 64
    page: int = 16
    max_pages: int = 3


CFG = DecodeConfig()


def padded(source, height, row, rows, width):
    tile = pypto.view(source, [height, CFG.lanes], [row, 0], valid_shape=[rows, width])
    filled = pypto.fillpad(tile, "constant", 0.0)
    return pypto.view(filled, [height, CFG.lanes], [0, 0], valid_shape=[height, CFG.lanes])


def page_scores(query, keys, count):
    scores = pypto.matmul(query, keys, FP32, b_trans=True) * CFG.key_dim**-0.5
    live = pypto.view(scores, [CFG.heads, CFG.page], [0, 0], valid_shape=[CFG.heads, count])
    return pypto.fillpad(live, "constant", float("-inf"))


def normalise(acc, total, peak, sinks):
    sink_mass = pypto.exp(sinks - peak)
    result = pypto.cast(acc / (total + sink_mass), BF16)
    return pypto.view(result, [CFG.heads, CFG.value_dim], [0, 0])


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def decode_kernel(
    q: pypto.Tensor([DYN, CFG.key_dim], BF16),
    k_pages: pypto.Tensor([DYN, CFG.key_dim], BF16),
    v_pages: pypto.Tensor([DYN, CFG.value_dim], BF16),
    sinks: pypto.Tensor([CFG.heads, 1], FP32),
    page_table: pypto.Tensor([DYN, CFG.max_pages], INT32),
    lengths: pypto.Tensor([DYN], INT32),
    out: pypto.Tensor([DYN, CFG.value_dim], BF16),
):
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    pypto.set_vec_tile_shapes(CFG.heads, CFG.lanes)
    for b in pypto.loop(lengths.shape[0], name="requests", idx_name="b"):
        length = lengths[b]
        peak = pypto.tensor([CFG.heads, 1], FP32, "peak")
        total = pypto.tensor([CFG.heads, 1], FP32, "total")
        acc = pypto.tensor([CFG.heads, CFG.lanes], FP32, "acc")
        for p in pypto.loop((length + CFG.page - 1) // CFG.page, name="pages", idx_name="p"):
            slot = page_table[b, p] * CFG.page
            count = (length - p * CFG.page).min(CFG.page)
            query = padded(q, CFG.heads, b * CFG.heads, CFG.heads, CFG.key_dim)
            keys = padded(k_pages, CFG.page, slot, count, CFG.key_dim)
            values = padded(v_pages, CFG.page, slot, count, CFG.value_dim)
            scores = page_scores(query, keys, count)
            page_peak = pypto.amax(scores, -1, True)
            probs = pypto.exp(scores - page_peak)
            page_total = pypto.sum(probs, -1, True)
            page_acc = pypto.matmul(pypto.cast(probs, BF16), values, FP32)
            if pypto.is_loop_begin(p):
                peak[:] = page_peak
                total[:] = page_total
                acc[:] = page_acc
            else:
                top = pypto.maximum(peak, page_peak)
                before, now = pypto.exp(peak - top), pypto.exp(page_peak - top)
                total[:] = total * before + page_total * now
                acc[:] = acc * before + page_acc * now
                peak[:] = top
            if pypto.is_loop_end(p):
                pypto.assemble(normalise(acc, total, peak, sinks), [b * CFG.heads, 0], out)


def paged_decode(q, k_pages, v_pages, sinks, page_table, lengths):
    out = q.new_zeros(len(q), CFG.heads, CFG.value_dim)
    flat = [t.flatten(0, 1) for t in (q, k_pages, v_pages)]
    decode_kernel(*flat, sinks[:, None], page_table.int(), lengths.int(), out.flatten(0, 1))
    return out


def reference(q, k_pages, v_pages, sinks, page_table, lengths):
    outs = []
    for query, pages, length in zip(q.float(), page_table, lengths.tolist(), strict=True):
        keys = k_pages[pages].flatten(0, 1)[:length].float()
        values = v_pages[pages].flatten(0, 1)[:length].float()
        logits = torch.cat([query @ keys.T / CFG.key_dim**0.5, sinks[:, None]], 1)
        outs.append(logits.softmax(-1)[:, :-1] @ values)
    return torch.stack(outs)


def main():
    torch.manual_seed(26)
    lengths = torch.tensor([37, 6, 20])
    pool = len(lengths) * CFG.max_pages
    page_table = torch.randperm(pool).view(-1, CFG.max_pages)
    q = torch.randn(len(lengths), CFG.heads, CFG.key_dim).bfloat16()
    k_pages = torch.randn(pool, CFG.page, CFG.key_dim).bfloat16()
    v_pages = torch.randn(pool, CFG.page, CFG.value_dim).bfloat16()
    arguments = q, k_pages, v_pages, 1 + torch.randn(CFG.heads), page_table, lengths

    torch.testing.assert_close(
        paged_decode(*arguments).float(), reference(*arguments), rtol=1e-2, atol=1e-2
    )


if __name__ == "__main__":
    main()
