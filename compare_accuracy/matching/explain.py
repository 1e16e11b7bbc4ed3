"""From a recording and a kernel call to its counterparts, and to its suspects if it is wrong."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..dumps.listing import Line
from ..files.recording import Recording
from ..report import Counterpart, SuspectOp
from ..tensors.rounding import by_value
from .counterparts import counterparts
from .diagnosis import Diagnosis
from .goldens import Output
from .leads import Certainty, Lead
from .matcher import Matches
from .naming import Names
from .program import Program
from .reference import Reference, copied_from, has_same_order
from .tiles import Target

_MAX_SUSPECTS = 60
_MAX_CHAIN = 8


class Explanation(NamedTuple):
    counterparts: tuple[Counterpart, ...] = ()
    suspects: tuple[SuspectOp, ...] = ()
    certainty: Certainty | None = None
    is_reference_recorded: bool = True


def explain(
    recording: Recording, outputs: Sequence[Output], call: int, failing: Collection[str]
) -> Explanation:
    """`failing` names those of the call's arguments that are wrong."""
    with np.errstate(all="ignore"):
        program = _program(recording, outputs, call)
        judged = [output for output in outputs if output.call == call and output.golden]
        if any(o.argument.name in failing and not o.is_guessed for o in judged):
            judged = [output for output in judged if not output.is_guessed]
        given = [step.value for step in program.arguments if step.value and not step.parents]
        reference = Reference(recording, filter(None, (output.golden for output in judged)), given)
        matches, names = Matches(program, reference), Names(program)
        targets = list(_targets(program, reference, judged))
        wrong = [target for target in targets if target.name in failing]
        diagnosis = Diagnosis(matches, names, targets, wrong) if wrong else None
        leads = [lead for lead in diagnosis.leads() if lead.step.line] if diagnosis else []
        return Explanation(
            tuple(counterparts(matches, names, diagnosis, leads[0] if leads else None)),
            tuple(_suspects(program, leads)),
            leads[0].certainty if leads else None,
            bool(reference.computed),
        )


def _program(recording: Recording, outputs: Sequence[Output], call: int) -> Program:
    """With the earlier calls that wrote its arguments, where nothing has checked those."""
    unchecked = {
        o.argument.after: o for o in outputs if not o.golden and o.argument.after is not None
    }

    def feeders(number: int) -> dict[str, Output]:
        found = {}
        for argument in recording.calls[number].arguments:
            given = (
                []
                if argument.before is None
                else list(copied_from(recording, recording.values[argument.before]))
            )
            if (
                given
                and given[-1].id in unchecked
                and all(has_same_order(v, given[-1]) for v in given)
            ):
                found[argument.name] = unchecked[given[-1].id]
        return found

    chain = [call]
    for number in chain:
        earlier = {output.call for output in feeders(number).values()} - set(chain)
        chain += sorted(earlier)[: _MAX_CHAIN - len(chain)]
    program = Program(recording)
    for number in sorted(chain):
        finals = {
            name: program.runs[output.call].finals.get(output.argument.name)
            for name, output in feeders(number).items()
            if output.call in program.runs
        }
        program.add_call(number, {name: step for name, step in finals.items() if step})
    return program


def _targets(program: Program, reference: Reference, outputs: Sequence[Output]) -> Iterator[Target]:
    recording = program.recording
    for output in outputs:
        argument = output.argument
        final = program.runs[output.call].finals.get(argument.name)
        number = argument.before if argument.after is None else argument.after
        actual = None if number is None else recording.tensor(recording.values[number])
        golden = recording.tensor(output.golden) if output.golden else None
        if actual and golden and output.golden:
            shape = final.shape if final and final.size == actual.size else actual.shape
            sides = actual.reshaped(shape), by_value(golden.reshaped(shape), actual.dtype)
            yield Target(argument.name, final, *sides, reference.noise[output.golden.id])


def _suspects(program: Program, leads: Sequence[Lead]) -> Iterator[SuspectOp]:
    seen: set[object] = set()
    for lead in leads:
        step, describer = lead.step, program.runs[lead.step.call].describer
        opcode, line = (
            ("LOOP", lead.loop) if lead.loop else ("HAND_OVER", _handing_line(program, lead))
        )
        if line and line not in seen:
            seen.add(line)
            at = program.source.at(line)
            yield SuspectOp(
                opcode,
                at.file,
                at.line,
                at.source,
                related=describer.related(line),
                evidence=lead.evidence,
            )
        elif not line and (step.line, step.opcode) not in seen:
            seen.add((step.line, step.opcode))
            yield replace(describer.describe(step.node), evidence=lead.evidence)
        if len(seen) == _MAX_SUSPECTS:
            return


def _handing_line(program: Program, lead: Lead) -> Line | None:
    """`state[:] = value` leaves no op, so it is sought in the source."""
    if not lead.handed_on or not (line := lead.handed_on.line):
        return None
    syntax = program.source.syntax(line.file)
    numbers = syntax.hand_overs_of(syntax.name_at(line.number), line.number)
    return Line(line.file, numbers[0]) if len(numbers) == 1 else None
