"""Sets each line of the kernel beside its counterpart in the reference."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..base.words import number
from ..dumps.listing import Line
from ..files.recording import Value
from ..report import Counterpart, SourceLine
from .diagnosis import Diagnosis
from .leads import Lead
from .matcher import Matches
from .naming import Names
from .program import Step

_MAX_LINES = 2000


def counterparts(
    matches: Matches, names: Names, diagnosis: Diagnosis | None, first: Lead | None
) -> Iterator[Counterpart]:
    """In the order in which the lines first ran. A line's last op speaks for it."""
    program = matches.program
    by_line: dict[Line, list[Step]] = {}
    for site, steps in program.by_site.items():
        if site.line and not site.output:
            by_line[site.line] = steps
    blamed = first.step if first and not first.loop else None
    if blamed and blamed.site and blamed.line:
        by_line[blamed.line] = program.by_site[blamed.site]
    tainted = _downstream(
        program.steps, set(by_line[blamed.line]) if blamed and blamed.line else set()
    )
    wrong = {tile.step for tile in diagnosis.wrong} if diagnosis else set()

    for line, steps in list(by_line.items())[:_MAX_LINES]:
        steps = [step for step in steps if step.size] or steps
        found = [
            matches.found[step] for step in steps if step in matches.found and step not in wrong
        ]
        row = Counterpart(
            line.file,
            line.number,
            program.source.at(line).source,
            program.source.syntax(line.file).name_at(line.number),
            steps[0].opcode,
            len(steps),
            len(found),
            "untestable",
        )
        scaled = [matches.scaled[step] for step in steps if step in matches.scaled]
        is_blamed = blamed is not None and line == blamed.line
        if found:
            row = _beside(row, Counter(at.value for at in found).most_common(1)[0][0])
        if all(step.is_raw for step in steps):
            yield _reading(row, steps[0], is_blamed)
        elif not any(matches.is_unmatched(step) or step in wrong for step in steps):
            yield (
                replace(row, relation="agrees")
                if found
                else replace(row, remark="too plain to tell")
            )
        elif not is_blamed and blamed and any(step in tainted for step in steps):
            yield replace(row, relation="inherited")
        elif scaled:
            factor = scaled[0].factor
            remark = (
                "a factor for each row"
                if factor is None
                else f"{number(factor, 4)} times the reference"
            )
            yield replace(_beside(row, scaled[0].value), relation="proportional", remark=remark)
        elif is_blamed and diagnosis and blamed:
            expected = None if found else diagnosis.expected_for(blamed)
            yield replace(_beside(row, expected), relation="differs")
        else:
            yield replace(row, relation="unmatched")


def _reading(row: Counterpart, step: Step, is_blamed: bool) -> Counterpart:
    """Any block of an input is in the reference, so finding it there would prove nothing."""
    while step.argument is None and step.inputs():
        step = step.inputs()[-1]
    remark = f"reads {step.argument}" if step.argument else None
    return replace(row, relation="differs" if is_blamed else "untestable", remark=remark)


def _beside(row: Counterpart, value: Value | None) -> Counterpart:
    if value is None or value.site is None:
        return row
    return replace(
        row, reference=SourceLine(*value.site), reference_op=value.op, is_inner=value.is_inner
    )


def _downstream(steps: Sequence[Step], sources: set[Step]) -> set[Step]:
    reached = set(sources)
    for step in steps:
        if not reached.isdisjoint(step.parents):
            reached.add(step)
    return reached
