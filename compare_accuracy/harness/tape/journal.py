"""Writes a recording as it goes, so that a crash loses none of what came before it."""

import hashlib
import itertools
import json
import os
import shutil
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...reference import recording as layout
from ...reference.recording import Value
from ...reference.tape import Step, to_json
from ...reference.traced_runs import FOLDER, MARKER
from ...source.lines import Site
from ...tensors.boxes import Shape, row_major_strides
from ...tensors.dtypes import DType

ERROR_FILE = "error.txt"
"""Why the recording could not go on. Its room is taken at the start, as the disk may fill up."""
ERROR_ROOM = 2048
PRIVATE = "private.jsonl"
"""Events that may hold the user's secrets. They serve this command, and are not kept."""


def prepare(scratch: Path) -> None:
    """The recording lies here until it is known which run is the script's last."""
    (scratch / FOLDER).mkdir()
    (scratch / ERROR_FILE).write_bytes(b" " * ERROR_ROOM)


class Journal:
    """A fork of the script's process may append to it while that process waits."""

    def __init__(self, scratch: Path, *, has_device: bool) -> None:
        self.scratch, self.folder = scratch, scratch / FOLDER
        paths = [self.folder / name for name in (layout.EVENTS, layout.STEPS, layout.VALUES)]
        files = [path.open("ab") for path in (*paths, scratch / PRIVATE)]
        self._events, self._steps, self._bytes, self._private = files
        self.descriptors = [file.fileno() for file in files]
        self.ids = itertools.count(1)
        self.values: dict[int, Value] = {}
        self.nodes: dict[int, Value] = {}
        self._starts: dict[bytes, int] = {}
        self._sites: dict[Site, int] = {}
        header = {"format": layout.FORMAT, "version": layout.VERSION, "device": has_device}
        self._events.write(to_json(header))
        self.flush()

    def add(self, kind: str, **fields: Any) -> None:
        self._events.write(to_json({"kind": kind, **fields}))

    def add_private(self, kind: str, **fields: Any) -> None:
        self._private.write(to_json({"kind": kind, **fields}))

    def add_step(self, step: Step) -> None:
        site = self.site_id(step.site)
        fields = [step.op, site, step.arguments, step.options, step.results, step.state]
        self._steps.write(to_json(fields))

    def site_id(self, site: Site | None) -> int | None:
        if site and site not in self._sites:
            self._sites[site] = next(self.ids)
            self.add("site", id=self._sites[site], **site._asdict())
        return self._sites[site] if site else None

    def add_value(
        self, content: memoryview, dtype: DType, shape: Shape, *, is_needed: bool = False
    ) -> Value:
        """Equal bytes are saved once. Only with `is_needed` are they saved past the limit."""
        end = self._bytes.seek(0, os.SEEK_END)
        start = self._starts.get(key := hashlib.sha1(content, usedforsecurity=False).digest())
        if start is None and (is_needed or end + content.nbytes <= layout.MAX_VALUE_BYTES):
            end += self._bytes.write(bytes(-end % layout.ALIGNMENT))
            self._bytes.write(content)
            self._bytes.flush()
            start = self._starts[key] = end
        value = Value(next(self.ids), dtype, shape, row_major_strides(shape), start)
        self.values[value.id] = value
        self.add(
            "value", id=value.id, dtype=dtype.name, shape=shape, strides=value.strides, start=start
        )
        return value

    def add_node(self, node: int, value: Value) -> None:
        self.nodes[node] = value
        self.add("node", node=node, value=value.id)

    def flush(self) -> None:
        self._private.flush()
        self._steps.flush()
        self._events.flush()

    def number_apart(self) -> None:
        """In a fork, whose ids the process that it came from never learns."""
        self.ids = itertools.count(os.getpid() << 32)


def finish(scratch: Path, unforeseen_ending: str | None, root: Path | None) -> Path:
    """Seal a recording, and return where it is.

    With a `root` for runs, it moves into its last run, if it has one.
    """
    folder = scratch / FOLDER
    path = folder / layout.EVENTS
    lines, runs, call_count = [], [], 0
    for line in path.read_bytes().splitlines(keepends=True):
        if not line.endswith(b"\n"):
            break  # The script was killed while it was written.
        if line.startswith(b'{"kind":"call"'):
            call_count += 1
            if (call := json.loads(line))["run"]:
                # The runs may be moved or copied, so only their names are kept.
                runs.append(Path(call["run"]))
                line = to_json(call | {"run": runs[-1].name})
        lines.append(line)
    if unforeseen_ending:
        ending = {"ending": "error", "message": unforeseen_ending, "test": ""}
        lines.append(to_json({"kind": "ending", **ending, "first_call": call_count}))
    content = b"".join(lines)
    seal = {"kind": "seal", "events_crc": zlib.crc32(content)}
    for name, key in ((layout.VALUES, "values"), (layout.STEPS, "steps")):
        seal[f"{key}_size"], seal[f"{key}_crc"] = layout.checksum_of(folder / name)
    path.write_bytes(content + to_json(seal))
    if not (runs and root):
        return folder
    return _move_into([_lasting(run, scratch, root) for run in runs], folder)


def _lasting(run: Path, scratch: Path, root: Path) -> Path:
    """The test may have deleted its run, or have had it in the sandbox."""
    if run.is_dir() and not run.is_relative_to(scratch):
        return run
    root.mkdir(parents=True, exist_ok=True)
    if run.is_dir():
        shutil.move(run, root / run.name)
    (root / run.name).mkdir(exist_ok=True)
    return root / run.name


def _move_into(runs: Sequence[Path], folder: Path) -> Path:
    last = runs[-1]
    for run in runs:
        # A script that changes its folder leaves runs in several.
        if run.parent != last.parent:
            (last.parent / run.name).symlink_to(run)
        (run / MARKER).write_text(f"{last.name}\n")
    return Path(shutil.move(folder, last / FOLDER))
