"""The explanation of a call as data. A recording keeps it, so reading it again needs no torch."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..base.atomic import replacing
from ..base.facts import Fact, fact
from ..errors import UnreadableError
from ..reference.recording import Output
from ..report import Blame, Certainty, Counterpart, Errors, Precision, SourceLine
from ..source.lines import Line

ANSWER, PATCH = "answer.json", "fix.patch"
_LISTS_OF_FACTS = ("conclusion", "steps", "notes", "warnings")


class Patch(NamedTuple):
    text: str
    content: bytes
    """The same, with each file's lines in that file's encoding."""
    folder: str
    """Where its paths start: the working directory, or else the nearest folder above all files."""


class Suspect(NamedTuple):
    line: Line
    opcode: str
    evidence: Sequence[Fact] = ()
    related: Sequence[Line] = ()
    """The lines that compute its scalars."""


class LineShare(NamedTuple):
    line: Line
    share: float
    remark: Fact


@dataclass
class Answer:
    conclusion: list[Fact] = field(default_factory=list)
    blame: Blame | None = None
    certainty: Certainty | None = None
    patch: Patch | None = None
    proposed_by: str | None = None
    """The slip whose edit mends it. The benchmark counts these."""
    suspects: Sequence[Suspect] = ()
    counterparts: Sequence[Counterpart] = ()
    shares: Sequence[LineShare] = ()
    precisions: Mapping[str, Precision] = field(default_factory=dict)
    """By the argument's name."""
    steps: list[Fact] = field(default_factory=list)
    notes: list[Fact] = field(default_factory=list)
    warnings: list[Fact] = field(default_factory=list)


def save_answer(answer: Answer, folder: Path, about: Sequence[Output]) -> None:
    """The answer itself is given even if the disk is full."""
    fields = {"about": about, "has_facts": True, **asdict(answer)}
    if patch := answer.patch:
        fields["patch"] = patch._replace(content=patch.content.hex())  # type: ignore[arg-type]
    with suppress(OSError):
        with replacing(folder / ANSWER) as file:
            file.write(json.dumps(fields).encode())
        if patch:
            (folder.parent / PATCH).write_bytes(patch.content)


def saved_answer(folder: Path, about: Sequence[Output]) -> Answer | None:
    """None unless it is about just these outputs."""
    try:
        fields = json.loads((folder / ANSWER).read_bytes())
        if fields.pop("about") != list(map(list, about)):
            return None
        return _answer(fields if fields.pop("has_facts", False) else _from_sentences(fields))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UnreadableError(
            f"{folder / ANSWER} is damaged. Copy it again, delete it, or trace the script again."
        ) from error


def _answer(fields: dict[str, Any]) -> Answer:
    answer = Answer(**fields)
    if fields["patch"]:
        text, content, folder = fields["patch"]
        answer.patch = Patch(text, bytes.fromhex(content), folder)
    answer.suspects = [
        Suspect(Line(*line), opcode, evidence, [Line(*at) for at in related])
        for line, opcode, evidence, related in fields["suspects"]
    ]
    answer.counterparts = [
        Counterpart(**row | {"reference": row["reference"] and SourceLine(**row["reference"])})
        for row in fields["counterparts"]
    ]
    answer.shares = [LineShare(Line(*line), *rest) for line, *rest in fields["shares"]]
    answer.precisions = {
        name: Precision(**{side: Errors(**errors) for side, errors in sides.items()})
        for name, sides in fields["precisions"].items()
    }
    return answer


def _from_sentences(fields: dict[str, Any]) -> dict[str, Any]:
    """Release 0.2.0 saved the words of an answer."""

    def facts(texts: Any) -> list[Fact]:
        return [fact("text", text=t) for t in ([texts] if isinstance(texts, str) else texts or ())]

    def line(row: dict[str, Any]) -> Line:
        return Line(row["file"], row["line"])

    patch = fields["patch"]
    return fields | {
        **{key: facts(fields[key]) for key in _LISTS_OF_FACTS},
        "patch": patch and (patch, patch.encode().hex(), os.curdir),
        "suspects": [
            (line(op), op["opcode"], facts(op["evidence"]), map(line, op["related"]))
            for op in fields["suspects"]
        ],
        "shares": [(line(row), row["share"], *facts(row["remark"])) for row in fields["shares"]],
    }
