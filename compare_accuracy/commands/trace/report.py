"""Judges the kernel calls of a traced script, and explains the first that goes wrong."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

import numpy as np

from ...base.facts import Fact, fact, own_faults
from ...base.words import shape_text
from ...compare.settings import Settings
from ...errors import CompareError
from ...explain.answer import Answer, save_answer, saved_answer
from ...explain.targets import target_of, undefined_checked
from ...frontends.pypto.dumps.verdicts import Verdicts
from ...frontends.pypto.dumps.verify import VerifyFolder
from ...harness.process.workshop import Workshop
from ...reference.recording import Check, Compilation, Ending, Output, Recording
from ...render.answers import say, sentences
from ...repair.trial import Rerun
from ...report import Finding, Report
from ...source.index import SourceIndex
from .. import rows
from ..checkpoints import run_health
from . import compiling, passes
from .answers import with_answer
from .notices import calls_with_constant_inputs, notices
from .outputs import Judged, judged_outputs, output_names

SEARCH_SECONDS = 45
_MAX_LINT_FINDINGS = 3
_MAX_EXPLAINED_CALLS = 4


def check_recording(
    recording: Recording,
    settings: Settings,
    rerun: Rerun | None = None,
    *,
    saves: bool = False,
    search_seconds: float = SEARCH_SECONDS,
) -> Report:
    """With `saves`, the answer and the patch are written into the run."""
    with np.errstate(all="ignore"):
        return _Trace(recording, settings, rerun, saves, search_seconds).report()


class _Trace:
    def __init__(
        self,
        recording: Recording,
        settings: Settings,
        rerun: Rerun | None,
        saves: bool,
        search_seconds: float,
    ) -> None:
        self._recording, self._settings, self._rerun = recording, settings, rerun
        self._search_seconds = search_seconds
        self._saves = saves and any(call.run for call in recording.calls)
        self._judged = list(judged_outputs(recording, settings))
        self._constant_calls = calls_with_constant_inputs(recording)

    def report(self) -> Report:
        recording, judged = self._recording, self._judged
        miscompiled = passes.blamed_call(recording, judged)
        report = self._unjudged(miscompiled)
        if refused := next(compiling.refused(recording), None):
            return self._refused(report, refused)
        if miscompiled is not None:
            trial = self._rerun and self._rerun(miscompiled)
            explain = partial(passes.explain, recording, miscompiled, trial)
            answer = self._kept([Output(miscompiled, -1)], explain)  # It may be no argument.
            return with_answer(replace(report, verdict="fail"), answer, recording)
        if failing := sorted((j for j in judged if j.row.failed), key=lambda j: j.output.call):
            calls = [list(own) for _, own in groupby(failing, lambda j: j.output.call)]
            return self._failing(report, calls)
        if ending := next((e for e in recording.endings if e.outcome == "assertion"), None):
            return self._failing_elsewhere(report, ending)
        if error := report.error or self._missing_check():
            return replace(report, error=error, next_step=sentences(self._lint_findings()))
        return self._passing(rows.passing(report, strict=self._settings.strict))

    def _unjudged(self, miscompiled: int | None) -> Report:
        recording, settings, judged = self._recording, self._settings, self._judged
        names = list(output_names(recording).values())
        all_names = {*names, *(argument.name for _, argument in recording.outputs())}
        findings = [notice for call in recording.calls for notice in call.notices]
        found = notices(recording, judged, self._constant_calls)
        findings += (Finding(notice["kind"], say(notice)) for notice in found)
        finished, engine = [call for call in recording.calls if call.has_finished], []
        if finished and not recording.has_device:
            engine = [
                fact("on_evaluator" if any(c.program for c in finished) else "on_interpreter")
            ]
        engine += compiling.unchecked(recording)
        notes = (*sentences(engine), *recording.notes, *settings.ignored_notes(names))
        return Report(
            job="trace",
            run=str(recording.folder.parent) if any(call.run for call in recording.calls) else None,
            verdict="error",
            error=self._error(),
            outputs=tuple(j.row for j in judged),
            findings=tuple(dict.fromkeys(findings)),
            notes=(*notes, *sentences(passes.notes(recording, miscompiled))),
            warnings=tuple(settings.unmatched_warnings(all_names)) if all_names else (),
        )

    def _refused(self, report: Report, refused: Compilation) -> Report:
        from ...repair.compiler import other_tile_shapes

        assert refused.refusal
        source = SourceIndex(self._recording.sources)
        error = say(*compiling.explained(refused.refusal, source))
        rerun, scratch = self._rerun, self._recording.scratch

        def mended() -> Answer:
            if not (rerun and scratch and refused.refusal):
                return Answer()
            standbys = [
                c.standby for c in self._recording.compilations if c.kernel == refused.kernel
            ]
            if (standby := refused.standby) is None and (standby := standbys[-1]) is None:
                return Answer()
            workshop = Workshop(scratch, standby)
            return other_tile_shapes(refused.refusal, source, workshop, rerun(None))

        answer = self._kept([Output(-1, -1)], mended)
        answer.steps = [*answer.steps, *self._lint_findings()]
        return with_answer(
            replace(report, error=error, outputs=(), notes=()), answer, self._recording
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
                return say(fact("ending", message=ending.message))
        if not self._judged and {e.outcome for e in recording.endings if e.test} == {"skipped"}:
            return say(fact("all_skipped"))
        if any(call.has_finished for call in recording.calls):
            return None
        built = list(dict.fromkeys(found.kernel for found in recording.compilations))
        return say(fact("none_ran", kernels=built) if built else fact("no_kernel_call"))

    def _missing_check(self) -> str | None:
        if doubted := next(filter(self._differs_from_guess, self._judged), None):
            return say(fact("unseen_check", name=doubted.row.name))
        if any(j.row.passed for j in self._judged):
            return None
        kernels = list(dict.fromkeys(call.kernel for call in self._recording.calls))
        outputs = [f"{j.row.name} ({shape_text(j.row.shape or ())})" for j in self._judged]
        return say(fact("no_golden" if outputs else "no_output", kernels=kernels, outputs=outputs))

    def _lint_findings(self) -> list[Fact]:
        """A tensor that is rebound in a loop makes PyPTO raise with only a code."""
        if all(call.has_finished for call in self._recording.calls):
            return []
        from ...frontends.pypto.lint.files import lint

        findings = lint(filter(os.path.isfile, self._recording.sources)).findings
        return [fact("lint", text=finding.text) for finding in findings[:_MAX_LINT_FINDINGS]]

    def _passing(self, report: Report) -> Report:
        recording = self._recording
        compared = [j for j in self._judged if j.row.passed and j.check and j.check.golden]
        call = compared[-1].output.call if compared and self._settings.details else None
        answer = Answer() if call is None else self._explanation(call, [])
        if report.verdict == "fail":
            answer.steps = [fact("strict")]
        else:
            answer.conclusion = [compiling.what_was_checked(recording)]
        return self._answered(report, answer, call, None)

    def _failing(self, report: Report, calls: Sequence[Sequence[Judged]]) -> Report:
        """`calls` has the failing outputs of each call that has any."""
        recording, name = self._recording, calls[0][0].row.name
        if doubt := recording.calls[calls[0][0].output.call].doubt:
            return replace(report, error=say(fact("doubt", name=name, reason=doubt)))
        report = replace(report, verdict="fail", first_failure=name)
        if all(j.is_device_only for j in calls[0]):
            steps = [fact("not_arithmetic"), fact("look_at_device")]
            answer = Answer([fact("wrong_on_device", name=name)], steps=steps)
            return with_answer(report, answer, recording)
        certain = (own for own in calls if not recording.calls[own[0].output.call].doubt)
        on_cpu = list(filter(None, ([j for j in own if not j.is_device_only] for own in certain)))
        for wrong in on_cpu[:_MAX_EXPLAINED_CALLS]:
            if saved := saved_answer(recording.folder, [j.output for j in wrong]):
                return self._answered(report, saved, wrong[0].output.call, wrong[0])
        wrong, weightiest = self._weightiest(on_cpu, len(calls))
        answer = self._kept([j.output for j in wrong], lambda: weightiest)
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
            answer.steps.append(fact("other_calls", count=left))
        return wrong, answer

    def _failing_elsewhere(self, report: Report, ending: Ending) -> Report:
        """No output fails, and yet the test does. Only a patch with which it passes tells why."""
        recording, judged = self._recording, self._judged
        notice = Finding("assertion_failed", say(fact("ending", message=ending.message)))
        report = replace(report, verdict="fail", findings=(notice, *report.findings))
        for j in [j for j in judged if not j.row.passed and self._guess_for(j.output)][-1:]:
            explain = partial(self._explanation, j.output.call, [j]) if self._rerun else Answer
            if (answer := self._kept([j.output], explain)).patch:
                return self._answered(report, answer, j.output.call, j)
        if any(j.check and j.check.verdict == "rejected" for j in judged):
            conclusion, step = fact("within_given_tolerance"), fact("drop_tolerance")
        elif any(check.verdict == "rejected" for check in recording.checks):
            conclusion, step = fact("rejects_ignored"), fact("drop_ignore")
        elif all(j.row.passed for j in judged):
            conclusion, step = fact("fails_elsewhere"), fact("look_at_assertion")
        else:
            conclusion, step = fact("untied_assertion"), fact("compare_directly")
        return with_answer(report, Answer([conclusion], steps=[step]), recording)

    def _guess_for(self, output: Output) -> Check | None:
        """Unless a fork of the test went on to check it."""
        checks = [c for c in self._recording.checks if c.output == output and c.golden]
        return checks[0] if [check.verdict for check in checks] == ["guessed"] else None

    def _differs_from_guess(self, judged: Judged) -> bool:
        """Though the two are so alike that the guess is probably its golden."""
        guess = None if judged.row.passed else self._guess_for(judged.output)
        target = guess and target_of(self._recording, guess, is_failing=True)
        return bool(target and target.is_alike)

    def _kept(self, about: Sequence[Output], explain: Callable[[], Answer]) -> Answer:
        if (answer := saved_answer(self._recording.folder, about)) is None:
            answer = explain()
            if self._saves:
                save_answer(answer, self._recording.folder, about)
        return answer

    def _answered(
        self, report: Report, answer: Answer, call: int | None, about: Judged | None
    ) -> Report:
        report = with_answer(report, answer, self._recording)
        outputs = [
            replace(
                j.row,
                suspect_ops=report.suspect_ops if j is about else (),
                precision=answer.precisions.get(j.argument.name) if j.output.call == call else None,
            )
            for j in self._judged
        ]
        return replace(report, outputs=tuple(outputs))

    def _explanation(self, call: int, wrong: Sequence[Judged]) -> Answer:
        notes: list[Fact] = []
        with own_faults(notes):
            try:
                return self._explain(call, wrong)
            except CompareError as error:
                notes.append(fact("no_line", reason=str(error)))
        return Answer(notes=notes)

    def _explain(self, call: int, wrong: Sequence[Judged]) -> Answer:
        recording = self._recording
        if find_spec("torch") is None and recording.tape.is_computable:
            return Answer(notes=[fact("needs_torch")])
        from ...explain.case import Case
        from ...explain.lines.rivals import explain_rivals
        from ...repair.mending import Means
        from .diagnosis import explain_failure, explain_pass

        if wrong and wrong[0].check and wrong[0].check.rival and not recording.calls[call].faults:
            return explain_rivals(recording, wrong[0].output, wrong[0].check.rival)
        own = (j for j in self._judged if j.output.call == call)
        passing = [j.check for j in own if j.row.passed or j.fails_only_for_a_fault]
        passed = [check for check in passing if check and check.verdict != "guessed"]
        if not wrong:
            return explain_pass(Case(recording, call, passed, [])) if passed else Answer()

        def explain(failed: Sequence[Check]) -> Answer:
            trial = self._rerun and self._rerun(call)
            case = Case(recording, call, [*failed, *passed], failed)
            seconds = 0 if call in self._constant_calls else self._search_seconds
            return explain_failure(case, Means(trial, seconds))

        checks = (j.check for j in wrong if not j.fails_only_for_a_fault)
        failed = [check for check in checks if check and check.verdict != "guessed"]
        blind = [check for check in failed if check.golden is None]
        guesses = list(filter(None, (self._guess_for(j.output) for j in wrong)))
        guessed = explain([*guesses, *blind]) if guesses else Answer()
        # Garbage is a fault whatever the golden is.
        is_garbage = guesses and any(undefined_checked(recording, c) is not None for c in blind)
        if guessed.patch or is_garbage or any(map(self._differs_from_guess, wrong)):
            return guessed
        answer = explain(failed) if failed or recording.calls[call].faults else Answer()
        if failed and not answer.suspects and guessed.certainty == "possible":
            return replace(guessed, conclusion=answer.conclusion)
        return answer
