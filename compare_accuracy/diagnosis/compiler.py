"""Words a fault of the compiler, and tries other tile shapes as a way round it."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from ..base.words import counted, joined
from ..files.pass_check import Fault, Tiled
from ..repair.edits import edited_texts
from ..repair.patches import patch_of
from ..repair.sources import Sources
from ..repair.tile_shapes import call_in_force, proposals
from ..repair.trial import MAX_TRIALS, Outcome, Trial
from ..report import SourceLine, SuspectOp, location
from .answer import Answer


def explain_fault(
    kernel: str,
    fault: Fault,
    lines: Mapping[str, Sequence[str]],
    trial: Trial | None,
) -> Answer:
    """`trial` must check the passes too."""
    sources = Sources(lines)
    answer = Answer(
        f"Nothing fails on the tensor graph of {kernel}, but PyPTO's compiler gets {fault.tensor} "
        f"wrong: {fault.elements}.",
        blame="compiler",
        suspects=[_suspect(sources, op, fault) for op in fault.ops],
        steps=[_pass_text(fault), *_line_text(sources, fault)],
    )
    if fault.ops:
        answer.certainty = "likely" if fault.evidence else "possible"
    tried = 0
    if trial and fault.ops:
        edits = proposals(sources, fault.ops[0], fault.neighbours)
        for edit in itertools.islice(edits, MAX_TRIALS):
            tried += 1
            if trial(texts := edited_texts(sources, edit)).outcome is Outcome.PASSED:
                answer.certainty, answer.patch = "proven", patch_of(lines, texts)
                answer.conclusion = (
                    f"{answer.conclusion} With these tile shapes, the test passes and the compiled "
                    "result is right:"
                )
                answer.steps.append(
                    "The patch is a way round a fault of the compiler: the kernel is right without "
                    "it. Report the fault to PyPTO."
                )
                return answer
    done = f"We tried {counted(tried, 'other tiling')}, in vain. " if tried else ""
    answer.steps.append(
        f"{done}Try other tile shapes there, or another release of PyPTO, and report the fault."
    )
    return answer


def _pass_text(fault: Fault) -> str:
    if fault.first_pass is None:
        return "The result is wrong after the last pass. Which pass broke it is not known."
    text = f"The result is wrong from the pass {fault.first_pass} on."
    before = f"after {fault.last_right}" if fault.last_right else "before the first pass"
    if not fault.unknown_passes:
        return f"{text} It is right {before}."
    return (
        f"{text} It is right {before}; the fault may also lie in a pass between them: the "
        f"results of {fault.unknown_passes} could not be compared."
    )


def _line_text(sources: Sources, fault: Fault) -> Iterator[str]:
    for op in fault.ops[:1]:
        at = _source_line(sources, op.file, op.line)
        how = "It starts at" if fault.evidence else "We cannot see where it starts. It ends at"
        yield f"{how} {location(at)}: {at.source or op.opcode}"
        others = {
            (other.is_cube, other.tiles): f"{_tiles_text(other)} at {_place(other)}"
            for other in reversed(fault.neighbours)
            if other.tiles and (other.is_cube, other.tiles) != (op.is_cube, op.tiles)
        }
        if op.tiles:
            call = call_in_force(sources, op)
            origin = f", from {location(SourceLine(*sources.line_of(call)))}" if call else ""
            near = (
                f" Next to it, they are {joined(reversed(others.values()), 3)}." if others else ""
            )
            yield f"The tile shapes there are {_tiles_text(op)}{origin}.{near}"


def _place(op: Tiled) -> str:
    return location(SourceLine(op.file, op.line))


def _tiles_text(op: Tiled) -> str:
    """As the call takes them."""
    pairs = (list(op.tiles[at : at + 2]) for at in range(0, len(op.tiles), 2))
    return f"({', '.join(map(str, pairs if op.is_cube else op.tiles))})"


def _suspect(sources: Sources, op: Tiled, fault: Fault) -> SuspectOp:
    call = call_in_force(sources, op)
    return SuspectOp(
        op.opcode,
        op.file,
        op.line,
        _source_line(sources, op.file, op.line).source,
        related=(_source_line(sources, *sources.line_of(call)),) if call else (),
        evidence=fault.evidence if op is fault.ops[0] else None,
    )


def _source_line(sources: Sources, file: str, line: int) -> SourceLine:
    text = "".join(sources.lines.get(file, ())[line - 1 : line]).strip()
    return SourceLine(file, line, text or None)
