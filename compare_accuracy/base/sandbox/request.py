"""Starts a command in the sandbox."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

MIRROR, REFUSAL = "mirror", "refusal.txt"
"""In the scratch folder: the working directory's stand-in, and why there is no sandbox."""


class Request(NamedTuple):
    command: Sequence[str]
    scratch: str
    shared: Sequence[str]
    kept_files: Sequence[int]
    first_run_began: float

    def launch_words(self) -> list[str]:
        return [sys.executable, "-m", __package__, json.dumps(self._asdict())]

    def refusal(self) -> str | None:
        """Once it has ended: why the command was not run."""
        path = Path(self.scratch, REFUSAL)
        return path.read_text() if path.exists() else None
