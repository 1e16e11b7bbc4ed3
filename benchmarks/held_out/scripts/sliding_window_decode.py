"""Decode attention over the last tokens of each request. Older cache rows may hold anything."""

from dataclasses import dataclass

import pypto
import torch

FP32, INT32, DYN = pypto.DT_FP32, pypto.DT_INT32, pypto.DYNAMIC


@dataclass(frozen=True)
class WindowConfig:
    heads: int = 16
    dim: int = 32
    window: int = 20
    block: int = 16
    capacity: int = 96
    soft_cap: float = 30.0


CFG = WindowConfig()
SPAN = 3 * CFG.block
HIDDEN = -1e30


def span_of(cache, row):
    return pypto.view(cache, [SPAN, CFG.dim], [row, 0])


def capped(scores):
    doubled = pypto.exp(scores * (2.0 / CFG.soft_cap))
    return (doubled - 1.0) / (doubled + 1.0) * CFG.soft_cap


def in_window(age):
    return pypto.logical_and(pypto.ge(age, 0.0), pypto.lt(age, float(CFG.window)))


def key_ages(newest):
    """How many tokens each row of the span lies before the query."""
    query_place = pypto.cast(pypto.full([SPAN, 1], newest, INT32), FP32)
    return query_place - pypto.reshape(pypto.arange(0.0, float(SPAN), 1.0), [SPAN, 1])


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def window_kernel(
    q: pypto.Tensor([DYN, CFG.dim], FP32),
    k_cache: pypto.Tensor([DYN, CFG.dim], FP32),
    v_cache: pypto.Tensor([DYN, CFG.dim], FP32),
    lengths: pypto.Tensor([DYN], INT32),
    out: pypto.Tensor([DYN, CFG.dim], FP32),
):
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    pypto.set_vec_tile_shapes(SPAN, CFG.dim)
    for r in pypto.loop(lengths.shape[0], name="requests", idx_name="r"):
        length = lengths[r]
        first = (length - CFG.window).max(0) // CFG.block * CFG.block
        row = r * CFG.capacity + first
        age = key_ages(length - 1 - first)
        query = pypto.view(q, [CFG.heads, CFG.dim], [r * CFG.heads, 0])
        scores = pypto.matmul(span_of(k_cache, row), query, FP32, b_trans=True) * CFG.dim**-0.5
        visible = in_window(pypto.expand_clone(age, [SPAN, CFG.heads]))
        logits = pypto.where(visible, capped(scores), HIDDEN)
        mass = pypto.exp(logits - pypto.amax(logits, 0, True))
        probs = mass / pypto.sum(mass, 0, True)
        stored = span_of(v_cache, row)
        values = pypto.where(in_window(pypto.expand_clone(age, [SPAN, CFG.dim])), stored, 0.0)
        pypto.assemble(pypto.matmul(probs, values, FP32, a_trans=True), [r * CFG.heads, 0], out)


def window_decode(q, k_cache, v_cache, lengths):
    out = torch.zeros_like(q)
    flat = [t.flatten(0, 1) for t in (q, k_cache, v_cache)]
    window_kernel(*flat, lengths.int(), out.flatten(0, 1))
    return out


def reference(queries, keys, values, lengths):
    results = []
    for i, end in enumerate(lengths.tolist()):
        recent = slice(max(end - CFG.window, 0), end)
        affinity = queries[i] @ keys[i, recent].T / CFG.dim**0.5
        weights = (CFG.soft_cap * torch.tanh(affinity / CFG.soft_cap)).softmax(-1)
        results.append(weights @ values[i, recent])
    return torch.stack(results)


def main():
    torch.manual_seed(12)
    lengths = torch.tensor([9, 61, 27, 45])
    q = torch.randn(len(lengths), CFG.heads, CFG.dim)
    k_cache, v_cache = torch.randn(2, len(lengths), CFG.capacity, CFG.dim)
    v_cache[1, :38] = float("nan")
    arguments = q, k_cache, v_cache, lengths

    torch.testing.assert_close(
        window_decode(*arguments), reference(*arguments), rtol=1e-3, atol=1e-3
    )


if __name__ == "__main__":
    main()
