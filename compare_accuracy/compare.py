"""Compares a whole run with its goldens."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from . import advice, progress
from .config import read_config
from .dumps.runs import PathLike, Run, find_run, no_checkpoints_message, sibling_notes, work_dir_of
from .dumps.verdicts import deciding_failure, read_checks
from .errors import CompareError
from .goldens.folder import GoldenFolder
from .pairing import Pairing
from .report import Finding, Report
from .settings import Settings, checked_iteration, checked_raw_shapes, flag_overrides
from .words import listing


def compare_run(
    work_dir: PathLike | None = None,
    golden_dir: PathLike | None = None,
    *,
    run: PathLike | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    tol: Mapping[str, tuple[float, float]] | None = None,
    iteration: int | Literal["first", "last"] = "last",
    raw_shape: Mapping[str, Sequence[int]] | None = None,
    strict: bool | None = None,
    config: PathLike | None = None,
    details: bool = False,
    list_only: bool = False,
) -> Report:
    """Compare a run's checkpoints with their goldens, as the command does. Writes nothing.

    The arguments are the command's flags: `run` is -o, `details` is -v and `list_only` is -l;
    `tol` and `raw_shape` map globs to values. A wrong argument or config file raises UsageError.
    Trouble with the run itself, such as there being none, gives the verdict "error".
    """
    team = read_config(None if config is None else Path(config), work_dir_of(work_dir))
    settings = Settings(
        overrides=(*team.overrides, *flag_overrides(rtol, atol, tol)),
        raw_shapes=checked_raw_shapes(raw_shape),
        iteration=checked_iteration(iteration),
        strict=team.strict if strict is None else strict,
        details=details,
    )
    goldens = team.golden_dir if golden_dir is None else Path(golden_dir)
    try:
        found = find_run(work_dir, run)
        return _report(found, goldens, settings, _list if list_only else _compare)
    except CompareError as error:
        return Report(verdict="error", error=str(error))


def _report(
    run: Run,
    golden_dir: Path | None,
    settings: Settings,
    fill: Callable[[Report, Run, Pairing], Report],
) -> Report:
    near = dict.fromkeys([run.work_dir, work_dir_of(run.path)])
    goldens = GoldenFolder(golden_dir) if golden_dir else GoldenFolder.near(near)
    pairing = Pairing(run.path, goldens, settings)
    report = Report(
        run=str(run.path),
        golden_dir=str(goldens.path),
        verdict=None,
        findings=run.notices,
        notes=tuple(sibling_notes(run.path)),
    )
    if not pairing.dumps:
        checks, error = read_checks(pairing.verify), no_checkpoints_message(run.path)
        next_step = advice.without_checkpoints(checks)
        return replace(report, verdict="error", error=error, pypto=checks, next_step=next_step)
    warnings = tuple(settings.unmatched_warnings(pairing.dumps))
    return fill(replace(report, warnings=warnings), run, pairing)


def _list(report: Report, run: Run, pairing: Pairing) -> Report:
    return replace(
        report,
        checkpoints=tuple(map(pairing.describe, pairing.dumps)),
        findings=(*report.findings, *pairing.unused_golden_notices()),
    )


def _compare(report: Report, run: Run, pairing: Pairing) -> Report:
    checkpoints = []
    for done, name in enumerate(pairing.dumps):
        progress.announce("checkpoints", done, len(pairing.dumps))
        checkpoints.append(pairing.compare(name))

    checks = read_checks(pairing.verify)
    findings = [*report.findings, *pairing.unused_golden_notices()]
    if all(checkpoints) and (check := deciding_failure(checks)):
        text = f"Every checkpoint passes, but PyPTO's check of the outputs failed at {check.phase}."
        findings.append(Finding("pypto_failed", text))
    notes = list(report.notes)
    if pairing.fp8_by_golden:
        notes.append(
            "The run has no op index to show how it numbers the FP8 formats, so the golden's "
            f"type decided for {listing(pairing.fp8_by_golden)}."
        )
    report = replace(
        report,
        checkpoints=tuple(checkpoints),
        findings=tuple(findings),
        pypto=checks,
        notes=tuple(notes),
    )

    if any(checkpoint.failed for checkpoint in checkpoints):
        from .diagnose.tracing import with_failures_traced

        return with_failures_traced(replace(report, verdict="fail"), run, pairing)
    if not all(checkpoints):
        return replace(report, verdict="error", next_step=advice.when_incomplete(report))
    refused = pairing.settings.strict and any([*findings, *(c.findings for c in checkpoints)])
    report = replace(report, verdict="fail" if refused else "pass")
    return replace(report, next_step=advice.when_all_pass(report))
