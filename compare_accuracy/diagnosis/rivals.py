"""Says where two kernels part. Either may be the wrong one, so it proves nothing."""

from collections.abc import Sequence

from ..base.walk import upstream
from ..dumps.listing import Line
from ..files.recording import Output, Recording
from ..matching.fingerprints import Fingerprints, parting
from ..matching.matcher import Matches
from ..matching.samples import Sampled, SampledReference, evaluated
from ..repair.runner import Runner
from ..report import SuspectOp
from ..suspects.source_text import SourceText


def fingerprints(recording: Recording, call: int) -> Fingerprints | None:
    runner = Runner(recording, call)
    return Fingerprints(runner.kernel, runner.arguments(runner.kernel)) if runner.kernel else None


def parting_op(
    recording: Recording,
    ours: Fingerprints | None,
    theirs: Fingerprints | None,
    places: Sequence[int],
    other: str,
) -> list[SuspectOp]:
    """One at most, on the way to these arguments. `other` names the other side."""
    op = parting(ours, theirs, places) if ours and theirs else None
    return [_suspect(recording, op.opcode, op.line, other)] if op and op.line else []


def parting_by_tiles(recording: Recording, ours: Output, theirs: Output) -> list[SuspectOp]:
    """For kernels that cut their tiles differently. Ours must lie within theirs."""
    own, other = (_samples(Runner(recording, output.call)) for output in (ours, theirs))
    if any(len(op.samples) < op.count for op in other):
        return []  # What they lack may only not have been kept.
    matches = Matches(own, SampledReference(other), {})
    name = recording.calls[ours.call].arguments[ours.place].name
    agreeing = {op for op in own if op.computes and matches[op].status == "agrees"}
    stores = (op for op in own if op.writes == name)
    region = set(upstream(stores, lambda op: op.sources, agreeing.__contains__))
    first = next((op for op in own if op in region and op.computes and matches[op].tiles), None)
    if not (agreeing and first and first.line):
        return []
    return [_suspect(recording, first.opcode, first.line, recording.calls[theirs.call].kernel)]


def _samples(runner: Runner) -> list[Sampled]:
    kernel = runner.kernel
    return list(evaluated(kernel, runner.arguments(kernel))[0].values()) if kernel else []


def _suspect(recording: Recording, opcode: str, line: Line, other: str) -> SuspectOp:
    at = SourceText((), (), recording.sources).at(line)
    evidence = f"Its output is the first that {other} does not have."
    return SuspectOp(opcode, at.file, at.line, at.source, evidence=evidence)
