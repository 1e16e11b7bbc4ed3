"""One call that is to be explained, with all that is worked out about it, each thing once."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from ..base.walk import upstream
from ..compare.closeness import is_distinctive
from ..errors import UnreadableError
from ..frontends.pypto.dumps.verify import VerifyFolder
from ..ir.graph import Loop, Op
from ..ir.stores import Store
from ..reference.recording import Check, Recording
from ..reference.tape import COPIES, KERNEL
from ..reference.values import TapedReference
from ..source.index import SourceIndex
from ..source.lines import Line
from ..source.statements import scalar_lines
from ..tensors.dtypes import Array
from .bench import Bench
from .focus import Focus, Iterations
from .lines.matcher import Matches
from .lines.samples import OutputTile, Sampled, Sampler, add_focused, dumped, evaluated
from .runner import Runner
from .targets import Target, target_of, undefined_checked, values_of

_MAX_SIBLINGS = 3
_LARGE = 1 << 20


class Case:
    def __init__(
        self,
        recording: Recording,
        number: int,
        checks: Sequence[Check],
        failing: Collection[Check],
        source: SourceIndex | None = None,
    ) -> None:
        """`checks` are all of one call."""
        self.recording, self.number = recording, number
        self.call = recording.calls[self.number]
        self.source = source or SourceIndex(recording.sources)
        targets = (target_of(recording, c, is_failing=c in failing) for c in checks)
        self.targets = sorted(filter(None, targets), key=lambda target: not target.is_failing)
        self.failing = [target for target in self.targets if target.is_failing]
        self.failing_places = sorted({check.output.place for check in failing})
        masks = ((check.output.place, undefined_checked(recording, check)) for check in failing)
        self.undefined = {place: mask for place, mask in masks if mask is not None}
        """By argument, the undefined elements that reach a failing check."""
        self.names = [self.call.arguments[place].name for place in self.failing_places]
        self.stores_by_call: dict[int, Sequence[Store]] = {}
        """Of those that ran on our evaluator, once `ops` is known."""
        self.steps = 0
        """The ops that the calls ran, once `ops` is known."""
        self.begun: set[Loop] = set()
        """The loops that had an iteration, once `ops` is known."""
        self._sampled: dict[Op, Sampled] = {}
        self.bench = Bench(recording, self.number, self.targets)

    @property
    def stores(self) -> Sequence[Store] | None:
        return self.stores_by_call.get(self.number)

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
            Case(
                self.recording, call, own, [c for c in own if c.verdict == "rejected"], self.source
            )
            for call, own in list(by_call.items())[:_MAX_SIBLINGS]
        ]

    @cached_property
    def reference(self) -> TapedReference:
        return TapedReference(self.recording, self.bench.goldens, self.bench.shared)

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
        ops, runner = self.ops, self.bench.runners[-1]
        is_thinned = any(len(op.samples) < op.count for op in ops if op.computes)
        focus = self.focus if is_thinned else None
        if runner.kernel and focus and focus.of_wrong_tile:
            add_focused(self._sampled, runner.kernel, runner.arguments(runner.kernel), focus)
        return Matches(ops, self.reference, self.argument_values)

    @cached_property
    def focus(self) -> Focus | None:
        """If the test checks the call's outputs as they are."""
        runner, direct = self.bench.runners[-1], [t for t in self.targets if t.check.is_direct]
        if self.ops and runner.kernel and self.stores and any(t.is_failing for t in direct):
            return Focus(runner, runner.kernel, direct, self.stores)
        return None

    @property
    def quick_iterations(self) -> Iterations:
        """Those of one wrong tile, where a run in full takes long. Empty for all."""
        return self.focus.iterations if self.is_large and self.bench.is_plain and self.focus else {}

    @property
    def is_large(self) -> bool:
        return sum(given.before.size for given in self.call.arguments if given.before) > _LARGE

    @cached_property
    def stores_of_failing(self) -> dict[Target, list[Store]]:
        """Of each failing output that is stored to, and checked as it is."""
        direct, stores = (t for t in self.failing if t.check.is_direct), self.stores or ()
        found = {t: [s for s in stores if s.place == t.check.output.place] for t in direct}
        return {target: own for target, own in found.items() if own}

    @cached_property
    def gaps(self) -> dict[Target, Array]:
        """Of those, the wrong elements that no store reaches, if any. No rounding does that."""
        found = {target: target.never_stored(own) for target, own in self.stores_of_failing.items()}
        return {target: left for target, left in found.items() if left.any()}

    @cached_property
    def wrong_tiles(self) -> set[OutputTile | None]:
        wrong = {t.check.output.place: t.wrong for t in self.failing if t.check.is_direct}
        stores = (store for store in self.stores or () if store.place in wrong)
        return {store.tile for store in stores if wrong[store.place][store.box].any()}

    @cached_property
    def right_tiles(self) -> set[OutputTile | None]:
        """The iterations in which all that is stored into a failing output is right."""
        places = {
            t.check.output.place for t in self.failing if t.check.is_direct and t.mask is None
        }
        stores = (store for store in self.stores or () if store.place in places)
        return {store.tile for store in stores if store.tile not in self.wrong_tiles}

    @cached_property
    def loops_right_at_first(self) -> set[Line]:
        """Those that move the output's tile, which is right only in their first iteration."""
        stores = [store for store in self.stores or () if store.place in self.failing_places]
        seen, right = defaultdict[Line, set[int]](set), defaultdict[Line, set[int]](set)
        for store in stores if self.right_tiles else ():
            for loop, index in store.iteration:
                if loop.line and loop in store.moving:
                    seen[loop.line].add(index)
                    right[loop.line].update([index] * (store.tile in self.right_tiles))
        return {line for line, own in seen.items() if len(own) > 1 and right[line] == {min(own)}}

    @cached_property
    def loops_that_overwrite(self) -> set[Line]:
        """Those that store to one place again and again, in an output that is left with gaps."""
        stores = (store for target in self.gaps for store in self.stores_of_failing[target])
        still = ((loop, at) for s in stores for loop, at in s.iteration if loop not in s.moving)
        return {loop.line for loop, at in still if loop.line and at != loop.start}

    @cached_property
    def argument_values(self) -> dict[str, list[int]]:
        """By name: the reference's values that each argument is, or is a copy of."""
        makers = self.bench.tape.makers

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
        return scalar_lines(self.source, line, self._lines_with_ops.__contains__)

    @cached_property
    def _lines_with_ops(self) -> set[Line | None]:
        return {op.line for op in self.ops}

    def _feeding(self, runner: Runner) -> list[tuple[str, int]]:
        """The name of each argument that an earlier call gave, with that call's number."""
        if len(self.bench.runners) == 1:
            return []
        return [
            (given.name, step.state or 0)
            for given in runner.call.arguments
            for step in self.bench.tape.behind(filter(None, [given.ref]), lambda s: s.op == KERNEL)
            if step.op == KERNEL
        ]

    def _ops_of(self, runner: Runner) -> list[Sampled]:
        if runner.kernel:
            ops, stores, begun = evaluated(runner.kernel, runner.arguments(runner.kernel))
            self._sampled, self.stores_by_call[runner.number] = ops, stores
            self.begun |= begun
            self.steps += sum(op.count for op in ops.values())
            return list(ops.values())
        if runner.simulator:
            runner.simulator.watch(runner.passed, (sampler := Sampler()).add)
            return list(sampler.ops.values())
        verify = VerifyFolder(self.recording.run_of(runner.call))
        if verify.graph().ends_early:
            raise UnreadableError("its op index is cut short")
        sampled = dumped(verify)
        if not any(op.writes for op in sampled) and any(a.after for a in runner.call.arguments):
            raise UnreadableError("its op index lacks the stores that gave the outputs")
        _check_dumps(sampled)
        return sampled


def _check_dumps(ops: Sequence[Sampled]) -> None:
    """PyPTO's dumps have no checksum. After a crash, a file may hold only zeros."""
    blank = {op for op in ops if op.samples and not any(values.any() for values, _ in op.samples)}
    for reader in (op for op in ops if op.sources and blank.issuperset(op.sources)):
        line = reader.sources[0].line
        if line and reader.computes and any(is_distinctive(x, 0) for x, _ in reader.samples):
            raise UnreadableError(
                f"a dump of line {line.number} holds only zeros, unlike what is made from it"
            )
