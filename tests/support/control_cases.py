"""Kernels with loops, branches and writes in place, each with what torch makes of its arguments.

A case gives the kernel, its arguments, and the expected values by the argument's position.
"""

import math

import pypto as p
import torch

from support.engines import jit
from support.op_cases import normal, shuffled, whole

CASES = {}


def case(function=None, *, interpreter_agrees=True):
    if function is None:
        return lambda function: case(function, interpreter_agrees=interpreter_agrees)
    function.interpreter_agrees = interpreter_agrees
    CASES[function.__name__] = function
    return function


@case(interpreter_agrees=False)
def nested_loops_with_tails():
    @jit
    def kernel(x: p.Tensor([p.DYN, p.DYN], p.DT_FP32), out: p.Tensor([p.DYN, p.DYN], p.DT_FP32)):
        p.set_vec_tile_shapes(8, 8)
        for i in p.loop((x.shape[0] + 3) // 4):
            for j in p.loop(0, x.shape[1], 8):
                tile = p.view(x, [4, 8], [i * 4, j])
                p.assemble(p.exp(tile) + p.full([1, 1], i - 2, p.DT_FP32), [i * 4, j], out)

    x = normal(10, 20)
    return kernel, [x, torch.zeros(10, 20)], {1: x.exp() + (torch.arange(10)[:, None] // 4 - 2)}


@case
def reduction_leaves_out_the_padding():
    @jit
    def kernel(x: p.Tensor([4, p.DYN], p.DT_FP32), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 16)
        for _ in p.loop(1):
            tile = p.view(x, [4, 16], [0, 0], valid_shape=[4, x.shape[1]])
            out[:] = p.amax(tile, -1, True) + p.sum(p.exp(tile), -1, True)

    x = -normal(4, 11).abs()
    return kernel, [x, torch.zeros(4, 1)], {1: x.amax(-1, True) + x.exp().sum(-1, True)}


@case
def state_is_carried_through_branches():
    @jit
    def kernel(x: p.Tensor([p.DYN, 8], p.DT_FP32), steps: p.Tensor(), last: p.Tensor()):
        p.set_vec_tile_shapes(8, 8)
        state = p.tensor([1, 8], p.DT_FP32, "state")
        for i in p.loop(x.shape[0]):
            row = p.view(x, [1, 8], [i, 0])
            if p.is_loop_begin(i):
                state[:] = row * 1.0
            elif i % 2 == 0:
                state[:] = state * 0.5 + row
            else:
                state[:] = state - row
            p.assemble(state, [i, 0], steps)
            if p.is_loop_end(i):
                last[:] = state * 2.0

    x = normal(5, 8)
    steps = [x[0]]
    for i in range(1, 5):
        steps.append(steps[-1] - x[i] if i % 2 else steps[-1] * 0.5 + x[i])
    expected = {1: torch.stack(steps), 2: steps[-1][None] * 2}
    return kernel, [x, torch.zeros(5, 8), torch.zeros(1, 8)], expected


@case
def unrolled_loop_runs_each_iteration_once():
    @jit
    def kernel(x: p.Tensor([p.DYN, 8], p.DT_FP32), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 8)
        total = p.full([1, 8], 1.0, p.DT_FP32)
        for i in p.loop(x.shape[0], unroll_list=[4, 2, 1]):
            total[:] = total * 0.5 + p.view(x, [1, 8], [i, 0])
            if p.is_loop_end(i):
                out[:] = total * 1.0

    x = normal(7, 8)
    expected = 0.5**7 + (0.5 ** torch.arange(6, -1, -1))[None] @ x
    return kernel, [x, torch.zeros(1, 8)], {1: expected}


@case
def loop_unroll_takes_the_largest_tiles_first():
    @jit
    def kernel(x: p.Tensor([p.DYN, 8], p.DT_FP32), out: p.Tensor([p.DYN, 8], p.DT_FP32)):
        p.set_vec_tile_shapes(8, 8)
        for i, rows in p.loop_unroll(x.shape[0], unroll_list=[4, 2, 1]):
            tile = p.view(x, [rows, 8], [i, 0])
            p.assemble(tile - p.amax(tile, 0, True), [i, 0], out)

    x = normal(11, 8)
    expected = torch.cat([tile - tile.amax(0) for tile in x.split([4, 4, 2, 1])])
    return kernel, [x, torch.zeros(11, 8)], {1: expected}


@case
def bounds_and_offsets_come_from_an_argument():
    @jit
    def kernel(x: p.Tensor(), counts: p.Tensor(), table: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 8)
        for b in p.loop(3):
            total = p.full([1, 8], 0.0, p.DT_FP32)
            for i in p.loop(counts[b]):
                total[:] = total + p.view(x, [1, 8], [table[b, i], 0])
            p.assemble(total, [b, 0], out)

    x, counts, table = normal(12, 8), torch.tensor([3, 0, 4]).int(), shuffled(12).reshape(3, 4)
    expected = torch.stack([x[table[b, : counts[b]]].sum(0) for b in range(3)])
    return kernel, [x, counts, table, torch.ones(3, 8)], {3: expected}


@case
def offsets_come_from_a_computed_tensor():
    @jit
    def kernel(x: p.Tensor(), table: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 8)
        for i in p.loop(4):
            doubled = table * 2
            p.assemble(p.view(x, [1, 8], [doubled[0, i] + 1, 0]) + 0.0, [i, 0], out)

    x, table = normal(16, 8), shuffled(8)[None]
    return kernel, [x, table, torch.zeros(4, 8)], {2: x[table[0, :4] * 2 + 1]}


@case(interpreter_agrees=False)
def bound_comes_from_a_computed_tensor():
    @jit
    def kernel(x: p.Tensor(), counts: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 8)
        more = counts + 1
        for i in p.loop(more[0, 1]):
            p.assemble(p.view(x, [1, 8], [i, 0]) + 0.0, [i, 0], out)

    x = normal(8, 8)
    expected = torch.cat([x[:3], torch.zeros(5, 8)])
    return kernel, [x, torch.arange(1, 9).int()[None], torch.zeros(8, 8)], {2: expected}


@case
def diagonal_follows_the_loop():
    @jit
    def kernel(x: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 16)
        for i in p.loop(2):
            p.assemble(p.tril(p.view(x, [8, 16], [i * 8, 0]), i * 8 - 1), [i * 8, 0], out)

    x = normal(16, 16)
    return kernel, [x, torch.zeros(16, 16)], {1: x.tril(-1)}


@case
def scratch_passes_between_loops():
    @jit
    def kernel(x: p.Tensor([p.DYN, 8], p.DT_FP32), out: p.Tensor([p.DYN, 8], p.DT_FP32)):
        p.set_vec_tile_shapes(8, 8)
        scratch = p.tensor([x.shape[0], 8], p.DT_FP32, "scratch")
        for i in p.loop(x.shape[0]):
            p.assemble(p.view(x, [1, 8], [i, 0]) * 2.0, [x.shape[0] - 1 - i, 0], scratch)
        for i in p.loop(0, x.shape[0], 4):
            p.assemble(p.view(scratch, [4, 8], [i, 0]) + 1.0, [i, 0], out)

    x = normal(6, 8)
    return kernel, [x, torch.zeros(6, 8)], {1: x.flip(0) * 2 + 1}


@case
def local_tensor_is_stored_to_and_then_read():
    @jit
    def kernel(x: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 8)
        swapped = p.tensor([4, 8], p.DT_FP32, "swapped")
        p.assemble(x[:2, :] * 1.0, [2, 0], swapped)
        p.assemble(x[2:, :] * 1.0, [0, 0], swapped)
        out[:] = swapped + 1.0

    x = normal(4, 8)
    return kernel, [x, torch.zeros(4, 8)], {1: x.roll(2, 0) + 1}


@case
def widened_copy_outlives_a_store_to_its_source():
    @jit
    def kernel(x: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 16)
        before = p.cast(x, p.DT_FP32)
        for i in p.loop(4):
            p.assemble(p.full([1, 16], 7.0, p.DT_FP16), [i, 0], x)
        for _ in p.loop(1):
            out[:] = before + 0.0

    x = normal(4, 16).half()
    return kernel, [x, torch.zeros(4, 16)], {0: torch.full_like(x, 7), 1: x.float()}


@case(interpreter_agrees=False)
def scratch_becomes_the_output_under_another_shape():
    @jit
    def kernel(x: p.Tensor([p.DYN, 8], p.DT_FP32), out: p.Tensor([p.DYN, 2, 8], p.DT_FP32)):
        p.set_vec_tile_shapes(8, 8)
        rows = p.reshape(x, [x.shape[0] // 2, 16], inplace=True)
        flat = p.tensor([x.shape[0] // 2, 16], p.DT_FP32, "flat")
        for i in p.loop(x.shape[0] // 2):
            p.assemble(p.view(rows, [1, 16], [i, 0]) * 3.0, [i, 0], flat)
            out[:] = p.reshape(flat, [x.shape[0] // 2, 2, 8], inplace=True)

    x = normal(6, 8)
    return kernel, [x, torch.zeros(3, 2, 8)], {1: x.reshape(3, 2, 8) * 3}


@case(interpreter_agrees=False)
def argument_is_rebound_to_its_own_reshape():
    @jit
    def kernel(x: p.Tensor([8, 16], p.DT_FP32), out: p.Tensor([16, 8], p.DT_FP32)):
        p.set_vec_tile_shapes(8, 8)
        x = p.reshape(x, [16, 8], inplace=True)
        for i in p.loop(4):
            p.assemble(p.view(x, [4, 8], [i * 4, 0]) * 3.0, [i * 4, 0], out)

    x = normal(8, 16)
    return kernel, [x, torch.zeros(16, 8)], {1: x.reshape(16, 8) * 3}


@case(interpreter_agrees=False)
def paged_gather_reads_past_its_view():
    @jit
    def kernel(cache: p.Tensor(), tokens: p.Tensor(), table: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 16)
        for _ in p.loop(1):
            start = p.view(cache, [4, 16], [0, 0])
            out[:] = p.experimental.gather_in_ub(start, tokens, table, 8, -2)

    cache = normal(32, 16)
    tokens, table = torch.tensor([[1, 9, 2, 15]]).int(), torch.tensor([[3, 1]]).int()
    return kernel, [cache, tokens, table, torch.zeros(4, 16)], {3: cache[[25, 9, 26, 15]]}


@case(interpreter_agrees=False)
def tail_is_reshaped_and_joined():
    @jit
    def kernel(x: p.Tensor([p.DYN, 16], p.DT_FP32), out: p.Tensor([p.DYN, 4, 8], p.DT_FP32)):
        p.set_vec_tile_shapes(8, 8, 16)
        for i in p.loop(0, x.shape[0], 4):
            rows = p.min(x.shape[0] - i, 4)
            tile = p.view(x, [4, 16], [i, 0], valid_shape=[rows, 16])
            halves = p.reshape(tile, [4, 2, 8], valid_shape=[rows, 2, 8])
            p.assemble(p.concat([halves, halves * 2.0], 1), [i, 0, 0], out)

    x = normal(6, 16)
    return kernel, [x, torch.zeros(6, 4, 8)], {1: torch.cat([x, x * 2], 1).reshape(6, 4, 8)}


@case
def scatter_update_keeps_every_iteration():
    @jit
    def kernel(rows: p.Tensor(), slots: p.Tensor(), cache: p.Tensor()):
        p.set_vec_tile_shapes(1, 2, 1, 8)
        for b in p.loop(3):
            new = p.view(rows, [1, 2, 1, 8], [b, 0, 0, 0])
            cache.move(p.scatter_update(cache, -2, p.view(slots, [1, 2], [b, 0]), new))

    rows, slots, cache = normal(3, 2, 1, 8), shuffled(16)[:6].reshape(3, 2), normal(4, 4, 1, 8)
    expected = cache.reshape(16, 8).index_put((slots.flatten(),), rows.reshape(6, 8))
    return kernel, [rows, slots.long(), cache], {2: expected.reshape(cache.shape)}


@case
def cache_is_passed_as_input_and_as_output():
    @jit
    def kernel(rows: p.Tensor(), slots: p.Tensor(), cache: p.Tensor(), cache_out: p.Tensor()):
        p.set_vec_tile_shapes(2, 8)
        for b in p.loop(3):
            new, index = p.view(rows, [2, 8], [b * 2, 0]), p.view(slots, [1, 2], [b, 0])
            cache_out[:] = p.scatter_update(cache, -2, index, new)

    rows, slots, cache = normal(6, 8), shuffled(16)[:6].reshape(3, 2), normal(16, 8)
    return (
        kernel,
        [rows, slots.long(), cache, cache],
        {3: cache.index_put((slots.flatten(),), rows)},
    )


@case(interpreter_agrees=False)
def store_to_one_argument_shows_in_its_twin():
    @jit
    def kernel(x: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 8)
        for i in p.loop(1, 4):
            out[i : i + 1, :] = x[i - 1 : i, :] + x[i : i + 1, :]

    x = normal(4, 8)
    return kernel, [x, x], {1: x.cumsum(0)}


@case
def index_put_accumulates_in_place():
    @jit
    def kernel(values: p.Tensor(), index: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(4)
        for i in p.loop(2):
            p.index_put_(
                out, (p.view(index, [4], [i * 4]),), p.view(values, [4, 8], [i * 4, 0]), True
            )

    values, index, out = normal(8, 8), whole(0, 5, 8), normal(5, 8)
    return kernel, [values, index, out], {2: out.index_put((index,), values, accumulate=True)}


@case(interpreter_agrees=False)
def several_tiles_are_stored_at_once():
    @jit
    def kernel(x: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 8)
        for i in p.loop(2):
            row = p.view(x, [1, 8], [i, 0])
            p.assemble([(row + 1.0, [i, 0]), (row * 2.0, [i + 2, 0])], out)

    x, out = normal(2, 8), normal(5, 8)
    return kernel, [x, out], {1: torch.cat([x + 1, x * 2, out[4:]])}


@case
def equal_loops_write_to_different_outputs():
    @jit
    def kernel(x: p.Tensor(), y: p.Tensor(), first: p.Tensor(), second: p.Tensor()):
        p.set_vec_tile_shapes(8, 8)
        for _ in p.loop(1, idx_name="i"):
            first[:] = p.maximum(x, -math.inf)
        for _ in p.loop(1, idx_name="i"):
            second[:] = p.maximum(y, -math.inf)

    x, y = normal(4, 8), normal(4, 8)
    return kernel, [x, y, torch.zeros(4, 8), torch.zeros(4, 8)], {2: x, 3: y}


@case
def state_takes_the_value_that_another_had():
    @jit
    def kernel(x: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 8)
        a, b = x * 1.0, x * 2.0
        for _ in p.loop(5):
            total = a + b
            a[:] = p.clone(b)
            b[:] = total
        for _ in p.loop(1):
            out[:] = a * 1.0

    x = normal(4, 8)
    return kernel, [x, torch.zeros(4, 8)], {1: x * 13}


HAS_NEW_FRONT_END = hasattr(p.frontend.parser.entry.JitCallableWrapper, "compile_new")
if HAS_NEW_FRONT_END:  # It drops the op that computes the bound.
    del CASES["bound_comes_from_a_computed_tensor"]

if hasattr(p, "atomic_add"):  # After 0.2.0.

    @case
    def atomic_stores_add_up():
        @jit
        def kernel(x: p.Tensor(), out: p.Tensor()):
            p.set_vec_tile_shapes(8, 8)
            for i in p.loop(4):
                p.atomic_add(p.view(x, [2, 8], [i * 2, 0]) * 1.0, [1, 0], out)

        x, out = normal(8, 8), normal(3, 8)
        return kernel, [x, out], {1: torch.cat([out[:1], out[1:] + x.reshape(4, 2, 8).sum(0)])}

    @case(interpreter_agrees=False)
    def store_through_a_reshape_reaches_the_argument():
        @jit
        def kernel(x: p.Tensor([p.DYN, 2, 8], p.DT_FP32), out: p.Tensor([p.DYN, 2, 8], p.DT_FP32)):
            p.set_vec_tile_shapes(8, 8)
            rows = p.reshape(x, [x.shape[0] * 2, 8], inplace=True)
            flat = p.reshape(out, [x.shape[0] * 2, 8], inplace=True)
            for i in p.loop(0, x.shape[0] * 2, 4):
                p.assemble(p.view(rows, [4, 8], [i, 0]) * 3.0, [i, 0], flat)

        x = normal(3, 2, 8)
        return kernel, [x, torch.zeros(3, 2, 8)], {1: x * 3}
