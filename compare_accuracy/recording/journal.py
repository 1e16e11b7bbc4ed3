"""Writes a recording as it goes, so that a crash loses none of what came before it."""

import json
import shutil
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..files import recording as layout
from ..files.traced_runs import FOLDER, MARKER


def new_folder(root: Path) -> Path:
    """The recording lies here until it is known which run is the script's last."""
    root.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=".recording-", dir=root))


class Journal:
    def __init__(self, folder: Path, *, has_device: bool) -> None:
        self.folder = folder
        self._events = (folder / layout.EVENTS).open("w", encoding="ascii")
        self._values = (folder / layout.VALUES).open("wb")
        self.byte_count = 0
        self._write({"format": layout.FORMAT, "version": layout.VERSION, "device": has_device})
        self.flush()

    def add(self, kind: str, **fields: Any) -> None:
        self._write({"kind": kind, **fields})

    def add_bytes(self, content: memoryview) -> int:
        """Where they start."""
        start = self.byte_count
        self.byte_count += self._values.write(content)
        return start

    def flush(self) -> None:
        self._values.flush()
        self._events.flush()

    def close(self) -> None:
        self._values.close()
        self._events.close()

    def _write(self, event: dict[str, Any]) -> None:
        self._events.write(json.dumps(event, separators=(",", ":")) + "\n")


def finish(folder: Path, unforeseen_ending: str | None) -> Path:
    """Seal a recording and move it into its last run, if it has one. Returns where it is."""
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
                line = _line(**call | {"run": runs[-1].name})
        lines.append(line)
    if unforeseen_ending:
        lines.append(
            _line(kind="ending", ending="error", message=unforeseen_ending, first_call=call_count)
        )
    size, checksum = layout.checksum_of(folder / layout.VALUES)
    content = b"".join(lines)
    path.write_bytes(
        content
        + _line(kind="seal", events_crc=zlib.crc32(content), values_size=size, values_crc=checksum)
    )
    return _move_into(runs, folder) if runs else folder


def discard_runs(folder: Path) -> None:
    """Of a test that passed. The dumps of a whole suite would fill the disk."""
    for line in (folder / layout.EVENTS).read_bytes().splitlines():
        if line.startswith(b'{"kind":"call"') and (run := json.loads(line)["run"]):
            shutil.rmtree(run, ignore_errors=True)


def _move_into(runs: Sequence[Path], folder: Path) -> Path:
    last = runs[-1]
    for run in runs:
        # A script that changes its folder leaves runs in several.
        if run.parent != last.parent and run.is_dir():
            (last.parent / run.name).symlink_to(run)
        if run.is_dir():
            (run / MARKER).write_text(f"{last.name}\n")
    if not last.is_dir():
        return folder
    folder.chmod(last.stat().st_mode & 0o777)
    return Path(shutil.move(folder, last / FOLDER))


def _line(**event: Any) -> bytes:
    return json.dumps(event, separators=(",", ":")).encode() + b"\n"
