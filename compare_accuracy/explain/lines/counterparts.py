"""Sets each line of the kernel beside its counterpart in the reference."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...base.walk import upstream
from ...base.words import number
from ...reference.values import ReferenceValue
from ...report import Counterpart, SourceLine
from ...source.index import SourceIndex
from ...source.lines import Line, Site
from ...source.statements import assigned_name
from ..bench import Setup
from ..case import Case
from .matcher import Matches
from .samples import Sampled, evaluated

_MAX_LINES = 2000


def counterparts(
    matches: Matches, source: SourceIndex, blamed: Line | None
) -> Iterator[Counterpart]:
    """In the order in which the lines first ran. A line's last op speaks for it."""
    by_line: dict[Line, list[Sampled]] = {}
    for line, run in itertools.groupby((op for op in matches if op.line), lambda op: op.line):
        if line and (last := list(run)[-1]).count:
            by_line.setdefault(line, []).append(last)
    readers: dict[Sampled, list[Sampled]] = {}
    for op in matches:
        for given in op.sources:
            readers.setdefault(given, []).append(op)
    later = set(upstream(by_line.get(blamed, ()) if blamed else (), lambda op: readers.get(op, ())))
    for line, ops in list(by_line.items())[:_MAX_LINES]:
        name = assigned_name(source, line)
        row = Counterpart(*line, source.at(line).source, name, ops[0].opcode, 0, 0, "untestable")
        yield _related(row, matches, ops, line == blamed, not later.isdisjoint(ops))


@np.errstate(all="ignore")
def counterpart_of_line(case: Case, setup: Setup, line: Line) -> Site | None:
    """The reference's expression whose values a mended line gives, or else the next line does."""
    iterations = case.quick_iterations
    for runner in case.bench.runners:
        if kernel := setup.kernels.get(runner.number):
            ops = evaluated(kernel, runner.arguments(kernel), None, iterations).ops.values()
            later = [op for op in ops if op.computes and op.line and op.line >= line]
            first = min((op.line for op in later if op.line), default=None)
            own = [op for op in later if op.line == first and first and first.file == line.file]
            alone = [replace(op, sources=[]) for op in reversed(own)]
            for match in Matches(alone, case.reference, {}).values() if own else ():
                if match.status == "agrees" and (value := match.counterpart) and value.site:
                    return value.site
    return None


def _related(
    row: Counterpart, matches: Matches, ops: Sequence[Sampled], is_blamed: bool, is_later: bool
) -> Counterpart:
    statuses = {matches[op].status for op in ops}
    if statuses == {"raw"}:
        # Any block of an input is in the reference, so finding it there would prove nothing.
        read = next(filter(None, (near.reads for near in matches.computed_from(ops[0]))), None)
        return replace(row, executions=_count(ops), remark=read and f"reads {read}")
    makers = [op if op.computes else _maker(matches, op) for op in ops]
    found = [matches[op] for op in dict.fromkeys(makers)]
    executions, agreeing = (sum(len(getattr(m, key)) for m in found) for key in ("tiles", "found"))
    row = replace(row, executions=executions or _count(ops), agreeing=agreeing)
    row = _beside(row, next(filter(None, (match.counterpart for match in found)), None))
    if not executions:
        return replace(row, remark="too plain to tell")
    if agreeing == executions:
        return replace(row, relation="agrees")
    if is_later and not is_blamed:
        return replace(row, relation="inherited")
    scaled = next(filter(None, (match.scaled for match in found)), None)
    if scaled and (factor := "" if scaled.factor is None else number(scaled.factor, 4)) != "1":
        remark = f"{factor} times the reference" if factor else "a factor for each row"
        return replace(_beside(row, scaled.value), relation="proportional", remark=remark)
    if is_blamed:
        expected = None if agreeing else unmatched_counterpart(matches, makers[0])
        return replace(_beside(row, expected), relation="differs")
    return replace(row, relation="unmatched")


def unmatched_counterpart(matches: Matches, op: Sampled) -> ReferenceValue | None:
    """The reference's value that the op should have given."""
    if scaled := matches[op].scaled:
        return scaled.value
    found = (location.value for match in matches.values() for location in match.found.values())
    taken = {value.id for value in found if not value.is_inner}
    return next((value for value in matches.expected_for(op) if value.id not in taken), None)


def _count(ops: Sequence[Sampled]) -> int:
    return sum(op.count for op in ops)


def _maker(matches: Matches, op: Sampled) -> Sampled:
    """Of the values that it moves."""
    makers = [near for near in matches.computed_from(op) if near.computes]
    return next((near for near in makers if matches[near].status == matches[op].status), op)


def _beside(row: Counterpart, value: ReferenceValue | None) -> Counterpart:
    if value is None or value.site is None:
        return row
    place = SourceLine(value.site.file, value.site.line, value.site.text)
    return replace(row, reference=place, reference_op=value.op, is_inner=value.is_inner)
