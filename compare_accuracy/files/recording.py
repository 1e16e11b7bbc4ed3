"""Reads the recording of a traced script: events.jsonl, and values.bin with the tensors' bytes.

docs/formats.md has the format. `recording/` writes it.
"""

import json
import math
import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from ..base.inputs import open_input
from ..errors import UnreadableError
from ..tensors.boxes import MAX_RANK, Shape
from ..tensors.disk import DataFile, OnDisk
from ..tensors.dtypes import DTYPES, DType

EVENTS, VALUES = "events.jsonl", "values.bin"
FORMAT, VERSION = "compare-accuracy recording", 1
MAX_VALUE_BYTES = 4 << 30
MAX_VALUES = 200_000
MAX_SOURCE_BYTES = 1 << 20
_MAX_EVENT_BYTES = 256 << 20
_BLOCK = 1 << 20

Ending: TypeAlias = Literal["ok", "assertion", "error", "skipped"]


class Site(NamedTuple):
    """An expression of the user's that ran a torch op."""

    file: str
    line: int
    text: str


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    """A tensor of the script's, as it was at one moment."""

    id: int
    op: str
    site: Site | None
    inputs: tuple[int, ...]
    dtype: DType
    shape: Shape
    strides: Shape
    start: int | None
    """In values.bin. None if its bytes were left out."""
    base: int | None
    """For a view: the value whose bytes it shares."""
    scalars: tuple[float, ...]
    is_inner: bool
    """Whether it is a step inside a fused op, which we computed beside it."""
    from_kernel: bool
    """Whether it is computed from a kernel's output."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stored_shape(self) -> Shape:
        """Its axes in the order in which they lie in the file, without those of length 1."""
        axes = sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])
        return tuple(self.shape[axis] for axis in axes if self.shape[axis] > 1)


class Comparison(NamedTuple):
    """That the script compared an output with something."""

    golden: int
    """A value with the output's shape."""
    origins: tuple[int, ...]
    """The script's values that it was made from."""
    strength: int
    """How sure it is that this was meant as a check."""
    is_trivial: bool
    """Whether it is a constant, an input or the output's old value, as in `assert not equal`."""
    share: float
    """Of the output's elements that were compared."""


@dataclass
class Argument:
    name: str
    before: int | None
    after: int | None
    """From the interpreter. None if it did not change."""
    on_device: int | None
    comparisons: list[Comparison] = field(default_factory=list)


@dataclass
class Call:
    kernel: str
    run: str | None
    arguments: list[Argument]
    loops: dict[str, tuple[str, int]]
    """The file and line of each loop, by the name of its index."""
    has_finished: bool
    first_later_value: int
    ending: Ending = "error"
    """Of the script or test that made it."""


class Recording:
    def __init__(self, folder: Path, *, verify: bool = True) -> None:
        self.folder = folder
        self.values: list[Value] = []
        self.calls: list[Call] = []
        self.sources: dict[str, list[str]] = {}
        self.endings: list[tuple[Ending, str]] = []
        self.has_device = False
        self.left_out_count = 0
        self.troubles: list[str] = []
        """What went wrong in recording, without the script noticing."""
        self._sites: list[Site] = []
        self._data = DataFile(folder / VALUES)
        try:
            for event in self._events(verify):
                self._add(event)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise self._damaged(EVENTS, f"has an event that cannot be read ({error!r})") from error

    def tensor(self, value: Value) -> OnDisk | None:
        if value.start is None:
            return None
        return OnDisk(self._data, value.start, value.dtype, value.shape, value.strides)

    def flat(self, value: Value) -> OnDisk:
        """Of a value that has bytes of its own, in their order."""
        return OnDisk(self._data, value.start or 0, value.dtype, (value.size,), (1,))

    def _damaged(self, file: str, how: str) -> UnreadableError:
        return UnreadableError(
            f"{self.folder / file} {how}. Copy it again, or trace the script again."
        )

    def _events(self, verify: bool) -> Iterator[dict[str, Any]]:
        with open_input(self.folder / EVENTS) as file:
            content = file.read(_MAX_EVENT_BYTES + 1)
        if len(content) > _MAX_EVENT_BYTES:
            raise self._damaged(EVENTS, f"is over the limit of {_MAX_EVENT_BYTES >> 20} MiB")
        *lines, last = content.splitlines(keepends=True) or [b""]
        header = json.loads(lines[0]) if lines else {}
        if header.get("format") != FORMAT:
            raise self._damaged(EVENTS, "is empty, or is no recording")
        if header["version"] != VERSION:
            raise UnreadableError(
                f"{self.folder} has version {header['version']} of the format, and this release "
                f"reads version {VERSION}. Upgrade compare-accuracy."
            )
        seal = json.loads(last) if last.endswith(b"}\n") else {}
        if seal.get("kind") != "seal" or seal["events_crc"] != zlib.crc32(content[: -len(last)]):
            raise self._damaged(EVENTS, "is cut short, or has been changed")
        self._byte_count = seal["values_size"]
        if verify and checksum_of(self.folder / VALUES) != (self._byte_count, seal["values_crc"]):
            raise self._damaged(VALUES, "is cut short, or has been changed")
        self.has_device = bool(header["device"])
        return map(json.loads, lines[1:])

    def _add(self, event: dict[str, Any]) -> None:
        match event["kind"]:
            case "value":
                self.values.append(self._value(event))
            case "site":
                self._sites.append(Site(str(event["file"]), int(event["line"]), str(event["text"])))
            case "source":
                self.sources[event["file"]] = event["text"].split("\n")
            case "call":
                arguments = [
                    Argument(
                        str(a["name"]),
                        self._id(a["before"]),
                        self._id(a["after"]),
                        self._id(a["device"]),
                    )
                    for a in event["arguments"]
                ]
                run = event["run"] and os.path.basename(event["run"])
                loops = {
                    name: (str(file), int(line)) for name, (file, line) in event["loops"].items()
                }
                self.calls.append(
                    Call(
                        event["kernel"], run, arguments, loops, event["finished"], len(self.values)
                    )
                )
            case "comparison":
                origins = tuple(self.values[origin].id for origin in event["origins"])
                self.calls[event["call"]].arguments[event["argument"]].comparisons.append(
                    Comparison(
                        self.values[event["golden"]].id,
                        origins,
                        event["strength"],
                        event["trivial"],
                        event["share"],
                    )
                )
            case "ending":
                self.endings.append((event["ending"], str(event["message"])))
                for call in self.calls[event["first_call"] :]:
                    call.ending = event["ending"]
            case "trouble":
                self.troubles.append(str(event["message"]))
            case "left_out":
                self.left_out_count += event["count"]

    def _id(self, number: int | None) -> int | None:
        return None if number is None else self.values[number].id

    def _value(self, event: dict[str, Any]) -> Value:
        dtype, start = DTYPES[event["dtype"]], event["start"]
        shape, strides = tuple(event["shape"]), tuple(event["strides"])
        if len(shape) > MAX_RANK or min((*shape, *strides, start or 0)) < 0:
            raise ValueError("a tensor's layout is impossible")
        last = sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
        if (
            start is not None
            and all(shape)
            and start + (last + 1) * dtype.stored.itemsize > self._byte_count
        ):
            start = None  # The script was killed before its bytes were written.
        return Value(
            len(self.values),
            str(event["op"]),
            None if event["site"] is None else self._sites[event["site"]],
            tuple(self.values[number].id for number in event["inputs"]),
            dtype,
            shape,
            strides,
            start,
            self._id(event.get("base")),
            tuple(map(float, event.get("scalars", ()))),
            bool(event.get("inner")),
            bool(event.get("from_kernel")),
        )


def checksum_of(path: Path) -> tuple[int, int]:
    """Its size and its CRC-32."""
    checksum = 0
    with open_input(path) as file:
        while block := file.read(_BLOCK):
            checksum = zlib.crc32(block, checksum)
        return file.tell(), checksum
