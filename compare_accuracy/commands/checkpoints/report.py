"""Compares a run's checkpoints and outputs with their goldens."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from ...base.words import joined
from ...compare.judge import judge, judge_all
from ...compare.judgement import Judgement
from ...compare.pairing import Pairer
from ...compare.settings import Settings
from ...frontends.pypto.dumps import runs
from ...frontends.pypto.dumps.outputs import read_outputs
from ...frontends.pypto.dumps.source import RunCheckpoints
from ...frontends.pypto.dumps.verdicts import Crash, Verdicts, deciding_failure
from ...frontends.pypto.dumps.verify import VerifyFolder
from ...report import Finding, Report
from ...tensors.formats.folder import GoldenFolder
from .. import rows
from . import advice, run_health
from .outputs import judge_outputs


class RunCheck:
    def __init__(
        self, run: runs.Run, golden_dir: Path | None, verify_dir: Path | None, settings: Settings
    ) -> None:
        self._run, self._settings = run, settings
        near = dict.fromkeys([run.work_dir, runs.work_dir_of(run.path)])
        self._goldens = GoldenFolder(golden_dir) if golden_dir else GoldenFolder.near(near)
        self._source_folders = [*near, self._goldens.path.parent, Path()]
        self._verify = VerifyFolder(run.path, verify_dir)
        self._dumps = RunCheckpoints(run.path, self._verify, settings.raw_shape_for)
        self._pairer = Pairer(self._dumps, self._goldens, settings)
        self._names = settings.kept(self._dumps.names)

    def list_checkpoints(self) -> Report:
        report = self._heading(self._dumps.names)
        if not self._names:
            return self._without_checkpoints(replace(report, pypto=Verdicts(self._verify).checks))
        described = tuple(judge(self._pairer.describe(name)).row for name in self._names)
        return replace(report, checkpoints=described, findings=(*report.findings, *self._unused()))

    def compare(self) -> Report:
        judgements = judge_all(self._pairer, self._names)
        verdicts = Verdicts(self._verify)
        named_outputs = read_outputs(self._verify, verdicts)
        checkpoints = [judgement.row for judgement in judgements]
        outputs = judge_outputs(self._verify, named_outputs, checkpoints, self._settings)

        report = self._heading([*self._dumps.names, *named_outputs])
        findings = [*report.findings, *outputs.notices]
        findings += run_health.unfinished_notices(self._verify, verdicts)
        if not verdicts.crash:  # The saves that it did not reach are no mistake.
            findings += self._unused()
        if checkpoints and all(checkpoints) and (check := deciding_failure(verdicts.checks)):
            text = f"Every checkpoint passes, but PyPTO's check failed at {check.phase}."
            findings.append(Finding("pypto_failed", text))
        notes = (
            *report.notes,
            *run_health.unknown_verdict_notes(self._verify),
            *_fp8_notes(judgements),
        )
        report = replace(report, findings=tuple(findings), pypto=verdicts.checks, notes=notes)

        counted = [*judgements, *outputs.counted]
        if any(judgement.row.failed for judgement in counted):
            report = self._failing(report, counted, outputs.tolerated)
        else:
            report = self._not_failing(
                rows.with_rows(report, [*counted, *outputs.tolerated]), counted
            )
        return self._with_crash(report, verdicts.crash) if verdicts.crash else report

    def _heading(self, names: Collection[str]) -> Report:
        run = self._run
        return Report(
            run=str(run.path),
            golden_dir=str(self._goldens.path),
            verdict=None,
            findings=(*run.notices, *runs.concurrency_notices(run.path)),
            notes=(*runs.sibling_notes(run.path), *self._settings.ignored_notes(names)),
            warnings=tuple(self._settings.unmatched_warnings(names)) if names else (),
        )

    def _unused(self) -> list[Finding]:
        if not self._dumps.names:
            return []
        ignored = self._goldens.files.keys() - self._settings.kept(self._goldens.names)
        return self._goldens.unused_notices({*self._dumps.names, *ignored})

    def _not_failing(self, report: Report, counted: Sequence[Judgement]) -> Report:
        if not self._names:
            return self._without_checkpoints(report)
        if not all(judgement.row for judgement in counted):
            return replace(report, verdict="error", next_step=advice.when_incomplete(report))
        report = rows.passing(report, strict=self._settings.strict)
        return replace(report, next_step=advice.when_all_pass(report))

    def _without_checkpoints(self, report: Report) -> Report:
        if self._dumps.names:
            error = "Every checkpoint is ignored, so there is no verdict. Narrow --ignore."
            return replace(report, verdict="error", error=error)
        error = runs.no_checkpoints_message(self._run.path, is_verified=bool(self._verify.path))
        return replace(
            report, verdict="error", error=error, next_step=advice.without_checkpoints(report.pypto)
        )

    def _failing(
        self, report: Report, counted: Sequence[Judgement], tolerated: Sequence[Judgement]
    ) -> Report:
        from ...explain.checkpoints.walk_back import trace_failures
        from ...frontends.pypto.dumps.inputs import saw_only_zeros

        if any(j.has_wrong_values for j in counted) and saw_only_zeros(self._verify):
            bare = [j.with_row(findings=()) for j in (*counted, *tolerated)]
            report = rows.failing(rows.with_rows(report, bare), bare[rows.first_failure(counted)])
            findings = (run_health.ZERO_INPUTS, *report.findings)
            return replace(report, findings=findings, next_step=advice.when_inputs_are_zero())

        traced, upstreams, notes = trace_failures(
            counted, self._dumps, self._pairer, self._source_folders
        )
        first = rows.first_failure(traced)
        report = rows.failing(rows.with_rows(report, [*traced, *tolerated]), traced[first])
        next_step = advice.when_failing(report, traced[first], upstreams.get(first))
        return replace(report, notes=(*report.notes, *notes), next_step=next_step)

    def _with_crash(self, report: Report, crash: Crash) -> Report:
        op = run_health.crashed_op(crash, self._source_folders)
        report = replace(report, error=run_health.crash_message(crash, op))
        if report.first_failure is not None:
            return replace(report, next_step=(*report.next_step, *advice.when_crashed(op)))
        suspects = (op,) if op else ()
        return replace(
            report, verdict="error", suspect_ops=suspects, next_step=advice.when_crashed(op)
        )


def _fp8_notes(judgements: Sequence[Judgement]) -> list[str]:
    names = [judgement.row.name for judgement in judgements if judgement.took_golden_format]
    note = (
        "The run has no op index to show how it numbers the FP8 formats, so the golden's type "
        f"decided for {joined(names)}."
    )
    return [note] if names else []
