"""One call that is to be explained, with all that is worked out about it, each thing once."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ..base.walk import upstream
from ..dumps.listing import Line
from ..dumps.verify import VerifyFolder
from ..errors import CompareError, UnreadableError
from ..files.recording import Check, Recording
from ..files.tape import COPIES, KERNEL
from ..kernel.stores import Store
from ..matching.matcher import Matches
from ..matching.samples import Sampled, dumped, evaluated
from ..reference.stored import StoredReference
from ..reference.values import Reference
from ..repair.bench import Bench, Setup
from ..repair.runner import Runner
from ..repair.search import Found
from ..repair.sketches import Sketches
from ..repair.sources import Sources
from ..repair.targets import Target, target_of, values_of
from ..suspects.source_text import SourceText

if TYPE_CHECKING:
    from ..repair.taped_bench import TapedBench

_MAX_SIBLINGS = 3


class Case:
    def __init__(
        self,
        recording: Recording,
        checks: Sequence[Check],
        failing: Collection[Check],
        sources: Sources | None = None,
    ) -> None:
        """`checks` are all of one call."""
        self.recording, self.number = recording, checks[0].output.call
        self.call = recording.calls[self.number]
        self.sources = sources or Sources(recording.sources)
        self.text = SourceText((), (), recording.sources)
        targets = (target_of(recording, c, is_failing=c in failing) for c in checks)
        self.targets = sorted(filter(None, targets), key=lambda target: not target.is_failing)
        self.failing = [target for target in self.targets if target.is_failing]
        self.failing_places = sorted({check.output.place for check in failing})
        self.names = [self.call.arguments[place].name for place in self.failing_places]
        self.stores: Sequence[Store] | None = None
        """Of the call, once `ops` is known. None if PyPTO's interpreter ran it."""
        self.taped: TapedBench | None = None
        if recording.version > 1:
            from ..repair import taped_bench

            self.taped = taped_bench.TapedBench(recording, self.number, self.targets)
        self.bench = self.taped or Bench([Runner(recording, self.number)], self.targets)

    @cached_property
    def sketches(self) -> Sketches:
        return Sketches(self.bench, self.sources)

    @cached_property
    def siblings(self) -> list["Case"]:
        """Some of the kernel's other calls that the test has judged, the last ones first."""
        by_call: dict[int, list[Check]] = {}
        for check in reversed(self.recording.checks):
            call = check.output.call
            is_sibling = (
                call != self.number and self.recording.calls[call].kernel == self.call.kernel
            )
            if is_sibling and check.golden and check.verdict in ("accepted", "rejected"):
                by_call.setdefault(call, []).append(check)
        return [
            Case(self.recording, own, [c for c in own if c.verdict == "rejected"], self.sources)
            for own in list(by_call.values())[:_MAX_SIBLINGS]
        ]

    def is_mended(self, found: Found) -> bool:
        """By an edit that was found for another call."""
        try:
            results = self.bench.results(Setup(self.sketches.edited(found.edit)))
        except CompareError:
            return False
        return all(map(Target.holds, self.targets, results))

    @cached_property
    def reference(self) -> Reference:
        if self.taped is None:
            goldens = [target.check.golden.id for target in self.targets if target.check.golden]
            given = [argument.before.id for argument in self.call.arguments if argument.before]
            return StoredReference(self.recording, goldens, given)
        from ..reference.taped import TapedReference

        return TapedReference(
            self.taped.tape, self.taped.saved, self.taped.goldens, self.taped.shared
        )

    @cached_property
    def ops_by_call(self) -> dict[int, list[Sampled]]:
        found: dict[int, list[Sampled]] = {}
        for runner in self.bench.runners:
            ops = self._ops_of(runner)
            for name, earlier in self._feeding(runner):
                writers = [op for op in found.get(earlier, ()) if op.writes]
                for op in (op for op in ops if op.reads == name):
                    op.sources += writers
            found[runner.number] = ops
        return found

    @cached_property
    def ops(self) -> list[Sampled]:
        return [op for ops in self.ops_by_call.values() for op in ops]

    @cached_property
    def matches(self) -> Matches:
        return Matches(self.ops, self.reference, self.argument_values)

    @cached_property
    def argument_values(self) -> dict[str, list[int]]:
        """By name: the reference's values that each argument is, or is a copy of."""
        if self.taped is None:
            inputs = {e["id"]: e["inputs"] for e in self.recording.events if e["kind"] == "value"}
            given = [(a.name, a.before.id) for a in self.call.arguments if a.before]
            return {name: upstream([value], inputs.__getitem__)[:3] for name, value in given}
        makers = self.taped.tape.makers

        def originals(node: int) -> list[int]:
            step = makers[node]
            return [ref.node for ref in step.operands[-1:]] if step.name in COPIES else []

        arguments = (given for runner in self.bench.runners for given in runner.call.arguments)
        return {a.name: upstream([a.ref.node], originals) for a in arguments if a.ref}

    @cached_property
    def has_stray_nan(self) -> bool:
        if self.failing:
            return any((np.isnan(t.actual) & ~np.isnan(t.golden)).any() for t in self.failing)
        values = (self.call.arguments[place].after for place in self.failing_places)
        return any(np.isnan(values_of(self.recording, value)).any() for value in values if value)

    def scalar_lines(self, line: Line) -> list[Line]:
        """The lines that compute the offsets, lengths and constants that `line` uses."""

        def has_op(number: int) -> bool:
            return Line(line.file, number) in self._lines_with_ops

        numbers = self.text.syntax(line.file).scalar_lines(line.number, has_op)
        return [Line(line.file, number) for number in numbers]

    @cached_property
    def _lines_with_ops(self) -> set[Line | None]:
        return {op.line for op in self.ops}

    def _feeding(self, runner: Runner) -> list[tuple[str, int]]:
        """The name of each argument that an earlier call gave, with that call's number."""
        if self.taped is None or len(self.bench.runners) == 1:
            return []
        return [
            (given.name, step.state or 0)
            for given in runner.call.arguments
            for step in self.taped.tape.behind(filter(None, [given.ref]), lambda s: s.op == KERNEL)
            if step.op == KERNEL
        ]

    def _ops_of(self, runner: Runner) -> list[Sampled]:
        if runner.kernel:
            ops, self.stores = evaluated(runner.kernel, runner.arguments(runner.kernel))
            return list(ops.values())
        self.stores = None
        verify = VerifyFolder(self.recording.run_of(runner.call))
        if verify.graph().ends_early:
            raise UnreadableError("its op index is cut short")
        sampled = dumped(verify)
        if not any(op.writes for op in sampled) and any(a.after for a in runner.call.arguments):
            raise UnreadableError("its op index lacks the stores that gave the outputs")
        self._check_dumps(runner, sampled)
        return sampled

    def _check_dumps(self, runner: Runner, ops: Sequence[Sampled]) -> None:
        """PyPTO's dumps have no checksum. After a crash, a file may hold only zeros."""
        blank = {op.line for op in ops if op.line and not all(x.any() for x in op.samples)}
        if not blank or not (sketcher := self.sketches.get(runner.number)):
            return
        ours, _ = evaluated(sketcher.kernel, runner.arguments(sketcher.kernel))
        by_line: dict[Line | None, bool] = {}
        for op in ours.values():
            by_line[op.line] = by_line.get(op.line, True) and all(x.any() for x in op.samples)
        if line := next((line for line in sorted(blank) if by_line.get(line)), None):
            raise UnreadableError(
                f"a dump of line {line.number} holds only zeros, which that line does not give"
            )
