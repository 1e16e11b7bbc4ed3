"""Checks that a call's graph still gives its results after PyPTO's compiler passes."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....base import progress
from ....base.sandbox.apart import DISK_RESERVE, run_apart
from ....base.words import number
from ....errors import CompareError
from ....ir.arguments import Passed, held
from ....ir.graph import Kernel
from ....ir.numbers import decoded
from ....reference.pass_check import PassCheck
from ....source.lines import Line
from ....tensors.dtypes import Array
from .. import interpreter
from ..builds import JitBuild
from ..calculator import load_calculator
from ..dumps.outputs import final_value_files
from ..dumps.verdicts import DECIDING_PASS
from ..dumps.verify import VerifyFolder
from ..hooks import Hooks
from .cost import Work, size_text, time_text
from .fault import elements_text, fault_of
from .index import Execution
from .lines import departures
from .results import Gap, PassResult, PassResults
from .rounding import Rounding

_PASS_COUNT = 38
_LARGE_SECONDS, _LARGE_BYTES = 10, 1 << 30
_PATIENCE_FACTOR, _PATIENCE_SECONDS = 30, 120
_PROGRAM = "program.json"


class Subject(NamedTuple):
    """A call that our evaluator has computed."""

    name: str
    kernel: Kernel
    passed: Sequence[Passed]
    results: Mapping[int, Array]
    """By position, for the arguments that the kernel writes to."""
    doubt: str | None
    """Why a difference would prove nothing."""
    build: JitBuild


class CompilerCheck:
    def __init__(self, pypto: Hooks, folder: Path) -> None:
        """`folder` is made for PyPTO's dumps, and is gone after each call."""
        self._pypto, self._folder = pypto, folder
        self._stderr = pypto.stderr

    def __call__(self, subject: Subject) -> PassCheck:
        try:
            # Our evaluator runs again to count and to measure, and that is no progress to show.
            with progress.listening(lambda *_: None), np.errstate(all="ignore"):
                return _Check(subject, self._pypto, self._folder, self._say).run()
        except CompareError as error:
            return PassCheck("unchecked", reasons=[str(error).rstrip(".")])
        except Exception as error:  # Whatever a new PyPTO release writes, the test must go on.
            return PassCheck("unchecked", reasons=[f"we met {error!r}. Please report this"])

    def _say(self, text: str) -> None:
        with suppress(OSError):
            os.write(self._stderr, f"compare-accuracy: {text}\n".encode(errors="replace"))


class _Check:
    """Only the last pass decides. The others, at many times its cost, only name the culprit."""

    def __init__(
        self, subject: Subject, pypto: Hooks, folder: Path, say: Callable[[str], None]
    ) -> None:
        self._subject, self._pypto, self._folder, self._say = subject, pypto, folder, say
        kernel, passed = subject.kernel, subject.passed
        arrays = held(kernel, passed)
        self._arguments = {a.name: x for a, x in zip(kernel.arguments, arrays, strict=True)}
        self._memory = self._memory_needed(arrays)
        self._work, self._rounding = Work(kernel, passed), Rounding(kernel, passed)

    def _memory_needed(self, arrays: Sequence[Array]) -> int:
        kernel, free = self._subject.kernel, interpreter.bytes_free()
        tables = {a.variable.id: x for a, x in zip(kernel.arguments, arrays, strict=True)}
        size = sum(given.stored.nbytes for given in self._subject.passed)
        needed = interpreter.bytes_needed(kernel, dict(tables.items()), size, free)
        if needed > free:
            raise CompareError(
                f"PyPTO's interpreter keeps two copies of the arguments ({size_text(size)}) for "
                f"each iteration, which do not fit in the {size_text(free)} of memory that are "
                "free. Make the test smaller"
            )
        return needed

    def run(self) -> PassCheck:
        with self._interpreted(DECIDING_PASS, 1, "checking the compiler") as verify:
            self._check_tensor_graph(verify)
            results = PassResults(verify, self._arguments)
            phase = results.phases[-1] if results.phases else DECIDING_PASS
            tally = _Tally(self._rounding, self._subject.doubt)
            for result in results.after(phase):
                tally.add(result)
            if tally.first is None:
                return tally.without_fault()
            wrong, slack = tally.first, self._rounding.usual
            lines = departures(
                results, verify.listing, self._folder / _PROGRAM, phase, wrong, slack
            )
        known = self._pypto.lines.tilings.items()
        tilings = {Line(*line): (tuple(vector), tuple(cube)) for line, (vector, cube) in known}
        reasons = list(tally.reasons)
        try:
            verdicts = list(self._verdicts(wrong.execution, wrong.raw))
        except CompareError as error:
            verdicts = []
            reasons.append(f"the passes before the last were not interpreted: {error}")
        if verdicts and verdicts[-1][1]:
            raise CompareError("PyPTO's last pass gave a wrong result once, and then a right one")
        elements = elements_text(tally.is_wrong, wrong, tally.in_first)
        name = wrong.name or "a tensor between two loops"
        fault = fault_of(self._subject.kernel, name, elements, verdicts, lines, tilings)
        return PassCheck("wrong", tally.compared, tally.total, reasons, fault)

    def _verdicts(self, execution: Execution, raw: str) -> Iterator[tuple[str, bool | None]]:
        """Whether this result is right after each pass, if that is known."""
        with self._interpreted("all", _PASS_COUNT, "finding the faulty pass") as verify:
            results = PassResults(verify, self._arguments, execution)
            for phase in results.phases:
                own = (
                    r for r in results.after(phase) if isinstance(r, PassResult) and r.raw == raw
                )
                error = _errors(self._rounding, r).max() if (r := next(own, None)) else None
                is_right = None if error is None else bool(error <= self._rounding.most)
                yield phase.split("_", 2)[-1], is_right

    @contextmanager
    def _interpreted(self, which: str, passes: int, purpose: str) -> Iterator[VerifyFolder]:
        cost = self._work.cost(passes)
        free = shutil.disk_usage(self._folder.parent).free - DISK_RESERVE
        if cost.disk > free:
            raise CompareError(
                f"PyPTO's dumps would take about {size_text(cost.disk)} of disk, and "
                f"{size_text(max(0, free))} are free. Make the test smaller, or set "
                "TILE_FWK_OUTPUT_DIR to a folder on another disk"
            )
        if cost.seconds >= _LARGE_SECONDS or max(cost.disk, self._memory) >= _LARGE_BYTES:
            self._say(
                f"{purpose} for {self._subject.name} takes roughly {time_text(cost.seconds)}, "
                f"{size_text(self._memory)} of memory and {size_text(cost.disk)} of disk."
            )
        load_calculator()
        root = self._pypto.last_run().parent
        earlier = set(root.iterdir())
        self._folder.mkdir()
        try:
            seconds = _PATIENCE_SECONDS + _PATIENCE_FACTOR * cost.seconds
            ended = run_apart(lambda: self._interpret(which), self._folder, seconds)
            # PyPTO makes a run for each compilation, with the process's id in its name.
            for run in set(root.glob(f"output_*_*_*_{ended.process}_*")) - earlier:
                shutil.rmtree(run, ignore_errors=True)
            if ended.trouble:
                raise CompareError(f"PyPTO {ended.trouble}")
            yield VerifyFolder(self._folder)
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _interpret(self, which: str) -> None:
        """In the fork."""
        self._subject.build.interpret([which], self._folder)
        with suppress(OSError):
            shutil.move(self._pypto.last_run() / _PROGRAM, self._folder / _PROGRAM)

    def _check_tensor_graph(self, verify: VerifyFolder) -> None:
        """Passes are compared with PyPTO's tensor graph, but the test judged our evaluator's."""
        subject, rounding = self._subject, self._rounding
        for place, path in final_value_files(verify).items():
            if (ours := subject.results.get(place)) is None:
                continue
            name, variable, *_ = subject.kernel.arguments[place]
            theirs = decoded(np.fromfile(path, variable.dtype.stored), variable.dtype)
            error = np.inf
            if theirs.size == ours.size:
                error = rounding.errors(theirs, ours.reshape(-1), variable.dtype).max(initial=0)
            if error > rounding.usual and (subject.doubt or error >= rounding.most):
                raise CompareError(
                    f"PyPTO's interpreter gives another {name} than our evaluator before any pass. "
                    f"{subject.doubt or ''}".strip()
                )


class _Tally:
    def __init__(self, rounding: Rounding, doubt: str | None) -> None:
        self._rounding, self._doubt = rounding, doubt
        self.compared = self.total = 0
        self.reasons: dict[str, None] = {}
        self.first: PassResult | None = None
        self.in_first = self.is_wrong = np.empty(0, bool)
        """The wrong elements of the first wrong result, and of its tensor in all executions."""

    def add(self, result: PassResult | Gap) -> None:
        self.total += 1
        if isinstance(result, Gap):
            self.reasons[result.reason] = None
            return
        errors = _errors(self._rounding, result)
        if errors.max(initial=0) > self._rounding.usual:
            if excuse := self._excuse(float(errors.max())):
                name = result.name or "a result"
                self.reasons[f"{name} differs after the last pass, but {excuse}"] = None
                return
            self._add_wrong(result, errors > self._rounding.most / 2)
        self.compared += 1

    def _excuse(self, error: float) -> str | None:
        if self._doubt:
            return self._doubt.rstrip(".")
        if amplifier := self._rounding.amplifier():
            return amplifier
        if error <= (most := self._rounding.most):
            share = f" (up to {number(most, 2)} of a value)" if most < 1 else ""
            return f"by no more than another order of rounding can explain{share}"
        return None

    def _add_wrong(self, result: PassResult, is_wrong: Array) -> None:
        if self.first is None:
            self.first, self.in_first, self.is_wrong = result, is_wrong, is_wrong.copy()
        elif (result.name, is_wrong.shape) == (self.first.name, self.is_wrong.shape):
            self.is_wrong |= is_wrong

    def without_fault(self) -> PassCheck:
        if not self.compared:
            reasons = list(self.reasons) or ["PyPTO ran no loop body that has a result"]
            return PassCheck("unchecked", 0, self.total, reasons)
        is_whole = self.compared == self.total
        return PassCheck(
            "right" if is_whole else "partly", self.compared, self.total, [*self.reasons]
        )


def _errors(rounding: Rounding, result: PassResult) -> Array:
    """They are measured among the stored elements: the rest may hold anything."""
    errors, stored = np.zeros(result.stored.shape), result.stored
    errors[stored] = rounding.errors(result.actual[stored], result.expected[stored], result.dtype)
    return errors
