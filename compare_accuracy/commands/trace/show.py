"""Shows a variable or a line of a traced kernel at one iteration, from the recording alone."""

import ast
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ...base.walk import upstream
from ...base.words import joined
from ...errors import CompareError, UsageError
from ...explain.case import Case
from ...explain.lines.execution import Beside, Execution, beside, first_executions
from ...explain.lines.tiles import first_runs, first_wrong, indices_of
from ...explain.targets import values_of
from ...ir.graph import STORE, Kernel, Loop, Op
from ...ir.simulation import Side, Simulator, Written
from ...reference.recording import Recording
from ...report import Relation, Shown, SourceLine
from ...source.flow import Flow
from ...source.lines import Line, Site
from ...source.nodes import bound_names, own_parts, statements_in
from ...source.statements import assigned_name, index_name, span_of
from ...tensors.dtypes import Array


def show(recording: Recording, name: str, at: Mapping[str, int], call: int | None) -> list[Shown]:
    """`call` counts from 1. Default: the first that has failed, or else the last that has it."""
    calls = [number for number, known in enumerate(recording.calls) if known.program]
    if call is not None and call - 1 not in calls:
        raise UsageError(f"--call takes {joined([n + 1 for n in calls], conjunction='or')}.")
    failed = [check.output.call for check in recording.checks if check.verdict == "rejected"]
    failed += [number for number in calls if recording.calls[number].faults]
    names: dict[str, None] = {}
    by_kernel = {recording.calls[n].kernel: n for n in [*calls, *failed[:1]] if n in calls}
    for number in sorted(by_kernel.values(), key=lambda n: (n not in failed[:1], -n)):
        with np.errstate(all="ignore"):
            shower = _shower(recording, number if call is None else call - 1)
            if shown := shower.shown(name, at):
                return shown
        names |= dict.fromkeys(shower.names())
    if not calls:
        raise CompareError("No kernel of that trace ran on our evaluator, so there is no value.")
    raise CompareError(
        f"The kernel computes nothing as {name!r}. Give a line with an op, or one of "
        f"{joined(names, 30, 'or')}."
    )


def _shower(recording: Recording, number: int) -> "_Shower | _TileShower":
    checks = [c for c in recording.checks if c.output.call == number]
    case = Case(recording, number, checks, [c for c in checks if c.verdict == "rejected"])
    simulator = case.bench.runners[-1].simulator
    return _TileShower(case, simulator) if simulator else _Shower(case)


class _TileShower:
    """For a simulated kernel, whose ops write into the tile that they name first."""

    def __init__(self, case: Case, simulator: Simulator) -> None:
        self._case, self._simulator = case, simulator
        self._names = dict.fromkeys(given.name for given in case.call.arguments)
        self._indices: dict[str, int] = {}

    def names(self) -> Iterator[str]:
        return iter(self._names)

    def shown(self, name: str, at: Mapping[str, int]) -> list[Shown]:
        case = self._case
        if name in (arguments := [given.name for given in case.call.arguments]) and not at:
            return [_argument(case, arguments.index(name))]
        for indices in [at] if at else [first_wrong(case, self._simulator), {}]:
            runs = list(first_runs(case, self._simulator, partial(self._is_named, name), indices))
            if runs and (unknown := [index for index in at if index not in self._indices]):
                known = joined(self._indices)
                raise UsageError(f"No loop has the index {unknown[0]!r}. The kernel has: {known}.")
            if runs:
                return [self._tile(*run) for run in runs]
        return []

    def _is_named(self, name: str, side: Side) -> bool:
        statement = self._case.source.statement_at(line := Line(*side["place"]))
        first = getattr(getattr(statement, "value", None), "args", ())[:1]
        names = [side["name"], *map(self._case.source.segment, first)]
        self._names |= dict.fromkeys(names)
        self._indices |= indices_of(side)
        return name in (*names, str(line), str(line.number))

    def _tile(self, written: Written, found: Beside | None) -> Shown:
        place = self._case.source.at(written.side["place"])
        shown = Shown(written.values, written.dtype.name, place, indices_of(written.side))
        for target in (target for target in self._case.targets if target.check.is_direct):
            if written.elements is not None and target.name == written.side["name"]:
                golden, wrong = (x.take(written.elements) for x in (target.golden, target.wrong))
                relation: Relation = "differs" if wrong.any() else "agrees"
                return _with_golden(shown, golden, target.check.golden_site, relation)
        if found is None:
            return shown
        shown = replace(shown, is_inner=found.value.is_inner)
        return _with_golden(shown, found.values, found.value.site, found.relation)


class _Shower:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._runner, self._source = self._case.bench.runners[-1], self._case.source
        assert self._runner.kernel
        self._kernel: Kernel = self._runner.kernel
        self._flow = Flow(self._source)
        self._by_statement: dict[ast.stmt | None, list[Op]] = {}
        for op in self._kernel.ops:
            if op.line and op.outputs:
                self._by_statement.setdefault(self._source.statement_at(op.line), []).append(op)

    def names(self) -> Iterator[str]:
        yield from (given.name for given in self._case.call.arguments)
        lines = (ops[0].line for ops in self._by_statement.values())
        yield from filter(None, (assigned_name(self._source, line) for line in lines if line))

    def shown(self, name: str, at: Mapping[str, int]) -> list[Shown]:
        if name in (arguments := [given.name for given in self._case.call.arguments]) and not at:
            return [_argument(self._case, arguments.index(name))]
        file, _, number = name.rpartition(":")
        if number.isdecimal():
            starts = self._statements_at(file, int(number))
        else:
            starts = self._statements_binding(name)
        groups = [self._by_statement[found] for start in starts for found in self._giving(start)]
        ops = list(dict.fromkeys(op for group in groups for op in self._results(group)))
        ops = ops or self._placed_by(starts)[:1]
        return [self._tile(found) for found in self._executions(ops, at)] if ops else []

    def _placed_by(self, statements: Sequence[ast.stmt]) -> list[Op]:
        """The graph has a scalar only within the offsets and valid shapes that it goes into."""
        placed = ((s, op) for s, ops in self._by_statement.items() for op in ops if s and op.offset)
        return [
            op
            for statement, op in placed
            if (lists := [n for n in own_parts(statement) if isinstance(n, ast.List | ast.Slice)])
            for node in upstream(list[ast.AST](lists), self._flow.sources)
            if self._source.statement_of(node) in statements
        ]

    def _statements(self) -> list[ast.stmt]:
        known = (f for file in self._source.known for f in self._source.functions(file))
        with_ops = filter(None, map(self._source.function_of, self._by_statement))
        kernels = (f for f in known if f.name == self._case.call.kernel)
        own = (s for f in self._flow.with_helpers([*kernels, *with_ops]) for s in statements_in(f))
        return list(dict.fromkeys([*filter(None, self._by_statement), *own]))

    def _statements_at(self, file: str, number: int) -> list[ast.stmt]:
        known = (f for f in self._source.known if f"{os.sep}{f}".endswith(f"{os.sep}{file}"))
        files = known if file else {op.line.file for op in self._kernel.ops if op.line}
        return list(filter(None, (self._source.statement_at(Line(f, number)) for f in files)))

    def _statements_binding(self, name: str) -> list[ast.stmt]:
        return [
            statement
            for statement in self._statements()
            if not isinstance(statement, ast.For)
            if name in dict(bound_names(statement))
            or name == assigned_name(self._source, self._source.line_of(statement))
            or any(op.output.name == name for op in self._stores_in(statement))
        ]

    def _stores_in(self, statement: ast.stmt) -> list[Op]:
        return [op for op in self._by_statement.get(statement, ()) if op.opcode == STORE]

    def _giving(self, statement: ast.stmt) -> list[ast.stmt]:
        """Itself, or where it only calls a helper, the helper's statements that give its value."""
        flow, value = self._flow, getattr(statement, "value", None)
        if statement in self._by_statement or value is None:
            return [statement] * (statement in self._by_statement)

        def sources(node: ast.AST) -> Iterator[ast.AST]:
            is_plain = isinstance(node, ast.Name | ast.Tuple | ast.arg)
            is_helper = isinstance(node, ast.Call) and flow.callees(node)
            is_found = self._source.statement_of(node) in self._by_statement
            is_over = is_found and not (isinstance(node, ast.Name) and type(node.ctx) is ast.Load)
            yield from flow.sources(node) if (is_plain or is_helper) and not is_over else ()

        ends = (node for node in upstream([value], sources) if not any(sources(node)))
        return [s for s in map(self._source.statement_of, ends) if s in self._by_statement]

    def _results(self, ops: Sequence[Op]) -> list[Op]:
        """A statement's ops that none of its others reads: one for each time that it was built."""
        read = {source for op in ops for source in self._kernel.sources(op) if source is not op}
        return [op for op in ops if op not in read] or list(ops[-1:])

    def _index_name(self, loop: Loop) -> str:
        return index_name(self._source, loop.line) if loop.line else ""

    def _executions(self, ops: Sequence[Op], at: Mapping[str, int]) -> list[Execution]:
        """With no indices given, of a tile that is wrong."""
        loops = {loop: self._index_name(loop) for loop in self._kernel.loops}
        if unknown := [name for name in at if name not in loops.values()]:
            known = joined(filter(None, dict.fromkeys(loops.values()))) or "none"
            raise UsageError(f"No loop has the index {unknown[0]!r}. The kernel has: {known}.")
        wanted = {loop: at[name] for loop, name in loops.items() if name in at}
        choices = [wanted]
        if not at and (focus := self._case.focus):
            own = (loop for loop in loops if loop.index in focus.iterations)
            choices.insert(0, {loop: min(focus.iterations[loop.index]) for loop in own})
        for choice in choices:
            if found := first_executions(self._runner, self._kernel, ops, choice):
                return found
        where = f" at {joined(f'{name}={index}' for name, index in at.items())}" * bool(at)
        raise CompareError(f"{ops[0].line} does not run{where}.")

    def _header(self, execution: Execution) -> Shown:
        op, names = execution.op, (self._index_name(loop) for loop, _ in execution.iteration)
        pairs = zip(names, execution.iteration, strict=True)
        iteration = {index: at for index, (_, at) in pairs if index}
        line = op.line and Line(op.line.file, span_of(self._source, op.line)[0])
        place = self._source.at(line) if line else None
        return Shown(execution.values, op.output.dtype.name, place, iteration, execution.offset)

    def _tile(self, execution: Execution) -> Shown:
        shown = self._header(execution)
        for target in self._case.targets if execution.op.opcode == STORE else ():
            box = tuple(map(slice, execution.offset, np.add(execution.offset, shown.values.shape)))
            is_its = execution.op in self._kernel.stores_to(target.check.output.place)
            if is_its and target.check.is_direct and target.golden[box].shape == shown.values.shape:
                relation: Relation = "differs" if target.wrong[box].any() else "agrees"
                return _with_golden(shown, target.golden[box], target.check.golden_site, relation)
        if found := self._case.targets and beside(self._case, self._kernel, execution):
            shown = replace(shown, is_inner=found.value.is_inner)
            return _with_golden(shown, found.values, found.value.site, found.relation)
        return shown


def _argument(case: Case, place: int) -> Shown:
    given = case.call.arguments[place]
    if (value := given.after or given.before) is None:
        raise CompareError(f"The recording has no values of {given.name}.")
    shown = Shown(values_of(case.recording, value), value.dtype.name)
    for target in case.targets:
        if target.check.output.place == place and target.check.is_direct:
            relation: Relation = "differs" if target.is_failing else "agrees"
            return _with_golden(shown, target.golden, target.check.golden_site, relation)
    return shown


def _with_golden(shown: Shown, values: Array, site: Site | None, relation: Relation) -> Shown:
    place = site and SourceLine(site.file, site.line, site.text)
    return replace(shown, reference=values, reference_line=place, relation=relation)
