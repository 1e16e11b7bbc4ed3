"""Judges the kernel calls of a traced script, and explains the first that goes wrong."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import TypeAlias

import numpy as np

from ..base.words import counted, joined
from ..diagnosis.answer import Answer, save_answer, saved_answer
from ..dumps.verdicts import Verdicts
from ..dumps.verify import VerifyFolder
from ..errors import CompareError
from ..files.recording import Check, Output, Recording
from ..options.settings import Settings
from ..repair.targets import target_of
from ..repair.trial import TrialResult
from ..report import Report
from . import rows, run_health, trace_advice, trace_passes
from .trace_rows import Judged, judged_outputs, output_names

Rerun: TypeAlias = Callable[[int, Mapping[str, str]], TrialResult]
"""Runs the test with these texts for some files, which are to mend the call with this number."""

_MAX_LINT_FINDINGS = 3
_MAX_EXPLAINED_CALLS = 4


def check_recording(
    recording: Recording, settings: Settings, rerun: Rerun | None = None, *, saves: bool = False
) -> Report:
    """With `saves`, the answer and the patch are written into the run."""
    return _Trace(recording, settings, rerun, saves).report()


class _Trace:
    def __init__(
        self, recording: Recording, settings: Settings, rerun: Rerun | None, saves: bool
    ) -> None:
        self._recording, self._settings, self._rerun = recording, settings, rerun
        self._saves = saves
        self._judged = list(judged_outputs(recording, settings))
        self._constant_calls = trace_advice.calls_with_constant_inputs(recording)

    def report(self) -> Report:
        report, judged = self._unjudged(), self._judged
        call = trace_passes.blamed_call(self._recording, judged)
        report = replace(report, notes=(*report.notes, *trace_passes.notes(self._recording, call)))
        if call is not None:
            return trace_passes.with_fault(
                report, self._recording, call, self._rerun, saves=self._saves
            )
        if failing := [j for j in judged if j.row.failed]:
            failing.sort(key=lambda j: j.output.call)
            calls = [list(own) for _, own in groupby(failing, lambda j: j.output.call)]
            return self._failing(report, calls)
        if ending := next((e for e in self._recording.endings if e.outcome == "assertion"), None):
            report = trace_advice.with_other_assertion(report, ending, judged, self._recording)
            return self._by_guessed_golden(report)
        if not report.error and (doubted := next(filter(self._differs_from_guess, judged), None)):
            report = replace(report, error=trace_advice.unseen_check(doubted.row))
        if not report.error and not any(j.row.passed for j in judged):
            report = replace(report, error=trace_advice.no_golden(self._recording, report.outputs))
        if report.error:
            return replace(report, next_step=self._lint_advice())
        report = rows.passing(report, strict=self._settings.strict)
        compared = [j for j in judged if j.row.passed and j.check and j.check.golden]
        if compared and (self._settings.details or self._recording.version == 1):
            call = compared[-1].output.call
            report = self._answered(report, self._explanation(call, []), call, None)
        return replace(report, next_step=trace_advice.when_passing(report, self._recording))

    def _guess_for(self, output: Output) -> Check | None:
        """Unless a fork of the test went on to check it."""
        checks = [c for c in self._recording.checks if c.output == output and c.golden]
        return checks[0] if [check.verdict for check in checks] == ["guessed"] else None

    def _differs_from_guess(self, judged: Judged) -> bool:
        """Though the two are so alike that the guess is probably its golden."""
        guess = None if judged.row.passed else self._guess_for(judged.output)
        target = guess and target_of(self._recording, guess, is_failing=True)
        with np.errstate(all="ignore"):
            return bool(target and target.is_alike)

    def _by_guessed_golden(self, report: Report) -> Report:
        """The test fails, and we did not see why. Only a patch with which it passes tells."""
        for j in self._judged[::-1]:
            if not j.row.passed and self._guess_for(j.output):
                answer = saved_answer(self._recording.folder, [j.output])
                if answer is None and self._rerun:
                    answer = self._explanation(j.output.call, [j])
                    if answer.patch and self._saves and report.run:
                        save_answer(answer, self._recording.folder, [j.output])
                if answer and answer.patch:
                    return self._answered(report, answer, j.output.call, j)
                break
        return report

    def _unjudged(self) -> Report:
        recording, settings, judged = self._recording, self._settings, self._judged
        names = list(output_names(recording).values())
        all_names = {*names, *(argument.name for _, argument in recording.outputs())}
        notices = [notice for call in recording.calls for notice in call.notices]
        notices += trace_advice.constant_input_notices(recording, self._constant_calls)
        notices += trace_advice.unchecked_notices(recording, judged)
        return Report(
            job="trace",
            run=str(recording.folder.parent) if any(call.run for call in recording.calls) else None,
            verdict="error",
            error=self._error(),
            outputs=tuple(j.row for j in judged),
            findings=tuple(dict.fromkeys(notices)),
            notes=(*trace_advice.notes(recording), *settings.ignored_notes(names)),
            warnings=tuple(settings.unmatched_warnings(all_names)) if all_names else (),
        )

    def _error(self) -> str | None:
        recording = self._recording
        for call in recording.calls:
            has_raised = not (call.has_finished or call.program) and call.outcome != "skipped"
            verify = VerifyFolder(recording.run_of(call)) if has_raised and call.run else None
            if verify and (crash := Verdicts(verify).crash):
                return run_health.crash_message(crash, run_health.crashed_op(crash, [Path()]))
        # A test may raise anything, or exit, for a check that fails.
        explained = {check.ending for check in recording.checks if check.verdict == "rejected"}
        for place, ending in enumerate(recording.endings):
            if ending.outcome == "error" and place not in explained:
                return trace_advice.bad_ending(ending)
        if not any(call.has_finished for call in recording.calls):
            return trace_advice.NO_KERNEL_CALL
        return None

    def _lint_advice(self) -> tuple[str, ...]:
        """A tensor that is rebound in a loop makes PyPTO raise with only a code."""
        if all(call.has_finished for call in self._recording.calls):
            return ()
        from ..lint.files import lint

        findings = lint(filter(os.path.isfile, self._recording.sources)).findings
        return tuple(f"--lint finds {finding.text}" for finding in findings[:_MAX_LINT_FINDINGS])

    def _failing(self, report: Report, calls: Sequence[Sequence[Judged]]) -> Report:
        """`calls` has the failing outputs of each call that has any."""
        recording, first = self._recording, calls[0][0]
        if doubt := recording.calls[first.output.call].doubt:
            return replace(
                report, error=f"{first.row.name} differs, but that is no verdict. {doubt}"
            )
        report = replace(report, verdict="fail", first_failure=first.row.name)
        if all(j.is_device_only for j in calls[0]):
            return trace_advice.with_device_failure(report, first.row)
        certain = (own for own in calls if not recording.calls[own[0].output.call].doubt)
        on_cpu = list(filter(None, ([j for j in own if not j.is_device_only] for own in certain)))
        for wrong in on_cpu[:_MAX_EXPLAINED_CALLS]:
            if answer := saved_answer(recording.folder, [j.output for j in wrong]):
                break
        else:
            wrong, answer = self._weightiest(on_cpu, len(calls))
            if self._saves and report.run:
                save_answer(answer, recording.folder, [j.output for j in wrong])
        return self._answered(report, answer, wrong[0].output.call, wrong[0])

    def _weightiest(self, calls: Sequence[list[Judged]], total: int) -> tuple[list[Judged], Answer]:
        """The first call, but one that only misses its tolerance must not hide a later fault."""
        explained: list[tuple[list[Judged], Answer]] = []
        for wrong in calls[:_MAX_EXPLAINED_CALLS]:
            explained.append((wrong, answer := self._explanation(wrong[0].output.call, wrong)))
            if answer.blame != "tolerance":
                break
        wrong, answer = explained[0 if answer.blame == "tolerance" else -1]
        if answer.blame in ("tolerance", "reference") and (left := total - len(explained)):
            answer.steps.append(
                f"This says nothing of {counted(left, 'other failing call')}. Mend this, and "
                "trace the test again."
            )
        return wrong, answer

    def _answered(self, report: Report, answer: Answer, call: int, about: Judged | None) -> Report:
        recording = self._recording
        outputs = [
            replace(
                j.row,
                suspect_ops=tuple(answer.suspects) if j is about else (),
                precision=answer.precisions.get(j.argument.name) if j.output.call == call else None,
            )
            for j in self._judged
        ]
        lines = [at for row in answer.counterparts for at in (row, row.reference) if at]
        files = {at.file for at in (*lines, *answer.shares, *answer.suspects[:1]) if at.file}
        return replace(
            trace_advice.with_patch(report, answer, recording.folder.parent),
            outputs=tuple(outputs),
            suspect_ops=tuple(answer.suspects),
            counterparts=tuple(answer.counterparts),
            certainty=answer.certainty,
            blame=answer.blame,
            shares=tuple(answer.shares),
            conclusion=answer.conclusion,
            notes=(*report.notes, *answer.notes),
            warnings=(*report.warnings, *answer.warnings),
            source_files={file: recording.sources.get(file, []) for file in sorted(files)},
        )

    @np.errstate(all="ignore")
    def _explanation(self, call: int, wrong: Sequence[Judged]) -> Answer:
        recording = self._recording
        if recording.version > 1 and find_spec("torch") is None:
            note = "The run has no answer for these options, and working one out needs torch."
            return Answer(notes=[note])
        try:
            if wrong and wrong[0].check and wrong[0].check.rival:
                return self._of_rivals(wrong[0].output, wrong[0].check.rival)
            from ..diagnosis.case import Case
            from ..diagnosis.explain import explain_failure, explain_pass

            passing = [j.check for j in self._judged if j.output.call == call and j.row.passed]
            passed = [check for check in passing if check and check.verdict != "guessed"]
            if not wrong:
                return explain_pass(Case(recording, passed, [])) if passed else Answer()
            trial = partial(self._rerun, call) if self._rerun else None
            explain = partial(explain_failure, may_edit=call not in self._constant_calls)
            failed = [j.check for j in wrong if j.check]
            if guesses := list(filter(None, (self._guess_for(j.output) for j in wrong))):
                answer = explain(Case(recording, [*guesses, *passed], guesses), trial)
                if answer.patch or any(map(self._differs_from_guess, wrong)):
                    return answer
            failed = [check for check in failed if check.verdict != "guessed"]
            return (
                explain(Case(recording, [*failed, *passed], failed), trial) if failed else Answer()
            )
        except CompareError as error:
            return Answer(notes=[f"No line can be named: {str(error).rstrip('.')}."])
        except Exception as error:  # Whatever a new PyPTO release writes, the verdict must stand.
            return Answer(notes=[f"No line can be named, as we met {error!r}. Please report this."])

    def _of_rivals(self, output: Output, rival: Output) -> Answer:
        from ..diagnosis.rivals import fingerprints, parting_by_tiles, parting_op

        recording, outputs = self._recording, (output, rival)
        names = [recording.calls[output.call].kernel for output in outputs]
        ours, theirs = (fingerprints(recording, output.call) for output in outputs)
        suspects = [
            *parting_op(recording, ours, theirs, [outputs[0].place], names[1]),
            *parting_op(recording, theirs, ours, [outputs[1].place], names[0]),
        ]
        suspects = suspects or parting_by_tiles(recording, output, rival)
        suspects = suspects or parting_by_tiles(recording, rival, output)
        return Answer(
            f"{joined(names)} give different results. Either may be the wrong one.",
            certainty="possible" if suspects else None,
            suspects=suspects,
            steps=trace_advice.where_rivals_part(suspects),
        )
