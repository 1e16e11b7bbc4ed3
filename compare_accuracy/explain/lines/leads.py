"""The lines that the evidence points at, short of an edit that mends the kernel."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...base.facts import Fact, fact
from ...base.walk import parting, upstream
from ...base.words import number, place_text
from ...ir.evaluator import Options
from ...ir.graph import VIEW, Op
from ...ir.ops import computes
from ...ir.scalars import State, parts_of
from ...reference.tape import COPIES
from ...reference.values import ReferenceValue
from ...source.lines import Line
from ..case import Case
from ..ranking import Rank, Strength
from ..targets import Target
from .samples import Sampled


class Lead(NamedTuple):
    rank: Rank
    line: Line
    opcode: str
    evidence: Sequence[Fact] = ()


def leads_of(case: Case, left_out: Sequence[ReferenceValue]) -> list[Lead]:
    """The likeliest first. `left_out` are the steps without which the reference agrees."""
    found = [*_from_matches(case, left_out), *_nonfinite_origin(case), *_calling_code(case)]
    found += (lead for target in case.failing for lead in _unwritten(case, target))
    return sorted(found, key=lambda lead: lead.rank)


def _from_matches(case: Case, left_out: Sequence[ReferenceValue]) -> Iterator[Lead]:
    matches, order = case.matches, {op: place for place, op in enumerate(case.ops)}
    stores = [op for op in case.ops_by_call[case.number] if op.writes in case.names]

    region = parting(stores, lambda op: op.sources, matches.agrees)
    differing = [op for op in case.ops if op in region and matches.can_tell(op)]
    # An op that agrees at times has a counterpart for sure, and so it must not differ at others.
    differing.sort(key=lambda op: matches[op].status != "partly")
    if first := next((op for op in differing if op.line), None):
        yield from _at_parting(case, first, left_out)
    elif store := next((op for op in stores if op.line and op.count), None):
        yield from _after_agreement(case, store, left_out)
    for op in upstream(stores, lambda op: op.sources):
        if op.line and op.count:
            rank = Rank(Strength.UPSTREAM, op not in region, not op.computes, order[op])
            yield Lead(rank, op.line, op.opcode)


def _at_parting(case: Case, op: Sampled, left_out: Sequence[ReferenceValue]) -> Iterator[Lead]:
    matches, match = case.matches, case.matches[op]
    sources = [near for near in matches.computed_from(op) if near is not op]
    factor = match.scaled and match.scaled.factor
    evidence = []
    if match.status == "partly":
        evidence.append(fact("partly", agreeing=len(match.found), executions=len(match.tiles)))
    elif factor and number(factor, 4) != "1":
        evidence.append(fact("scaled", factor=factor))
    elif any(matches[near].status == "agrees" for near in sources):
        evidence.append(fact("first_unmatched"))
    evidence += _omissions(case, left_out)
    if op.line:
        yield Lead(Rank(Strength.POINTED, distance=1), op.line, op.opcode, evidence)
    moves = upstream(op.sources, lambda near: near.sources, lambda near: near.computes)
    for view in (near for near in moves if near.opcode == VIEW and near.line and near.count > 1):
        # What changes from one execution to the next is the block that it is given.
        distance = 0 if match.status == "partly" else 2
        yield Lead(Rank(Strength.POINTED, distance=distance), view.line, VIEW)  # type: ignore[arg-type]


def _after_agreement(
    case: Case, store: Sampled, left_out: Sequence[ReferenceValue]
) -> Iterator[Lead]:
    """All that is computed is in the reference, so a last step is missing or a store is wrong."""
    evidence = list(_omissions(case, left_out))
    chain = upstream([store], lambda op: () if op.computes else op.sources)
    for distance, op in enumerate(chain):
        if op.line:
            yield Lead(Rank(Strength.POINTED, distance=distance), op.line, op.opcode, evidence)
            evidence = []


def _omissions(case: Case, left_out: Sequence[ReferenceValue]) -> Iterator[Fact]:
    for step in left_out[:1]:
        if step.site:
            yield fact("left_out", op=step.op, text=step.site.text, line=step.site.line)
    for given in case.call.arguments:
        values = case.argument_values.get(given.name, ())
        readers = (reader for value in values for reader in case.reference.consumers.get(value, ()))
        is_read = any(not reader.op.endswith("_like") for reader in readers)
        if given.is_unread and not given.after and is_read:
            yield fact("never_read", name=given.name)


def _unwritten(case: Case, target: Target) -> Iterator[Lead]:
    stores = [store for store in case.stores or () if store.place == target.check.output.place]
    if not stores or not target.check.is_direct or not (left := target.never_stored(stores)).any():
        return
    box = [range(at.min(), at.max() + 1) for at in left.nonzero()]
    is_all = int(left.sum()) == np.prod([len(span) for span in box])
    where = place_text(box, left.shape) if is_all else f"{int(left.sum())} elements"
    evidence = [fact("never_stored", elements=where, name=target.name)]
    last = stores[-1]
    moving = {part for offset in last.op.offset for part in parts_of(offset)}
    lines = [(loop.line, "LOOP") for loop, _ in last.iteration if loop.index in moving]
    is_rest_right = not (target.wrong & ~left).any()
    lines.insert(len(lines) if is_rest_right else 0, (last.op.line, last.op.opcode))
    for distance, (line, opcode) in enumerate(lines):
        if line:
            yield Lead(Rank(Strength.SHOWN, distance=distance), line, opcode, evidence)


def _nonfinite_origin(case: Case) -> Iterator[Lead]:
    runner, origins = case.bench.runners[-1], list[Op]()
    kernel, places = runner.kernel, case.failing_places
    if kernel is None or not case.has_stray_nan:
        return

    def watch(op: Op, state: State) -> None:
        if not origins and np.isnan(state[op.output.id]).any():
            origins.extend([] if any(np.isnan(state[v.id]).any() for v in op.inputs) else [op])

    stores = [op for place in places for op in kernel.stores_to(place)]
    watched = {op for op in kernel.upstream(stores) if op.line and computes(op)}
    runner.run(kernel, None, Options(watcher=watch, watched=watched))
    for op in origins:
        if op.line:
            yield Lead(Rank(Strength.SHOWN), op.line, op.opcode, [fact("makes_nan")])


def _calling_code(case: Case) -> Iterator[Lead]:
    for distance, step in enumerate(case.bench.calling_steps):
        if step.site and step.name not in COPIES:
            rank = Rank(Strength.UPSTREAM, False, True, len(case.ops) + distance)
            yield Lead(rank, step.site.place, step.name)
