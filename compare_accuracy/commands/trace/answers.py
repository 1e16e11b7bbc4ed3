"""Puts the answer of a trace into its Report."""

import os
from dataclasses import replace

from ...base.facts import Fact, fact
from ...explain.answer import PATCH, Answer, Suspect
from ...reference.recording import Recording
from ...render.answers import say, sentences
from ...report import Report, Share, SuspectOp
from ...source.index import SourceIndex


def with_answer(report: Report, answer: Answer, recording: Recording) -> Report:
    source, patch = SourceIndex(recording.sources), answer.patch
    suspects = [suspect_op(suspect, source) for suspect in answer.suspects]
    shares = [
        Share(*line, source.at(line).source, share, say(remark))
        for line, share, remark in answer.shares
    ]
    lines = [at for row in answer.counterparts for at in (row, row.reference) if at]
    files = {at.file for at in (*lines, *shares, *suspects[:1]) if at.file}
    return replace(
        report,
        suspect_ops=tuple(suspects),
        counterparts=tuple(answer.counterparts),
        certainty=answer.certainty,
        blame=answer.blame,
        patch=patch and patch.text,
        patch_bytes=patch.content if patch else b"",
        shares=tuple(shares),
        conclusion=say(*answer.conclusion) or None,
        next_step=sentences([*answer.steps, *_how_to_apply(answer, recording)]),
        notes=(*report.notes, *sentences(answer.notes)),
        warnings=(*report.warnings, *sentences(answer.warnings)),
        source_files={file: source.lines(file) for file in sorted(files)},
    )


def suspect_op(suspect: Suspect, source: SourceIndex) -> SuspectOp:
    return SuspectOp(
        suspect.opcode,
        *suspect.line,
        source.at(suspect.line).source,
        related=tuple(map(source.at, suspect.related)),
        evidence=say(*suspect.evidence) or None,
    )


def _how_to_apply(answer: Answer, recording: Recording) -> list[Fact]:
    file = os.path.relpath(recording.folder.parent / PATCH)
    if (patch := answer.patch) is None or not os.path.isfile(file):
        return []
    # git refuses paths outside its folder, and may convert the ends of lines.
    suits_git = patch.folder == os.curdir and b"\r" not in patch.content
    kind = "apply_with_git" if suits_git else "apply_with_patch"
    trust = [fact("trusts_reference")] * (answer.blame == "kernel")
    return [*trust, fact(kind, file=file, folder=patch.folder)]
