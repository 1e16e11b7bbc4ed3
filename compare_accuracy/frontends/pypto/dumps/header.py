"""Reads the .csv that describes a dump."""

import csv
import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ....base.inputs import open_input
from ....base.words import excerpt
from ....errors import UnreadableError
from ....tensors.boxes import MAX_RANK, Shape
from ....tensors.dtypes import DType
from .. import codes

MAX_BYTES = 64 << 10
_KEYS = ("dtype", "shape", "element_count")
_WHOLE_NUMBER = re.compile(r"([0-9]{1,19})(?:\.0+)?")
_REMEDY = "Run the kernel again to rewrite it."


class Header(NamedTuple):
    dtype: DType
    code: int | None
    """None if the dtype was given by name."""
    shape: Shape
    """Of the valid region."""
    element_count: int | None
    """Of the whole buffer, padding included."""


def parse_shape(text: str) -> Shape | None:
    """From 8x50."""
    lengths = [_whole_number(part) for part in re.split("[xX\u00d7]", text)]
    return None if None in lengths else tuple(n for n in lengths if n is not None)


def read_header(path: Path) -> Header:
    with open_input(path) as file:
        content = file.read(MAX_BYTES + 1)
    try:
        return _parse(content)
    except UnreadableError as error:
        raise UnreadableError(f"{path.name} {error}") from None


@lru_cache(maxsize=64)  # The saves of a loop are all alike.
def _parse(content: bytes) -> Header:
    """An error's message completes "The file ..."."""
    fields = _fields(content)

    def wrong(key: str, expected: str) -> UnreadableError:
        return UnreadableError(
            f"gives the {key} as {excerpt(fields[key])}, which is not {expected}. " + _REMEDY
        )

    count = _whole_number(fields.get("element_count", ""))
    if "element_count" in fields and count is None:
        raise wrong("element_count", "a whole number")

    shape = () if (fields["shape"], count) == ("", 1) else parse_shape(fields["shape"])
    if shape is None:
        raise wrong("shape", "of the form 8x50")
    if len(shape) > MAX_RANK:
        raise UnreadableError(
            f"gives {len(shape)} axes; the limit is {MAX_RANK}. "
            "Reshape the tensor before saving it."
        )

    code = _whole_number(fields["dtype"])
    dtype = codes.by_name(fields["dtype"]) if code is None else codes.BY_CODE.get(code)
    if dtype is None:
        raise UnreadableError(
            f"gives the dtype as {excerpt(fields['dtype'])}, but the known codes are "
            f"0 to {max(codes.BY_CODE)}. Cast the tensor to a known dtype before saving it."
        )
    return Header(dtype, code, shape, count)


def _fields(content: bytes) -> dict[str, str]:
    """Tolerates what a spreadsheet or an editor does to the file, but never guesses a value."""
    if len(content) > MAX_BYTES:
        raise UnreadableError(f"is over the limit of {MAX_BYTES >> 10} KiB. {_REMEDY}")
    text = content.decode("utf-8-sig", errors="replace").replace("\0", "\ufffd")

    fields: dict[str, str] = {}
    for line in re.sub("[;\t|]", ",", text).splitlines():
        row = next(csv.reader([line], skipinitialspace=True), [])
        key, *values = [cell.strip() for cell in row if cell.strip()] or [""]
        key, value = key.lower(), ",".join(values)
        if key in _KEYS and fields.setdefault(key, value) != value:
            raise UnreadableError(f"has two different {key} rows. {_REMEDY}")
    for key in ("dtype", "shape"):
        if key not in fields:
            raise UnreadableError(
                f"has no {key} row, or is not comma-separated UTF-8 text. {_REMEDY}"
            )
    return fields


def _whole_number(text: str) -> int | None:
    match = _WHOLE_NUMBER.fullmatch(text.strip())
    return int(match[1]) if match else None
