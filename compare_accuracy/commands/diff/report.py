"""Compares any two files, folders or runs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...base.words import joined
from ...compare.exact import precision_against
from ...compare.judge import judge_all
from ...compare.judgement import Judgement
from ...compare.pairing import Pairer
from ...compare.settings import Settings
from ...errors import UnreadableError
from ...report import Finding, Report, location
from ...tensors.sources import NamedEntries, Source
from .. import rows
from ..checkpoints import advice, run_health
from .sides import RawType, RunSide, Side, open_sides

if TYPE_CHECKING:
    from ...explain.checkpoints.edits import EditFinder


def diff(
    actual_path: Path, golden_path: Path, exact_path: Path | None, settings: Settings, raw: RawType
) -> Report:
    paths = [path for path in (actual_path, golden_path, exact_path) if path]
    actual, golden, *exact = open_sides(paths, settings, raw)
    pairer = Pairer(actual.source, _beside(actual, golden), settings)
    names = list(dict.fromkeys([*pairer.actual.names, *pairer.golden.names]))
    judgements = judge_all(pairer, settings.kept(names))
    warnings = list(settings.unmatched_warnings(names))
    if exact:
        judgements, unmeasured = _with_precision(judgements, pairer, _beside(actual, exact[0]))
        warnings += unmeasured
    report = Report(
        job="diff",
        run=str(actual.path),
        golden_dir=str(golden.path),
        verdict="error",
        error=" ".join(_crash_messages(actual, golden)) or None,
        notes=tuple(settings.ignored_notes(names)),
        warnings=tuple(warnings),
    )
    if actual.run:
        outputs = actual.run.output_names
        judgements = [replace(j, argument=outputs.get(j.row.name)) for j in judgements]
    if any(judgement.row.failed for judgement in judgements):
        return _failing(report, judgements, pairer, actual.run, golden.run)

    report = rows.with_rows(report, judgements)
    if report.error:
        return report
    if not judgements:
        return replace(
            report, error="No tensor is left to compare. Check both sides, and --ignore."
        )
    if not all(judgement.row for judgement in judgements):
        return replace(report, next_step=advice.when_incomplete(report))
    return rows.passing(report, strict=settings.strict)


def _beside(actual: Side, other: Side) -> Source:
    """Two single tensors are a pair whatever their names."""
    if actual.single and other.single:
        (name,) = actual.source.names
        return NamedEntries(str(other.path), {name: other.single})
    return other.source


def _with_precision(
    judgements: Sequence[Judgement], pairer: Pairer, exact: Source
) -> tuple[list[Judgement], list[str]]:
    """Trouble with the exact side gives warnings, as that side has no say in the verdict."""
    measured = list(judgements)
    names_by_reason: dict[str, list[str]] = {}
    for place, judgement in enumerate(judgements):
        row = judgement.row
        try:
            if row.passed or row.failed:
                precision = precision_against(exact, pairer, row.name)
                measured[place] = judgement.with_row(precision=precision)
        except UnreadableError as error:
            names_by_reason.setdefault(str(error), []).append(row.name)
    return measured, [
        f"No errors against the exact result for {joined(names)}. {reason}"
        for reason, names in names_by_reason.items()
    ]


def _crash_messages(*sides: Side) -> list[str]:
    return [
        f"In {side.path}: "
        f"{run_health.crash_message(crash, run_health.crashed_op(crash, side.run.folders))}"
        for side in sides
        if side.run and (crash := side.run.verdicts.crash)
    ]


def _failing(
    report: Report,
    judgements: Sequence[Judgement],
    pairer: Pairer,
    ours: RunSide | None,
    theirs: RunSide | None,
) -> Report:
    findings, notes = [], list(report.notes)
    if ours and (inputs := _differing_inputs(ours, theirs)):
        text = (
            f"The runs were given different inputs ({joined(inputs)}), so their results differ "
            "whatever the kernels do. Run both on the same ones, as with a fixed seed."
        )
        findings.append(Finding("different_inputs", text))
    elif ours and ours.evaluated:
        judgements = ours.evaluated.with_parting(judgements, theirs.evaluated if theirs else None)
    elif ours:
        from ...explain.checkpoints.walk_back import trace_failures

        edits = _edit_finder(ours, theirs)
        judgements, _, more = trace_failures(
            judgements,
            ours.checkpoints,
            pairer,
            ours.folders,
            edits.first_differing if edits else None,
        )
        notes += more

    first = judgements[rows.first_failure(judgements)]
    report = rows.failing(rows.with_rows(report, judgements), first)
    steps = [advice.first_failure_sentence(first.row)]
    if report.suspect_ops and (op := report.suspect_ops[0]).evidence and op.line:
        steps.append(f"The runs part at {location(op)}.")
    return replace(report, findings=tuple(findings), notes=tuple(notes), next_step=tuple(steps))


def _edit_finder(ours: RunSide, theirs: RunSide | None) -> "EditFinder | None":
    from ...explain.checkpoints.edits import EditFinder

    return EditFinder(ours.checkpoints.verify, theirs.checkpoints.verify) if theirs else None


def _differing_inputs(ours: RunSide, theirs: RunSide | None) -> list[str]:
    if ours.evaluated:
        return ours.evaluated.differing_inputs(theirs.evaluated if theirs else None)
    edits = _edit_finder(ours, theirs)
    return edits.differing_inputs() if edits else []
