"""Turns the edited texts of the user's files into a patch that `git apply` takes."""

import codecs
import difflib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from .sources import Sources


def unified_diff(sources: Sources, texts: Mapping[str, str]) -> str:
    """With paths from the working directory."""
    return "".join(line for file, new in texts.items() for line in _diff(sources, file, new))


def _diff(sources: Sources, file: str, new: str) -> Iterator[str]:
    saved, path = Path(file).read_bytes(), os.path.relpath(os.path.realpath(file))
    before, after = (_as_saved(text, saved) for text in (sources.text(file), new))
    for line in difflib.unified_diff(before, after, f"a/{path}", f"b/{path}"):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _as_saved(text: str, saved: bytes) -> list[str]:
    """Its lines, with what Python's reader dropped: the line ends and the byte order mark."""
    text = text if saved.endswith(b"\n") else text.removesuffix("\n")
    text = text.replace("\n", "\r\n") if b"\r\n" in saved else text
    text = f"\ufeff{text}" if saved.startswith(codecs.BOM_UTF8) else text
    return re.findall(r".*\n|.+", text)
