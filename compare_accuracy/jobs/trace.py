"""Judges the kernel calls of a traced script, and explains the first that goes wrong."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..base.words import counted, joined
from ..dumps.verdicts import Verdicts
from ..dumps.verify import VerifyFolder
from ..errors import UnreadableError
from ..files.recording import MAX_VALUE_BYTES, MAX_VALUES, Recording, Value
from ..judging.judge import judge
from ..judging.judgement import Judgement
from ..judging.pairing import Pairer
from ..judging.values import HARMLESS_CAUSES
from ..lint.files import lint
from ..matching.explain import explain
from ..matching.goldens import Output, outputs_of
from ..matching.reference import MOVES
from ..options.settings import Settings
from ..report import Checkpoint, Finding, Report
from ..tensors.sources import NamedEntries, Ready
from . import rows, run_health, trace_advice

_MAX_LINT_FINDINGS = 3


class _Judged(NamedTuple):
    output: Output
    judgement: Judgement
    is_device_only: bool = False
    """Whether the interpreter's result is right, and only the device's is not."""


def check_recording(recording: Recording, settings: Settings) -> Report:
    return _Trace(recording, replace(settings, align=True)).report()


class _Trace:
    def __init__(self, recording: Recording, settings: Settings) -> None:
        self._recording, self._settings = recording, settings
        self._outputs = outputs_of(recording)
        counts = Counter(output.argument.name for output in self._outputs)
        self._names = [
            output.argument.name
            if counts[output.argument.name] == 1
            else f"{output.argument.name}#{output.call + 1}"
            for output in self._outputs
        ]

    def report(self) -> Report:
        recording, settings = self._recording, self._settings
        kept = (
            set(settings.kept(output.argument.name for output in self._outputs)),
            set(settings.kept(self._names)),
        )
        named = zip(self._names, self._outputs, strict=True)
        judged = [
            self._judge(name, o)
            for name, o in named
            if o.argument.name in kept[0] and name in kept[1]
        ]
        all_names = {*self._names, *(output.argument.name for output in self._outputs)}
        report = Report(
            job="trace",
            run=str(recording.folder.parent) if any(call.run for call in recording.calls) else None,
            verdict="error",
            outputs=tuple(j.judgement.row for j in judged),
            findings=tuple(_unchecked_notices(judged)),
            notes=(*self._notes(), *settings.ignored_notes(self._names)),
            warnings=tuple(settings.unmatched_warnings(all_names)) if all_names else (),
        )

        failing = [j for j in judged if j.judgement.row.failed]
        asserted = [n for n, call in enumerate(recording.calls) if call.ending == "assertion"]
        if failing:
            first = min(failing, key=lambda j: j.output.call)
            wrong = [j for j in failing if j.output.call == first.output.call]
            return self._failing(replace(report, error=self._error()), wrong)
        if asserted:
            return self._failing_by_assertion(report, judged, asserted)
        compared = [j for j in judged if j.judgement.row.passed]
        if error := self._error() or (
            None if compared else trace_advice.no_golden(recording, report.outputs)
        ):
            return replace(report, error=error, next_step=self._lint_advice())
        report = self._explained(
            rows.passing(report, strict=settings.strict), compared[-1].output.call, []
        )
        return replace(report, next_step=trace_advice.when_passing(report, recording))

    def _judge(self, name: str, output: Output) -> _Judged:
        argument, call = output.argument, self._recording.calls[output.call]
        result = argument.before if argument.after is None else argument.after
        judgement = self._compare(name, result, output)
        if argument.on_device is not None and judgement.row.passed:
            on_device = self._compare(name, argument.on_device, output)
            judgement, is_device_only = on_device, on_device.row.failed
        else:
            is_device_only = False
        row, cause = judgement.row, judgement.cause
        if row.failed and call.ending == "ok":
            if output.is_trivial:
                # The script ended well, so it must have asserted that they differ.
                return _Judged(
                    output._replace(golden=None),
                    self._compare(name, result, output._replace(golden=None)),
                )
            if cause and cause.kind in HARMLESS_CAUSES and not row.nonfinite_count:
                text = f"It fails our rule, but the test accepts it. {cause.text}"
                return _Judged(
                    output, judgement.with_row(status="pass", findings=(Finding(cause.kind, text),))
                )
        return _Judged(output, judgement, is_device_only)

    def _compare(self, name: str, result: int | None, output: Output) -> Judgement:
        recording = self._recording
        actual = None if result is None else recording.tensor(recording.values[result])
        golden = recording.tensor(output.golden) if output.golden else None
        if actual is None or golden is None or output.golden is None:
            message = trace_advice.missing_golden(output)
            dtype, shape = (actual.dtype.name, actual.shape) if actual else (None, None)
            return Judgement(
                Checkpoint(name=name, status="missing", dtype=dtype, shape=shape, message=message),
                argument=name,
            )

        settings = self._settings
        by_name = name if settings.names_by_glob(name) else output.argument.name
        sides = (NamedEntries("", {name: Ready(tensor)}) for tensor in (actual, golden))
        pairer = Pairer(
            next(sides),
            next(sides),
            settings,
            lambda _, dtype: settings.allowance_for(by_name, dtype),
        )
        judgement = judge(pairer.pair(name), details=settings.details)
        return replace(judgement, argument=name).with_row(
            message=trace_advice.golden_remark(output),
            dump_file=None,
            golden_file=_place_of(recording, output.golden),
            dump_count=None,
            iteration=None,
        )

    def _error(self) -> str | None:
        recording = self._recording
        for call in recording.calls:
            if not call.has_finished and call.run and call.ending != "skipped":
                run = recording.folder.parent.parent / call.run
                if crash := Verdicts(VerifyFolder(run)).crash:
                    return run_health.crash_message(crash, run_health.crashed_op(crash, [Path()]))
        if errors := [message for ending, message in recording.endings if ending == "error"]:
            return f"The test did not end well: {errors[0].rstrip('.')}."
        if not any(call.has_finished for call in recording.calls):
            return trace_advice.NO_KERNEL_CALL
        return None

    def _lint_advice(self) -> tuple[str, ...]:
        """A tensor that is rebound in a loop makes PyPTO raise with only a code."""
        if all(call.has_finished for call in self._recording.calls):
            return ()
        findings = lint(filter(os.path.isfile, self._recording.sources)).findings
        return tuple(f"--lint finds {finding.text}" for finding in findings[:_MAX_LINT_FINDINGS])

    def _notes(self) -> list[str]:
        recording, notes = self._recording, []
        if not recording.has_device and any(call.has_finished for call in recording.calls):
            notes.append("No device was used: the kernels ran on PyPTO's CPU interpreter.")
        if recording.left_out_count:
            notes.append(
                f"The recording reached its limit of {MAX_VALUE_BYTES >> 30} GiB or {MAX_VALUES} "
                f"values, and {counted(recording.left_out_count, 'later value')} were left out. "
                "Ops may lack a counterpart for that reason: trace smaller shapes."
            )
        notes += [
            f"Some values may be unrecorded, as recording met {t}. Please report this."
            for t in recording.troubles[:1]
        ]
        return notes

    def _failing(self, report: Report, wrong: Sequence[_Judged]) -> Report:
        first = wrong[0]
        report = replace(report, verdict="fail", first_failure=first.judgement.row.name)
        if all(j.is_device_only for j in wrong):
            return replace(
                report, next_step=trace_advice.when_only_the_device_fails(first.judgement.row)
            )
        report = self._explained(
            report, first.output.call, [j for j in wrong if not j.is_device_only]
        )
        return replace(report, next_step=trace_advice.when_failing(report))

    def _failing_by_assertion(
        self, report: Report, judged: Sequence[_Judged], calls: Sequence[int]
    ) -> Report:
        """The test is stricter than our rule, or checks what we cannot see."""
        message = next(text for ending, text in self._recording.endings if ending == "assertion")
        notice = Finding(
            "assertion_failed",
            f"No output fails our rule, but the test's own check does: {message.rstrip('.')}.",
        )
        report = replace(report, verdict="fail", findings=(notice, *report.findings))
        inexact = [
            j
            for j in judged
            if j.output.call in calls and j.judgement.row.max_abs_diff and not j.output.is_guessed
        ]
        if not inexact:
            return replace(report, next_step=trace_advice.when_only_the_assertion_fails(report))
        # The script stops at the first check that fails, so that is the last one made.
        last = max(inexact, key=lambda j: j.output.golden.id if j.output.golden else -1)
        report = self._explained(report, last.output.call, [last])
        return replace(report, next_step=trace_advice.when_failing(report))

    def _explained(self, report: Report, call: int, wrong: Sequence[_Judged]) -> Report:
        try:
            names = [j.output.argument.name for j in wrong]
            explanation = explain(self._recording, self._outputs, call, names)
        except UnreadableError as error:
            return _with_note(report, f"No op can be named, as {str(error).rstrip('.')}.")
        except Exception as error:  # Whatever a new PyPTO release writes, the verdict must stand.
            return _with_note(
                report, f"No op can be named, as matching met {error!r}. Please report this."
            )
        if wrong and not explanation.is_reference_recorded:
            report = _with_note(
                report,
                "The golden was not computed with torch in this test, so no line has a "
                "counterpart.",
            )
        first = wrong[0].judgement.row if wrong else None
        lines = [line for row in explanation.counterparts for line in (row, row.reference) if line]
        return replace(
            report,
            outputs=tuple(
                replace(row, suspect_ops=explanation.suspects) if row is first else row
                for row in report.outputs
            ),
            suspect_ops=explanation.suspects,
            counterparts=explanation.counterparts,
            certainty=explanation.certainty,
            source_files={line.file: self._recording.sources.get(line.file, []) for line in lines},
        )


def _with_note(report: Report, note: str) -> Report:
    return replace(report, notes=(*report.notes, note))


def _unchecked_notices(judged: Sequence[_Judged]) -> list[Finding]:
    names = [
        j.judgement.row.name for j in judged if not j.output.golden and not j.output.feeds_a_call
    ]
    is_some_checked = any(j.output.golden for j in judged)
    text = (
        f"Nothing checks {joined(names)}: the test compares it with no value that we could follow."
    )
    return [Finding("unchecked_output", text)] if names and is_some_checked else []


def _place_of(recording: Recording, golden: Value) -> str | None:
    """The line that computes it, and not the one that casts it for the comparison."""
    while golden.op in MOVES and golden.inputs:
        golden = recording.values[golden.inputs[-1]]
    return f"{golden.site.file}:{golden.site.line}" if golden.site else None
