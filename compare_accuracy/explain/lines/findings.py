"""Facts about a run that point at a line: they follow from what it did, and are no guesses."""

from collections.abc import Iterator

import numpy as np

from ... import frontends
from ...base.facts import fact
from ...base.words import mask_text
from ...ir.dependence import cause
from ...ir.evaluator import Options
from ...ir.graph import STORE, VIEW, Kernel, Op
from ...ir.ops import computes
from ...ir.scalars import State
from ...ir.stores import Store
from ...source.statements import condition_above, index_name
from ..case import Case
from ..ranking import Lead, Rank, Strength
from ..targets import Target


def findings(case: Case) -> Iterator[Lead]:
    yield from _nonfinite_origin(case)
    yield from _never_run(case)
    yield from _always_empty(case)
    for target, stores in case.stores_of_failing.items():
        yield from _never_stored(case, target, stores) if target in case.gaps else ()
        yield from _stored_twice(target, stores)
    yield from _left_over(case)
    yield from _suspicions(case)


def _never_stored(case: Case, target: Target, stores: list[Store]) -> Iterator[Lead]:
    left = case.gaps[target]
    evidence, last = [fact("never_stored", elements=mask_text(left), name=target.name)], stores[-1]
    lines = [(loop.line, "LOOP") for loop, _ in last.iteration if loop in last.moving]
    if guard := last.op.line and condition_above(case.source, last.op.line):
        lines.append((guard, "BRANCH"))
    is_rest_right = not (target.wrong & ~left).any()
    lines.insert(len(lines) if is_rest_right else 0, (last.op.line, last.op.opcode))
    for distance, (line, opcode) in enumerate(lines):
        if line:
            traits = ("never stored", f"never stored, {opcode}, rest right: {is_rest_right}")
            yield Lead(Rank(Strength.SHOWN, distance=distance), line, opcode, evidence, traits)


def _stored_twice(target: Target, stores: list[Store]) -> Iterator[Lead]:
    """By two tiles, where just those elements are wrong. An accumulation stays in its tile."""
    owners, twice = np.zeros(target.wrong.shape, "i4"), np.zeros(target.wrong.shape, bool)
    numbers: dict[object, int] = {}
    line = None
    for store in (store for store in stores if store.op.opcode == STORE):
        number = numbers.setdefault((store.op.line, store.tile), len(numbers) + 1)
        if (again := (owners[store.box] != 0) & (owners[store.box] != number)).any():
            twice[store.box] |= again
            line = store.op.line
        owners[store.box] = number
    if line and twice.any() and not (target.wrong & ~twice & (owners != 0)).any():
        evidence = [fact("stored_twice", elements=mask_text(twice), name=target.name)]
        yield Lead(Rank(Strength.POINTED, distance=-1), line, STORE, evidence, ("stored twice",))


def _never_run(case: Case) -> Iterator[Lead]:
    """A loop or a branch that never ran, though a wrong output is made from what it writes."""
    if (kernel := case.bench.runners[-1].kernel) is None:
        return
    ran = {op.line for op in case.ops if op.count or op.has_been_empty}
    idle = [op for op in _behind_failing(case, kernel) if op.line and op.line not in ran]
    around = {loop for op in idle for loop in kernel.loops_around[op]}
    still = {loop.line for loop in around if loop.line} - {loop.line for loop in case.begun}
    seen = set()
    for op in idle:
        loops = [loop for loop in kernel.loops_around[op] if loop.line in still]
        line = loops[0].line if loops else op.line and condition_above(case.source, op.line)
        if line and line not in seen:
            seen.add(line)
            kind = "loop_never_runs" if loops else "branch_never_taken"
            # A branch for inputs that this test lacks is common.
            strength = Strength.SHOWN if loops or case.has_stray_nan else Strength.POINTED
            opcode = "LOOP" if loops else "BRANCH"
            yield Lead(Rank(strength, distance=1), line, opcode, [fact(kind)], (kind,))


def _always_empty(case: Case) -> Iterator[Lead]:
    """A view with no valid element in any iteration, of a tensor that has some."""
    if (kernel := case.bench.runners[-1].kernel) is None:
        return
    behind = {op.line for op in _behind_failing(case, kernel)}
    views = [op for op in case.ops if op.opcode == VIEW and op.line in behind]
    empty = {op for op in case.ops if op.has_been_empty and not op.count}
    filled = {op.line for op in views if op.count}  # An unrolled loop has several of each.
    firsts = (op.line for op in views if op in empty and empty.isdisjoint(op.sources))
    for line in dict.fromkeys(line for line in firsts if line and line not in filled):
        # This test may only lack a tail. Like a loop that never runs, it has a length of 0.
        rank = Rank(Strength.SHOWN if case.has_stray_nan else Strength.POINTED, distance=-4)
        yield Lead(rank, line, VIEW, [fact("always_empty")], ("loop_never_runs",))


def _behind_failing(case: Case, kernel: Kernel) -> list[Op]:
    behind = set(kernel.upstream(op for at in case.failing_places for op in kernel.stores_to(at)))
    return [op for op in kernel.ops if op in behind]


def _left_over(case: Case) -> Iterator[Lead]:
    """A wrong tile that comes out otherwise by itself has used another tile's state."""
    runner, focus = case.bench.runners[-1], case.focus
    if not (focus and focus.dependent and runner.kernel and case.right_tiles):
        return
    wanted = {target.check.output.place: target.wrong for target in case.failing}
    hazard = cause(runner.kernel, runner.passed, wanted, focus.dependent)
    if hazard and hazard.kind == "unwritten" and isinstance(hazard.at, Op) and hazard.at.line:
        iteration = [
            (index_name(case.source, loop.line), n) for loop, n in hazard.iteration if loop.line
        ]
        name = hazard.variable and hazard.variable.name
        evidence = [fact("left_over", iteration=iteration, name=name)]
        yield Lead(
            Rank(Strength.POINTED, distance=-1),
            hazard.at.line,
            hazard.at.opcode,
            evidence,
            ("left over",),
        )


def _suspicions(case: Case) -> Iterator[Lead]:
    lines = {op.line for op in case.ops if op.line}
    for runner in (runner for runner in case.bench.runners if runner.kernel):
        suspicions = frontends.suspicions(runner.program, runner.call.kernel, case.source, lines)
        for line, found in suspicions:
            yield Lead(Rank(Strength.SHOWN, distance=-4), line, "", [found], (found["kind"],))


def _nonfinite_origin(case: Case) -> Iterator[Lead]:
    runner, origins = case.bench.runners[-1], list[Op]()
    if (kernel := runner.kernel) is None or not case.has_stray_nan or case.undefined:
        return

    def watch(op: Op, state: State) -> None:
        if not origins and np.isnan(state[op.output.id]).any():
            origins.extend([] if any(np.isnan(state[v.id]).any() for v in op.inputs) else [op])

    watched = {op for op in _behind_failing(case, kernel) if op.line and computes(op)}
    runner.run(kernel, None, Options(watcher=watch, watched=watched))
    for op in origins:
        if op.line:
            yield Lead(
                Rank(Strength.SHOWN), op.line, op.opcode, [fact("makes_nan")], ("makes NaN",)
            )
