"""Turns the edited texts of the user's files into a patch that changes no other byte."""

import difflib
import io
import os
import re
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..errors import CompareError
from ..explain.answer import Patch


def patch_of(lines: Mapping[str, Sequence[str]], texts: Mapping[str, str]) -> Patch:
    """`lines` are those that were recorded, and `texts` the edited ones."""
    paths = {file: os.path.realpath(file) for file in texts}
    folder = os.path.commonpath([os.getcwd(), *map(os.path.dirname, paths.values())])
    parts = []
    for file, content in patched_contents(lines, texts).items():
        saved, name = Path(file).read_bytes(), os.path.relpath(paths[file], folder)
        header = f"--- a/{name}\t\n+++ b/{name}\t\n".replace("\t", "\t" * (" " in name))
        hunks = b"".join(_hunks(saved, content))
        encoding = _encoding_of(saved).removesuffix("-sig")
        parts.append((header + hunks.decode(encoding), os.fsencode(header) + hunks))
    texts_of_parts, contents = zip(*parts, strict=True)
    return Patch("".join(texts_of_parts), b"".join(contents), os.path.relpath(folder))


def patched_contents(
    lines: Mapping[str, Sequence[str]], texts: Mapping[str, str]
) -> dict[str, bytes]:
    return {file: _patched(file, lines[file], text.split("\n")) for file, text in texts.items()}


def _patched(file: str, old: Sequence[str], new: Sequence[str]) -> bytes:
    """Python's reader drops the encoding and the line ends, so they come from the file."""
    try:
        saved = Path(file).read_bytes()
        encoding, rows = _encoding_of(saved), saved.splitlines(keepends=True)
        text = io.TextIOWrapper(io.BytesIO(saved), encoding).read()
    except (OSError, SyntaxError, UnicodeError) as error:
        raise CompareError(f"{file} cannot be read any more ({error})") from error
    if text.rstrip("\n") != "\n".join(old).rstrip("\n"):
        raise CompareError(f"{file} has changed since the test ran")
    changes = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    for tag, first, last, new_first, new_last in reversed(changes):
        if tag != "equal":
            ends = [row[len(row.rstrip(b"\r\n")) :] for row in rows[first : max(last, first + 1)]]
            rows[first:last] = [
                line.encode(encoding if first + at == 0 else encoding.removesuffix("-sig"))
                + (b"".join(ends[-1:]) if at == new_last - new_first - 1 else ends[0] or b"\n")
                for at, line in enumerate(new[new_first:new_last])
            ]
    return b"".join(rows)


def _encoding_of(saved: bytes) -> str:
    return tokenize.detect_encoding(io.BytesIO(saved).readline)[0]


def _hunks(before: bytes, after: bytes) -> Iterator[bytes]:
    old, new = (re.findall(rb".*\n|.+", content) for content in (before, after))
    for line in list(difflib.diff_bytes(difflib.unified_diff, old, new))[2:]:
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
