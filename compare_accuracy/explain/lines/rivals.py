"""Says where two kernels part. Either may be the wrong one, so it proves nothing."""

from collections.abc import Sequence

from ...base.facts import fact
from ...base.walk import parting
from ...reference.recording import Output, Recording
from ..answer import Answer, Suspect
from ..runner import Runner
from .fingerprints import Fingerprints
from .matcher import Matches
from .samples import Sampled, SampledReference, evaluated


def explain_rivals(recording: Recording, output: Output, rival: Output) -> Answer:
    sides = (output, rival), (rival, output)
    names = {side: recording.calls[side.call].kernel for side in (output, rival)}
    prints = {side: fingerprints(recording, side.call) for side in names}
    suspects = [s for a, b in sides for s in parting_op(prints[a], prints[b], a.place, names[b])]
    for ours, theirs in sides:
        suspects = suspects or _parting_by_tiles(recording, ours, theirs)
    places = [fact("rivals_part", places=[s.line for s in suspects])] if suspects else []
    return Answer(
        [fact("rivals", kernels=list(names.values()))],
        certainty="possible" if suspects else None,
        suspects=suspects,
        steps=[*places, fact("ask_a_reference")],
    )


def fingerprints(recording: Recording, call: int) -> Fingerprints | None:
    runner = Runner(recording, call)
    return Fingerprints(runner.kernel, runner.arguments(runner.kernel)) if runner.kernel else None


def parting_op(
    ours: Fingerprints | None, theirs: Fingerprints | None, place: int, other: str
) -> list[Suspect]:
    """One at most, on the way to this argument. `other` names the other side."""
    op = ours.first_missing_in(theirs, place) if ours and theirs else None
    evidence = [fact("first_to_part", other=other)]
    return [Suspect(op.line, op.opcode, evidence)] if op and op.line else []


def _parting_by_tiles(recording: Recording, ours: Output, theirs: Output) -> list[Suspect]:
    """For kernels that cut their tiles differently. Ours must lie within theirs."""
    own, other = (_samples(Runner(recording, output.call)) for output in (ours, theirs))
    if any(len(op.samples) < op.count for op in other):
        return []  # What they lack may only not have been kept.
    matches = Matches(own, SampledReference(other), {})
    name = recording.calls[ours.call].arguments[ours.place].name
    stores = (op for op in own if op.writes == name)
    differing = parting(stores, lambda op: op.sources, matches.agrees)
    first = next((op for op in own if op in differing and matches.can_tell(op)), None)
    if not (first and first.line and any(map(matches.agrees, own))):
        return []
    evidence = fact("first_to_part", other=recording.calls[theirs.call].kernel)
    return [Suspect(first.line, first.opcode, [evidence])]


def _samples(runner: Runner) -> Sequence[Sampled]:
    kernel = runner.kernel
    return list(evaluated(kernel, runner.arguments(kernel)).ops.values()) if kernel else []
