"""Explains a fault of the compiler, and tries other tile shapes as a way round it."""

import itertools
import re
import time
from collections.abc import Iterator

from ..base.facts import Fact, fact
from ..explain.answer import Answer, Suspect
from ..harness.process.workshop import Workshop
from ..reference.pass_check import Fault, TiledOp
from ..source.index import SourceIndex
from ..source.lines import Line
from .edits import Edit, edited_texts
from .patches import patch_of
from .tile_shapes import against_refusal, call_in_force, proposals
from .trial import MAX_TRIALS, Trial, TrialOutcome

_SECONDS = 45


def explain_fault(kernel: str, fault: Fault, source: SourceIndex, trial: Trial | None) -> Answer:
    """`trial` must check the passes too."""
    answer = Answer(
        [fact("miscompiled", kernel=kernel, tensor=fault.tensor, elements=fault.elements)],
        blame="compiler",
        suspects=[_suspect(source, op, fault) for op in fault.ops],
        steps=[_which_pass(fault), *_which_line(source, fault)],
    )
    if fault.ops:
        answer.certainty = "likely" if fault.evidence else "possible"
    edits = proposals(source, fault.ops[0], fault.neighbours) if trial and fault.ops else ()
    tried = [edited_texts(source, edit) for edit in itertools.islice(edits, MAX_TRIALS)]
    for texts in tried:
        if trial and trial.run(texts).outcome is TrialOutcome.PASSED:
            answer.certainty, answer.patch = "proven", patch_of(source.known, texts)
            answer.conclusion.append(fact("tiling_passes"))
            answer.steps.append(fact("way_round"))
            return answer
    answer.steps += [*[fact("tilings_tried", count=len(tried))] * bool(tried), fact("try_tilings")]
    return answer


def other_tile_shapes(
    refusal: Fact, source: SourceIndex, workshop: Workshop, trial: Trial
) -> Answer:
    """Changes the tile shapes that are refused, one line after the other, until all compiles."""
    edit, deadline = Edit({}), time.monotonic() + _SECONDS
    while re.search(r"tile|MEM_|align", refusal["reason"], re.IGNORECASE):
        further = None
        for other in against_refusal(source, refusal, edit):
            if (seconds := deadline - time.monotonic()) <= 0:
                return Answer()
            texts = edited_texts(source, both := edit.joined(other))
            if not (reply := workshop.ask("compile", texts, seconds).reply()):
                if trial.run(texts).outcome is not TrialOutcome.PASSED:
                    return Answer()
                patch = patch_of(source.known, texts)
                return Answer([fact("tiling_compiles")], certainty="proven", patch=patch)
            mended = {source.line_of(source.statement_of(node)) for node in both.changes}
            tilings = reply.get("refusal", {}).get("tilings", ())
            if tilings and mended.isdisjoint(Line(*tiling["place"]) for tiling in tilings):
                further = both, reply["refusal"]
                break
        if further is None:
            break
        edit, refusal = further
    return Answer()


def _which_pass(fault: Fault) -> Fact:
    if fault.first_pass is None:
        return fact("pass_unknown")
    before = f"after {fault.last_right}" if fault.last_right else "before the first pass"
    kind = "pass_between" if fault.unknown_passes else "pass_first"
    return fact(kind, first=fault.first_pass, before=before, unknown=fault.unknown_passes)


def _which_line(source: SourceIndex, fault: Fault) -> Iterator[Fact]:
    for op in fault.ops[:1]:
        place = Line(op.file, op.line)
        text = source.at(place).source or op.opcode
        yield fact("starts_at" if fault.evidence else "ends_at", place=place, source=text)
        others = {
            _as_called(other): Line(other.file, other.line)
            for other in reversed(fault.neighbours)
            if other.tiles and (other.is_cube, other.tiles) != (op.is_cube, op.tiles)
        }
        if op.tiles:
            call = call_in_force(source, op)
            yield fact("tiles_there", tiles=_as_called(op), origin=call and source.line_of(call))
        if op.tiles and others:
            near = [fact("tiles_at", tiles=tiles, place=at) for tiles, at in others.items()]
            yield fact("tiles_near", others=near[::-1])


def _as_called(op: TiledOp) -> str:
    pairs = (list(op.tiles[at : at + 2]) for at in range(0, len(op.tiles), 2))
    return f"({', '.join(map(str, pairs if op.is_cube else op.tiles))})"


def _suspect(source: SourceIndex, op: TiledOp, fault: Fault) -> Suspect:
    evidence = [fact("text", text=fault.evidence)] if op is fault.ops[0] and fault.evidence else []
    related = [source.line_of(call)] if (call := call_in_force(source, op)) else []
    return Suspect(Line(op.file, op.line), op.opcode, evidence, related)
