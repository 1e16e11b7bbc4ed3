"""Runs the test again with a patch, and says what that shows."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from ..base import progress
from ..base.words import joined
from ..errors import CompareError
from ..files.recording import Output, Recording
from ..options.settings import Settings
from ..recording.launcher import Test, recorded_with
from ..repair.patches import patched_contents
from ..repair.targets import target_of
from ..repair.trial import Outcome, TrialResult
from . import trace_passes
from .trace_rows import Judged, judged_outputs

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
    def failed_tests(self) -> dict[str, str]:
        """By name, with how each failed. The name of a plain script is empty."""
        recording, failed = self.recording, {}
        for call in map(recording.calls.__getitem__, trace_passes.faulty_calls(recording)):
            failed[call.test] = f"{call.kernel} is compiled wrongly"
        bad = (end for end in recording.endings if end.outcome in ("assertion", "error"))
        failed |= {end.test: end.message.rstrip(".") for end in bad}
        for (_, kernel, *_), j in self.failing.items():
            later = recording.endings[j.check.ending :] if j.check else []
            test = later[0].test if later else ""
            failed[test] = f"{j.row.name} of {kernel} is wrong" + f" in {test}" * bool(test)
        return failed

    @cached_property
    def passed_tests(self) -> set[str]:
        ended = {end.test for end in self.recording.endings if end.outcome == "ok"}
        return ended - self.failed_tests.keys()


class Trials:
    def __init__(
        self, test: Test, recording: Recording, settings: Settings, seconds: float
    ) -> None:
        self._test, self._recording = test, recording
        self._settings, self._seconds = settings, seconds

    @cached_property
    def _before(self) -> _Run:
        return _Run(self._recording, self._settings)

    def __call__(self, call: int, texts: Mapping[str, str]) -> TrialResult:
        """Of an edit that is to mend this call."""
        progress.announce("trying", 0, 1)
        # A patch of the kernel's own slip is proven without the compiler.
        is_compilers = trace_passes.blamed_call(self._recording, self._before.judged) is not None
        test = self._test._replace(checks_passes=is_compilers)
        try:
            contents = patched_contents(self._recording.sources, texts)
            with recorded_with(contents, test, self._seconds) as patched:
                if is_compilers and not trace_passes.is_cleared(self._recording, patched, call):
                    return TrialResult(Outcome.FAILED, "the compiled result is not right")
                return _result(self._before, _Run(patched, self._settings), call)
        except CompareError as error:
            return TrialResult(Outcome.UNDECIDED, str(error).rstrip("."))


def _result(before: _Run, after: _Run, call: int) -> TrialResult:
    test, failed = before.recording.calls[call].test, after.failed_tests
    explained = [place for place, j in before.failing.items() if j.output.call == call]
    if any(place in after.failing for place in explained):
        return TrialResult(Outcome.FAILED, joined(failed.values(), 3))
    if broken := list(_broken_by_the_edit(before, after, call)):
        return TrialResult(Outcome.FAILED, joined(broken, 3))
    if test in failed and not any(place[0] == test for place in after.failing):
        endings, calls = after.recording.endings, after.recording.calls
        is_rejected = any(end.test == test and end.outcome == "assertion" for end in endings)
        is_rejected |= any(call.test == test and not call.has_finished for call in calls)
        return TrialResult(Outcome.FAILED if is_rejected else Outcome.UNDECIDED, failed[test])
    is_checked = all(place in after.outputs for place in explained)
    if not is_checked or not (test in failed or test in after.passed_tests):
        reason = joined(failed.values(), 3) or f"{test or 'the test'} is skipped"
        return TrialResult(Outcome.UNDECIDED if failed else Outcome.FAILED, reason)
    if lost := (before.passed_tests - after.passed_tests) - {""}:
        return TrialResult(Outcome.FAILED, joined(failed.get(n, f"{n} is skipped") for n in lost))
    if failed:
        return TrialResult(Outcome.PASSED_IN_PART, joined(failed.values(), 3))
    return TrialResult(Outcome.PASSED)


def _broken_by_the_edit(before: _Run, after: _Run, call: int) -> Iterator[str]:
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
            yield f"{now.row.name} of {kernel} is wrong" + f" in {test}" * bool(test)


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
