"""Says where two kernels part. Either may be the wrong one, so it proves nothing."""

from collections.abc import Sequence

from ..files.recording import Recording
from ..matching.fingerprints import Fingerprints, parting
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
    if op is None or op.line is None:
        return []
    at = SourceText((), (), recording.sources).at(op.line)
    evidence = f"Its output is the first that {other} does not have."
    return [SuspectOp(op.opcode, at.file, at.line, at.source, evidence=evidence)]
