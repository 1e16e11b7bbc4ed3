"""Words what a run shows about itself: that it crashed, is unfinished, or saw no real inputs."""

from collections.abc import Sequence
from pathlib import Path

from ...frontends.pypto.dumps.verdicts import Crash, Verdicts
from ...frontends.pypto.dumps.verify import VerifyFolder
from ...report import Finding, SuspectOp, op_text

ZERO_INPUTS = Finding(
    "zero_inputs",
    "Every input that the interpreter saw is zero, so the failures say nothing about the kernel. "
    "Without CANN, frontend.jit in PyPTO 0.2.0 gives it zeros in place of the arguments. Run the "
    "test with `compare-accuracy trace`, which gives it the real ones, or on a machine with CANN.",
)


def crashed_op(crash: Crash, folders: Sequence[Path]) -> SuspectOp | None:
    from ...source.finding import SourceFinder
    from ...source.index import SourceIndex

    if crash.line is None:
        return SuspectOp(crash.opcode) if crash.opcode else None
    at = SourceIndex(read=SourceFinder(folders, ())).at(crash.line)
    return SuspectOp(crash.opcode or "an op", at.file, at.line, at.source)


def crash_message(crash: Crash, op: SuspectOp | None) -> str:
    sentences = [
        f"PyPTO's interpreter raised in {op_text(op)}," if op else "PyPTO's interpreter raised,"
    ]
    sentences.append("and the kernel did not finish.")
    if crash.message:
        sentences.append(f"It said: {crash.message.rstrip('.')}.")
    if op and op.source:
        sentences.append(f"The line is: {op.source}")
    return " ".join(sentences)


def unfinished_notices(verify: VerifyFolder, verdicts: Verdicts) -> list[Finding]:
    if verify.path is None or verdicts.has_ended or verdicts.crash:
        return []
    text = (
        "PyPTO's files do not show that the kernel ran to its end, so its verdict is unknown. "
        "If its process is still running, wait for it to end; if it was killed, run it again."
    )
    return [Finding("unfinished_run", text)]


def unknown_verdict_notes(verify: VerifyFolder) -> list[str]:
    note = (
        "The run has no verify folder, so PyPTO's own verdict is unknown. If "
        "pass_verify_save_tensor_dir sent it elsewhere, give --verify-dir."
    )
    return [] if verify.path else [note]
