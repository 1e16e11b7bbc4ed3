"""Compares a whole run with its goldens."""

from dataclasses import replace
from pathlib import Path

from ..base.words import joined
from ..dumps.runs import Run, no_checkpoints_message, sibling_notes, work_dir_of
from ..dumps.source import RunCheckpoints
from ..dumps.verdicts import deciding_failure, read_checks
from ..dumps.verify import VerifyFolder
from ..files.folder import GoldenFolder
from ..judging.judge import judge, judge_all
from ..judging.pairing import Pairer
from ..options.settings import Settings
from ..report import Finding, Report
from . import advice


def check_run(
    run: Run, golden_dir: Path | None, settings: Settings, *, list_only: bool = False
) -> Report:
    near = dict.fromkeys([run.work_dir, work_dir_of(run.path)])
    goldens = GoldenFolder(golden_dir) if golden_dir else GoldenFolder.near(near)
    dumps = RunCheckpoints(run.path, VerifyFolder(run.path), settings.raw_shape_for)
    report = Report(
        run=str(run.path),
        golden_dir=str(goldens.path),
        verdict=None,
        findings=run.notices,
        notes=tuple(sibling_notes(run.path)),
    )
    if not dumps.names:
        checks, error = read_checks(dumps.verify), no_checkpoints_message(run.path)
        next_step = advice.without_checkpoints(checks)
        return replace(report, verdict="error", error=error, pypto=checks, next_step=next_step)
    report = replace(
        report,
        findings=(*report.findings, *goldens.unused_notices(dumps.names)),
        warnings=tuple(settings.unmatched_warnings(dumps.names)),
    )
    pairer = Pairer(dumps, goldens, settings)
    if list_only:
        rows = (judge(pairer.describe(name)).row for name in dumps.names)
        return replace(report, checkpoints=tuple(rows))

    judgements = judge_all(pairer, dumps.names)
    checkpoints = [judgement.row for judgement in judgements]
    checks = read_checks(dumps.verify)
    findings, notes = list(report.findings), list(report.notes)
    if all(checkpoints) and (check := deciding_failure(checks)):
        text = f"Every checkpoint passes, but PyPTO's check of the outputs failed at {check.phase}."
        findings.append(Finding("pypto_failed", text))
    if by_golden := [j.row.name for j in judgements if j.took_golden_format]:
        notes.append(
            "The run has no op index to show how it numbers the FP8 formats, so the golden's "
            f"type decided for {joined(by_golden)}."
        )
    report = replace(
        report,
        checkpoints=tuple(checkpoints),
        findings=tuple(findings),
        pypto=checks,
        notes=tuple(notes),
    )

    if any(checkpoint.failed for checkpoint in checkpoints):
        from ..suspects.tracing import with_failures_traced

        folders = [*near, goldens.path.parent, Path()]
        report, upstream = with_failures_traced(
            replace(report, verdict="fail"), judgements, dumps, pairer, folders
        )
        return replace(report, next_step=advice.when_failing(report, upstream))
    if not all(checkpoints):
        return replace(report, verdict="error", next_step=advice.when_incomplete(report))
    refused = settings.strict and any([*findings, *(c.findings for c in checkpoints)])
    report = replace(report, verdict="fail" if refused else "pass")
    return replace(report, next_step=advice.when_all_pass(report))
