"""The slips in what one iteration hands to the next. That line leaves no op of its own."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..dumps.opcodes import VIEW
from ..tensors.dtypes import Array
from . import oddness
from .naming import Names
from .program import Step
from .replay import Changed, Edit, Replayer


def handover_edits(
    replayer: Replayer, names: Names, source: Step, users: Sequence[Step]
) -> Iterator[Edit]:

    def is_handed_over(parent: Step, user: Step) -> bool:
        return parent.site == source.site and parent.frame != user.frame

    steps = (step for step in replayer.program.steps if step.opcode != VIEW and step.op)
    scope = {step for step in steps if any(is_handed_over(p, step) for p in step.parents)}

    def so_far(last: Step | None, changed: Changed) -> Array:
        tiles = []
        while last and last.site:
            tiles.append(replayer.values(last, changed))
            last = replayer.program.latest(last.site, last)
        replayer.cost += len(tiles)
        return np.asarray(np.sum(tiles, axis=0))

    def accumulated(at: Step, changed: Changed) -> Array:
        operands = [
            (so_far if is_handed_over(p, at) else replayer.values)(p, changed) for p in at.parents
        ]
        return replayer.evaluate(at, changed, operands=operands)

    words = f"{names.of(source)} added to what was handed on before"
    yield Edit(users[0], scope, accumulated, words, oddness.ADDED_STEP, handed_on=source)

    for site in names.named_sites(source.call):
        by_frame = {step.frame: step for step in replayer.program.by_site[site]}
        example = by_frame.get(source.frame) or replayer.program.by_site[site][-1]
        if site == source.site or example.shape != source.shape:
            continue

        def apply(at: Step, changed: Changed, by_frame: dict[int, Step] = by_frame) -> Array:
            parents = (by_frame.get(p.frame, p) if is_handed_over(p, at) else p for p in at.parents)
            operands = [replayer.values(parent, changed) for parent in parents]
            return replayer.evaluate(at, changed, operands=operands)

        words = f"{names.of(example)} handed on in place of {names.of(source)}"
        yield Edit(users[0], scope, apply, words, oddness.OTHER_OPERAND, handed_on=source)
