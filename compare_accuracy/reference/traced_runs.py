"""Where a traced script's recording lies among its runs."""

import os
from pathlib import Path

from ..base.inputs import open_input
from ..errors import UnreadableError

FOLDER = "recording"
MARKER = "traced-by-compare-accuracy"
"""In each run of a traced script, whose goldens and verdict from PyPTO mean nothing."""


def output_root() -> Path:
    """Where the runs go that are started from here."""
    return next(iter(environment_roots()), Path("output"))


def environment_roots() -> list[Path]:
    roots = (("TILE_FWK_OUTPUT_DIR", ""), ("ASCEND_WORK_PATH", "pypto"))
    return [Path(value, below) for name, below in roots if (value := os.environ.get(name))]


def recording_of(run: Path) -> Path | None:
    """The recording that a run is a part of, if it is from a traced script."""
    if not os.path.exists(run / MARKER):
        return None
    with open_input(run / MARKER) as file:
        last_run = os.path.basename(file.read(255).decode("utf-8", "replace").strip())
    if os.path.isdir(run / FOLDER):
        return run / FOLDER
    if last_run and os.path.isdir(folder := run.parent / last_run / FOLDER):
        return folder
    raise UnreadableError(
        f"{run} is from a traced script, but its recording is not there. Copy all the runs of "
        "that script, or trace it again."
    )
