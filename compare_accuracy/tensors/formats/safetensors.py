"""Opens a .safetensors file: a length, a header in JSON, and the tensors' bytes."""

import json
import math
from pathlib import Path
from typing import Any, BinaryIO

from ...base.words import excerpt, shape_text
from ...errors import ForeignDtypeError, UnreadableError
from ..boxes import MAX_RANK, row_major_strides
from ..disk import DataFile, OnDisk
from ..dtypes import DTYPES

MAX_HEADER = 16 << 20
_LENGTH_BYTES = 8
_REMEDY = "Saving or copying it may have been cut short: save it again."
_DTYPES = {
    **{f"F{bits}": f"fp{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "BF16": "bf16",
    "BOOL": "bool",
    "F8_E4M3": "fp8_e4m3",
    "F8_E5M2": "fp8_e5m2",
    "F8_E8M0": "fp8_e8m0",
    "F4": "fp4_e2m1x2",
}


def is_safetensors(head: bytes, size: int) -> bool:
    length = int.from_bytes(head[:_LENGTH_BYTES], "little")
    return head[_LENGTH_BYTES:].startswith(b'{"') and 2 < length <= size - _LENGTH_BYTES


class Safetensors:
    def __init__(self, path: Path, file: BinaryIO, size: int) -> None:
        self._path = path
        length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        self._start = _LENGTH_BYTES + length
        if size < self._start:
            raise UnreadableError(f"{path.name} is not a whole .safetensors file. {_REMEDY}")
        if length > MAX_HEADER:
            raise UnreadableError(
                f"{path.name} has a header over the limit of {MAX_HEADER >> 20} MiB. Save fewer "
                "tensors in one file."
            )
        try:
            header = json.loads(file.read(length), object_pairs_hook=_without_repeats)
            self.described: dict[str, Any] = {
                k: v for k, v in header.items() if k != "__metadata__"
            }
        except (ValueError, RecursionError, AttributeError) as error:
            raise UnreadableError(f"{path.name} has a damaged header. {_REMEDY}") from error
        metadata = header.get("__metadata__")
        self.metadata: dict[str, Any] = metadata if isinstance(metadata, dict) else {}
        self._check_layout(size - self._start)

    def _check_layout(self, room: int) -> None:
        """The format has each byte in exactly one tensor, and its library refuses other files."""
        name, reached = self._path.name, 0
        for begin, end, key in sorted((*self._offsets(key), key) for key in self.described):
            if begin != reached:
                problem = "overlaps another tensor" if begin < reached else "follows a gap"
                raise UnreadableError(
                    f"{excerpt(key)} in {name} {problem}: it starts at byte {begin} of the data, "
                    f"not {reached}. Save it again with safetensors."
                )
            reached = end
        if reached != room:
            raise UnreadableError(
                f"{name} has {room} bytes of data, but its tensors take {reached}. {_REMEDY}"
            )

    def _offsets(self, key: str) -> tuple[int, int]:
        match self.described[key]:
            case {"data_offsets": [begin, end]} if _are_counts([begin, end]) and begin <= end:
                return begin, end
        raise UnreadableError(f"{excerpt(key)} in {self._path.name} has damaged offsets. {_REMEDY}")

    def open(self, key: str) -> OnDisk:
        what = f"{excerpt(key)} in {self._path.name}"
        match self.described[key]:
            case {"dtype": str(code), "shape": [*shape]} if _are_counts(shape):
                pass
            case _:
                raise UnreadableError(f"{what} is damaged, or has over {MAX_RANK} axes. {_REMEDY}")
        if code not in _DTYPES:
            raise ForeignDtypeError(
                f"{what} holds {excerpt(code)}, which we cannot compare. Cast it."
            )
        dtype = DTYPES[_DTYPES[code]]
        if dtype.packed:
            if not shape or shape[-1] % 2:
                raise UnreadableError(
                    f"{what} is F4 {shape_text(shape)}, whose rows do not fill whole bytes. Pad "
                    "its last axis to an even length."
                )
            shape[-1] //= 2  # The header counts values, and torch counts bytes.
        begin, end = self._offsets(key)
        if end - begin != (needed := math.prod(shape) * dtype.stored.itemsize):
            raise UnreadableError(f"{what} has {end - begin} bytes, but needs {needed}. {_REMEDY}")
        return OnDisk(
            DataFile(self._path), self._start + begin, dtype, tuple(shape), row_major_strides(shape)
        )


def _are_counts(numbers: list[Any]) -> bool:
    return len(numbers) <= MAX_RANK and all(type(n) is int and 0 <= n < 1 << 60 for n in numbers)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(by_key := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return by_key
