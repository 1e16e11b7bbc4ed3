"""Gives an op its line in the user's source, also where the run records none."""

import ast
import bisect
import itertools
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

from ...frontends.pypto.dumps.graph import Graph
from ...frontends.pypto.dumps.listing import ListedOp
from ...ir.graph import STORE
from ...ir.ops import AT_AN_OFFSET
from ...report import SourceLine, SuspectOp
from ...source.index import SourceIndex
from ...source.lines import Line
from ...source.nodes import is_kernel
from ...source.statements import partial_stores, scalar_lines, span_of
from ...tensors.boxes import shape_of

_COMPOSITE_GAP = 20  # Lines of PyPTO's. A docstring lies between any two composites.
_LIBRARY_NAMES = ("pypto", "pto", "pt")
_MAX_RELATED = 5
_MAX_CALL_DEPTH = 2


class _Placed(NamedTuple):
    line: Line | None
    composite: str | None = None
    between: tuple[Line, ...] = ()


class Describer:
    def __init__(self, graph: Graph, source: SourceIndex) -> None:
        self._graph, self.source = graph, source
        self._in_order = cache(self._ops_in_source_order)
        self._unrecorded = cache(self._place_unrecorded)

    def line_of(self, op: ListedOp) -> Line | None:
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

    def related(self, line: Line, op: ListedOp | None = None) -> tuple[SourceLine, ...]:
        lines = scalar_lines(self.source, line, self._lines_with_ops.__contains__)
        calls = list(itertools.islice(self._call_sites(line, op), _MAX_CALL_DEPTH))
        lines[_MAX_RELATED - len(calls) :] = calls
        return tuple(map(self.source.at, lines))

    def _call_sites(self, line: Line, op: ListedOp | None) -> Iterator[Line]:
        """Outward, for as long as there is just one call that it can be."""
        inner: set[object] = set()
        while (helper := self._function_at(line)) and not is_kernel(helper) and helper not in inner:
            inner.add(helper)
            found = (self.source.calls(file).get(helper.name, ()) for file in self._files)
            calls = [self.source.line_of(call) for own in found for call in own]
            if len(calls) > 1 and op:
                around = self._neighbours(op, lambda at: self._function_at(at) not in inner)
                calls = self._among(calls, *around)
            if len(calls) != 1:
                return
            yield (line := calls[0])

    def _function_at(self, line: Line) -> ast.FunctionDef | None:
        return self.source.function_of(self.source.statement_at(line))

    def _placed(self, op: ListedOp) -> _Placed:
        if op.line or not op.is_by_user:
            return _Placed(op.line)
        return self._unrecorded(op.function).get(op, _Placed(None))

    def _place_unrecorded(self, function: int) -> dict[ListedOp, _Placed]:
        """A user's store has no line, and the ops of a composite have one of PyPTO's."""
        placed: dict[ListedOp, _Placed] = {}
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
            by_line |= dict.fromkeys(self._lines_of_step(name), name)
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
        first = span_of(self.source, before).start if before else function.lineno
        last = function.end_lineno or 0
        if after and after.number >= first:  # Else it belongs to the next round of a loop.
            last = span_of(self.source, after)[-1]
        return [
            line for line in lines if line.file == known[0].file and first <= line.number <= last
        ]

    def _neighbours(
        self, op: ListedOp, counts: Callable[[Line], bool]
    ) -> tuple[Line | None, Line | None]:
        ops = self._in_order(op.function)
        place = bisect.bisect_left(ops, op.magic, key=lambda other: other.magic)
        before, after = (
            next((line for at in side if (line := ops[at].line) and counts(line)), None)
            for side in (range(place - 1, -1, -1), range(place + 1, len(ops)))
        )
        return before, after

    def _lines_of_step(self, name: str) -> Iterator[Line]:
        """The reference in the same file often calls torch's function of that name."""
        for file in self._files:
            for call in self.source.calls(file).get(name, ()):
                owner = getattr(getattr(call.func, "value", None), "id", None)
                if name == "assemble" or owner in _LIBRARY_NAMES:
                    yield Line(file, call.lineno)
            stores = partial_stores(self.source, file) if name == "assemble" else ()
            yield from (Line(file, number) for number in stores)

    def _ops_in_source_order(self, function: int) -> list[ListedOp]:
        ops = self._graph.listing.functions[function].ops.values()
        return sorted((op for op in ops if op.is_by_user), key=lambda op: op.magic)

    @cached_property
    def _lines_with_ops(self) -> set[Line]:
        bodies = self._graph.listing.functions.values()
        return {op.line for body in bodies for op in body.ops.values() if op.line}

    @cached_property
    def _files(self) -> list[str]:
        return sorted({line.file for line in self._lines_with_ops})


def _steps(ops: list[ListedOp]) -> Iterator[list[ListedOp]]:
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


def _names(step: list[ListedOp]) -> tuple[str, ...]:
    if step[0].library_line:
        return _composite_names({op.opcode for op in step})
    return ("assemble",) if step[0].opcode == STORE else ()


def _composite_names(opcodes: set[str]) -> tuple[str, ...]:
    """Which functions of PyPTO's operator.py expand to these ops."""
    if "EXP" in opcodes:
        return ("softmax",) if "ROWMAX_SINGLE" in opcodes else ("sigmoid",)
    if "SQRT" in opcodes:
        return ("rms_norm",)
    return ("sin", "cos") if {"MULS", "CAST", "SUB"} <= opcodes else ()
