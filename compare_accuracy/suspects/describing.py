"""Gives an op its line in the user's source, also where the run records none."""

import ast
import bisect
import itertools
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from typing import NamedTuple

from ..dumps.graph import Graph
from ..dumps.listing import Line, Op
from ..dumps.opcodes import AT_AN_OFFSET, STORE, composite_names
from ..report import SourceLine, SuspectOp
from ..tensors.boxes import shape_of
from .source_text import SourceText
from .syntax import Syntax, is_kernel

_COMPOSITE_GAP = 20  # Lines of PyPTO's. A docstring lies between any two composites.
_MAX_RELATED = 5
_MAX_CALL_DEPTH = 2


class _Placed(NamedTuple):
    line: Line | None
    composite: str | None = None
    between: tuple[Line, ...] = ()


class Describer:
    def __init__(self, graph: Graph, source: SourceText) -> None:
        self._graph, self.source = graph, source
        self._in_order = cache(self._ops_in_source_order)
        self._unrecorded = cache(self._place_unrecorded)

    def line_of(self, op: Op) -> Line | None:
        return op.line or self._placed(op).line

    def describe(self, node: int, *, in_full: bool = True) -> SuspectOp:
        """Without `in_full` it leaves out what takes time to find."""
        op = self._graph.ops[node]
        if op is None:
            return SuspectOp("")
        line, composite, between = self._placed(op)
        at = self.source.at(line) if line else None
        box = self._graph.row(node).box if op.opcode in AT_AN_OFFSET else ()
        return SuspectOp(
            op.opcode,
            file=at.file if at else None,
            line=at.line if at else None,
            source=at.source if at else None,
            composite=composite,
            between=tuple(map(self.source.at, between)),
            offset=tuple(span.start for span in box) or None,
            valid_shape=shape_of(box) or None,
            related=self.related(line, op) if line and in_full else (),
        )

    def related(self, line: Line, op: Op | None = None) -> tuple[SourceLine, ...]:
        lines = self._scalar_lines(line)
        calls = list(itertools.islice(self._call_sites(line, op), _MAX_CALL_DEPTH))
        lines[_MAX_RELATED - len(calls) :] = calls
        return tuple(map(self.source.at, lines))

    def _scalar_lines(self, line: Line) -> list[Line]:
        def has_op(number: int) -> bool:
            return Line(line.file, number) in self._lines_with_ops

        numbers = self.source.syntax(line.file).scalar_lines(line.number, has_op)
        return [Line(line.file, number) for number in numbers]

    def _call_sites(self, line: Line, op: Op | None) -> Iterator[Line]:
        """Outward, for as long as there is just one call that it can be."""
        inner: set[object] = set()
        while (helper := self._function_at(line)) and not is_kernel(helper) and helper not in inner:
            inner.add(helper)
            calls = self._lines_where(partial(Syntax.calls_of, name=helper.name))
            if len(calls) > 1 and op:
                around = self._neighbours(op, lambda at: self._function_at(at) not in inner)
                calls = self._among(calls, *around)
            if len(calls) != 1:
                return
            yield (line := calls[0])

    def _function_at(self, line: Line) -> ast.FunctionDef | None:
        return self.source.syntax(line.file).function_at(line.number)

    def _placed(self, op: Op) -> _Placed:
        if op.line or not op.is_by_user:
            return _Placed(op.line)
        return self._unrecorded(op.function).get(op, _Placed(None))

    def _place_unrecorded(self, function: int) -> dict[Op, _Placed]:
        """A user's store has no line, and the ops of a composite have one of PyPTO's."""
        placed: dict[Op, _Placed] = {}
        for has_line, run in itertools.groupby(self._in_order(function), lambda op: bool(op.line)):
            if has_line:
                continue
            steps = list(_steps(list(run)))
            before, after = self._neighbours(steps[0][0], lambda line: True)
            for names in dict.fromkeys(map(_names, steps)):
                alike = [step for step in steps if _names(step) == names]
                found = self._candidates(names, before, after, len(alike))
                for place, step in enumerate(alike):
                    line, name = found[place] if found else (None, " or ".join(names))
                    composite = f"pypto.{name}" if step[0].library_line and name else None
                    between = () if line else tuple(filter(None, (before, after)))
                    placed |= dict.fromkeys(step, _Placed(line, composite, between))
        return placed

    def _candidates(
        self, names: tuple[str, ...], before: Line | None, after: Line | None, count: int
    ) -> list[tuple[Line, str]]:
        """A line for each of `count` steps, if the source leaves just so many."""
        by_line: dict[Line, str] = {}
        for name in names:
            lines = self._lines_where(partial(_lines_of_step, name=name))
            by_line |= dict.fromkeys(lines, name)
        lines = (
            sorted(by_line) if len(by_line) == 1 else self._among(sorted(by_line), before, after)
        )
        if len(lines) == 1:
            lines *= count
        return [(line, by_line[line]) for line in lines] if len(lines) == count else []

    def _among(self, lines: list[Line], before: Line | None, after: Line | None) -> list[Line]:
        """Those between two lines of one function, either of which may be unknown."""
        known = [line for line in (before, after) if line]
        functions = {self._function_at(line) for line in known}
        if len(functions) != 1 or (function := functions.pop()) is None:
            return []
        syntax = self.source.syntax(known[0].file)
        first = syntax.span_of(before.number).start if before else function.lineno
        last = function.end_lineno or 0
        if after and after.number >= first:  # Else it belongs to the next round of a loop.
            last = syntax.span_of(after.number)[-1]
        return [
            line for line in lines if line.file == known[0].file and first <= line.number <= last
        ]

    def _neighbours(
        self, op: Op, counts: Callable[[Line], bool]
    ) -> tuple[Line | None, Line | None]:
        ops = self._in_order(op.function)
        place = bisect.bisect_left(ops, op.magic, key=lambda other: other.magic)
        before, after = (
            next((line for at in side if (line := ops[at].line) and counts(line)), None)
            for side in (range(place - 1, -1, -1), range(place + 1, len(ops)))
        )
        return before, after

    def _lines_where(self, find: Callable[[Syntax], list[int]]) -> list[Line]:
        return [Line(file, n) for file in self._files for n in find(self.source.syntax(file))]

    def _ops_in_source_order(self, function: int) -> list[Op]:
        ops = self._graph.listing.functions[function].ops.values()
        return sorted((op for op in ops if op.is_by_user), key=lambda op: op.magic)

    @cached_property
    def _lines_with_ops(self) -> set[Line]:
        bodies = self._graph.listing.functions.values()
        return {op.line for body in bodies for op in body.ops.values() if op.line}

    @cached_property
    def _files(self) -> list[str]:
        return sorted({line.file for line in self._lines_with_ops})


def _steps(ops: list[Op]) -> Iterator[list[Op]]:
    """Splits ops without a line into stores and composites."""
    step = ops[:1]
    for previous, op in itertools.pairwise(ops):
        lines = (previous.library_line, op.library_line)
        if lines[0] and lines[1] and 0 <= lines[1] - lines[0] <= _COMPOSITE_GAP:
            step.append(op)
        else:
            yield step
            step = [op]
    yield step


def _names(step: list[Op]) -> tuple[str, ...]:
    if step[0].library_line:
        return composite_names({op.opcode for op in step})
    return ("assemble",) if step[0].opcode == STORE else ()


def _lines_of_step(syntax: Syntax, name: str) -> list[int]:
    return syntax.stores if name == "assemble" else syntax.library_calls_of(name)
