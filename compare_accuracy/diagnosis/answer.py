"""The explanation of a call as data. A recording keeps it, so reading it again needs no torch."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..base.atomic import replacing
from ..errors import UnreadableError
from ..files.recording import Output
from ..repair.patches import Patch
from ..report import Blame, Certainty, Counterpart, Errors, Precision, Share, SourceLine, SuspectOp

ANSWER, PATCH = "answer.json", "fix.patch"


@dataclass
class Answer:
    conclusion: str | None = None
    blame: Blame | None = None
    certainty: Certainty | None = None
    patch: Patch | None = None
    proposed_by: str | None = None
    """The pass whose edit mends it. The benchmark counts these."""
    suspects: Sequence[SuspectOp] = ()
    counterparts: Sequence[Counterpart] = ()
    shares: Sequence[Share] = ()
    precisions: Mapping[str, Precision] = field(default_factory=dict)
    """By the argument's name."""
    steps: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def save_answer(answer: Answer, folder: Path, about: Sequence[Output]) -> None:
    """The answer itself is given even if the disk is full."""
    fields = {"about": about, **asdict(answer)}
    if patch := answer.patch:
        fields |= {"patch": patch.text, "patch_bytes": patch.content.hex(), "folder": patch.folder}
    with suppress(OSError):
        with replacing(folder / ANSWER) as file:
            file.write(json.dumps(fields).encode())
        if patch:
            (folder.parent / PATCH).write_bytes(patch.content)


def saved_answer(folder: Path, about: Sequence[Output]) -> Answer | None:
    """None unless it is about just these outputs."""
    try:
        fields = json.loads((folder / ANSWER).read_bytes())
        return _answer(fields) if fields.pop("about") == list(map(list, about)) else None
    except FileNotFoundError:
        return None
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UnreadableError(
            f"{folder / ANSWER} is damaged. Copy it again, delete it, or trace the script again."
        ) from error


def _answer(fields: dict[str, Any]) -> Answer:
    def suspect(op: dict[str, Any]) -> SuspectOp:
        op.update(
            {key: tuple(SourceLine(**at) for at in op[key]) for key in ("between", "related")}
        )
        return SuspectOp(**op)

    def counterpart(row: dict[str, Any]) -> Counterpart:
        row["reference"] = row["reference"] and SourceLine(**row["reference"])
        return Counterpart(**row)

    if text := fields["patch"]:
        content = bytes.fromhex(fields.pop("patch_bytes", "")) or text.encode()
        fields["patch"] = Patch(text, content, fields.pop("folder", os.curdir))
    answer = Answer(**fields)
    answer.suspects = list(map(suspect, fields["suspects"]))
    answer.counterparts = list(map(counterpart, fields["counterparts"]))
    answer.shares = [Share(**share) for share in fields["shares"]]
    answer.precisions = {
        name: Precision(**{side: Errors(**errors) for side, errors in sides.items()})
        for name, sides in fields["precisions"].items()
    }
    return answer
