"""Reads a corpus: a folder of correct tests, and a faults.toml with the edits that break them."""

import sys
from pathlib import Path
from typing import NamedTuple

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


class Case(NamedTuple):
    script: str
    name: str
    text: str
    faulty_lines: set[int]
    """Also those on which the same fault can be mended. Empty for a correct test."""


def labels_of(folder):
    return tomllib.loads((Path(folder) / "faults.toml").read_text("utf-8"))


def cases_of(folder):
    texts = {path.stem: path.read_text("utf-8") for path in sorted(Path(folder).rglob("*.py"))}
    yield from (Case(script, "correct", text, set()) for script, text in texts.items())
    for fault in labels_of(folder)["fault"]:
        text = texts[fault["script"]]
        planted = text.replace(fault["old"], fault["new"], 1)
        places = [fault["old"], *fault.get("also", [])]
        lines = {text[: text.index(place)].count("\n") + 1 for place in places}
        pairs = enumerate(zip(text.splitlines(), planted.splitlines(), strict=True), 1)
        lines |= {number for number, (before, after) in pairs if before != after}
        yield Case(fault["script"], fault["name"], planted, lines)
