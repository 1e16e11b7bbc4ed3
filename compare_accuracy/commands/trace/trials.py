"""Runs the test again with a patch, and says what that shows."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, partial

from ...base import progress
from ...base.facts import Fact, fact
from ...compare.settings import Settings
from ...errors import CompareError
from ...explain.targets import target_of
from ...harness.process.launcher import BegunRun, Test, WaitingRun, further_run
from ...reference.recording import Output, Recording
from ...repair.patches import patched_contents
from ...repair.trial import Trial, TrialOutcome, TrialResult
from . import compiling, passes
from .outputs import Judged, judged_outputs

Place = tuple[str, str, int, int]
"""Names an output in both runs: its test, its kernel, which call of that, and which argument."""


class _Run:
    def __init__(self, recording: Recording, settings: Settings) -> None:
        self.recording = recording
        self.judged = list(judged_outputs(recording, replace(settings, details=False)))
        seen: Counter[tuple[str, str]] = Counter()
        self._calls = []
        for call in recording.calls:
            self._calls.append((call.test, call.kernel, seen[call.test, call.kernel]))
            seen[call.test, call.kernel] += 1
        self.outputs = {self.place_of(j.output): j for j in self.judged}

    def place_of(self, output: Output) -> Place:
        return (*self._calls[output.call], output.place)

    @cached_property
    def failing(self) -> dict[Place, Judged]:
        return {place: j for place, j in self.outputs.items() if j.row.failed}

    @cached_property
    def failed_tests(self) -> dict[str, Fact]:
        """By name, with how each failed. The name of a plain script is empty."""
        recording, failed = self.recording, {}
        for call in map(recording.calls.__getitem__, passes.faulty_calls(recording)):
            failed[call.test] = fact("still_miscompiled", kernel=call.kernel)
        failed |= {
            c.test: fact("refused_too", kernel=c.kernel) for c in compiling.refused(recording)
        }
        bad = (end for end in recording.endings if end.outcome in ("assertion", "error"))
        failed |= {end.test: fact("stopped", reason=end.message) for end in bad}
        for (_, kernel, *_), j in self.failing.items():
            later = recording.endings[j.check.ending :] if j.check else []
            test = later[0].test if later else ""
            failed[test] = fact("still_wrong", name=j.row.name, kernel=kernel, test=test)
        return failed

    @cached_property
    def passed_tests(self) -> set[str]:
        ended = {end.test for end in self.recording.endings if end.outcome == "ok"}
        return ended - self.failed_tests.keys()


class Trials(ExitStack):
    def __init__(
        self, test: Test, recording: Recording, settings: Settings, seconds: float
    ) -> None:
        super().__init__()
        self._test, self._recording = test, recording
        self._waiting: WaitingRun | None = None
        self._begun: tuple[Mapping[str, str], BegunRun] | None = None
        self._settings, self._seconds = settings, seconds

    @cached_property
    def _before(self) -> _Run:
        return _Run(self._recording, self._settings)

    def prepare(self) -> None:
        """Starts the next one's process, which can load torch while we look for an edit."""
        with suppress(CompareError):  # The trial will say so, if there is one.
            self._waiting = self._started()

    def _started(self) -> WaitingRun:
        test = self._test._replace(checks_passes=self._is_compilers)
        return self.enter_context(further_run(test, self._seconds))

    @cached_property
    def _is_compilers(self) -> bool:
        """A patch of the kernel's own slip is proven without the compiler."""
        is_checked = self._test.checks_passes
        return is_checked and passes.blamed_call(self._recording, self._before.judged) is not None

    def of(self, call: int | None) -> Trial:
        return Trial(partial(self._run, call), self._begin)

    def _begin(self, texts: Mapping[str, str]) -> None:
        with suppress(CompareError):  # The run will say so.
            self._begun = texts, self._running(texts)

    def _running(self, texts: Mapping[str, str]) -> BegunRun:
        waiting, begun, self._waiting, self._begun = self._waiting, self._begun, None, None
        if begun and begun[0] == texts:
            return begun[1]
        if begun:
            self.close()
        contents = patched_contents(self._recording.sources, texts)
        return (waiting or self._started())(contents)

    def _run(self, call: int | None, texts: Mapping[str, str]) -> TrialResult:
        progress.announce("trying", 0, 1)
        try:
            with self:
                patched, is_confined = self._running(texts)()
                after = _Run(patched, self._settings)
                if call is None or any(compiling.refused(patched)):
                    failed = list(after.failed_tests.values())
                    return TrialResult(
                        TrialOutcome.FAILED if failed else TrialOutcome.PASSED, failed
                    )
                if self._is_compilers and not passes.is_cleared(self._recording, patched, call):
                    return TrialResult(
                        TrialOutcome.FAILED,
                        [fact("still_miscompiled", kernel=self._recording.calls[call].kernel)],
                    )
                result = _result(self._before, after, call)
                if result.outcome is TrialOutcome.UNDECIDED:
                    limit = fact("writes_only_to_project" if is_confined else "had_run_before")
                    return result._replace(reasons=[*result.reasons, limit])
                return result
        except CompareError as error:
            return TrialResult(TrialOutcome.UNDECIDED, [fact("stopped", reason=str(error))])


def _result(before: _Run, after: _Run, call: int) -> TrialResult:
    test, failed = before.recording.calls[call].test, after.failed_tests
    explained = [place for place, j in before.failing.items() if j.output.call == call]
    if any(place in after.failing for place in explained):
        return TrialResult(TrialOutcome.FAILED, list(failed.values()))
    if broken := list(_broken_by_the_edit(before, after, call)):
        return TrialResult(TrialOutcome.FAILED, broken)
    if test in failed and not any(place[0] == test for place in after.failing):
        endings, calls = after.recording.endings, after.recording.calls
        is_rejected = any(end.test == test and end.outcome == "assertion" for end in endings)
        is_rejected |= any(call.test == test and not call.has_finished for call in calls)
        return TrialResult(
            TrialOutcome.FAILED if is_rejected else TrialOutcome.UNDECIDED, [failed[test]]
        )
    is_checked = all(place in after.outputs for place in explained)
    if not is_checked or not (test in failed or test in after.passed_tests):
        reason = list(failed.values()) or [fact("skipped", test=test)]
        return TrialResult(TrialOutcome.UNDECIDED if failed else TrialOutcome.FAILED, reason)
    if lost := (before.passed_tests - after.passed_tests) - {""}:
        return TrialResult(
            TrialOutcome.FAILED, [failed.get(n, fact("skipped", test=n)) for n in lost]
        )
    if failed:
        return TrialResult(TrialOutcome.PASSED_IN_PART, list(failed.values()))
    return TrialResult(TrialOutcome.PASSED)


def _broken_by_the_edit(before: _Run, after: _Run, call: int) -> Iterator[Fact]:
    """The outputs that still fail, unless that is seen to be for another fault."""
    edited = before.recording.calls[call].kernel
    for place, now in after.failing.items():
        test, kernel, *_ = place
        if place in before.failing:
            is_other = _is_no_worse(before, after, place)
        else:  # The first run may have stopped before it.
            was_checked = place in before.outputs and before.outputs[place].row.passed
            is_other = kernel != edited and not was_checked
        if not is_other:
            yield fact("still_wrong", name=now.row.name, kernel=kernel, test=test)


def _is_no_worse(before: _Run, after: _Run, place: Place) -> bool:
    """Whether the edit leaves the output as it was, or mends most of its wrong elements."""
    old, new = (
        target_of(run.recording, check, is_failing=True) if check else None
        for run, check in ((run, run.failing[place].check) for run in (before, after))
    )
    if old is None or new is None or old.actual.shape != new.actual.shape:
        return False
    is_same = old.between(old.actual, new.actual) <= old.noise
    return is_same or bool(2 * new.wrong.sum() < old.wrong.sum())
