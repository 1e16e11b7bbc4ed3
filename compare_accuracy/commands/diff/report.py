"""Compares any two files, folders or runs."""

import re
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
from ...report import Finding, Report, location, op_text
from ...tensors.sources import Source
from .. import rows
from ..checkpoints import advice, run_health
from .dump_flow import Flow, dump_warnings
from .matching import matched, matched_to
from .sides import RawType, RunSide, Side, open_sides

if TYPE_CHECKING:
    from ...explain.checkpoints.edits import EditFinder


def diff(
    actual_path: Path, golden_path: Path, exact_path: Path | None, settings: Settings, raw: RawType
) -> Report:
    paths = [path for path in (actual_path, golden_path, exact_path) if path]
    actual, golden, *exact = open_sides(paths, settings, raw)
    actual, golden, notes = matched(actual, golden, settings)
    pairer = Pairer(actual.source, golden.source, settings)
    leading, other = (golden, actual) if golden.dump and not actual.dump else (actual, golden)
    names = list(dict.fromkeys([*leading.source.names, *other.source.names]))
    judgements = judge_all(pairer, settings.kept(names))
    warnings = [*settings.unmatched_warnings(names), *actual.warnings, *golden.warnings]
    if leading.dump:
        warnings += dump_warnings(leading.source, other.source)
        if unwritten := [name for process in leading.dump.processes for name in process.unwritten]:
            notes.append(
                f"Left out, as memory not yet written: {joined(dict.fromkeys(unwritten), 3)}."
            )
    if exact:
        third = matched_to(actual, exact[0], settings)
        judgements, unmeasured = _with_precision(judgements, pairer, third.source)
        warnings += unmeasured
    report = Report(
        job="diff",
        run=str(actual.path),
        golden_dir=str(golden.path),
        verdict="error",
        error=" ".join(_crash_messages(actual, golden)) or None,
        notes=(*notes, *settings.ignored_notes(names)),
        warnings=tuple(warnings),
    )
    if actual.run:
        outputs = actual.run.output_names
        judgements = [replace(j, argument=outputs.get(j.row.name)) for j in judgements]
    if any(judgement.row.failed for judgement in judgements):
        if leading.dump:
            return _failing_dump(report, Flow(judgements, leading.source, other.source))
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


def _failing_dump(report: Report, flow: Flow) -> Report:
    judgements, name = flow.judgements(), flow.first()
    named = (judgement for judgement in judgements if judgement.row.name == name)
    first = next(named, judgements[rows.first_failure(judgements)])
    report = rows.failing(rows.with_rows(report, judgements), first)
    steps = [advice.first_failure_sentence(first.row)]
    steps += [f"{op_text(op)} brings the error in: its inputs agree." for op in report.suspect_ops]
    ops = dict.fromkeys(op.opcode for j in judgements for op in j.row.suspect_ops)
    if others := [op for op in ops if all(op != own.opcode for own in report.suspect_ops)]:
        steps.append(
            f"Then look at the other ops that fail on inputs that agree: {joined(others)}."
        )
    return replace(report, notes=(*report.notes, *flow.notes()), next_step=tuple(steps))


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
    if not _has_order(judgements, is_run=ours is not None):
        failures = [judgement.row.name for judgement in judgements if judgement.row.failed]
        steps = [f"Failing: {joined(failures)}."]
        report = replace(report, has_order=False)
        if len(failures) > 1:
            steps.append("They are listed by name, which does not show where an error begins.")
            report = replace(report, first_failure=None, suspect_ops=())
    if report.suspect_ops and (op := report.suspect_ops[0]).evidence and op.line:
        steps.append(f"The runs part at {location(op)}.")
    return replace(report, findings=tuple(findings), notes=tuple(notes), next_step=tuple(steps))


def _has_order(judgements: Sequence[Judgement], *, is_run: bool) -> bool:
    """Whether more than the alphabet puts a failure first: a run's flow, or numbers as in 2_k."""
    names = [
        j.row.name
        for j in judgements
        if j.row.failed and j.row.inherited_from is None and not j.is_output
    ]
    if is_run and len(names) < 2:
        return True
    return all(re.match(r"[0-9]+_", name) for name in names)


def _edit_finder(ours: RunSide, theirs: RunSide | None) -> "EditFinder | None":
    from ...explain.checkpoints.edits import EditFinder

    return EditFinder(ours.checkpoints.verify, theirs.checkpoints.verify) if theirs else None


def _differing_inputs(ours: RunSide, theirs: RunSide | None) -> list[str]:
    if ours.evaluated:
        return ours.evaluated.differing_inputs(theirs.evaluated if theirs else None)
    edits = _edit_finder(ours, theirs)
    return edits.differing_inputs() if edits else []
