"""Leads from where the kernel reads and writes: blocks that it misses, repeats or overruns."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..base.words import box_text, index_text
from ..dumps.listing import Line
from ..dumps.opcodes import STORE, VIEW
from ..dumps.placing import views_along
from ..files.recording import Value
from ..measuring.elementwise import errors_of
from ..tensors.boxes import (
    Box,
    Index,
    box_at,
    contains,
    index_at,
    overlaps,
    slices,
    whole,
    with_axis,
)
from ..tensors.dtypes import Array
from ..tensors.stream import scan
from .leads import Lead
from .matcher import Matches
from .program import Program, Step
from .tiles import Target


def unwritten_leads(program: Program, target: Target, stores: Sequence[Step]) -> Iterator[Lead]:
    """If a part of the output that is wrong was never stored."""
    written = np.zeros(target.golden.shape, bool)
    for store in stores:
        written[slices(store.box) if store.opcode == STORE else ...] = True
    if not stores or written.all():
        return

    def first_gap(box: Box, actual: Array, golden: Array) -> Index | None:
        is_wrong = errors_of(actual, golden, target.actual.dtype.tolerance).severity() > 1
        is_gap = ~written[slices(box)].reshape(-1)
        return index_at(box, int(is_gap.argmax())) if (is_wrong & is_gap).any() else None

    if (gap := next(filter(None, scan(target.actual, target.golden, first_gap)), None)) is None:
        return
    # Also the stores that later ones wrote over.
    sites = dict.fromkeys(store.site for store in stores if store.site)
    every = [
        step
        for site in sites
        for step in program.by_site[site]
        if step.outer_shape == written.shape
    ]
    fact = f"Nothing is stored at {target.name}{index_text(gap)}"
    for first, second in itertools.pairwise(sorted((s for s in every if s.size), key=_corner)):
        is_accumulated = first.box == second.box and _has_moved_on(every)
        if overlaps(first.box, second.box) and not is_accumulated:
            both = " and ".join(box_text(step.box, written.shape) for step in (first, second))
            yield Lead(second, f"{fact}, while the stores at {both} overlap. Check the offset.")
            return
    yield from _gap_leads(program, every, gap, fact)


def _corner(step: Step) -> list[int]:
    return [span.start for span in step.box]


def _has_moved_on(stores: Sequence[Step]) -> bool:
    """An inner loop may store to one block again and again, while an outer one moves on."""
    return len({store.box for store in stores}) > 1


def _gap_leads(program: Program, movers: Sequence[Step], gap: Index, fact: str) -> Iterator[Lead]:
    """Why views or stores leave out an element: a valid shape, a loop's count, or an offset."""
    point = box_at(gap, (1,) * len(gap))
    for step in movers:
        if len(step.tile_shape) == len(gap) and contains(
            box_at(_corner(step), step.tile_shape), point
        ):
            axis = next((a for a in range(len(gap)) if gap[a] not in step.box[a]), 0)
            reason = (
                f"{fact}: that tile's valid length on axis {axis} is {step.shape[axis]}. Check "
                "valid_shape."
            )
            views = [step] if step.opcode == VIEW else _views_along(program, step, axis - len(gap))
            yield from (Lead(view, reason) for view in views or [step])
            return

    for axis in reversed(range(len(gap))):
        before = with_axis(point, axis, range(gap[axis] - 1, gap[axis]))
        for step in reversed(movers):
            if contains(step.box, before) and (index := _index_along(program, step, axis)):
                following = {**step.loops, index: step.loops[index] + 1}
                if not any(other.loops == following for other in movers):
                    yield loop_lead(program, step, index, fact)
                    break
    yield Lead(movers[-1], f"{fact}. Check this offset, and the range of its loop.", "possible")


def loop_lead(program: Program, step: Step, index: str, fact: str) -> Lead:
    line = Line(*program.runs[step.call].call.loops[index])
    return Lead(step, f"{fact}, as this loop ends just before it. Check its count.", loop=line)


def _index_along(program: Program, step: Step, axis: int) -> str | None:
    """Of the innermost loop that the offset depends on."""
    loops = program.runs[step.call].call.loops
    expressions = step.op.offset_expressions() if step.op else []
    names = re.findall(r"[A-Za-z_]\w*", expressions[axis]) if axis < len(expressions) else []
    if any("GetInputData" in name or "GetTensorData" in name for name in names):
        return None  # It is looked up, as in a page table, so a longer loop would not go on there.
    return max(
        (n for n in names if n in loops and n in step.loops), key=loops.__getitem__, default=None
    )


def _views_along(program: Program, step: Step, axis: int) -> list[Step]:
    start = step.parents[0] if step.opcode == STORE else step
    nodes = views_along(program.runs[step.call].graph, start.node, axis) if start.op else []
    by_node = {other.node: other for other in program.steps if other.call == step.call and other.op}
    return [by_node[node] for node in nodes]


class Misread(NamedTuple):
    leads: list[Lead]
    shifts: list[int]
    """Along each axis, from the first element that the kernel reads to the reference's."""


def misreads(matches: Matches, views: Sequence[Step]) -> Iterator[Misread]:
    """For each argument of which these views read other elements than the reference does."""
    program = matches.program
    for source in dict.fromkeys(view.inputs()[0] for view in views if view.inputs()):
        if (
            not source.value
            or not source.is_raw
            or (wanted := matches.reference.reads_of(source.value)) is None
        ):
            continue
        users = [step for step in program.steps if step.op and source in step.inputs()]
        if any(user.opcode != VIEW for user in users) or wanted.size != source.size:
            continue
        wanted, read = wanted.reshape(source.shape), np.zeros(source.shape, bool)
        for view in users:
            read[slices(view.box)] = True
        if not (missed := wanted & ~read).any():
            continue
        gap, ours, theirs = (
            index_at(whole(source.shape), int(m.argmax())) for m in (missed, read, wanted)
        )
        fact = (
            f"The reference uses {source.argument}{index_text(gap)}, which the kernel never reads"
        )
        leads = list(_gap_leads(program, users, gap, fact))
        if (read & ~wanted).any():
            leads = [
                Lead(
                    users[-1],
                    f"{fact}; it reads elements that the reference does not. Check the offset.",
                )
            ]
        yield Misread(leads, [b - a for a, b in zip(ours, theirs, strict=True) if a != b])


def overhang_leads(matches: Matches, steps: Sequence[Step]) -> Iterator[Lead]:
    for step in steps:
        if overhang := matches.overhanging.get(step):
            reason = (
                f"A tile computed from it is {step.shape[overhang.axis]} long where the "
                "reference's "
                f"values end after {overhang.length}, and agrees that far. Check valid_shape."
            )
            yield from (
                Lead(view, reason) for view in _views_along(matches.program, step, overhang.axis)
            )
            return


def short_loop_leads(matches: Matches, steps: Sequence[Step]) -> Iterator[Lead]:
    """If an op's tiles walk along a value of the reference's, and stop less than one short."""
    program, is_suspect = matches.program, set(steps)
    for site in dict.fromkeys(step.site for step in steps if step.site and step.computes):
        walks: dict[tuple[Value, int, int], dict[int, Step]] = {}
        for step in program.by_site[site]:
            location = matches.found.get(step)
            for axis, stride in enumerate(location.strides if location else ()):
                if location and (extent := location.extent_along(stride)):
                    walks.setdefault((location.value, axis, extent[1]), {})[extent[0]] = step
        for (_, axis, length), by_start in walks.items():
            starts = sorted(by_start)
            last = by_start[starts[-1]]
            tile = [n for n in last.shape if n > 1][axis]
            end = starts[-1] + tile
            if (
                len(starts) > 1
                and starts[0] == 0
                and 0 < length - end <= tile
                and last in is_suspect
            ):
                loops = program.runs[last.call].call.loops
                moving = [
                    i for i in loops if last.loops.get(i) != by_start[starts[-2]].loops.get(i)
                ]
                if moving and last.line:
                    fact = (
                        f"The tiles of line {last.line.number} never reach index {end} of the "
                        f"reference's {length}"
                    )
                    yield loop_lead(program, last, max(moving, key=loops.__getitem__), fact)
                    return
