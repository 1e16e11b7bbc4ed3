"""Writes a kernel at random: a loop over row tiles with a tail, a branch, and carried state."""

import random

import pypto as p
import torch

from support.engines import jit

_STEPS = (
    "{a} + {b}",
    "{a} - {b}",
    "{a} * {b} * 0.5",
    "{a} / (p.abs({b}) + 1.0)",
    "p.maximum({a}, {b})",
    "p.minimum({a}, {number})",
    "{a} * {number} + {number}",
    "p.exp(p.neg(p.abs({a})))",
    "p.sqrt(p.abs({a}) + 1.0)",
    "p.relu({a})",
    "p.where(p.gt(tile, {number}), {a}, {b})",
    "{a} - p.amax({b}, -1, True)",
    "{a} + p.sum({b}, 0, True) * 0.25",
    "{a} * p.amin({b}, 0, True)",
    "p.softmax({a}, -1)",
    "p.cumsum({a}, 1) * 0.25",
    "p.triu({a}, {diagonal})",
    "p.topk({a}, {width})[0]",
    "p.matmul({a}, w, p.DT_FP32, b_trans={flag})",
    "p.transpose(p.transpose({a}, 0, 1) * 0.5, 0, 1)",
    "{a} + p.cast(p.cast(tile, p.DT_{dtype}), p.DT_FP32)",
    "{a} + state",
)
_KERNEL = """
def kernel(
    x: p.Tensor([p.DYN, {width}], p.DT_FP32),
    w: p.Tensor(),
    out: p.Tensor([p.DYN, {width}], p.DT_FP32),
    last: p.Tensor(),
):
    p.set_vec_tile_shapes(16, 32)
    p.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    state = p.full([1, {width}], 0.5, p.DT_FP32)
    for i in p.loop((x.shape[0] + {rows} - 1) // {rows}{unroll}):
        tile = p.view(x, [{rows}, {width}], [i * {rows}, 0])
        {steps}
        if {condition}:
            p.assemble({first}, [i * {rows}, 0], out)
        else:
            p.assemble({second}, [i * {rows}, 0], out)
        state[:] = state * 0.5 + p.amax({carried}, 0, True) * 0.1
    for _ in p.loop(1):
        last[:] = state * 1.0
"""


def random_kernel(seed, folder):
    rng = random.Random(seed)
    rows, width, names, steps = rng.choice([4, 8, 16]), rng.choice([16, 32]), ["tile"], []

    def step():
        return rng.choice(_STEPS).format(
            a=names[-1],
            b=rng.choice(names),
            number=round(rng.uniform(-1, 1), 3),
            diagonal=rng.randint(-2, 5),
            flag=rng.random() < 0.5,
            dtype=rng.choice(["FP16", "BF16"]),
            width=width,
        )

    for number in range(rng.randint(3, 7)):
        steps.append(f"t{number} = {step()}")
        names.append(f"t{number}")
    path = folder / f"random_{seed}.py"
    path.write_text(
        _KERNEL.format(
            rows=rows,
            width=width,
            unroll=rng.choice(["", "", ", unroll_list=[2, 1]"]),
            steps="\n        ".join(steps),
            condition=rng.choice(["p.is_loop_begin(i)", "p.is_loop_end(i)", "i % 2 == 1", "i < 2"]),
            first=step(),
            second=step(),
            carried=rng.choice(names),
        )
    )
    scope = {"p": p}
    exec(compile(path.read_text(), path, "exec"), scope)
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(rng.randint(1, 4 * rows), width, generator=generator)
    w = torch.randn(width, width, generator=generator) / width
    return jit(scope["kernel"]), [x, w, torch.zeros_like(x), torch.zeros(1, width)]
