"""Reads the recording of a traced script. docs/formats.md has the format."""

import json
import math
import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ..base.facts import Fact
from ..base.inputs import open_input
from ..errors import UnreadableError
from ..report import Finding
from ..source.lines import Site
from ..tensors.boxes import MAX_RANK, Shape, row_major_strides, whole
from ..tensors.disk import DataFile, OnDisk
from ..tensors.dtypes import DTYPES, Array, DType
from ..tensors.tolerance import Tolerance
from .pass_check import PassCheck, pass_check_of
from .tape import Ref, Result, Step, Tape, from_json

EVENTS, STEPS, VALUES = "events.jsonl", "steps.jsonl", "values.bin"
FORMAT, VERSION = "compare-accuracy recording", 2
MAX_VALUE_BYTES = 4 << 30
MAX_STEPS = 200_000
MAX_SOURCE_BYTES = 1 << 20
_MAX_EVENT_BYTES = 256 << 20
ALIGNMENT = 64
_BLOCK = 1 << 20
_LEAST_MAPPED_BYTES = 16 << 20
"""Each map keeps a file open, so there must be few."""
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError, zlib.error)

EndingKind: TypeAlias = Literal["ok", "assertion", "error", "skipped"]
CheckVerdict: TypeAlias = Literal["accepted", "rejected", "shown", "guessed"]
"""What the test made of a check: "shown" if it came to no decision, "guessed" if it made none."""


class Ending(NamedTuple):
    """Of the script, or of one of its tests."""

    outcome: EndingKind
    message: str = ""
    test: str = ""


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    """A tensor whose bytes were saved."""

    id: int
    dtype: DType
    shape: Shape
    strides: Shape
    start: int | None
    """In values.bin. None if its bytes were left out."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Output(NamedTuple):
    call: int
    place: int
    """Among the kernel's tensor arguments."""


class ComparedPair(NamedTuple):
    """Two tensors that the test compared. The first comes from a kernel."""

    ours: Ref
    theirs: Ref
    places: Value | None = None
    """Unless they hold all of the output in order: its elements, over those of the pair."""


class Check(NamedTuple):
    output: Output
    verdict: CheckVerdict
    actual: Value
    golden: Value | None
    """None for a check such as that nothing is NaN."""
    is_direct: bool = True
    """Whether `actual` is the output itself, and not something computed from it."""
    mask: Value | None = None
    """The elements that were compared, unless all were."""
    share: float = 1.0
    tolerance: Tolerance | None = None
    """The test's own, if it gave an rtol and an atol."""
    site: Site | None = None
    golden_site: Site | None = None
    pairs: Sequence[ComparedPair] = ()
    rival: Output | None = None
    """If the golden is another kernel's output."""
    ending: int = 0
    """Which of the recording's endings came after it."""


class RecordedArgument(NamedTuple):
    name: str
    before: Value | None
    after: Value | None
    """None unless the kernel writes to it."""
    on_device: Value | None = None
    ref: Ref | None = None
    is_unread: bool = False
    is_unset: bool = False
    undefined: Value | None = None
    """Which of its elements a device leaves undefined, if any."""


@dataclass
class Compilation:
    """What the compiler made of one kernel."""

    kernel: str
    standby: int | None
    refusal: Fact | None = None
    trouble: str | None = None
    """Why that is not known."""
    outcome: EndingKind | None = None
    """Of the script or test that built it."""
    test: str = ""


@dataclass
class RecordedCall:
    kernel: str
    run: str | None
    arguments: list[RecordedArgument]
    has_finished: bool
    program: Value | None = None
    """Compressed. None if PyPTO's interpreter ran it."""
    notices: Sequence[Finding] = ()
    doubt: str | None = None
    """Why a wrong result would prove nothing."""
    outcome: EndingKind = "error"
    """Of the script or test that made it."""
    test: str = ""
    """That test's name."""
    passes: PassCheck | None = None
    """If it was traced with --passes."""
    standby: int | None = None
    chip: str | None = None
    faults: Sequence[Fact] = ()
    """What fails it whatever its outputs hold."""
    stale: Fact | None = None
    is_simulated: bool = False
    """Whether its program is a `Simulator`'s, and no graph."""


class Recording:
    def __init__(self, folder: Path, *, verify: bool = True, private: Path | None = None) -> None:
        """`private` has the events that the command which made the recording did not keep."""
        self.folder, self.scratch = folder, private and private.parent
        """The scratch folder is there only while the command that made the recording runs."""
        self.values: dict[int, Value] = {}
        self.saved_nodes: dict[int, Value] = {}
        """The nodes of the tape whose memory was saved."""
        self.calls: list[RecordedCall] = []
        self.checks: list[Check] = []
        self.compilations: list[Compilation] = []
        self.sources: dict[str, list[str]] = {}
        self.endings: list[Ending] = []
        self.notes: list[str] = []
        self.lost: set[Output] = set()
        """The outputs whose values went where we cannot follow them."""
        self.sites: dict[int, Site] = {}
        self._steps: list[Any] = []
        self.data = DataFile(folder / VALUES)
        try:
            header, self._seal, events = self._read_events(verify)
            self.has_device = bool(header["device"])
            if header["version"] == 1:
                from .version_1 import migrated

                events = migrated(events)
            unkept = private.read_bytes().split(b"\n")[:-1] if private else []
            for event in (*events, *map(from_json, unkept)):
                self._add(event)
        except _UNREADABLE as error:
            raise self._damaged(EVENTS, f"has an event that cannot be read ({error!r})") from error

    def tensor(self, value: Value | None) -> OnDisk | None:
        if value is None or value.start is None:
            return None
        return OnDisk(self.data, value.start, value.dtype, value.shape, value.strides)

    def stored(self, value: Value | None) -> Array:
        """Its elements as they lie in a dense tensor, not yet decoded."""
        if (tensor := self.tensor(value)) is None:
            raise UnreadableError(
                f"the recording reached its limit of {MAX_VALUE_BYTES >> 30} GiB before a tensor "
                "that is needed"
            )
        layout = tensor.dtype.stored
        if tensor.strides == row_major_strides(tensor.shape):
            content = mapped(self.data.path, tensor.start, tensor.size * layout.itemsize)
            if content is not None:
                return content.view(layout).reshape(tensor.shape)
        return tensor.read(whole(tensor.shape)).reshape(tensor.shape).copy()

    def program(self, call: RecordedCall) -> Any:
        return json.loads(zlib.decompress(self.stored(call.program).tobytes()))

    def run_of(self, call: RecordedCall) -> Path:
        return self.folder.parent.parent / (call.run or "")

    @cached_property
    def tape(self) -> Tape:
        """A test that passes never needs it."""
        tape = Tape()
        try:
            lines = self._lines(STEPS) if "steps_size" in self._seal else ()
            for op, site, arguments, options, results, state in self._steps or map(
                from_json, lines
            ):
                made = [Result(*result) for result in results]
                tape.add(Step(op, self.sites.get(site), arguments, options, made, state))
        except _UNREADABLE as error:
            raise self._damaged(STEPS, f"has a step that cannot be read ({error!r})") from error
        return tape

    def _damaged(self, file: str, how: str) -> UnreadableError:
        return UnreadableError(
            f"{self.folder / file} {how}. Copy it again, or trace the script again."
        )

    def _lines(self, name: str) -> list[bytes]:
        with open_input(self.folder / name) as file:
            content = file.read(_MAX_EVENT_BYTES + 1)
        if len(content) > _MAX_EVENT_BYTES:
            raise self._damaged(name, f"is over the limit of {_MAX_EVENT_BYTES >> 20} MiB")
        return content.splitlines(keepends=True)

    def _read_events(self, verify: bool) -> tuple[Any, Any, list[Any]]:
        *lines, last = self._lines(EVENTS) or [b""]
        header = json.loads(lines[0]) if lines else {}
        if header.get("format") != FORMAT:
            raise self._damaged(EVENTS, "is empty, or is no recording")
        if header["version"] not in range(1, VERSION + 1):
            raise UnreadableError(
                f"{self.folder} has version {header['version']} of the format, and this release "
                f"reads up to version {VERSION}. Upgrade compare-accuracy."
            )
        seal = json.loads(last) if last.endswith(b"}\n") else {}
        if seal.get("kind") != "seal" or seal["events_crc"] != zlib.crc32(b"".join(lines)):
            raise self._damaged(EVENTS, "is cut short, or has been changed")
        for name, key in ((VALUES, "values"), (STEPS, "steps")):
            sealed = seal.get(f"{key}_size"), seal.get(f"{key}_crc")
            if verify and sealed[0] is not None and checksum_of(self.folder / name) != sealed:
                raise self._damaged(name, "is cut short, or has been changed")
        return header, seal, list(map(from_json, lines[1:]))

    def _add(self, event: dict[str, Any]) -> None:
        match event["kind"]:
            case "value":
                self.values[event["id"]] = self._value(event)
            case "step":
                self._steps.append(event["fields"])
            case "node":
                self.saved_nodes[event["node"]] = self.values[event["value"]]
            case "site":
                self.sites[event["id"]] = Site(
                    str(event["file"]), int(event["line"]), str(event["text"]), event.get("column")
                )
            case "source":
                self.sources[event["file"]] = event["text"].split("\n")
            case "call":
                self.calls.append(call := self._call(event))
                if refusal := event.get("refusal"):
                    self.compilations.append(Compilation(call.kernel, None, refusal))
            case "compiled":
                told = map(event.get, ("refusal", "trouble"))
                self.compilations.append(Compilation(event["kernel"], event["standby"], *told))  # type: ignore[arg-type]
            case "check":
                self.checks.append(self._check(event))
            case "ending":
                self.endings.append(Ending(event["ending"], event["message"], event["test"]))
                for call in self.calls[event["first_call"] :]:
                    call.outcome, call.test = event["ending"], event["test"]
                for known in (known for known in self.compilations if not known.outcome):
                    known.outcome, known.test = event["ending"], event["test"]
            case "message" if (place := event["ending"]) < len(self.endings):
                self.endings[place] = self.endings[place]._replace(message=event["text"])
            case "passes":
                self.calls[event["call"]].passes = pass_check_of(event)
            case "note":
                self.notes += [] if event["text"] in self.notes else [str(event["text"])]
            case "lost":
                self.lost.update(Output(*output) for output in event["outputs"])

    def _known(self, number: int | None) -> Value | None:
        return None if number is None else self.values[number]

    def _call(self, event: dict[str, Any]) -> RecordedCall:
        arguments = [
            RecordedArgument(
                str(given["name"]),
                self._known(given["before"]),
                self._known(given["after"]),
                self._known(given["device"]),
                ref=given.get("ref"),
                is_unread=bool(given.get("unread")),
                is_unset=bool(given.get("unset")),
                undefined=self._known(given.get("undefined")),
            )
            for given in event["arguments"]
        ]
        return RecordedCall(
            event["kernel"],
            event["run"] and os.path.basename(event["run"]),
            arguments,
            event["finished"],
            self._known(event.get("program")),
            [Finding(*notice) for notice in event.get("notices", ())],
            event.get("doubt"),
            standby=event.get("standby"),
            chip=event.get("chip"),
            faults=event.get("faults", ()),
            stale=event.get("stale"),
            is_simulated=bool(event.get("simulated")),
        )

    def _check(self, event: dict[str, Any]) -> Check:
        output, rival = Output(*event["output"]), event.get("rival")
        return Check(
            output._replace(place=range(len(self.calls[output.call].arguments))[output.place]),
            event["verdict"],
            self.values[event["actual"]],
            self._known(event["golden"]),
            event.get("direct", True),
            self._known(event.get("mask")),
            event.get("share", 1.0),
            Tolerance(*event["tolerance"]) if event.get("tolerance") else None,
            self.sites.get(event.get("site", -1)),
            self.sites.get(event.get("golden_site", -1)),
            [
                ComparedPair(ours, theirs, self._known(n))
                for ours, theirs, n in event.get("pairs", ())
            ],
            rival and Output(*rival),
            len(self.endings),
        )

    def _value(self, event: dict[str, Any]) -> Value:
        dtype, start = DTYPES[event["dtype"]], event["start"]
        shape, strides = tuple(event["shape"]), tuple(event["strides"])
        if len(shape) > MAX_RANK or min((*shape, *strides, start or 0)) < 0:
            raise ValueError("a tensor's layout is impossible")
        last = sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
        end = (start or 0) + (last + 1) * dtype.stored.itemsize
        if all(shape) and end > self._seal["values_size"]:
            start = None  # The script was killed before its bytes were written.
        return Value(event["id"], dtype, shape, strides, start)

    def outputs(self) -> Iterator[tuple[Output, RecordedArgument]]:
        """The arguments that a kernel wrote to, and those that the test checks."""
        checked = {check.output for check in self.checks}
        for number, call in enumerate(self.calls):
            for place, argument in enumerate(call.arguments if call.has_finished else ()):
                is_written = argument.after is not None and call.outcome != "skipped"
                if is_written or Output(number, place) in checked:
                    yield Output(number, place), argument


def mapped(path: Path, start: int, count: int) -> Array | None:
    """The bytes of a large value, which each replay would otherwise copy. Writes to them do not
    reach the file. None if it is better read."""
    if count < _LEAST_MAPPED_BYTES or start % ALIGNMENT:
        return None
    return np.asarray(np.memmap(path, np.uint8, "c", start, count))


def checksum_of(path: Path) -> tuple[int, int]:
    """Its size and its CRC-32."""
    checksum = 0
    with open_input(path) as file:
        while block := file.read(_BLOCK):
            checksum = zlib.crc32(block, checksum)
        return file.tell(), checksum
